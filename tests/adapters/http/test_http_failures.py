"""Refusals, cut streams, connections and wrong settings."""

import json
import socket
import threading

import pytest
import trio

import niceeval_core as ne
from niceeval_adapter_http import HttpAgent
from niceeval_testkit import Conversation, Reply, ScriptedModel
from support.http_agents import Ctx, answer, chat_chunk, chat_says, serving, sse, take_turn


def chat(server, **settings):
    return HttpAgent(server.url, protocol="openai-chat", **settings)


def class_of(agent, ctx):
    return agent.classify(ne.Failure(text=str(ctx.error), phase="agent.run", cause=ctx.error))


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (answer({}, 429, {"retry-after": "7"}), (True, "rate_limit", "attempt", 7)),
        (answer({}, 429, {"retry-after-ms": "1500"}), (True, "rate_limit", "attempt", 1.5)),
        (answer({}, 503, {"retry-after": "soon"}, "abort"), (True, "overloaded", "attempt", None)),
        (answer({"code": "insufficient_quota"}, 429), (False, "quota", "experiment", None)),
        (
            answer("reached your specified API usage limits", 400),
            (False, "quota", "experiment", None),
        ),
        (answer({}, 401), (False, "authentication", "experiment", None)),
        (answer({}, 403), (False, "permission", "experiment", None)),
        (answer({}, 404), (False, "not_found", "experiment", None)),
        (answer({}, 307, {"location": "/chat/"}), (False, "not_found", "experiment", None)),
        (answer("rate limit", 422), (False, "bad_request", "attempt", None)),
        (answer("overloaded", 504), (False, "server_error", "attempt", None)),
        (answer({"choices": []}), (False, "bad_response", "attempt", None)),
        (
            answer(b"<p>", 200, {"content-type": "text/html"}),
            (False, "bad_response", "attempt", None),
        ),
    ],
)
async def test_a_status_has_a_failure_class(reply, expected):
    with serving(reply) as server:
        found = class_of(chat(server), await take_turn(chat(server)))

    assert (found.retryable, found.reason, found.scope, found.retry_after_seconds) == expected


async def test_a_lost_conversation_does_not_halt_the_experiment():
    with serving(chat_says("Hi"), answer({}, 404)) as server:
        ctx = await take_turn(chat(server), after=await take_turn(chat(server)))

    assert class_of(chat(server), ctx).scope == "attempt"


async def test_a_refused_connection_can_be_retried():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        agent = HttpAgent(f"http://127.0.0.1:{reserved.getsockname()[1]}", protocol="ai-sdk")
        ctx = await take_turn(agent)

    assert class_of(agent, ctx) == ne.FailureClass(retryable=True, reason="no_connection")
    assert ctx.gap is None


@pytest.mark.parametrize("protocol", ["openai-chat", "openai-responses"])
@pytest.mark.parametrize("cut", ["abort", "eof", "error"])
async def test_a_cut_stream_fails_and_keeps_its_text(protocol, cut):
    with ScriptedModel(Conversation(Reply("Half done", cut=cut))) as model:
        ctx = await take_turn(HttpAgent(model.url + "/v1", protocol=protocol))

    assert (ctx.turn, type(ctx.error).__name__) == (None, "HttpError")
    assert ctx.events == [ne.Message("Half")]


@pytest.mark.parametrize("reports_tools", [True, False])
async def test_an_overload_inside_a_stream_is_resent_only_if_silence_is_believed(reports_tools):
    with serving(answer(sse({"error": {"message": "Overloaded"}}))) as server:
        ctx = await take_turn(chat(server, reports_tools=reports_tools))

    assert class_of(chat(server), ctx).retryable
    assert (ctx.gap is None) == reports_tools


async def test_a_silent_server_is_waited_for_and_cancelling_keeps_the_text(mock_clock):
    mock_clock.rate = 1
    with serving(answer(sse(chat_chunk(content="So far")), then="hang")) as server:
        ctx = Ctx()
        async with chat(server).open(None, ctx) as send, trio.open_nursery() as nursery:
            nursery.start_soon(send, "Hi", ctx)
            while not server.requests:
                await trio.sleep(0.01)
            await trio.testing.wait_all_tasks_blocked(0.3)
            mock_clock.jump(86_400)
            await trio.testing.wait_all_tasks_blocked()
            assert nursery.child_tasks
            nursery.cancel_scope.cancel()

    assert ctx.events == [ne.Message("So far")]
    assert ctx.gap


@pytest.mark.parametrize("then", ["hang", "abort"])
async def test_what_the_connection_does_after_the_last_event_does_not_matter(then):
    with serving(chat_says("Hi", then=then)) as server:
        assert (await take_turn(chat(server))).turn == ne.Turn("Hi")


async def test_the_pool_does_not_limit_concurrency():
    everyone, turns = threading.Barrier(130, timeout=60), []

    async def attempt():
        turns.append((await take_turn(agent)).turn)

    with serving(lambda request: (everyone.wait(), chat_says("Hi"))[1]) as server:
        agent = chat(server)
        async with agent.open_invocation(), trio.open_nursery() as nursery:
            for _ in range(everyone.parties):
                nursery.start_soon(attempt)

    assert turns == [ne.Turn("Hi")] * everyone.parties


