"""The gateway's account of a turn: what it used, and whose fault it was if it went wrong."""

import socket

import h11
import httpx
import pytest
import trio

import niceeval_core as ne
from niceeval_gateway import ledger
from niceeval_testkit import Conversation, HttpError, Queue, Reply, ScriptedModel
from support.gateway import REQUESTS, asking, one_turn, opened, serving

COSTS_A_DOLLAR = Reply("Hello.", usage=ne.Usage(input_tokens=900, output_tokens=100))
OTHER_TASK = [{"role": "user", "content": "Look around."}]


@pytest.mark.parametrize("api", REQUESTS)
@pytest.mark.parametrize("status", [401, 429, 500])
async def test_a_refused_request_fails_the_turn_whatever_the_agent_says(api, status):
    with ScriptedModel(Queue(HttpError(status, "Not now", retry_after_seconds=7))) as model:
        turn, attempt = await one_turn(model.url, asking(api))

    assert (turn.status, turn.http_status, turn.retry_after_seconds) == ("failed", status, 7)
    assert turn.error.startswith(f"HTTP {status}: Not now")
    assert attempt.turns[0].spans[0].failed
    assert "usage-partial" not in attempt.warnings


@pytest.mark.parametrize("api", REQUESTS)
@pytest.mark.parametrize("cut", ["abort", "eof", "error"])
async def test_so_does_a_reply_that_breaks_off(api, cut):
    with ScriptedModel(Queue(Reply("Hello.", cut=cut))) as model:
        turn, attempt = await one_turn(model.url, asking(api))

    assert turn.status == "failed"
    assert "usage-partial" in attempt.warnings


async def test_so_does_a_provider_that_is_not_there():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        turn, _attempt = await one_turn(f"http://127.0.0.1:{bound.getsockname()[1]}", asking())

    assert (turn.status, turn.http_status) == ("failed", None)
    assert "failed to connect to 127.0.0.1" in turn.error


async def test_a_fault_that_the_agent_got_over_is_none():
    with ScriptedModel(Queue(HttpError(529), "Hello.")) as model:
        turn, attempt = await one_turn(model.url, asking(times=2))

    assert turn.status == "completed"
    assert "provider-fault" not in attempt.warnings


@pytest.mark.parametrize("api", REQUESTS)
@pytest.mark.parametrize(("said", "kept"), [("HelWhole.", "Whole."), ("Oh. Whole.", "Oh. Whole.")])
async def test_half_a_reply_that_was_asked_for_again_is_no_part_of_the_message(api, said, kept):
    async def act(caller, ctx):
        await asking(api, times=2)(caller, ctx)
        return said

    with ScriptedModel(Queue(Reply("Hello.", cut="eof"), "Whole.")) as model:
        turn, _attempt = await one_turn(model.url, act)

    assert (turn.status, turn.message) == ("completed", kept)


async def test_half_a_reply_that_the_model_was_shown_stays_and_warns():
    async def act(caller, ctx):
        await caller.ask(messages=OTHER_TASK)
        await caller.ask(messages=[*OTHER_TASK, {"role": "assistant", "content": "Hel"}])
        return "Hello."

    with ScriptedModel(Queue(Reply("Hello.", cut="eof"), "lo.")) as model:
        turn, attempt = await one_turn(model.url, act)

    assert turn.message == "Hello."
    assert "joined its half" in attempt.warnings["provider-fault"]


async def test_a_failed_title_only_warns_and_a_good_one_hides_no_fault():
    async def act(caller, ctx):
        await caller.ask()
        await caller.ask(tools=[], messages=OTHER_TASK)
        return "All is well."

    def answering(main, title):
        return ScriptedModel(Conversation(title, prompt="Look around."), Conversation(main))

    with answering("Hello.", HttpError(404)) as model:
        turn, attempt = await one_turn(model.url, act)
    assert turn.status == "completed"
    assert "HTTP 404" in attempt.warnings["provider-fault"]

    with answering(HttpError(500), "A title") as model:
        turn, attempt = await one_turn(model.url, act)
    assert turn.status == "failed"


async def test_a_result_whose_subagent_got_no_reply_is_not_kept():
    async def act(caller, ctx):
        await caller.ask(messages=OTHER_TASK)
        await caller.ask()
        return "All is well."

    with ScriptedModel(Queue(HttpError(500), "Hello.")) as model:
        turn, attempt = await one_turn(model.url, act)

    assert turn.status == "completed"
    assert any(str(each).startswith("the provider failed") for each in attempt.ctx.log.entries)


