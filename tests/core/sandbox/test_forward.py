"""`Sandbox.forward`, with the real relay. It runs on this machine, so tests can be its clients."""

import contextlib
import functools
import os
import signal
import socket
import struct
import subprocess
import sys

import psutil
import pytest
import trio

from niceeval_core import ConfigError
from niceeval_core.extend import SandboxError
from niceeval_core.sandbox import forwarding
from niceeval_core.sandbox.handle import Sandbox, noting_acts
from niceeval_core.sandbox.journal import JournalledSandbox
from support.processes import until
from support.sandboxes import Observer, Remote, is_alive, open_sandbox

MIB = 2**20


@pytest.fixture
async def sandbox():
    async with open_sandbox("remote") as made:
        yield made


@pytest.fixture
async def server():
    [listener] = await trio.open_tcp_listeners(0, host="127.0.0.1")
    async with listener:
        yield listener


def port_of(listener):
    return listener.socket.getsockname()[1]


def connect(port):
    return trio.open_tcp_stream("127.0.0.1", port)


@contextlib.asynccontextmanager
async def pair(port, server):
    """The two ends of one connection: in the sandbox, and on the host."""
    async with await connect(port) as inside, await server.accept() as outside:
        yield inside, outside


async def read_all(stream):
    return b"".join([chunk async for chunk in stream])


async def send_and_end(stream, data):
    await stream.send_all(data)
    await stream.send_eof()


async def ping(one, other):
    await one.send_all(b"ping")
    assert await other.receive_some() == b"ping"


def reset(stream):
    stream.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    stream.socket.close()


def relay_of(parent=None):
    children = psutil.Process(parent).children(recursive=True)
    [found] = [it for it in children if is_alive(it.pid) and it.cmdline()[:1] == ["niceeval-relay"]]
    return found


each_direction = pytest.mark.parametrize("direction", [1, -1], ids=["outwards", "inwards"])


@each_direction
async def test_a_large_answer_follows_a_half_close(sandbox, server, direction):
    question, answer = os.urandom(5 * MIB), os.urandom(5 * MIB)
    async with sandbox.forward(port_of(server)) as port, pair(port, server) as ends:
        asker, answerer = ends[::direction]
        async with trio.open_nursery() as nursery:
            nursery.start_soon(send_and_end, asker, question)
            assert await read_all(answerer) == question
            nursery.start_soon(send_and_end, answerer, answer)
            assert await read_all(asker) == answer


@each_direction
async def test_a_stalled_reader_holds_back_its_writer_and_no_one_else(sandbox, server, direction):
    sent = 0

    async def flood(stream):
        nonlocal sent
        while True:
            sent += await stream.socket.send(bytes(MIB))

    async with (
        sandbox.forward(port_of(server)) as port,
        pair(port, server) as stalled,
        pair(port, server) as other,
        trio.open_nursery() as nursery,
    ):
        writer, reader = stalled[::direction]
        nursery.start_soon(flood, writer)
        for _ in range(300):  # Each round could move a frame of the flood, 19 MiB in all.
            await ping(*other)
            await ping(*other[::-1])
        before = sent
        for _ in range(100):
            await ping(*other[::direction])
        assert sent - before < MIB
        while sent < before + 2 * MIB:
            await reader.receive_some(MIB)
        nursery.cancel_scope.cancel()


@each_direction
async def test_a_reset_is_passed_on_as_a_reset(sandbox, server, direction):
    async with sandbox.forward(port_of(server)) as port, pair(port, server) as ends:
        one, other = ends[::direction]
        await ping(one, other)
        reset(one)
        with pytest.raises(trio.BrokenResourceError):
            await other.receive_some()


@each_direction
async def test_a_writer_learns_that_its_reader_has_gone(sandbox, server, direction):
    async with sandbox.forward(port_of(server)) as port, pair(port, server) as ends:
        writer, reader = ends[::direction]
        await reader.aclose()
        with pytest.raises(trio.BrokenResourceError):  # noqa: PT012
            while True:
                await writer.send_all(bytes(MIB))


async def test_a_refused_connection_is_a_reset_and_the_relay_never_leads_to_itself(sandbox):
    with socket.socket() as unserved:
        unserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        unserved.bind(("127.0.0.1", 0))
        async with sandbox.forward(unserved.getsockname()[1]) as port:
            assert port != unserved.getsockname()[1]
            with pytest.raises((trio.BrokenResourceError, OSError)):
                async with await connect(port) as inside:
                    await inside.receive_some()


