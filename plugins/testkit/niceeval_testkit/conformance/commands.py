"""Promises about a command: its arguments, environment, streams and exit code."""

import contextlib
import random

import trio

from niceeval_core.extend import SandboxError
from niceeval_testkit.conformance.check import (
    Probe,
    Ran,
    expect,
    may_be_refused,
    raises,
    read_all,
    read_line,
    require,
)

EVERY_BYTE = bytes(range(256))
ODD_WORDS = (
    "",
    " a  b ",
    "it's",
    '"',
    "$HOME",
    "`id`",
    "a\\b",
    "*",
    "a\nb\n",
    "-n",
    "é漢🙂",
    "a=b",
)
# Longer than an engine waits for a reader before it drops what an ended process wrote.
_STALL_SECONDS = 3


def noise(size: int) -> bytes:
    return random.Random(size).randbytes(size)


async def check_a_silent_command_prints_nothing(probe: Probe) -> None:
    expect("`true`", await probe.box.run(["true"]), Ran(0, b"", b""))


async def check_stdout_and_stderr_stay_apart(probe: Probe) -> None:
    ran = await probe.box.sh("printf a; printf b >&2; printf c; printf d >&2")
    expect("the result", ran, Ran(0, b"ac", b"bd"))


async def check_output_is_exact_bytes(probe: Probe) -> None:
    script = "printf '{}'".format("".join(f"\\{byte:03o}" for byte in EVERY_BYTE) + r"\r\n\n")
    ran = await probe.box.sh(f"{script}; {script} >&2")
    expect("stdout", ran.stdout, EVERY_BYTE + b"\r\n\n")
    expect("stderr", ran.stderr, EVERY_BYTE + b"\r\n\n")


async def check_large_output_arrives_whole_on_both_streams(probe: Probe) -> None:
    data = noise(3 * 2**20)
    ran = await probe.box.sh("cat >data; cat data >&2 & cat data; wait", stdin=data)
    expect("stdout", ran.stdout, data)
    expect("stderr", ran.stderr, data)


async def check_a_slow_reader_loses_nothing(probe: Probe) -> None:
    async def read_late(size: int) -> None:
        async with probe.box.start(f"dd if=/dev/zero bs=1000 count={size} 2>/dev/null") as process:
            await trio.sleep(_STALL_SECONDS)
            expect("stdout", await read_all(process.stdout), bytes(size * 1000))
            expect("the exit code", await process.wait(), 0)

    # The loss shows when a process ends with its output just past some buffer's size.
    async with trio.open_nursery() as nursery:
        for size in (50, 300, 1350, 4000):
            nursery.start_soon(read_late, size)


async def check_output_can_be_read_after_the_exit(probe: Probe) -> None:
    async with probe.box.start("echo out; echo err >&2") as process:
        code = await process.wait()
        ran = Ran(code, await read_all(process.stdout), await read_all(process.stderr))
    expect("the result", ran, Ran(0, b"out\n", b"err\n"))


async def check_a_read_returns_no_more_than_was_asked(probe: Probe) -> None:
    async with probe.box.start("printf 0123456789") as process:
        await process.wait()
        chunks = []
        while chunk := await process.stdout.receive_some(3):
            chunks.append(chunk)
    require(all(len(chunk) <= 3 for chunk in chunks), f"receive_some(3) returned {chunks}")
    expect("stdout", b"".join(chunks), b"0123456789")


async def check_input_and_output_flow_while_the_process_runs(probe: Probe) -> None:
    async with probe.box.start('while read -r line; do echo "got $line"; done') as process:
        for word in (b"one", b"two"):
            await process.stdin.send_all(word + b"\n")
            expect("the answer", await read_line(process.stdout), b"got " + word)
        await process.stdin.aclose()
        expect("the exit code", await process.wait(), 0)


async def check_stdin_is_exact_bytes(probe: Probe) -> None:
    data = EVERY_BYTE + noise(2 * 2**20)
    expect("what `cat` gave back", (await probe.box.run(["cat"], stdin=data)).stdout, data)


async def check_closing_stdin_ends_input_and_not_output(probe: Probe) -> None:
    expect("the result", await probe.box.sh("cat; echo after"), Ran(0, b"after\n"))


async def check_unread_stdin_does_not_hold_up_the_exit(probe: Probe) -> None:
    expect("the result", await probe.box.sh("echo done", stdin=noise(2**21)), Ran(0, b"done\n"))


async def check_writing_to_an_ended_process_is_a_broken_resource(probe: Probe) -> None:
    async with probe.box.start("true") as process:
        await process.wait()
        with raises(trio.BrokenResourceError, "stdin.send_all"):
            for _round in range(200):
                await process.stdin.send_all(bytes(2**16))