async def test_attempts_share_a_connection_but_not_cookies():
    with serving(chat_says("Hi", headers={"set-cookie": "user=1"})) as server:
        agent = chat(server)
        async with agent.open_invocation():
            await take_turn(agent, after=await take_turn(agent))
            await take_turn(agent)

    assert [request.headers["cookie"] for request in server.requests] == [None, "user=1", None]
    assert len({request.port for request in server.requests}) < 3


async def test_an_event_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr("niceeval_adapter_http.streams.LARGEST_BYTES", 100)
    with serving(answer(b"data: " + b"x" * 200, then="hang")) as server:
        assert "over the limit" in str((await take_turn(chat(server))).error)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"url": None}, "url= is missing"),
        ({"url": "localhost:8000"}, "not an http"),
        ({"url": "http://localhost:port"}, "not an http"),
        ({"protocol": None}, "not told how"),
        ({"protocol": "openai"}, "no protocol 'openai'"),
        ({"reply": str}, "with request= or reply="),
        ({"protocol": None, "request": lambda prompt: 1, "reply": print}, "request= is not"),
        ({"headers": {"X-Key": "hunter2\r\nHost: b"}}, "not one line"),
        ({"api_key": "hunter2", "headers": {"authorization": "b"}}, "both given"),
        ({"api_key": ""}, "empty"),
        ({"body": {"messages": []}}, "sets 'messages'"),
        ({"body": {"x": object()}}, "not a JSON object"),
        ({"history": "server"}, "which conversation"),
        ({"protocol": "ai-sdk", "stream": False}, "always streams"),
        ({"protocol": "ai-sdk", "native_schema": True}, "no schemas"),
        ({"stream": "no"}, "stream="),
        ({"tools": [print]}, "tools="),
    ],
)
def test_a_wrong_setting_is_refused_without_showing_a_key(settings, cause):
    with pytest.raises(ne.ConfigError, match=cause) as raised:
        HttpAgent(**{"url": "http://localhost", "protocol": "openai-chat", **settings})

    assert "hunter2" not in str(raised.value)


async def test_two_different_models_are_refused_before_the_run():
    agent = HttpAgent("http://localhost", protocol="ai-sdk", body={"model": "a"})

    with pytest.raises(ne.ConfigError, match="different values of model"):
        await agent.preflight(Ctx(model="b"))


def test_the_identity_holds_no_key_and_no_port():
    def agent(port, key, variant="a"):
        return HttpAgent(
            f"http://me:{key}1@localhost:{port}/chat?api_key={key}2&v=1",
            protocol="openai-responses",
            headers={"X-Api-Key": f"{key}3", "X-Variant": variant},
            body={"tools": [{"type": "mcp", "authorization": f"{key}4"}]},
        )

    assert agent(1, "first-key").identity() == agent(2, "other-key").identity()
    assert agent(1, "first-key").identity() != agent(1, "first-key", "b").identity()
    assert set(agent(1, "first-key").secrets()) == {f"first-key{n}" for n in range(1, 5)}


HELLO = json.dumps(chat_chunk("stop", content="a\u2028b\x85c\x0cd"), ensure_ascii=False).encode()


@pytest.mark.parametrize("media_type", ["text/event-stream", "application/x-ndjson", "text/plain"])
@pytest.mark.parametrize(
    "body", [b"data: %s\n\n", b"data: %s\n", b"data:%s", b"%s\r\n", b"%s", b"event: a\n%s\n"]
)
async def test_events_and_lines_of_json_are_read_under_any_content_type(media_type, body):
    headers = {"content-type": f"{media_type}; charset=latin-1"}
    with serving(answer(body % HELLO, headers=headers)) as server:
        assert (await take_turn(chat(server))).turn.message == "a\u2028b\x85c\x0cd"


@pytest.mark.parametrize(
    "error",
    [b"event: error\ndata: no room\n\n", b"error: no room\n\n", b'{"error": "no room"}\n'],
)
@pytest.mark.parametrize("rest", [b"data: [DONE]\n\n", None])
async def test_an_error_among_events_is_never_dropped(error, rest):
    body = b"data: " + HELLO + b"\n\n" + (error + rest if rest else error.rstrip())
    with serving(answer(body)) as server:
        assert "reported an error: no room" in str((await take_turn(chat(server))).error)


async def test_the_limit_is_on_one_event_and_not_on_the_stream(monkeypatch):
    monkeypatch.setattr("niceeval_adapter_http.streams.LARGEST_BYTES", 200)
    many = sse(*[chat_chunk(content="x")] * 20, chat_chunk("stop"))
    with serving(answer(many), answer(b"data: x\n" * 40)) as server:
        assert (await take_turn(chat(server))).turn.message == "x" * 20
        assert "over the limit" in str((await take_turn(chat(server))).error)
