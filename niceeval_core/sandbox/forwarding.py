"""A port in a sandbox that leads to one of this machine, over the stdin and stdout of relay.pl.

A frame is a kind, a connection's id and a number. The relay says READY with its port, and OPEN for
each connection. Both sides send DATA with its size, CREDIT for bytes that they have passed on, END
for a half-close, and RESET. This side's last word on a connection is always CLOSE or RESET.
"""

import contextlib
import os
import socket
import struct
from collections.abc import AsyncIterator
from importlib import resources
from pathlib import Path

import attrs
import trio

from niceeval_core.i18n import _
from niceeval_core.model.errors import RelayError, SandboxError
from niceeval_core.sandbox.commands import tail_of
from niceeval_core.sandbox.provider import Process, ProvidedSandbox
from niceeval_core.usercode.causes import innermost
from niceeval_core.usercode.reads import untracked_reads
from niceeval_core.usercode.stalls import FairLimit

_HEADER = struct.Struct("!BII")
_READY, _OPEN, _DATA, _CREDIT, _END, _RESET, _CLOSE = range(1, 8)
_WINDOW_BYTES = 2**18  # the most that one direction of one connection has under way
_FRAME_BYTES = 2**16
_MOST_CONNECTIONS = 256
_BEAT_SECONDS = 30
_SILENCE_SECONDS = 600
_LEAVING_SECONDS = 20
_LAST_WORDS_SECONDS = 1
# With no variables, so that neither PERL5OPT nor a missing locale reaches it.
_START = 'PATH=/usr/bin:/bin:$PATH; exec env -i PATH="$PATH" perl -e "$@"'


@contextlib.asynccontextmanager
async def open_relay(provided: ProvidedSandbox, host_port: int) -> AsyncIterator[int]:
    """Run a relay for as long as the block lasts, and give its port."""
    with untracked_reads():
        program = resources.files(__package__).joinpath("relay.pl").read_text()
        settings = (_own_network(), _WINDOW_BYTES, _FRAME_BYTES, _MOST_CONNECTIONS)
    argv = ["/bin/sh", "-c", _START, "sh", program, host_port, *settings, _SILENCE_SECONDS]
    errors: list[BaseException] = []
    async with provided.open_process([*map(str, argv)], cwd="/", env={}, user=None) as process:
        relay = _Relay(process, host_port)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(relay.run, nursery.cancel_scope)
            try:
                await relay.is_ready.wait()
                try:
                    yield relay.port
                except BaseException as error:
                    # Raised below, where no nursery wraps it in a group.
                    errors.append(error)
                if not errors or isinstance(errors[0], Exception):
                    await relay.finish()
            finally:
                if not relay.failure:  # Else it may still be finding out why.
                    relay.scope.cancel()
    # The relay's end explains whatever the block raised after it.
    if relay.failure:
        raise relay.failure
    if errors:
        raise errors.pop()


