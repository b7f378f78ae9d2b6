"""What each protocol sends, and what it makes of the answer."""

import json

import httpx
import pytest

import niceeval_core as ne
from niceeval_adapter_http import HttpAgent
from niceeval_testkit import Call, Conversation, Reply, ScriptedModel, Think
from support.http_agents import (
    answer,
    chat_chunk,
    chat_says,
    response_stream,
    said,
    serving,
    sse,
    take_turn,
    ui_stream,
    ui_text,
)

openai = pytest.mark.parametrize("protocol", ["openai-chat", "openai-responses"])
SAYS = {
    "openai-chat": chat_says,
    "openai-responses": lambda text: answer(response_stream(said(text))),
    "ai-sdk": lambda text: answer(ui_stream(*ui_text(text))),
}


@openai
@pytest.mark.parametrize("stream", [True, False])
async def test_two_turns_with_a_tool_report_events_and_the_servers_own_totals(protocol, stream):
    script = Conversation(Reply(Think("Hm."), Call("weather", {"city": "Oslo"})), "Cold.", "Yes.")
    with ScriptedModel(script) as model:
        tools = {"weather": lambda given: {given["city"]: 3}}
        settings = {"protocol": protocol, "stream": stream, "tools": tools, "reports_tools": True}
        agent = HttpAgent(model.url + "/v1", **settings)
        first = await take_turn(agent, model="m")
        second = await take_turn(agent, "Sure?", first, model="m")

    thinking, call, result, message = first.events
    assert (thinking, message) == (ne.Thinking("Hm."), ne.Message("Cold."))
    assert (call.name, call.input) == ("weather", {"city": "Oslo"})
    assert result == ne.ToolResult(call.id, {"Oslo": 3})
    assert second.turn == ne.Turn("Yes.")
    assert sum(first.usages + second.usages, ne.Usage()) == ne.Usage(
        input_tokens=600, cache_read_tokens=6000, output_tokens=120, reasoning_tokens=30, requests=3
    )
    assert model.usage.total_tokens == 6720


@openai
async def test_a_call_with_no_function_stays_pending_and_is_closed_by_the_next_prompt(protocol):
    with ScriptedModel(Conversation(Reply(Call("rm", {})), "Fine.")) as model:
        agent = HttpAgent(model.url + "/v1", protocol=protocol)
        first = await take_turn(agent)
        await take_turn(agent, "Never mind", first)

    assert [event.type for event in first.events] == ["tool_call"]
    assert "This call was not run." in json.dumps(model.requests[1].body)


async def test_a_function_that_raises_is_a_failed_call_and_a_loop_stops_at_max_turns():
    with ScriptedModel(Conversation(*[Reply(Call("div", {}))] * 5)) as model:
        tools = {"div": lambda given: 1 / 0}
        ctx = await take_turn(
            HttpAgent(model.url + "/v1", protocol="openai-chat", tools=tools, max_turns=2)
        )

    assert (ctx.turn.status, len(model.requests)) == ("stopped", 2)
    assert [e.status for e in ctx.events if e.type == "tool_result"] == ["failed", "failed"]


@pytest.mark.parametrize(
    ("protocol", "reply"),
    [
        ("openai-chat", answer(sse(chat_chunk("length", content="Hi")))),
        ("openai-chat", answer(sse(chat_chunk("stop", refusal="No")))),
        ("openai-chat", answer({"error": {"code": "context_length_exceeded"}}, 400)),
        ("openai-responses", answer(response_stream(said("Hi"), status="incomplete"))),
        ("ai-sdk", answer(ui_stream(*ui_text("Hi"), finishReason="length"))),
    ],
)
async def test_a_limit_or_a_refusal_is_a_stopped_turn(protocol, reply):
    with serving(reply) as server:
        ctx = await take_turn(HttpAgent(server.url, protocol=protocol))

    assert ctx.turn.status == "stopped"


@pytest.mark.parametrize("protocol", SAYS)
@pytest.mark.parametrize("text", ["x" * 5_000_000, "a\u2028b\u0085c"], ids=["5 MB", "separators"])
async def test_a_huge_line_or_a_unicode_separator_is_one_unchanged_event(protocol, text):
    with serving(SAYS[protocol](text)) as server:
        ctx = await take_turn(HttpAgent(server.url, protocol=protocol))

    assert ctx.events == [ne.Message(text)]


@pytest.mark.parametrize("protocol", SAYS)
@pytest.mark.parametrize("history", ["client", "server"])
async def test_a_session_has_its_own_history_and_a_failed_turn_leaves_none(protocol, history):
    hello = SAYS[protocol]("Hello")
    with serving(hello, answer({}, 429), hello) as server:
        agent = HttpAgent(server.url, protocol=protocol, history=history, session_header="X-S")
        first = await take_turn(agent, "Apple")
        await take_turn(agent, "Pear", first)
        await take_turn(agent, "Pear", first)
        await take_turn(agent, "Plum")

    again, other = (json.dumps(request.body) for request in server.requests[2:])
    assert again.count("Pear") == 1
    assert ("Apple" in again) == ("Hello" in again) == (history == "client")
    assert ("resp_1" in again) == ((protocol, history) == ("openai-responses", "server"))
    assert "Apple" not in other
    assert [r.headers["x-s"] == first.session.id for r in server.requests] == [1, 1, 1, 0]


