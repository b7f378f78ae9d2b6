"""The plugin's hooks, called as the runner calls them, and plain HTTP to its receiver."""

import gzip
import http.client
import json
import socket
import time
from contextlib import asynccontextmanager, suppress
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
import trio
from hypothesis import given, strategies as st

import niceeval_core as ne
from niceeval_core.extend import SandboxError
from niceeval_otel import Otel, otlp

JSON = {"content-type": "application/json"}
GZIP = JSON | {"content-encoding": "gzip"}


class Attempt:
    experiment_id = "main"

    def __init__(self, plugin):
        self.plugin, self.warnings = plugin, {}
        self.diagnostic = self.warnings.__setitem__

    def turn(self, session="first", in_sandbox=False):
        turn = SimpleNamespace(otlp_endpoint=None, traceparent=None, spans=[], session=session)
        turn.started_at, turn.in_sandbox, turn.record = time.time(), in_sandbox, turn.spans.extend
        self.plugin.niceeval_trace_turn(turn, self)
        return turn


@asynccontextmanager
async def attempt(plugin=None, sandbox=None):
    ctx = Attempt(plugin or Otel(wait=0))
    async with ctx.plugin.niceeval_wrap_attempt(sandbox, ctx):
        yield ctx


def span(name, number=1, of=None, **fields):
    now = time.time_ns()
    trace_id = of.traceparent.split("-")[1] if of else "ab" * 16
    times = {"startTimeUnixNano": str(now + 1000), "endTimeUnixNano": now + 250_001_000}
    return {"name": name, "traceId": trace_id, "spanId": f"{number:016x}", **times, **fields}


def batch(*spans):
    return json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}).encode()


async def post(url, body, headers=JSON, method="POST"):
    def request():
        connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=20)
        try:
            connection.request(method, urlsplit(url).path, body, headers)
            response = connection.getresponse()
            return response.status, response.read()
        finally:
            connection.close()

    return await trio.to_thread.run_sync(request)


def names(turn):
    return [each.name for each in turn.spans]


async def test_gzipped_json_in_chunks_is_read_and_a_repeated_batch_counts_once():
    async with attempt() as ctx:
        turn = ctx.turn()
        root = span("root")
        child = span("cut \ud83d", 2, parentSpanId=f"{1:016X}", status={"code": 2}, newField=1)
        body = gzip.compress(batch(root, child))
        for _ in range(2):
            assert await post(turn.otlp_endpoint, iter([body[:9], body[9:]]), GZIP) == (200, b"{}")

    root, child = turn.spans
    assert (root.name, root.id, root.parent, root.seconds) == ("root", f"{1:016x}", None, 0.25)
    assert (child.name, child.parent, child.failed, root.failed) == ("cut ?", root.id, True, False)


@pytest.mark.parametrize(
    ("body", "headers", "status"),
    [
        pytest.param(b"{", JSON, 400, id="cut"),
        pytest.param(b"[]", JSON, 400, id="a list"),
        pytest.param(b"[" * 100_000, JSON, 400, id="deep"),
        pytest.param(batch(span("x", spanId="not hex")), JSON, 400, id="id"),
        pytest.param(batch(span("x", kind=float("inf"))), JSON, 400, id="infinite"),
        pytest.param(b"\xff\xff", {"content-type": otlp.PROTOBUF}, 400, id="protobuf"),
        pytest.param(gzip.compress(batch())[:-5], GZIP, 400, id="cut gzip"),
        pytest.param(b"{}", {"content-type": "text/html"}, 415, id="type"),
        pytest.param(b"{}", JSON | {"content-encoding": "br"}, 415, id="encoding"),
        pytest.param(b" " * (otlp.MOST_BYTES + 1), JSON, 413, id="large"),
        pytest.param([b" " * 2**20] * 17, JSON, 413, id="large in chunks"),
        pytest.param(gzip.compress(b" " * (otlp.MOST_BYTES + 1)), GZIP, 413, id="large unzipped"),
        pytest.param(batch(*[{}] * (otlp.MOST_SPANS + 1)), JSON, 413, id="many"),
    ],
)
async def test_a_bad_request_is_answered_and_reported_and_harms_no_other(body, headers, status):
    async with attempt() as ctx:
        turn = ctx.turn()
        assert (await post(turn.otlp_endpoint, body, headers))[0] == status
        await post(turn.otlp_endpoint, batch(span("good")))

    assert (names(turn), [*ctx.warnings]) == (["good"], ["otel-bad-request"])


async def test_a_refusal_is_a_status_message_in_the_requests_encoding():
    async with attempt() as ctx:
        url = ctx.turn().otlp_endpoint
        _, as_json = await post(url, b"{")
        _, as_protobuf = await post(url, b"\xff", {"content-type": otlp.PROTOBUF})

    assert json.loads(as_json) == {
        "message": f"the body is not an OTLP trace request in {otlp.JSON}"
    }
    said = f"the body is not an OTLP trace request in {otlp.PROTOBUF}".encode()
    assert as_protobuf == bytes([2 << 3 | 2, len(said)]) + said  # field 2, a string


