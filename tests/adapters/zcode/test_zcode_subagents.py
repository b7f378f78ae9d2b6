"""Subagents, which work on after the turn that started them."""

import pytest
import trio

import niceeval_core as ne
from niceeval_adapter_zcode import timing
from niceeval_testkit import Call, Conversation, HttpError, Reply
from support.claude_runs import tokens
from support.zcode import error

DELEGATE = Call("Agent", {"description": "Help", "prompt": "Help me."})
HELPER = Conversation(Call("Bash", {"command": "touch a"}), "I helped.", prompt="Help me.")


@pytest.fixture(autouse=True)
def short_wait(monkeypatch, cli):
    """Unless told otherwise, the stand-in starts a further turn before anyone must wait for it."""
    cli.plant()
    monkeypatch.setattr(timing, "FURTHER_TURN", 0.01)


def agent(last="Done."):
    return Conversation(DELEGATE, "Started.", last, "Again.")


async def test_a_send_lasts_until_the_agent_has_heard_from_its_subagent(zcode, mode):
    async with zcode.serving(HELPER, agent(), mode=mode), zcode.attempt() as ctx:
        assert (await ctx.say("Go.")).message == "Done."
        assert await ctx.sandbox.exists("a")
        assert (await ctx.say("More.")).message == "Again."
    delegation, command = ctx.of(ne.ToolCall)
    assert (command.command, command.parent) == ("touch a", delegation.id)
    assert [each.text for each in ctx.of(ne.Message)] == ["Started.", "Done.", "Again."]
    assert tokens(ctx.usage) == tokens(zcode.model.usage)
    assert (ctx.usage.requests, ctx.gaps) == (6, [])


async def test_a_late_further_turn_is_awaited_and_other_events_are_not(zcode, cli, monkeypatch):
    cli.plant(late_notice=True, keeps_reporting=True)
    monkeypatch.setattr(timing, "FURTHER_TURN", 0.2)
    async with zcode.serving(HELPER, agent(), mode="app-server"):
        assert (await zcode.once()).turn.message == "Done."


async def test_a_subagent_that_fails_does_not_fail_the_agent(zcode):
    helper = Conversation(HttpError(400, "no"), prompt="Help me.")
    async with zcode.serving(helper, agent(), mode="spawn"):
        turn = (await zcode.once()).turn
    assert (turn.status, turn.message) == ("completed", "Done.")


async def test_a_further_turn_that_fails_fails_the_send_and_keeps_its_usage(zcode, mode):
    async with zcode.serving(HELPER, agent(HttpError(400, "refused")), mode=mode):
        ctx = await zcode.once()
    assert (ctx.turn.status, tokens(ctx.usage)) == ("failed", tokens(zcode.model.usage))


@pytest.mark.parametrize(
    ("mode", "fault"),
    [
        ("app-server", {"errors": [error("session/messages", -32602)]}),
        ("spawn", {"generation": "old"}),
    ],
)
async def test_tokens_that_cannot_be_known_are_never_taken_for_none(zcode, cli, mode, fault):
    cli.plant(**fault)
    async with zcode.serving(HELPER, agent(), mode=mode):
        ctx = await zcode.once()
    assert ctx.gaps == ["ZCode did not say what a subagent spent"]
    assert (ctx.turn.message, ne.Usage() in ctx.usages) == ("Done.", True)


async def test_a_cancelled_send_ends_its_subagent_and_keeps_its_usage(zcode, cli):
    helper = Conversation(Reply("Hmm", cut="hang"), prompt="Help me.")
    async with zcode.serving(helper, agent(), mode="app-server"), zcode.attempt() as ctx:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(ctx.say, "Go.")
            await zcode.until(lambda: ctx.of(ne.ToolResult) and len(zcode.model.requests) == 3)
            nursery.cancel_scope.cancel()
        assert len(cli.requests("session/close")) == 1
    assert ctx.usage.output_tokens >= 20


async def test_a_subagents_call_that_is_refused_is_reported_once(zcode):
    serving = zcode.serving(HELPER, agent(), mode="app-server", interactive=True)
    async with serving, zcode.attempt() as ctx:
        [request] = (await ctx.say("Go.")).events
        assert (await ctx.say("", {request.id: "deny"})).message == "Done."
    delegation, _command = ctx.of(ne.ToolCall)
    refusal = ctx.of(ne.ToolResult)[-1]
    assert (refusal.status, refusal.parent) == ("rejected", delegation.id)