@pytest.mark.parametrize(
    ("protocol", "kinds"),
    [
        ("openai-chat", ["text", "text", "image_url", "file"]),
        ("openai-responses", ["input_text", "input_text", "input_image", "input_file"]),
        ("ai-sdk", ["file", "file", "file", "text"]),
    ],
)
async def test_files_go_as_parts_of_the_prompt(protocol, kinds, tmp_path):
    files = {"a.txt": b"notes", "b.png": b"\x89PNG\0", "c.pdf": b"%PDF"}
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    with serving(SAYS[protocol]("Seen")) as server:
        agent = HttpAgent(server.url, protocol=protocol)
        await take_turn(agent, files=[tmp_path / name for name in files])

    body = server.requests[0].body
    [message] = body.get("messages") or body["input"]
    assert [part["type"] for part in message.get("parts") or message["content"]] == kinds
    assert "data:image/png;base64,iVBORwA=" in json.dumps(message)


async def test_the_request_carries_the_settings_the_schema_and_the_trace():
    schema, trace = {"type": "object"}, f"00-{'a' * 32}-{'b' * 16}-01"
    with serving(chat_says("{}")) as server:
        body = {"temperature": 0, "system": "Be brief", "stream_options": None}
        agent = HttpAgent(server.url + "/v1/", protocol="openai-chat", api_key="k\n", body=body)
        await take_turn(agent, model="m", reasoning_effort="low", schema=schema, traceparent=trace)
        await take_turn(agent, schema={"type": "array"})

    request, of_array = server.requests
    assert request.path == "/v1/chat/completions"
    assert (request.headers["authorization"], request.headers["traceparent"]) == ("Bearer k", trace)
    assert request.body == {
        "model": "m",
        "reasoning_effort": "low",
        "temperature": 0,
        "stream": True,
        "messages": [{"role": "system", "content": "Be brief"}, {"role": "user", "content": "Hi"}],
        "response_format": {
            "type": "json_schema",
            "json_schema": {"name": "reply", "schema": schema},
        },
    }
    assert "traceparent" not in of_array.headers
    assert of_array.body["messages"][1]["content"].endswith('{"type": "array"}')


async def test_chat_calls_are_put_together_from_interleaved_pieces():
    pieces = [
        {"index": 0, "id": "a", "function": {"name": "f", "arguments": '{"x"'}},
        {"index": 1, "id": "b", "function": {"name": "g", "arguments": "not json"}},
        {"index": 0, "function": {"arguments": ": 1}"}},
        {"index": 0, "id": "c", "function": {"name": "h"}},
    ]
    stream = sse(*(chat_chunk(tool_calls=[piece]) for piece in pieces), chat_chunk("tool_calls"))
    with serving(answer(stream)) as server:
        ctx = await take_turn(HttpAgent(server.url, protocol="openai-chat"))

    assert [(e.id, e.input) for e in ctx.events] == [("a", {"x": 1}), ("b", "not json"), ("c", {})]
    assert ctx.usages == [ne.Usage()]


@pytest.mark.parametrize("decision", ["allow", "Too risky"])
async def test_an_mcp_approval_is_asked_and_its_call_is_counted_once(decision):
    call = {"name": "drop", "server_label": "db", "arguments": '{"t": 1}'}
    ran = {"type": "mcp_call", "id": "c", "approval_request_id": "ask", "output": "gone", **call}
    asks = response_stream({"type": "mcp_approval_request", "id": "ask", **call})
    is_allowed = decision == "allow"
    ends = response_stream(*[ran] * is_allowed, said("Done"))
    with serving(answer(asks), answer({}, 429), answer(ends)) as server:
        agent = HttpAgent(server.url, protocol="openai-responses")
        first = await take_turn(agent)
        refused = await take_turn(agent, "", first, responses={"ask": decision})
        second = await take_turn(agent, "", first, responses={"ask": decision})

    assert first.events == [
        ne.ToolCall("ask", "drop", {"t": 1}, common_name="db.drop"),
        ne.InputRequested("ask", 'Allow db.drop with {"t": 1}?', ("allow", "deny"), "db.drop"),
    ]
    assert refused.events == []
    result = ("gone",) if is_allowed else (decision, "rejected")
    assert second.events == [ne.ToolResult("ask", *result), ne.Message("Done")]
    assert server.requests[2].body["input"][-1]["approve"] is is_allowed