async def check_no_stream_is_a_terminal(probe: Probe) -> None:
    script = 'for stream in 0 1 2; do [ -t $stream ] && echo "$stream"; done; true'
    expect("the streams that are terminals", await probe.box.output(script), b"")


async def check_exit_codes_are_exact(probe: Probe) -> None:
    for code in (1, 42, 126, 137, 255):
        expect(f"`exit {code}`", await probe.box.sh(f"exit {code}"), Ran(code, b""))


async def check_a_signal_gives_128_plus_its_number(probe: Probe) -> None:
    for name, code in (("TERM", 143), ("KILL", 137)):
        expect(
            f"the exit code after SIG{name}", (await probe.box.sh(f"kill -{name} $$")).code, code
        )


async def check_a_missing_program_gives_127(probe: Probe) -> None:
    for program in ("no-such-program", probe.box.path("no/such/program")):
        ran = await probe.box.run([program])
        expect("the exit code and stdout", (ran.code, ran.stdout), (127, b""))
        require(ran.stderr, "stderr does not say what is missing")


async def check_closing_its_output_is_not_an_exit(probe: Probe) -> None:
    async with probe.box.start("echo ready; exec >&- 2>&-; read -r code; exit $code") as process:
        await read_line(process.stdout)
        await probe.box.run(["true"])
        await process.stdin.send_all(b"7\n")
        expect("the exit code", await process.wait(), 7)


async def check_arguments_meet_no_shell(probe: Probe) -> None:
    ran = await probe.box.run(["printf", "[%s]", *ODD_WORDS])
    expect("the arguments", ran.stdout.decode(), "".join(f"[{word}]" for word in ODD_WORDS))


async def check_a_long_argument_arrives_whole(probe: Probe) -> None:
    word = noise(20_000).hex()
    expect("the argument", (await probe.box.run(["printf", "%s", word])).stdout, word.encode())


async def check_env_values_are_exact(probe: Probe) -> None:
    env = {f"KIT_{index}": word for index, word in enumerate(ODD_WORDS)}
    script = "printf '[%s]' " + " ".join(f'"${{{name}-unset}}"' for name in env)
    found = await probe.box.output(script, env=env)
    expect("the values", found.decode(), "".join(f"[{word}]" for word in ODD_WORDS))


async def check_env_adds_to_the_sandboxs_own(probe: Probe) -> None:
    box = await probe.create(env={**probe.spec.env, "KIT_A": "spec", "KIT_B": "spec"})
    found = await box.output('echo "$KIT_A $KIT_B ${PATH:+path}"', env={"KIT_B": "command"})
    expect("KIT_A, KIT_B and PATH", found, b"spec command path\n")


async def check_env_lasts_for_one_command(probe: Probe) -> None:
    await probe.box.output("export KIT_B=1", env={"KIT_A": "1"})
    expect("KIT_A and KIT_B", await probe.box.output('printf %s "$KIT_A$KIT_B"'), b"")


async def check_a_program_is_found_on_the_commands_path(probe: Probe) -> None:
    script = r"mkdir bin; printf '#!/bin/sh\necho found\n' >bin/kit-tool; chmod +x bin/kit-tool"
    path = (await probe.box.output(f'{script}; printf %s "$PWD/bin:$PATH"')).decode()
    expect("the result", await probe.box.run(["kit-tool"], env={"PATH": path}), Ran(0, b"found\n"))


async def check_a_command_starts_in_cwd(probe: Probe) -> None:
    await probe.box.output('mkdir "$1" && echo here >"$1/file"', "it's a $folder")
    ran = await probe.box.run(["cat", "file"], cwd=probe.box.path("it's a $folder"))
    expect("reading a file of cwd", ran, Ran(0, b"here\n"))


async def check_a_command_with_a_missing_cwd_does_not_run(probe: Probe) -> None:
    with contextlib.suppress(SandboxError, OSError):
        ran = await probe.box.run(["echo", "ran"], cwd=probe.box.path("missing"))
        require(ran.code != 0 and ran.stdout != b"ran\n", f"it gave {ran}")
    expect("the next command", (await probe.box.run(["true"])).code, 0)


async def check_a_command_runs_as_its_user(probe: Probe) -> None:
    with may_be_refused():
        expect("`id -un`", await probe.box.output("id -un", user="nobody", cwd="/"), b"nobody\n")


async def check_commands_overlap_and_keep_their_own_output(probe: Probe) -> None:
    async with contextlib.AsyncExitStack() as stack:
        script = 'read -r line; echo "$1 $line"; exit "$1"'
        started = [
            await stack.enter_async_context(probe.box.start(script, str(n))) for n in range(8)
        ]
        for number, process in reversed(list(enumerate(started))):
            await process.stdin.send_all(b"go\n")
            found = await read_line(process.stdout), await process.wait()
            expect("the output and exit code", found, (b"%d go" % number, number))
