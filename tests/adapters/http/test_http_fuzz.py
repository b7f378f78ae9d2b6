"""Seeded damage to whole streams. A parser may only refuse, with its own error."""

import copy
import random

import httpx
import pytest

from niceeval_adapter_http.failures import HttpError
from niceeval_adapter_http.protocols import PROTOCOLS
from niceeval_adapter_http.streams import read_events
from support.http_agents import Ctx, chat_chunk, said, sse, ui_text

TEXT = "día\u2028日本 🙂"
CALL = {"index": 0, "id": "c", "function": {"name": "f", "arguments": "{}"}}
COUNTS = {"prompt_tokens": 9, "input_tokens": 9, "prompt_tokens_details": {"cached_tokens": 2}}
ITEMS = [
    {"type": "reasoning", "id": "r", "summary": [{"text": "Hm"}]},
    {"type": "function_call", "id": "f", "call_id": "c", "name": "f", "arguments": "{}"},
    {"type": "mcp_approval_request", "id": "a", "name": "g", "server_label": "s"},
    {"type": "shell_call", "id": "s", "call_id": "d", "action": {"commands": ["ls"]}},
    {"type": "shell_call_output", "id": "o", "call_id": "d", "output": [{"outcome": {}}]},
    {"type": "shell_call", "id": "t", "call_id": "e", "action": {}, "environment": {}},
    said(TEXT),
]
WHOLE = {"id": "r", "status": "completed", "output": ITEMS, "usage": COUNTS, "model": "m"}
# In each, the last event is the one that makes it a success.
STREAMS = {
    "openai-chat": [
        chat_chunk(reasoning_content="Hm", content=TEXT),
        *[chat_chunk(reasoning_details=[{"type": "reasoning.text", "text": "Hm"}])] * 2,
        chat_chunk(tool_calls=[CALL]),
        chat_chunk("tool_calls") | {"usage": COUNTS, "model": "m"},
    ],
    "openai-responses": [
        {"type": "response.output_text.delta", "delta": TEXT},
        *({"type": "response.output_item.done", "item": item} for item in ITEMS),
        {"type": "response.completed", "response": WHOLE},
    ],
    "ai-sdk": [
        {"type": "start", "messageId": "m"},
        {"type": "start-step"},
        {"type": "reset-step"},
        *({"type": "tool-input-available", "toolCallId": c, "toolName": "f"} for c in "abcd"),
        {
            "type": "tool-approval-request",
            "toolCallId": "d",
            "approvalId": "a",
            "isAutomatic": True,
        },
        {"type": "tool-approval-response", "approvalId": "a", "approved": True},
        {"type": "tool-output-available", "toolCallId": "a", "output": 1},
        {"type": "tool-approval-request", "toolCallId": "b", "approvalId": "ask"},
        {"type": "data-x", "id": "x", "data": 1},
        *ui_text(TEXT),
        {"type": "finish-step"},
        {"type": "finish", "messageMetadata": {"usage": {"inputTokens": 3}}},
    ],
}
ERRORS = {
    "openai-chat": [{"error": {"message": "x"}}, chat_chunk("error")],
    "openai-responses": [{"type": "error"}, {"type": "response.failed", "response": WHOLE}],
    "ai-sdk": [{"type": "error", "errorText": ""}, {"type": "abort"}],
}
JUNK = [None, True, -1, 1e300, 10**30, "", "x", [], [1], [{}], {}, {"type": []}]
pytestmark = pytest.mark.parametrize("protocol", STREAMS)


async def read(protocol, stream, rng):
    """The events if the stream is taken for a success, else None."""
    ctx = Ctx()
    dialogue = PROTOCOLS[protocol](ctx)
    dialogue.ask("Hi", [])
    dialogue.begin()
    cuts = sorted(rng.choices(range(len(stream) + 1), k=rng.choice([0, 3, 300])))
    chunks = [stream[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)]

    async def body():
        for chunk in chunks:
            yield chunk

    async def take(data):
        dialogue.feed(data)
        return False

    try:
        await read_events(httpx.Response(200, content=body()), take)
        dialogue.keep(dialogue.end())
    except HttpError:
        return None
    finally:
        dialogue.flush()
    following = PROTOCOLS[protocol](Ctx(ctx.session))
    following.ask("Next", [])
    following.body({}, stream=True)
    return ctx.events


def damaged(events, rng):
    events = copy.deepcopy(events)
    for _ in range(rng.randint(1, 3) if events else 0):
        holder = rng.choice(events)
        while holder:
            key = rng.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
            if not isinstance(holder[key], dict | list) or rng.random() < 0.25:
                holder[key] = copy.deepcopy(rng.choice(JUNK))
                break
            holder = holder[key]
    return events


async def test_chunking_line_ends_comments_and_unknown_types_change_nothing(protocol):
    rng = random.Random(1)
    expected = await read(protocol, sse(*STREAMS[protocol]), rng)
    assert TEXT in [getattr(event, "text", None) for event in expected]

    for _ in range(200):
        events = list(STREAMS[protocol])
        events.insert(rng.randint(0, len(events)), {"type": "new-kind", "value": rng.choice(JUNK)})
        stream = b"\xef\xbb\xbf" + sse(*events).replace(b"\n\n", b"\n: ping\nid: 1\n\n")
        stream = stream.replace(b"\n", rng.choice([b"\n", b"\r\n", b"\r"]))
        assert await read(protocol, stream, rng) == expected


async def test_a_stream_cut_at_any_byte_is_no_success(protocol):
    stream, rng = sse(*STREAMS[protocol]).rstrip(), random.Random(2)

    assert [
        n for n in range(len(stream)) if await read(protocol, stream[:n], rng) is not None
    ] == []


async def test_wrong_types_and_lost_events_never_crash(protocol):
    rng, outcomes = random.Random(3), set()
    for _ in range(1000):
        events = [event for event in damaged(STREAMS[protocol], rng) if rng.random() < 0.95]
        events += rng.choices(STREAMS[protocol], k=rng.randint(0, 2))
        outcomes.add(await read(protocol, sse(*events), rng) is None)

    assert outcomes == {True, False}


async def test_no_damage_turns_an_error_into_a_success(protocol):
    rng = random.Random(4)
    for _ in range(500):
        events, error = damaged(STREAMS[protocol], rng), sse(rng.choice(ERRORS[protocol]))
        if rng.random() < 0.5:
            error = error[: rng.randint(7, len(error))] + b"\n\n"
        at = rng.randint(0, len(events))
        assert (
            await read(protocol, sse(*events[:at]) + error + sse(*events[at:], "[DONE]"), rng)
            is None
        )