def _own_network() -> str:
    """What tells this network namespace from any other, of any machine."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
        return boot + os.readlink("/proc/self/ns/net")
    except OSError:
        return ""


@attrs.define
class _Connection:
    """`unsent` came from the sandbox, which may send `room` more. We may send it `credit`."""

    id: int
    unsent: bytearray = attrs.field(factory=bytearray)
    room: int = _WINDOW_BYTES
    credit: int = _WINDOW_BYTES
    has_ended: bool = False
    is_broken: bool = False
    changed: trio.lowlevel.ParkingLot = attrs.field(factory=trio.lowlevel.ParkingLot)
    scope: trio.CancelScope = attrs.field(factory=trio.CancelScope)


class _Relay:
    """This machine's half of a relay. It trusts nothing that the other half says."""

    def __init__(self, process: Process, host_port: int) -> None:
        self.port = 0
        self.is_ready = trio.Event()
        # A cancelled block may need the port while it cleans up.
        self.scope = trio.CancelScope(shield=True)
        self.failure: BaseException | None = None
        self._process, self._host_port = process, host_port
        self._connections: dict[int, _Connection] = {}
        self._outgoing = bytearray()
        self._outgoing_changed = trio.lowlevel.ParkingLot()
        self._next_to_send = trio.Lock()
        self._is_leaving = False
        self._complaints = b""

    async def run(self, block: trio.CancelScope) -> None:
        """Serve until the relay ends, and then cancel `block`. It raises no error of its own."""
        with self.scope:
            try:
                async with trio.open_nursery() as tasks:
                    tasks.start_soon(self._write)
                    async with trio.open_nursery() as readers:
                        readers.start_soon(self._keep_complaints)
                        await self._read(tasks)
                        if not self._is_leaving:
                            # At once: the exit code may take long enough for a verdict to be given.
                            self.failure = self._error(_("it no longer answers"))
                            self.scope.relative_deadline = _LEAVING_SECONDS
                            block.cancel()
                    code = await self._process.wait()
                    if code or self.failure:
                        self.failure = self._ended(code)
                    tasks.cancel_scope.cancel()
            except* Exception as group:
                self.failure = innermost(group)
            block.cancel()

    async def finish(self) -> None:
        """Ask the relay to exit. Only if it then does was it at work until now."""
        self._is_leaving = True
        self._outgoing_changed.unpark_all()
        with FairLimit(trio.move_on_after(_LEAVING_SECONDS)):
            await trio.sleep_forever()
        self.failure = self._error(_("it no longer answers"))
        self.scope.cancel()

    def _ended(self, code: int) -> SandboxError:
        said = tail_of(self._complaints.decode(errors="replace"))
        cause = f"{_('it exited with code {code}').format(code=code)} {said}".strip()
        if self.port:
            fix = _("see whether the agent, or a lack of memory, killed `niceeval-relay`")
        else:
            fix = _(
                "give the image Perl, with its modules Socket, Fcntl and Errno: Debian and Ubuntu "
                "have them; on Alpine, `apk add perl`; on Fedora, `dnf install perl-interpreter`"
            )
        return self._error(f"{cause}\n  {_('fix')}: {fix}")

    def _error(self, cause: str) -> SandboxError:
        message = _("the relay from the sandbox to port {port} of this machine failed: {cause}")
        return RelayError(message.format(port=self._host_port, cause=cause))

    def _require(self, is_valid: bool) -> None:
        if not is_valid:
            raise self._error(_("it sent a malformed frame"))

    async def _keep_complaints(self) -> None:
        async for chunk in self._process.stderr:
            self._complaints = (self._complaints + chunk)[-_FRAME_BYTES:]

    async def _read(self, tasks: trio.Nursery) -> None:
        """It waits for no connection, so that none can stall another."""
        buffer = bytearray()
        while chunk := await self._process.stdout.receive_some(_FRAME_BYTES):
            buffer += chunk
            while len(buffer) >= _HEADER.size:
                kind, id, number = _HEADER.unpack_from(buffer)
                size = number if kind == _DATA else 0
                self._require(_READY <= kind <= _RESET and size <= _FRAME_BYTES)
                if len(buffer) < (end := _HEADER.size + size):
                    break
                self._hear(kind, id, number, buffer[_HEADER.size : end], tasks)
                del buffer[:end]

    def _hear(self, kind: int, id: int, number: int, data: bytearray, tasks: trio.Nursery) -> None:
        if kind == _READY or not self.port:
            self._require(kind == _READY and not self.port and 0 < number < 2**16)
            self.port = number
            self.is_ready.set()
        elif self._is_leaving:
            return  # The block has been left.
        elif kind == _OPEN:
            self._require(id not in self._connections)
            self._require(len(self._connections) < _MOST_CONNECTIONS)
            self._connections[id] = _Connection(id)
            tasks.start_soon(self._serve, self._connections[id])
        elif connection := self._connections.get(id):
            connection.unsent += data
            connection.room -= len(data)
            if kind == _CREDIT:
                connection.credit += number
            elif kind == _END:
                connection.has_ended = True
            elif kind == _RESET:
                connection.scope.cancel()
            self._require(connection.room >= 0 and connection.credit <= _WINDOW_BYTES)
            connection.changed.unpark_all()

    async def _write(self) -> None:
        """One task writes, so that a cancelled connection never leaves half a frame."""
        with contextlib.suppress(trio.BrokenResourceError):  # `run` learns why.
            while not self._is_leaving:
                if not self._outgoing:
                    with trio.move_on_after(_BEAT_SECONDS):
                        await self._outgoing_changed.park()
                # An empty frame, for no connection, tells the relay that we are still here.
                frames = self._outgoing or _HEADER.pack(_DATA, 0, 0)
                self._outgoing = bytearray()
                self._outgoing_changed.unpark_all()
                await self._process.stdin.send_all(bytes(frames))
            await self._process.stdin.aclose()

    async def _send(self, kind: int, id: int, number: int = 0, data: bytes = b"") -> None:
        # Only the first in line waits for room, or each frame would wake every connection.
        async with self._next_to_send:
            while len(self._outgoing) > _WINDOW_BYTES:
                await self._outgoing_changed.park()
            self._outgoing += _HEADER.pack(kind, id, number) + data
            self._outgoing_changed.unpark_all()

    async def _serve(self, connection: _Connection) -> None:
        last_word = _RESET
        with connection.scope, contextlib.suppress(OSError), trio.socket.socket() as server:
            server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            # Until it has ended well, closing it resets it.
            server.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            await server.connect(("127.0.0.1", self._host_port))
            async with trio.open_nursery() as directions:
                directions.start_soon(self._carry_out, connection, server)
                directions.start_soon(self._carry_in, connection, server)
            if not connection.is_broken:
                server.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 0, 0))
                last_word = _CLOSE
        await self._send(last_word, connection.id)
        del self._connections[connection.id]

    async def _carry_out(self, connection: _Connection, server: trio.socket.SocketType) -> None:
        owed = 0
        try:
            while connection.unsent or not connection.has_ended:
                if not connection.unsent:
                    await connection.changed.park()
                    continue
                size = await server.send(connection.unsent[:_FRAME_BYTES])
                del connection.unsent[:size]
                if (owed := owed + size) >= _WINDOW_BYTES // 4:
                    await self._send(_CREDIT, connection.id, owed)
                    connection.room, owed = connection.room + owed, 0
            server.shutdown(socket.SHUT_WR)
        except OSError:
            # A server that refuses an upload may have said why, which is still to be read.
            connection.is_broken = True
            connection.scope.relative_deadline = _LAST_WORDS_SECONDS

    async def _carry_in(self, connection: _Connection, server: trio.socket.SocketType) -> None:
        with contextlib.suppress(OSError):
            while True:
                while not connection.credit:
                    await connection.changed.park()
                if not (data := await server.recv(min(connection.credit, _FRAME_BYTES))):
                    break
                connection.credit -= len(data)
                await self._send(_DATA, connection.id, len(data), data)
            # A reset is reported only once: after a failed send, reading finds a plain end.
            if not connection.is_broken:
                await self._send(_END, connection.id)
                return
        connection.is_broken = True
        connection.scope.cancel()