async def test_a_full_context_is_the_agents_own_limit():
    with ScriptedModel(Queue(HttpError(400, "prompt is too long: 300000 tokens"))) as model:
        turn, _attempt = await one_turn(model.url, asking())

    assert turn.status == "stopped"


async def test_an_agent_that_keeps_presenting_a_refused_key_is_stopped(monkeypatch):
    monkeypatch.setattr(ledger, "_REFUSED_KEY_SECONDS", 0)

    async def act(caller, ctx):
        await caller.ask()
        await trio.sleep_forever()

    with ScriptedModel(Queue(HttpError(401))) as model:
        turn, _attempt = await one_turn(model.url, act)

    assert (turn.status, turn.http_status) == ("failed", 401)


async def test_time_that_runs_out_during_an_outage_is_not_the_agents():
    async def act(caller, ctx):
        await caller.ask()
        limit.cancel()
        await trio.sleep_forever()

    with ScriptedModel(Queue(HttpError(529))) as model:
        async with opened(model.url, act) as attempt:
            with pytest.raises(Exception, match="HTTP 529"), trio.CancelScope() as limit:
                await attempt.take()


async def test_the_agents_own_count_gives_way_but_its_cost_is_kept():
    async def act(caller, ctx):
        await caller.ask()
        ctx.add_usage(ne.Usage(input_tokens=5))
        ctx.diagnostic("usage-partial", "it may have missed some")
        return ne.Turn("Done.", usage=ne.Usage(output_tokens=5, cost_usd=0.5))

    with ScriptedModel(Queue(COSTS_A_DOLLAR)) as model:
        turn, attempt = await one_turn(model.url, act)

    assert (attempt.usage.total_tokens, attempt.usage.cost_usd, turn.usage) == (1000, 0.5, None)
    assert "usage-partial" not in attempt.warnings


async def test_a_cost_that_covers_a_turn_which_asked_is_not_counted_twice():
    replies = iter([ne.Turn(), ne.Turn(usage=ne.Usage(cost_usd=2.0))])

    async def act(caller, ctx):
        await caller.ask()
        return next(replies)

    with ScriptedModel(Conversation(COSTS_A_DOLLAR)) as model:
        async with opened(model.url, act) as attempt:
            await attempt.take()
            await attempt.take()

    assert attempt.turns[1].usage.cost_usd == 1.0


async def test_an_agent_that_goes_round_the_gateway_is_named():
    async def act(caller, ctx):
        return ne.Turn(usage=ne.Usage(input_tokens=5))

    _turn, attempt = await one_turn("http://127.0.0.1:9", act)

    assert attempt.usage.input_tokens == 5
    assert "gateway-bypassed" in attempt.warnings


async def test_requests_between_and_after_the_turns_are_counted():
    callers = []

    async def act(caller, ctx):
        callers.append(caller)
        return ""

    with ScriptedModel(Conversation(COSTS_A_DOLLAR)) as model:
        async with opened(model.url, act) as attempt:
            for _ in range(2):
                await attempt.take()
                await callers[0].ask(model="other")

    assert attempt.usage.total_tokens == model.usage.total_tokens == 2000
    assert [usage.model for usage in attempt.turns[1].usages] == ["other", "other"]


async def test_counts_that_come_after_the_client_has_left_are_still_taken():
    async def answer(head, body, client):
        last = b'data: {"choices": [{"finish_reason": "stop"}]}\r\n\r\n'
        await client.send(h11.Response(status_code=200, headers=[]), h11.Data(data=last))
        await has_left.wait()
        for byte in b'data: {"usage": {"prompt_tokens": 3, "completion_tokens": 4}}':
            await client.send(h11.Data(data=bytes([byte])))
        await client.send(h11.EndOfMessage())

    async def act(caller, ctx):
        async with httpx.AsyncClient(trust_env=False, verify=False) as client:
            response = await client.send(caller.request("chat"), stream=True)
            with trio.CancelScope() as scope:
                async for _chunk in response.aiter_raw():
                    scope.cancel()
        has_left.set()
        return ""

    has_left = trio.Event()
    async with serving(answer) as url, opened(url, act) as attempt:
        assert (await attempt.take()).status == "completed"
        assert attempt.usage.total_tokens == 7


