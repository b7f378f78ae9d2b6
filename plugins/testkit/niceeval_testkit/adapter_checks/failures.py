"""Promises about a provider that fails: that is never graded as the agent's reply."""

from niceeval_testkit.adapter_checks.check import Bench, marker
from niceeval_testkit.conformance.check import expect, require
from niceeval_testkit.scripts import Conversation, Queue
from niceeval_testkit.steps import HttpError, Reply, Step


async def _expect_failure(bench: Bench, *steps: Step, text: str) -> str:
    """Returns the turn's error."""
    async with bench.playing(Conversation(*steps)) as attempt:
        ctx = attempt.new_turn()
        turn = await attempt.take("Hello.", ctx)
    was_refused = any(request.status != 200 for request in bench.model.requests)
    require(was_refused, f"the turn ended before the model refused it: {turn.error}")
    expect("the turn's status", turn.status, "failed")
    require(turn.error, "a failed turn has no `error`")
    require(text not in "".join([ctx.reply, *ctx.said]), "the error was reported as a message")
    return str(turn.error)


async def check_a_refused_request_is_a_failed_turn_that_says_why(bench: Bench) -> None:
    text = marker("refusal")
    error = await _expect_failure(bench, HttpError(400, text), text=text)
    require(text in error, f"the provider's message is not in the error: {error!r}")


async def check_a_rate_limit_after_a_tool_call_is_a_failed_turn(bench: Bench) -> None:
    text = marker("limit")
    work = Reply("Let me look.", bench.shell("echo hello"))
    await _expect_failure(bench, work, HttpError(429, text, retry_after_seconds=0), text=text)


async def check_a_dropped_connection_never_gives_half_a_reply(bench: Bench) -> None:
    """The agent may give up or ask again. If it asks again, the turn is not a failure."""
    whole = marker("whole")
    dropped = Queue(Reply(marker("dropped"), cut="abort"))
    async with bench.playing(dropped, Conversation(whole, whole)) as attempt:
        turn = await attempt.take("Hello.", attempt.new_turn())
    require(bench.model.requests, f"the turn ended before it asked the model: {turn.error}")
    if len(bench.model.requests) == 1:
        expect("the turn's status", turn.status, "failed")
    else:
        expect("the turn that recovered", (turn.status, turn.message), ("completed", whole))
