"""Which usage is known to be that of one request, and the cost that a server reports."""

import pytest

from niceeval_adapter_http import HttpAgent
from niceeval_adapter_http.fields import openai_usage
from niceeval_core.project.pricing import PriceTable
from support.http_agents import chat_chunk, response_stream, said, sse, turn_from, ui_stream

CHAT = sse(chat_chunk("stop") | {"usage": {"prompt_tokens": 300_000, "completion_tokens": 0}})
COUNTS = {"input_tokens": 9}
NEXT_STEP = [{"type": "finish-step"}, {"type": "start-step"}]
SEARCHED = {"type": "tool-input-available", "toolCallId": "c", "toolName": "search"}


def step(tokens):
    return {"type": "message-metadata", "messageMetadata": {"stepUsage": {"inputTokens": tokens}}}


def total(*chunks):
    return ui_stream(*chunks, messageMetadata={"totalUsage": {"inputTokens": 9}})


@pytest.mark.parametrize(
    ("protocol", "stream", "reports_tools", "expected"),
    [
        ("openai-chat", CHAT, True, [(300_000, 1)]),
        ("openai-chat", CHAT, False, [(300_000, None)]),
        ("openai-responses", response_stream(said("Hi"), usage=COUNTS), True, [(9, 1)]),
        ("openai-responses", response_stream(said("Hi"), usage=COUNTS), False, [(9, None)]),
        (
            "openai-responses",
            response_stream({"type": "web_search_call", "id": "w"}, usage=COUNTS),
            True,
            [(9, None)],
        ),
        ("ai-sdk", total(), True, [(9, 1)]),
        ("ai-sdk", total(*NEXT_STEP), True, [(9, None)]),
        ("ai-sdk", total(SEARCHED | {"providerExecuted": True}), True, [(9, None)]),
        ("ai-sdk", total(step(4), *NEXT_STEP, step(5)), True, [(4, 1), (5, 1)]),
        ("ai-sdk", ui_stream(step(4), *NEXT_STEP, step(5)), True, [(4, 1), (5, 1)]),
        ("ai-sdk", total(step(4), *NEXT_STEP), True, [(9, None)]),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
async def test_a_sum_never_passes_for_one_request(protocol, stream, reports_tools, expected):
    ctx = await turn_from(protocol, stream, reports_tools=reports_tools)

    assert [(usage.input_tokens, usage.requests) for usage in ctx.usages] == expected


async def test_one_long_request_is_priced_in_its_tier():
    (usage,) = (await turn_from("openai-chat", CHAT, reports_tools=True)).usages

    assert PriceTable({}).estimate(usage, "gpt-5.5").usd == pytest.approx(3)


@pytest.mark.parametrize(
    ("host", "hides"),
    [("api.openai.com", False), ("a.openai.azure.com", False), ("api.openai.com.example", True)],
)
def test_a_vendors_own_api_hides_no_requests(host, hides):
    agent = HttpAgent(f"https://{host}/v1", protocol="openai-chat")

    assert agent._settings.hides_requests == hides


@pytest.mark.parametrize(
    ("counts", "cost"),
    [
        ({"cost": 0.25}, 0.25),
        ({"cost": 2}, 2),
        ({"cost": {"total_cost": 0.25}}, 0.25),
        ({"cost": 0.25, "is_byok": True, "cost_details": {"upstream_inference_cost": 5}}, 5.25),
        ({"cost": 0.25, "is_byok": False, "cost_details": {"upstream_inference_cost": 5}}, 0.25),
        ({"cost": 0, "is_byok": True}, None),
        *(({"cost": junk}, None) for junk in (True, -1, "1", float("nan"), 10**400)),
    ],
)
def test_the_cost_that_a_server_reports_is_kept(counts, cost):
    assert openai_usage(counts, "prompt", "completion").cost_usd == cost
