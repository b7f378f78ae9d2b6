"""Outages that no status tells of, and that an agent may pass over as if all were well."""

import json

import h11
import httpx
import pytest
import trio

import niceeval_core as ne
from niceeval_gateway import apis, faults
from niceeval_testkit import Conversation, HttpError, Queue, Reply, ScriptedModel
from support.gateway import KEY, SAID, asking, fetch, one_turn, opened, serving


async def respond(client, body, status=200, headers=()):
    head = h11.Response(status_code=status, headers=list(headers))
    await client.send(head, h11.Data(data=body.encode()), h11.EndOfMessage())


def forbids_reuse(attempt):
    return any(type(each) is str and "provider" in each for each in attempt.ctx.log.entries)


@pytest.mark.parametrize(
    ("api", "body", "words"),
    [
        ("anthropic", "<html>\n<h1>Sign in</h1>", "finished reply: <html> <h1>Sign in"),
        ("chat", '{"code": 500, "msg": "No backend"}', "No backend"),
        ("responses", '{"status": "in_progress", "output": [], "error": null}', "in_progress"),
        ("chat", 'data: {"choices": [{"finish_reason": "network_error"}]}\n\n', "network_error"),
        ("chat", '{"error": {"message": "Daily token limit reached"}}', "Daily token limit"),
    ],
)
async def test_a_good_status_with_no_good_reply_fails_the_turn(api, body, words):
    async with serving(lambda head, sent, client: respond(client, body)) as url:
        turn, _attempt = await one_turn(url, asking(api))

    assert turn.status == "failed"
    assert words in turn.error


async def test_a_whole_reply_needs_neither_counts_nor_a_reason():
    body = json.dumps({"choices": [{"message": {"content": "Hello."}}]})
    async with serving(lambda head, sent, client: respond(client, body)) as url:
        turn, _attempt = await one_turn(url, asking("chat"))

    assert turn.status == "completed"


async def test_an_agent_that_takes_a_broken_reply_for_a_limit_is_not_believed():
    async def act(caller, ctx):
        await caller.ask()
        return ne.Turn(status="stopped", error="max_tokens")

    with ScriptedModel(Queue(Reply("Hello.", cut="eof"))) as model:
        turn, _attempt = await one_turn(model.url, act)

    assert turn.status == "failed"


async def test_a_defect_of_the_gateway_is_not_the_agents(monkeypatch):
    monkeypatch.setattr(apis.Reply, "read", lambda *args: 1 / 0)

    with (
        ScriptedModel(Conversation("Hello.")) as model,
        pytest.raises(Exception, match=r"the gateway itself failed.*ZeroDivisionError"),
    ):
        await one_turn(model.url, asking())


async def test_nor_is_an_api_that_it_does_not_carry():
    async def act(caller, ctx):
        headers = {"x-api-key": caller.access.key}
        await fetch(httpx.Request("POST", f"{caller.access.url}/api/chat", headers=headers))
        return "All is well."

    with pytest.raises(Exception, match=r"no request got past.*POST /api/chat"):
        await one_turn("http://127.0.0.1:9", act)


async def test_a_retry_that_is_under_way_when_time_runs_out_has_mended_nothing():
    statuses = [529]

    async def answer(head, body, client):
        if statuses:
            await respond(client, "Overloaded", statuses.pop())
        else:
            limit.cancel()
            await trio.sleep_forever()

    async with serving(answer) as url, opened(url, asking(times=2)) as attempt:
        with pytest.raises(Exception, match="HTTP 529"), trio.CancelScope() as limit:
            await attempt.take()


@pytest.mark.parametrize(("long_wait", "status"), [(0, "failed"), (30, "completed")])
async def test_an_agent_that_gives_up_on_a_long_silence_has_failed(monkeypatch, long_wait, status):
    monkeypatch.setattr(faults, "_LONG_WAIT_SECONDS", long_wait)
    patience, is_over = trio.CancelScope(), trio.Event()

    async def answer(head, body, client):
        patience.cancel()
        await client.wait_until_gone()
        is_over.set()

    async def act(caller, ctx):
        with patience:
            await caller.ask()
        await is_over.wait()
        return "The request timed out."

    async with serving(answer) as url:
        turn, _attempt = await one_turn(url, act)

    assert turn.status == status


async def test_a_time_out_that_went_on_a_silence_is_not_kept(mock_clock):
    async def answer(head, body, client):
        mock_clock.jump(600)
        mock_clock.rate = 100
        limit.cancel()
        await trio.sleep_forever()

    async with serving(answer) as url, opened(url, asking()) as attempt:
        with trio.CancelScope() as limit:
            await attempt.take()

    assert forbids_reuse(attempt)


@pytest.mark.parametrize(("messages", "is_kept"), [(1, True), (5, False)])
async def test_a_failed_summary_matters_as_a_failed_title_does_not(messages, is_kept):
    async def act(caller, ctx):
        await caller.ask()
        await caller.ask(tools=[], messages=SAID * messages)
        return "All is well."

    with ScriptedModel(Queue("Hello.", HttpError(500))) as model:
        _turn, attempt = await one_turn(model.url, act)

    assert forbids_reuse(attempt) != is_kept


async def test_a_redirect_does_not_show_the_key():
    async def act(caller, ctx):
        places.append((await caller.ask()).headers["location"])
        return ""

    places, moved = [], [("location", f"/elsewhere?key={KEY}")]
    async with serving(lambda head, sent, client: respond(client, "", 308, moved)) as url:
        await one_turn(url, act)

    assert places[0].startswith("/elsewhere?key=niceeval-")