async def test_connections_over_the_bound_wait_for_their_turn(sandbox, server, monkeypatch):
    monkeypatch.setattr(forwarding, "_MOST_CONNECTIONS", 4)
    now = most = 0
    answers = {}

    async def echo(stream):
        nonlocal now, most
        now += 1
        most = max(most, now)
        data = await read_all(stream)
        now -= 1
        await stream.send_all(data)

    async def ask(port, number):
        async with await connect(port) as stream:
            await send_and_end(stream, b"%d" % number)
            answers[number] = int(await read_all(stream))

    async with sandbox.forward(port_of(server)) as port, trio.open_nursery() as serving:
        serving.start_soon(trio.serve_listeners, echo, [server])
        async with trio.open_nursery() as clients:
            for number in range(200):
                clients.start_soon(ask, port, number)
        serving.cancel_scope.cancel()
    assert answers == {number: number for number in range(200)}
    assert most <= 4


async def test_it_listens_on_loopback_only_and_leaving_ends_everything(sandbox, server):
    async with sandbox.forward(port_of(server)) as port:
        relay = relay_of()
        assert [tuple(each.laddr) for each in relay.net_connections()] == [("127.0.0.1", port)]
        ends = await connect(port), await server.accept()
    assert not is_alive(relay.pid)
    for end in ends:
        async with end:
            with pytest.raises(trio.BrokenResourceError):
                await end.receive_some()


async def test_a_cancelled_block_keeps_its_port_while_it_cleans_up(sandbox, server):
    with trio.CancelScope() as scope:
        async with sandbox.forward(port_of(server)) as port:
            relay = relay_of()
            scope.cancel()
            with trio.CancelScope(shield=True):
                async with pair(port, server) as ends:
                    await ping(*ends)
            await trio.sleep_forever()
    assert scope.cancelled_caught
    assert not is_alive(relay.pid)


@pytest.mark.parametrize("error", [KeyError(), ExceptionGroup("", [KeyError()]), SystemExit()])
async def test_the_blocks_own_error_comes_out_as_it_is(sandbox, server, error):
    with pytest.raises(type(error)) as raised:
        async with sandbox.forward(port_of(server)):
            raise error
    assert raised.value is error


async def blame_the_agent():
    raise AssertionError("the agent gave no answer")


async def go_on():
    pass


@pytest.mark.parametrize("then", [trio.sleep_forever, blame_the_agent, go_on])
async def test_a_relay_that_is_killed_is_a_sandbox_error(sandbox, server, then):
    with pytest.raises(SandboxError, match=r"exited with code 137\n  fix: .*killed"):  # noqa: PT012
        async with sandbox.forward(port_of(server)):
            relay_of().kill()
            await then()


async def test_a_relay_that_was_stopped_is_a_sandbox_error(sandbox, server, monkeypatch):
    monkeypatch.setattr(forwarding, "_LEAVING_SECONDS", 0.01)
    with pytest.raises(SandboxError, match="no longer answers"):  # noqa: PT012
        async with sandbox.forward(port_of(server)):
            relay = relay_of()
            relay.send_signal(signal.SIGSTOP)
    assert not is_alive(relay.pid)


async def test_a_relay_that_only_closes_its_output_is_a_sandbox_error(sandbox, server, monkeypatch):
    monkeypatch.setattr(forwarding, "_LEAVING_SECONDS", 0.01)
    await sandbox.write_bytes("frames", READY)
    mute = Replacing(sandbox, "sh", "-c", f"cat {sandbox.workdir}/frames; exec sleep 300 >&-")
    with pytest.raises(SandboxError, match="no longer answers"):
        async with Sandbox(mute).forward(port_of(server)):
            await trio.sleep_forever()


async def test_a_relay_that_hears_nothing_exits(sandbox, server, monkeypatch):
    monkeypatch.setattr(forwarding, "_SILENCE_SECONDS", 0.05)
    with pytest.raises(SandboxError, match="niceeval fell silent"):
        async with sandbox.forward(port_of(server)):
            await trio.sleep_forever()


HOLDER = """
import trio
from support.sandboxes import open_sandbox

async def main():
    async with open_sandbox("remote") as sandbox, sandbox.forward(%d):
        print(flush=True)
        await trio.sleep_forever()

trio.run(main)
"""


