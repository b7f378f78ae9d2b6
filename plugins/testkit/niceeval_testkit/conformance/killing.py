"""Promises about which processes end, and which live on."""

import trio

from niceeval_testkit.conformance.check import (
    NotApplicableError,
    Probe,
    expect,
    read_all,
    read_line,
    require,
)

# Prints the ids of a process, its child and its grandchild. All ignore SIGTERM.
_TREE = """trap '' TERM HUP INT
sh -c 'sleep 300 & echo "$1 $$ $!"; wait' sh $$ & wait"""


async def check_kill_ends_the_whole_tree(probe: Probe) -> None:
    async with probe.box.start(_TREE) as process:
        pids = await read_line(process.stdout)
        expect("the processes before the kill", await probe.box.alive(pids), pids.split())
        await process.kill()
        expect("the survivors", await probe.box.alive(pids), [])


async def check_kill_reaches_a_child_in_a_session_of_its_own(probe: Probe) -> None:
    if (await probe.box.sh("command -v setsid")).code != 0:
        raise NotApplicableError
    async with probe.box.start("setsid sh -c 'echo $$; exec sleep 300' & sleep 300") as process:
        pid = await read_line(process.stdout)
        await process.kill()
        expect("the survivors", await probe.box.alive(pid), [])


async def check_a_killed_process_gives_137_and_its_output_ends(probe: Probe) -> None:
    async with probe.box.start(f"echo before >&2; {_TREE}") as process:
        await read_line(process.stdout)
        await process.kill()
        expect("the exit code", await process.wait(), 137)
        await read_all(process.stdout)
        errors = await read_all(process.stderr)
        require(errors.startswith(b"before\n"), f"what it had written was lost: {errors!r}")


async def check_kill_works_at_once_after_the_start(probe: Probe) -> None:
    async with probe.box.start("sleep 300") as process:
        await process.kill()
        expect("the exit code", await process.wait(), 137)


async def check_kill_spares_other_commands(probe: Probe) -> None:
    async with probe.box.start("echo $$; sleep 300") as other:
        pid = await read_line(other.stdout)
        async with probe.box.start(_TREE) as process:
            await read_line(process.stdout)
            await process.kill()
        expect("the other command", await probe.box.alive(pid), [pid])


async def check_kill_after_the_exit_is_harmless(probe: Probe) -> None:
    async with probe.box.start("exit 3") as process:
        await process.wait()
        await process.kill()
        expect("the exit code", await process.wait(), 3)


async def check_leaving_early_kills_the_tree(probe: Probe) -> None:
    async with probe.box.start(_TREE) as process:
        pids = await read_line(process.stdout)
    expect("the survivors", await probe.box.alive(pids), [])


async def check_cancelling_kills_the_tree(probe: Probe) -> None:
    with trio.CancelScope() as scope:
        async with probe.box.start(_TREE) as process:
            pids = await read_line(process.stdout)
            scope.cancel()
            await process.wait()
    expect("the survivors", await probe.box.alive(pids), [])


async def check_an_error_of_the_caller_comes_out_unwrapped(probe: Probe) -> None:
    error, caught = LookupError("the caller's"), None
    try:
        async with probe.box.start("sleep 300"):
            raise error
    except Exception as raised:
        caught = raised
    expect("what `async with open_process` raised", caught, error)


async def check_cancelling_wait_leaves_the_process_alone(probe: Probe) -> None:
    async with probe.box.start('read -r line; echo "$line"; exit 5') as process:
        with trio.move_on_after(0.05):
            await process.wait()
        await process.stdin.send_all(b"alive\n")
        found = await read_line(process.stdout), await process.wait()
        expect("the output and exit code", found, (b"alive", 5))


async def check_a_background_child_does_not_hold_up_the_output(probe: Probe) -> None:
    ran = await probe.box.sh("sleep 300 & echo out; echo err >&2; exit 3")
    expect("the result", tuple(ran), (3, b"out\n", b"err\n"))


async def check_a_background_child_outlives_its_command(probe: Probe) -> None:
    pids = await probe.box.output("sleep 300 & echo $!; sleep 300 >/dev/null 2>&1 & echo $!")
    expect("the children that live", await probe.box.alive(pids), pids.split())
