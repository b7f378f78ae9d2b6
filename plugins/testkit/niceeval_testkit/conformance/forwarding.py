"""Promises about `Sandbox.forward`, whose relay talks through one process for a whole attempt."""

import contextlib
import os
import types
from collections.abc import AsyncIterator
from typing import cast

import trio

import niceeval_core as ne
from niceeval_core.extend import ProvidedSandbox, SandboxError
from niceeval_testkit.conformance.check import (
    Box,
    ContractError,
    NotApplicableError,
    Probe,
    expect,
    first,
    read_all,
    read_line,
    require,
)

# It sends all of stdin, half-closes, and prints the answer.
_CLIENT = """unset PERL5OPT PERL_UNICODE PERLIO; exec perl -MSocket -e '
socket(SERVER, PF_INET, SOCK_STREAM, 0);
connect(SERVER, pack_sockaddr_in($ARGV[0], INADDR_LOOPBACK)) or exit 7;
exit if $ARGV[1] eq "only-connect";
select SERVER; $| = 1; undef $/;
print <STDIN>; shutdown(SERVER, 1); print STDOUT <SERVER>' "$@" """
_REFUSED = 7


async def _reverse(stream: trio.SocketStream) -> None:
    with contextlib.suppress(trio.BrokenResourceError):
        await stream.send_all((await read_all(stream))[::-1])


@contextlib.asynccontextmanager
async def _forwarded(box: Box) -> AsyncIterator[int]:
    """The sandbox's port for a server of this machine, which answers with its input reversed."""
    if (await box.sh("perl -MSocket -MFcntl -MErrno -e 1")).code != 0:
        raise NotApplicableError
    # With no other ability, so that even a sandbox that shares the host runs the relay.
    plain = cast(ProvidedSandbox, types.SimpleNamespace(open_process=box.provided.open_process))
    [listener] = await trio.open_tcp_listeners(0, host="127.0.0.1")
    try:
        async with listener, trio.open_nursery() as nursery:
            nursery.start_soon(trio.serve_listeners, _reverse, [listener])
            async with ne.Sandbox(plain).forward(listener.socket.getsockname()[1]) as port:
                yield port
            nursery.cancel_scope.cancel()
    except* SandboxError as errors:
        raise ContractError(str(first(errors))) from errors


async def _expect_answer(box: Box, port: int, size: int) -> None:
    data = os.urandom(size)
    expect("the server's answer", await box.output(_CLIENT, str(port), stdin=data), data[::-1])


async def check_forward_carries_exact_bytes_and_needs_no_network(probe: Probe) -> None:
    box = probe.box
    with contextlib.suppress(ne.ConfigError):
        box = await probe.create(network=False)
    async with _forwarded(box) as port:
        await _expect_answer(box, port, 2**20)


async def check_forward_serves_while_other_commands_come_and_go(probe: Probe) -> None:
    box = probe.box
    async with _forwarded(box) as port:
        async with box.start("echo started; sleep 300") as process:
            await read_line(process.stdout)
            await process.kill()
        async with trio.open_nursery() as nursery:
            for _ in range(4):
                nursery.start_soon(_expect_answer, box, port, 1000)


async def check_forward_leaves_no_relay_when_it_is_cancelled(probe: Probe) -> None:
    with trio.CancelScope() as scope:
        async with _forwarded(probe.box) as port:
            scope.cancel()
            await trio.lowlevel.checkpoint()
    ran = await probe.box.sh(_CLIENT, str(port), "only-connect")
    require(ran.code == _REFUSED, f"port {port} is still open")