async def test_a_runaway_turn_is_stopped_and_so_is_every_later_one():
    with ScriptedModel(Conversation(COSTS_A_DOLLAR)) as model:
        async with opened(model.url, asking(times=100), max_cost=2.5) as attempt:
            turns = [await attempt.take(), await attempt.take()]

    assert [turn.status for turn in turns] == ["stopped", "stopped"]
    assert "$3.0000" in turns[0].error
    assert len(model.requests) == 3


async def test_a_turn_that_ends_with_the_request_that_passes_the_limit_is_whole():
    with ScriptedModel(Conversation(COSTS_A_DOLLAR)) as model:
        turn, _attempt = await one_turn(model.url, asking(), max_cost=0.5)

    assert (turn.status, turn.message) == ("completed", "All is well.")


async def test_the_limit_holds_between_turns_too():
    callers = []

    async def act(caller, ctx):
        callers.append(caller)
        return ""

    with ScriptedModel(Conversation(COSTS_A_DOLLAR)) as model:
        async with opened(model.url, act, max_cost=1.5) as attempt:
            await attempt.take()
            statuses = [(await callers[0].ask()).status_code for _ in range(3)]

    assert statuses == [200, 200, 400]


async def test_a_limit_on_a_model_with_no_price_is_refused_before_any_spending():
    with (
        ScriptedModel(Conversation("Hello.")) as model,
        pytest.raises(ne.ExperimentFatalError, match="'other' has no price"),
    ):
        await one_turn(model.url, asking(model="other"), max_cost=1)

    assert model.requests == []


async def test_a_reply_without_counts_is_no_free_one():
    async def answer(head, body, client):
        data = h11.Data(data=b"data: [DONE]\n\n")
        await client.send(h11.Response(status_code=200, headers=[]), data, h11.EndOfMessage())

    async with serving(answer) as url:
        _turn, attempt = await one_turn(url, asking("chat"))
        assert "include_usage" in attempt.warnings["usage-partial"]
        with pytest.raises(ne.ExperimentFatalError, match="`max_cost` cannot be kept"):
            await one_turn(url, asking("chat"), max_cost=1)


@pytest.mark.parametrize("network", [False, None])
async def test_a_search_by_the_provider_is_named_where_the_sandbox_has_no_network(network):
    searching = Reply("Found it.", usage=ne.Usage(input_tokens=1, web_searches=1))
    with ScriptedModel(Queue(searching)) as model:
        _turn, attempt = await one_turn(model.url, asking(), network=network)

    assert ("provider-searched" in attempt.warnings) == (network is False)


async def test_the_limit_counts_a_reply_that_the_provider_has_not_closed_yet():
    async def answer(head, body, client):
        seen.append(head)
        last = b'data: {"type": "response.completed", "usage": {"output_tokens": 1000}}\n\n'
        await client.send(h11.Response(status_code=200, headers=[]), h11.Data(data=last))
        await client.wait_until_gone()

    async def act(caller, ctx):
        async with httpx.AsyncClient(trust_env=False, verify=False) as client:
            for _ in range(5):
                response = await client.send(caller.request("responses"), stream=True)
                streams.append(chunks := response.aiter_raw())
                await anext(chunks)
        return ""

    seen, streams = [], []
    async with serving(answer) as url:
        turn, attempt = await one_turn(url, act, max_cost=1.5)

    assert (turn.status, len(seen), attempt.usage.output_tokens) == ("stopped", 2, 2000)


async def test_turns_that_overlap_each_get_the_requests_that_hold_their_prompt():
    has_begun, is_done = trio.Event(), trio.Event()

    async def act(caller, ctx):
        if has_begun.is_set():
            await caller.ask(messages=OTHER_TASK)
            is_done.set()
        has_begun.set()
        await is_done.wait()
        return ""

    with ScriptedModel(Conversation(COSTS_A_DOLLAR)) as model:
        async with opened(model.url, act) as attempt, trio.open_nursery() as nursery:
            nursery.start_soon(attempt.take, "Look")
            await has_begun.wait()
            await attempt.take("Look around.")

    assert [turn.usage.total_tokens for turn in attempt.turns] == [0, 1000]