async def test_only_traces_by_post_are_taken_and_the_port_closes_afterwards():
    async with attempt() as ctx:
        url = ctx.turn().otlp_endpoint
        address = urlsplit(url).hostname, urlsplit(url).port
        assert address[0] == "127.0.0.1"
        assert (await post(url.replace("traces", "logs"), b"{}"))[0] == 404
        assert (await post(url, None, method="GET"))[0] == 405
        async with await trio.open_tcp_stream(*address) as stream:
            await stream.send_all(b"hello\r\n\r\n")
            assert (await stream.receive_some()).startswith(b"HTTP/1.1 400")

    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(address)


KEYS = "resourceSpans scopeSpans spans traceId spanId name attributes value status key".split()  # noqa: SIM905
VALUES = st.recursive(
    st.none() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner),
    max_leaves=8,
)


@given(st.sampled_from([*KEYS, "startTimeUnixNano", "kind"]), VALUES, st.binary())
def test_any_body_is_either_read_or_refused(key, value, noise):
    for body, kind in ((batch(span("x") | {key: value}), otlp.JSON), (noise, otlp.PROTOBUF)):
        with suppress(otlp.Refusal):
            spans, _ = otlp.decode(body, kind, "")
            assert all(len(each.id) == 16 and each.seconds >= 0 for each in spans)


async def test_the_trace_id_decides_before_the_url_even_when_its_attempt_is_over():
    async with attempt() as ctx:
        mine = ctx.turn()
        async with attempt() as other:
            theirs = other.turn()
            await post(mine.otlp_endpoint, batch(span("theirs", of=theirs), span("mine")))
        _, answer = await post(mine.otlp_endpoint, batch(span("too late", 2, of=theirs)))

    assert (names(mine), names(theirs)) == (["mine"], ["theirs"])
    assert json.loads(answer)["partialSuccess"]["rejectedSpans"] == "1"


async def test_a_process_that_keeps_its_first_url_is_followed_through_its_session():
    async with attempt() as ctx:
        first, early = ctx.turn(), span("early", 1)
        second, elsewhere = ctx.turn(), ctx.turn(session="another")
        await post(first.otlp_endpoint, batch(early, span("later", 2)))

    assert [names(first), names(second), names(elsewhere)] == [["early"], ["later"], []]


async def test_spans_and_attributes_are_bounded_and_no_text_is_cut_midway():
    given = {"user.email": "a@b.c", "http.authorization": "Bearer 12345678", "long": "x" * 301}
    given |= {f"k{n}": "v" for n in range(30)} | {"gen_ai.request.model": "m"}
    attributes = [{"key": key, "value": {"stringValue": text}} for key, text in given.items()]
    async with attempt(Otel(wait=0, max_spans=2)) as ctx:
        turn = ctx.turn()
        spans = (span("x", number, attributes=attributes) for number in range(1, 6))
        await post(turn.otlp_endpoint, batch(*spans))

    assert (len(turn.spans), [*ctx.warnings]) == (2, ["otel-spans-dropped"])
    assert turn.spans[0].attributes == {
        "gen_ai.request.model": "m",
        "long": "[301 characters]",
        **{f"k{n}": "v" for n in range(14)},
    }


async def test_an_attempt_waits_for_a_missing_parent_and_no_longer(mock_clock, nursery):
    async def send_late(url, body):
        await trio.testing.wait_all_tasks_blocked()
        assert await post(url, body) == (200, b"{}")
        answered.set()

    answered = trio.Event()
    async with attempt(Otel()) as ctx:
        turn = ctx.turn()
        parent = span("parent", 1)
        await post(turn.otlp_endpoint, batch(span("child", 2, parentSpanId=parent["spanId"])))
        nursery.start_soon(send_late, turn.otlp_endpoint, batch(parent))
    await answered.wait()

    assert (names(turn), trio.current_time()) == (["parent", "child"], 0)


async def test_an_agent_that_sends_nothing_is_waited_for_three_times_only(autojump_clock):
    plugin = Otel(wait=2)
    for _ in range(10):
        async with attempt(plugin) as ctx:
            ctx.turn()

    assert (trio.current_time(), [*ctx.warnings]) == (6, ["otel-no-spans"])


async def test_a_taken_port_or_an_unreachable_sandbox_is_a_warning():
    def open_process(argv, **options):
        raise SandboxError("it starts no command")

    with socket.create_server(("127.0.0.1", 0)) as taken:
        async with attempt(Otel(port=taken.getsockname()[1])) as ctx:
            assert ctx.turn().otlp_endpoint is None
    async with attempt(sandbox=ne.Sandbox(SimpleNamespace(open_process=open_process))) as remote:
        assert remote.turn(in_sandbox=True).otlp_endpoint is None
        assert remote.turn(in_sandbox=False).otlp_endpoint is not None

    assert "cannot listen" in ctx.warnings["otel-unreachable"]
    assert "no route" in remote.warnings["otel-unreachable"]
    assert "it starts no command" in remote.warnings["otel-unreachable"]


@pytest.mark.parametrize("settings", [{"port": "80"}, {"wait": -1}, {"max_spans": True}])
def test_a_bad_setting_is_refused_by_name(settings):
    with pytest.raises(ne.ConfigError, match=next(iter(settings))):
        Otel(**settings)
