"""The AI SDK's stream: text in parts, approvals that ask nobody, and steps that are taken back."""

import pytest

import niceeval_core as ne
from niceeval_adapter_http import HttpAgent
from support.http_agents import answer, serving, sse, take_turn, turn_from, ui_stream, ui_text

NEXT_STEP = [{"type": "finish-step"}, {"type": "start-step"}]
RESET = {"type": "reset-step"}
SOURCE = {"type": "source-url", "sourceId": "s", "url": "https://example.com"}


def call(call_id="c", **more):
    return {"type": "tool-input-available", "toolCallId": call_id, "toolName": "pay", **more}


def result(call_id="c"):
    return {"type": "tool-output-available", "toolCallId": call_id, "output": "paid"}


def automatic(is_approved):
    request = {"toolCallId": "c", "approvalId": "a", "isAutomatic": True}
    response = {"approvalId": "a", "approved": is_approved, "reason": "policy"}
    return [
        {"type": "tool-approval-request", **request},
        {"type": "tool-approval-response", **response},
    ]


def outline(ctx):
    return [getattr(event, "text", None) or event.type for event in ctx.events]


async def two_turns(stream, **settings):
    """The first turn, and the parts of its reply as the second request holds them."""
    with serving(answer(stream), answer(ui_stream(*ui_text("Bye")))) as server:
        agent = HttpAgent(server.url, protocol="ai-sdk", **settings)
        first = await take_turn(agent)
        await take_turn(agent, after=first)
    return first, server.requests[1].body["messages"][1]["parts"]


@pytest.mark.parametrize(
    ("chunks", "message", "events"),
    [
        ([*ui_text("It is "), SOURCE, *ui_text("42"), *ui_text(".")], "It is 42.", ["It is 42."]),
        (
            [*ui_text("Wait."), call(), result(), *NEXT_STEP, *ui_text("Pa"), *ui_text("id.")],
            "Paid.",
            ["Wait.", "tool_call", "tool_result", "Paid."],
        ),
        (
            [*ui_text("One, "), call(providerExecuted=True), result(), *ui_text("two.")],
            "One, two.",
            ["One, ", "tool_call", "tool_result", "two."],
        ),
        ([*ui_text("It is ")[:2], *NEXT_STEP, *ui_text("42.")[1:]], "It is 42.", ["It is 42."]),
        ([*ui_text("Hm.")[:2], *NEXT_STEP, *ui_text("42.")], "42.", ["Hm.", "42."]),
        ([*ui_text("Done."), *NEXT_STEP, *ui_text("")], "Done.", ["Done."]),
    ],
    ids=["citations", "two steps", "a search", "over a step", "an id again", "an empty step"],
)
async def test_the_message_is_all_the_text_of_the_last_step(chunks, message, events):
    ctx = await turn_from("ai-sdk", ui_stream(*chunks))

    assert (ctx.turn, outline(ctx)) == (ne.Turn(message), events)


async def test_with_no_steps_marked_a_tools_result_begins_one():
    stream = sse(*ui_text("Wait."), call(), result(), *ui_text("Paid."), "[DONE]")

    assert (await turn_from("ai-sdk", stream)).turn.message == "Paid."


@pytest.mark.parametrize(
    ("is_approved", "last", "expected", "state"),
    [
        (True, result(), ne.ToolResult("c", "paid"), "output-available"),
        (
            False,
            {"type": "tool-output-denied", "toolCallId": "c"},
            ne.ToolResult("c", "policy", "rejected"),
            "output-denied",
        ),
    ],
)
async def test_an_automatic_approval_asks_nobody(is_approved, last, expected, state):
    ctx, parts = await two_turns(ui_stream(call(), *automatic(is_approved), last))

    assert (ctx.turn.status, ctx.events[1:]) == ("completed", [expected])
    approval = {"id": "a", "isAutomatic": True, "approved": is_approved, "reason": "policy"}
    assert (parts[1]["state"], parts[1]["approval"]) == (state, approval)


@pytest.mark.parametrize("is_approved", [True, False])
async def test_a_function_runs_only_if_the_server_approved(is_approved):
    ran = []
    await two_turns(ui_stream(call(), *automatic(is_approved)), tools={"pay": ran.append})

    assert bool(ran) == is_approved


async def test_a_tool_that_ran_though_it_was_denied_is_seen_to_have_run():
    ctx = await turn_from("ai-sdk", ui_stream(call(), *automatic(False), result()))

    assert ctx.events[-1] == ne.ToolResult("c", "paid")


async def test_an_automatic_approval_with_no_decision_is_no_success():
    ctx = await turn_from("ai-sdk", ui_stream(call(), automatic(True)[0]))

    assert "never decided" in str(ctx.error)


async def test_parts_that_only_the_provider_reads_go_back():
    custom = {"type": "custom", "kind": "openai.compaction", "providerMetadata": {"openai": {}}}
    sketch = {"type": "reasoning-file", "mediaType": "image/png", "url": "data:,"}

    _ctx, parts = await two_turns(ui_stream(custom, sketch, *ui_text("Hi")))

    assert parts[1:] == [custom, sketch, {"type": "text", "text": "Hi", "state": "done"}]


async def test_a_step_that_is_taken_back_leaves_no_text_no_call_and_no_question():
    asks = {"type": "tool-approval-request", "toolCallId": "y", "approvalId": "a"}
    first = [RESET, *ui_text("Kept."), call(), result(), *NEXT_STEP]
    lost = [*ui_text("Lost")[:2], call("x"), call("y"), asks, RESET]
    ran = []

    ctx, parts = await two_turns(
        ui_stream(*first, *lost, *ui_text("Again.")), tools={"pay": ran.append}
    )

    assert (ctx.turn, ran) == (ne.Turn("Again."), [])
    assert outline(ctx) == ["Kept.", "tool_call", "tool_result", "Again."]
    kinds = ["step-start", "text", "tool-pay", "step-start", "text"]
    assert [part["type"] for part in parts] == kinds


@pytest.mark.parametrize("lost", [[call(), result()], [call(providerExecuted=True)]])
async def test_a_call_that_may_have_run_is_not_taken_back(lost):
    ctx, parts = await two_turns(ui_stream(*lost, RESET, *ui_text("I did nothing.")))

    assert ctx.events[0].name == "pay"
    assert [part["type"] for part in parts] == ["step-start", "text"]