async def test_tools_that_a_responses_server_ran_are_reported_with_their_results():
    ended = {"outcome": {"type": "exit", "exit_code": 2}}
    stream = response_stream(
        {"type": "web_search_call", "id": "w", "status": "completed", "action": {"query": "q"}},
        {"type": "shell_call", "id": "1", "call_id": "s", "action": {"commands": ["ls", "pwd"]}},
        {"type": "shell_call_output", "id": "2", "call_id": "s", "output": [ended]},
    )
    with serving(answer(stream)) as server:
        ctx = await take_turn(HttpAgent(server.url, protocol="openai-responses"))

    search, found, shell, ran = ctx.events
    assert (search.common_name, found.status) == ("web_search", "completed")
    assert (shell.common_name, shell.command, ran.status) == ("shell", "ls\npwd", "failed")


@pytest.mark.parametrize("decision", ["allow", "deny"])
async def test_an_ai_sdk_approval_goes_back_in_the_same_assistant_message(decision):
    asks = ui_stream(
        {"type": "tool-input-available", "toolCallId": "c", "toolName": "pay", "input": {}},
        {"type": "tool-approval-request", "toolCallId": "c", "approvalId": "a", "signature": "s"},
    )
    is_allowed = decision == "allow"
    kind = "tool-output-available" if is_allowed else "tool-output-denied"
    early = {"type": "tool-output-available", "toolCallId": "c", "preliminary": True}
    results = [early] * is_allowed + [{"type": kind, "toolCallId": "c", "output": "paid"}]
    counts = {"inputTokens": 10, "inputTokenDetails": {"cacheReadTokens": 6, "cacheWriteTokens": 3}}
    ends = ui_stream(*results, messageMetadata={"usage": counts, "model": "big"})
    with serving(answer(asks), answer(ends)) as server:
        agent = HttpAgent(server.url, protocol="ai-sdk")
        first = await take_turn(agent)
        second = await take_turn(agent, "", first, responses={"a": decision})

    assert [event.type for event in first.events] == ["tool_call", "input_requested"]
    assert second.events == [ne.ToolResult("c", *(["paid"] if is_allowed else [None, "rejected"]))]
    assert server.requests[1].body["messages"][-1]["parts"][-1] == {
        "type": "tool-pay",
        "toolCallId": "c",
        "state": "approval-responded",
        "input": {},
        "approval": {"id": "a", "signature": "s", "approved": is_allowed},
    }
    assert second.usages == [
        ne.Usage(input_tokens=1, cache_read_tokens=6, cache_write_tokens=3, requests=1, model="big")
    ]


async def test_functions_make_the_request_and_read_the_reply():
    with serving(answer({"answer": "Hello"})) as server:
        agent = HttpAgent(
            server.url,
            body={"tenant": 1},
            request=lambda prompt, ctx: {"q": prompt},
            reply=lambda response, ctx: response.json()["answer"],
        )
        ctx = await take_turn(agent)

    assert (ctx.turn, server.requests[0].body) == ("Hello", {"tenant": 1, "q": "Hi"})


async def test_a_function_may_make_a_whole_request_and_the_key_goes_only_to_the_url():
    with serving(answer("ok")) as server, serving(answer("ok")) as other:
        agent = HttpAgent(
            server.url,
            api_key="k",
            request=lambda prompt, ctx: httpx.Request("POST", prompt, content=b"raw"),
            reply=lambda response, ctx: response.json(),
        )
        turns = [(await take_turn(agent, url)).turn for url in ("/runs", other.url)]

    [own], [foreign] = server.requests, other.requests
    assert turns == ["ok", "ok"]
    assert (own.path, own.body, own.headers["authorization"]) == ("/runs", b"raw", "Bearer k")
    assert "authorization" not in foreign.headers


@pytest.mark.parametrize("is_whole", [True, False])
async def test_a_streamed_reply_function_must_end_the_turn(is_whole):
    async def reply(event, ctx):
        return ne.Turn() if event == "END" else event["token"]

    stream = sse({"token": "Hel"}) + b'{"token": "lo"}\n' + sse("END") * is_whole
    with serving(answer(stream)) as server:
        agent = HttpAgent(server.url, request=lambda prompt, ctx: {}, reply=reply, stream=True)
        ctx = await take_turn(agent)

    assert ctx.turn == (ne.Turn("Hello") if is_whole else None)
    assert ctx.events == ([] if is_whole else [ne.Message("Hello")])


FULL = {"code": "context_length_exceeded", "message": "The input is too long."}


@pytest.mark.parametrize(
    "event",
    [{"type": "error", **FULL}, {"type": "response.failed", "response": {"error": FULL}}],
)
async def test_a_full_context_stops_the_turn_also_inside_a_stream(event):
    with serving(answer(sse(event))) as server:
        ctx = await take_turn(HttpAgent(server.url, protocol="openai-responses"))

    assert (ctx.turn.status, ctx.gap) == ("stopped", None)


async def test_reasoning_that_only_the_total_shows_is_output():
    counts = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 60}
    with serving(answer(sse(chat_chunk("stop", content="Hi") | {"usage": counts}))) as server:
        ctx = await take_turn(HttpAgent(server.url, protocol="openai-chat"))

    assert [(each.output_tokens, each.reasoning_tokens) for each in ctx.usages] == [(50, 45)]
