"""Past each limit of the gateway, lowered here. `make bench ARGS=limits` tries the real ones."""

import h11
import pytest

from niceeval_gateway import ledger, provider, replies
from niceeval_testkit import Conversation, ScriptedModel
from support.gateway import asking, fetch, one_turn, opened, serving

DONE = b'data: {"usage": {"prompt_tokens": 1, "completion_tokens": 1}}\n\ndata: [DONE]\n\n'


def answering(body):
    async def answer(head, sent, client):
        response = h11.Response(status_code=200, headers=[])
        await client.send(response, h11.Data(data=body), h11.EndOfMessage())

    return answer


@pytest.mark.parametrize(
    ("limit", "status"), [("_LARGEST_REQUEST_BYTES", 413), ("_MOST_BYTES_UNDER_WAY", 503)]
)
async def test_a_request_that_is_too_large_is_recorded_and_fails_the_turn(
    monkeypatch, limit, status
):
    monkeypatch.setattr(provider, limit, 1000)

    async def act(caller, ctx):
        for size in (700, 700, 1000):
            statuses.append((await caller.ask("chat", padding="x" * size)).status_code)
        return "All is well."

    statuses = []
    async with serving(answering(DONE)) as url:
        turn, attempt = await one_turn(url, act)

    assert statuses == [span.attributes["status"] for span in attempt.turns[0].spans]
    assert statuses == [200, 200, status]
    assert (turn.status, turn.http_status) == ("failed", status)
    assert "over the limit" in turn.error
    assert "over the limit" in attempt.warnings["request-refused"]
    assert "usage-partial" not in attempt.warnings


async def test_a_request_may_have_64_kib_of_headers():
    async def act(caller, ctx):
        for size in (63 * 1024, 64 * 1024):
            request = caller.request("chat")
            request.headers["padding"] = "x" * size
            responses.append(await fetch(request))
        return ""

    responses = []
    async with serving(answering(DONE)) as url:
        await one_turn(url, act)

    assert [each.status_code for each in responses] == [200, 431]
    assert "limit of 64 KiB" in responses[1].text


@pytest.mark.parametrize(
    ("limit", "body", "words"),
    [
        ("_LARGEST_VALUE_BYTES", b"data: " + b"x" * 1000 + b"\n\n" + DONE, "an event"),
        ("_LARGEST_VALUE_BYTES", b"data: x\n" * 1000 + b"\n" + DONE, "an event"),
        ("_LARGEST_VALUE_BYTES", b'{"choices": []' + b" " * 1000 + b"}", "limit of 64 MiB"),
        ("_LARGEST_STREAM_BYTES", b"data: {}\n\n" * 100 + DONE, "limit of 256 MiB"),
    ],
    ids=["line", "event", "whole", "stream"],
)
async def test_a_reply_that_is_too_large_is_cut_off_and_fails_the_turn(
    monkeypatch, limit, body, words
):
    monkeypatch.setattr(replies, limit, 1000)

    async def act(caller, ctx):
        responses.append(await caller.ask("chat"))
        return "All is well."

    responses = []
    async with serving(answering(body)) as url:
        turn, attempt = await one_turn(url, act)

    assert (responses, turn.status) == ([None], "failed")
    assert words in turn.error
    assert "usage-partial" in attempt.warnings


async def test_an_agent_that_asks_without_end_is_ended_and_not_graded(monkeypatch):
    monkeypatch.setattr(ledger, "_MOST_REQUESTS", 2)

    with ScriptedModel(Conversation("Hello.")) as model:
        async with opened(model.url, asking(times=10**6)) as attempt:
            for _turn in range(2):
                with pytest.raises(Exception, match="limit of 20,000 requests"):
                    await attempt.take()

    assert len(model.requests) == attempt.usage.requests == 2
