"""The remote toolkit, over a stand-in SDK: asyncio's subprocesses, with a cloud's weaknesses."""

import asyncio
import os
import random
import sys

import psutil
import pytest
import trio

from niceeval_core.extend import AsyncioLoop, RemoteSandbox, SandboxLostError, communicate
from niceeval_core.kits.remote_sandbox.wrapper import MarkedOutput

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="remote sandboxes are Linux")
LOOP = AsyncioLoop("test-remote")


class Exec:
    def __init__(self, child):
        self.child = child

    async def read(self, stdout, stderr):
        async def pump(stream, sink):
            while chunk := await stream.read(2**16):
                await sink(chunk)

        await asyncio.gather(pump(self.child.stdout, stdout), pump(self.child.stderr, stderr))
        await self.child.wait()

    async def write(self, data):
        self.child.stdin.write(data)
        try:
            await self.child.stdin.drain()
        except ConnectionError:
            raise BrokenPipeError from None

    async def close_stdin(self):
        self.child.stdin.close()


class Box(RemoteSandbox):
    is_gone = False

    async def start(self, argv, env, user):
        if self.is_gone:
            raise LookupError
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
        env = {"PATH": os.defpath, **env}
        return Exec(await asyncio.create_subprocess_exec(*argv, env=env, **pipes))

    def translate(self, error):
        return SandboxLostError("gone") if isinstance(error, LookupError) else error


@pytest.fixture
def box(tmp_path):
    return Box(LOOP, id="box", workdir=str(tmp_path), env={"OWN": "1"})


def shell(box, script):
    return box.open_process(["sh", "-c", script], cwd=box.workdir, env={}, user=None)


async def run(box, *argv, stdin=b"", env=None):
    out, err = bytearray(), bytearray()

    async def drain(stream, into):
        async for chunk in stream:
            into += chunk

    async with box.open_process(argv, cwd=box.workdir, env=env or {}, user=None) as process:
        code = await communicate(process, stdin, lambda s: drain(s, out), lambda s: drain(s, err))
    return code, bytes(out), bytes(err)


def is_alive(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


async def test_bytes_pass_unchanged(box):
    data = random.Random(1).randbytes(10 * 2**20) + b"\xfe"

    assert await run(box, "cat", stdin=data) == (0, data, b"")


async def test_a_command_gets_its_folder_and_environment_whatever_the_path(box):
    script = "echo $OWN $PWD; echo $PATH >&2; exit 3"

    result = await run(box, "/bin/sh", "-c", script, env={"PATH": "/none"})

    assert result == (3, f"1 {box.workdir}\n".encode(), b"/none\n")


async def test_a_missing_program_gives_127_and_a_signal_128_more(box):
    code, _out, err = await run(box, "no-such-program")

    assert (code, b"no-such-program" in err) == (127, True)
    assert await run(box, "sh", "-c", "kill -KILL 0") == (137, b"", b"")


async def test_a_background_child_neither_delays_nor_dies(box):
    child = "until [ -e go ]; do sleep 0.01; done; head -c 9000000 /dev/zero && touch done"

    assert await run(box, "sh", "-c", f"({child}) & echo hi") == (0, b"hi\n", b"")
    with trio.fail_after(20):
        await run(box, "sh", "-c", "touch go; until [ -e done ]; do sleep 0.01; done")


async def test_a_command_that_signals_the_shell_above_it_still_has_its_exit_code(box):
    child = "until [ -e go ]; do sleep 0.01; done"
    try:
        with trio.fail_after(20):
            assert await run(box, "sh", "-c", f"kill $PPID; ({child}) & exit 3") == (3, b"", b"")
    finally:
        await box.write_bytes(f"{box.workdir}/go", b"")


async def test_leaving_kills_children_that_left_the_session_or_the_environment(box):
    script = "a=$(setsid sleep 60 >&2 & echo $!); setsid env -i sleep 60 & echo $$ $a $!; wait"
    async with shell(box, script) as process:
        pids = (await process.stdout.receive_some()).split()
        assert [is_alive(pid) for pid in pids] == [True] * 3

    assert not any(map(is_alive, pids))


async def test_unread_output_holds_the_command_back_but_not_its_killing(box):
    # Killing lets the output flow, so without the sleep the command could end before the signal.
    async with shell(box, "head -c 20000000 /dev/zero; touch whole; sleep 600") as process:
        with trio.move_on_after(0.5) as waiting:
            await process.wait()
        assert os.listdir(box.workdir) == []
        await process.kill()

        assert (waiting.cancelled_caught, await process.wait()) == (True, 137)


async def test_writing_to_a_command_that_has_exited_is_a_broken_stream(box):
    async with shell(box, "true") as process:
        with pytest.raises(trio.BrokenResourceError):
            await process.stdin.send_all(bytes(2**22))


async def test_input_that_ends_the_command_counts_as_sent_though_its_receipt_is_late(
    box, monkeypatch
):
    async def write(self, data):
        self.child.stdin.write(data)
        await self.child.wait()
        await asyncio.sleep(0.05)

    monkeypatch.setattr(Exec, "write", write)
    async with shell(box, "read code; exit $code") as process:
        await process.stdin.send_all(b"4\n")

        assert await process.wait() == 4


async def test_a_command_that_dies_with_its_sandbox_has_no_exit_code(box):
    async with shell(box, "read line; kill -KILL $$") as process:
        box.is_gone = True
        await process.stdin.aclose()
        with pytest.raises(SandboxLostError):
            await process.wait()


async def test_files_are_written_with_their_folders_and_read_back(box):
    path = f"{box.workdir}/a b/$c\n"
    await box.write_bytes(path, b"\0\xff")

    assert await box.read_bytes(path) == b"\0\xff"
    with pytest.raises(FileNotFoundError):
        await box.read_bytes(path + "x")


def test_the_report_is_found_wherever_the_stream_is_cut():
    whole = b"sh: a warning\n\xfeabc 7 8\n" + b"x\xfeab\xfe" + b"\xfeabc042later"
    for cut in range(len(whole) - len("later")):
        marked = MarkedOutput("abc")
        first = marked.take(whole[:cut])
        assert marked.exit_code is None
        output = first + marked.take(whole[cut:])

        assert (output, marked.pids, marked.exit_code) == (b"x\xfeab\xfe", ("7", "8"), 42)
        assert (marked.take(b"!"), marked.held) == (b"later!", b"")


@pytest.mark.parametrize("delivery", ["stderr at the end", "merged"])
async def test_a_command_gets_its_input_however_the_sdk_delivers_stderr(box, delivery, monkeypatch):
    async def read(self, stdout, stderr):
        if delivery == "merged":
            await stdout(await self.child.stderr.readline())
        while chunk := await self.child.stdout.read(2**16):
            await stdout(chunk)
        if delivery == "stderr at the end":
            await stderr(await self.child.stderr.read())
        await self.child.wait()

    monkeypatch.setattr(Exec, "read", read)

    assert await run(box, "cat", stdin=b"hello") == (0, b"hello", b"")