async def test_no_relay_outlives_kill_9(server, tmp_path):
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "TMPDIR": str(tmp_path)}
    command = [sys.executable, "-c", HOLDER % port_of(server)]
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE) as holder:
        try:
            holder.stdout.readline()
            relay = relay_of(holder.pid)
        finally:
            holder.kill()
    until(lambda: not is_alive(relay.pid))


class Replacing(Remote):
    """Runs a script in place of the relay."""

    def __init__(self, sandbox, *argv):
        super().__init__(sandbox.provided)
        self._argv = argv

    def open_process(self, argv, **options):
        return super().open_process(self._argv, **options)


def frame(kind, id=0, number=0):
    return struct.pack("!BII", kind, id, number)


READY, OPEN = frame(1, 0, 80), functools.partial(frame, 2)
MALFORMED = {
    "text": b"Welcome to this machine!\n",
    "no port": frame(1, 0, 70_000),
    "not ready": OPEN(1),
    "ready twice": READY * 2,
    "huge frame": READY + OPEN(1) + frame(3, 1, 2**32 - 1),
    "one id twice": READY + OPEN(1) * 2,
    "too many": READY + b"".join(map(OPEN, range(257))),
    "credit for nothing": READY + OPEN(1) + frame(4, 1, 1),
    "past its window": READY + OPEN(1) + (frame(3, 1, 2**16) + bytes(2**16)) * 400,
}


@pytest.mark.parametrize("name", MALFORMED)
async def test_malformed_frames_are_a_sandbox_error(sandbox, server, name):
    await sandbox.write_bytes("frames", MALFORMED[name])
    broken = Replacing(sandbox, "cat", f"{sandbox.workdir}/frames", "-")
    with pytest.raises(SandboxError, match="malformed frame"):
        async with Sandbox(broken).forward(port_of(server)):
            await trio.sleep_forever()


async def test_an_image_without_perl_is_told_what_it_needs(sandbox, server):
    without = Sandbox(Replacing(sandbox, "env", "PATH=/nowhere", "perl"))
    with pytest.raises(SandboxError, match=r"code 127 .*perl.*\n  fix: .*`apk add perl`"):
        async with without.forward(port_of(server)):
            pytest.fail("the block was entered")


@pytest.mark.parametrize("port", [0, -1, 65536, "80", 80.0, True, None])
async def test_a_bad_port_is_refused(sandbox, port):
    with pytest.raises(ConfigError, match="from 1 to 65535"):
        sandbox.forward(port)


async def test_a_folder_of_this_machine_needs_no_relay():
    async with open_sandbox() as local, local.as_user("anyone").forward(4321) as port:
        assert port == 4321


async def test_the_relay_is_niceevals_own_command(server):
    spoilers = {"PERL5OPT": "-Mmissing", "PERL_UNICODE": "SD", "PERLIO": ":crlf", "LC_ALL": "xx"}
    observer, acts = Observer(), []
    async with open_sandbox("remote", env=spoilers) as plain:
        noting = noting_acts(plain.observed_by(observer), lambda *act: acts.append(act))
        handle = JournalledSandbox(noting, acts.append).as_user("nobody-at-all")
        with handle.exporting({"PATH": "/nowhere"}):
            async with handle.forward(port_of(server)) as port, pair(port, server) as ends:
                await send_and_end(ends[0], bytes(range(256)))
                assert await read_all(ends[1]) == bytes(range(256))
    assert observer.results == acts == []


async def test_exported_variables_reach_every_handle_for_as_long_as_the_block(sandbox):
    async def seen(handle, **options):
        return (await handle.shell('printf %s "$A,$B"', **options)).stdout

    acts = []
    earlier = noting_acts(sandbox, lambda *act: acts.append(act))
    with sandbox.exporting({"A": "outer", "B": "kept"}):
        with sandbox.observed_by(None).exporting({"A": "inner"}):
            assert await seen(earlier) == "inner,kept"
            assert await seen(sandbox, env={"A": "own"}) == "own,kept"
        assert await seen(sandbox) == "outer,kept"
    assert await seen(earlier) == ","
    assert acts[0] == acts[1]


async def test_exporting_blocks_that_overlap_each_take_back_only_their_own(sandbox):
    with contextlib.ExitStack() as first, contextlib.ExitStack() as second:
        first.enter_context(sandbox.exporting({"A": "a"}))
        second.enter_context(sandbox.exporting({"B": "b"}))
        first.close()
        assert (await sandbox.shell('printf %s "$A,$B"')).stdout == ",b"
    assert (await sandbox.shell('printf %s "$A,$B"')).stdout == ","
