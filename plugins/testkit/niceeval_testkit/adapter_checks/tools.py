"""Promises about tool calls, and about a turn that is cancelled."""

import shlex

import trio

import niceeval_core as ne
from niceeval_testkit.adapter_checks.check import Bench
from niceeval_testkit.conformance.check import expect, require
from niceeval_testkit.scripts import Conversation
from niceeval_testkit.steps import Reply

_HANG = Reply("Thinking about", cut="hang")
_EVENT_SECONDS = 5.0
_STOP_SECONDS = 10.0
# It ignores the polite signals, and ends by itself when its folder goes.
_CHILD = """cd "$(dirname "$0")" || exit
trap '' TERM HUP INT
(touch ready; while [ -e ready ] && [ ! -e go ]; do sleep 0.1; done; touch survived) & wait
"""


async def check_each_tool_call_is_followed_by_its_own_result(bench: Bench) -> None:
    bench.needs_tool_events()
    # The output is not in the command, so a result that only repeats its call does not pass.
    scripts = {f"printf '%s-%s' output {n}": f"output-{n}" for n in range(3)}
    one, two, three = map(bench.shell, scripts)
    async with bench.playing(Conversation(Reply(one, two), three, "Done.")) as attempt:
        ctx = await attempt.complete("Run three commands.")
    calls, results = ctx.of(ne.ToolCall), {result.id: result for result in ctx.of(ne.ToolResult)}
    expect("the calls' `command`", sorted(str(call.command) for call in calls), list(scripts))
    expect("the calls' `common_name`", {call.common_name for call in calls}, {"shell"})
    expect("the number of different ids", len({call.id for call in calls}), 3)
    ids = sorted(result.id for result in ctx.of(ne.ToolResult))
    expect("the results' ids", ids, sorted(call.id for call in calls))
    for call in calls:
        result = results[call.id]
        require(ctx.events.index(call) < ctx.events.index(result), "a result came before its call")
        has_output = scripts[str(call.command)] in str(result.output)
        require(has_output, f"the result of `{call.command}` is {result.output!r}")
        expect("the status of a result", result.status, "completed")


async def check_a_command_that_fails_does_not_fail_the_turn(bench: Bench) -> None:
    async with bench.playing(Conversation(bench.shell("sh -c 'exit 3'"), "It failed.")) as attempt:
        ctx = await attempt.complete("Try it.")
    expect("the reply", ctx.reply, "It failed.")
    if bench.agent.capabilities.reports_tools:
        expect("the results", [result.status for result in ctx.of(ne.ToolResult)], ["failed"])


async def check_events_are_emitted_before_the_turn_ends(bench: Bench) -> None:
    bench.needs_tool_events()
    deadline = float("inf")
    async with bench.playing(Conversation(bench.shell("echo hello"), _HANG)) as attempt:
        ctx = attempt.new_turn()

        async def has_reported() -> bool:
            nonlocal deadline
            if any(request.position for request in bench.model.requests):
                deadline = min(deadline, trio.current_time() + _EVENT_SECONDS)
            late = "the model has been sent a tool's result, but no call and result were emitted"
            require(trio.current_time() < deadline, late)
            return bool(ctx.of(ne.ToolCall) and ctx.of(ne.ToolResult))

        await attempt.cancel_when("Run it.", ctx, has_reported)


async def check_a_turn_that_waits_for_the_model_can_be_cancelled(bench: Bench) -> None:
    async def has_asked() -> bool:
        return bool(bench.model.requests)

    async with bench.playing(Conversation(_HANG)) as attempt:
        seconds = await attempt.cancel_when("Hello.", attempt.new_turn(), has_asked)
    require(seconds < _STOP_SECONDS, f"it took {seconds:.0f} s to stop")


async def check_cancelling_a_turn_kills_its_processes(bench: Bench) -> None:
    box = await bench.new_sandbox()
    await box.write_text("child.sh", _CHILD)
    call = bench.shell(shlex.join(["sh", f"{box.workdir}/child.sh"]))
    async with bench.serving(Conversation(call, _HANG)), bench.attempt(box) as attempt:
        await attempt.cancel_when("Run it.", attempt.new_turn(), lambda: box.exists("ready"))
        await box.shell("touch go; sleep 1")
        require(not await box.exists("survived"), "a process that the turn started lived on")
