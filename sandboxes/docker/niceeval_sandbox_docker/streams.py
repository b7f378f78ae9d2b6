"""The socket of an exec, and the three streams that share it."""

import contextlib
import socket
import struct
import tempfile
from collections.abc import AsyncGenerator

import trio

from niceeval_core.extend import SandboxError
from niceeval_sandbox_docker.engine import Api

_FRAME = struct.Struct(">BxxxI")
_CHUNK_BYTES = 2**18
_IN_MEMORY_BYTES = 2**23
_UNREAD_LIMIT_BYTES = 2**31


def start_exec(api: Api, exec_id: str) -> tuple[socket.socket, bytes]:
    """The exec's socket, and the output that came along with the HTTP headers.

    This is the one use of docker-py's private attributes. It reads the headers through a buffer,
    and gives no public way to the output that is left there, or to close the response.
    """
    raw = api.exec_start(exec_id, socket=True)
    with contextlib.closing(raw._response):
        own = raw._sock.dup()
        own.setblocking(False)
        raw._sock.setblocking(False)
        return own, raw._response.raw._fp.fp.read1(_CHUNK_BYTES) or b""


async def frames(
    stream: trio.SocketStream, early: bytes
) -> AsyncGenerator[tuple[int, bytes], None]:
    """Each piece of output, with its descriptor: 1 or 2."""
    buffer = bytearray(early)
    while True:
        while len(buffer) >= _FRAME.size:
            descriptor, size = _FRAME.unpack_from(buffer)
            if len(buffer) < (end := _FRAME.size + size):
                break
            yield descriptor, bytes(buffer[_FRAME.size : end])
            del buffer[:end]
        try:
            chunk = await stream.receive_some(_CHUNK_BYTES)
        except (trio.BrokenResourceError, trio.ClosedResourceError):
            return
        if not chunk:
            return
        buffer += chunk


class Output(trio.abc.ReceiveStream):
    """The stdout or stderr of a command.

    It takes all that it is given, on disk if need be: the engine drops what a slow reader has
    not taken soon after the process exits.
    """

    def __init__(self) -> None:
        self._spool = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115
        self._read = self._written = 0
        self._ended = False
        self._changed = trio.Event()

    def end(self) -> None:
        self._ended = True
        self._changed.set()

    def feed(self, data: bytes) -> None:
        if not data or self._ended or self._spool.closed:
            return
        if self._written - self._read > _UNREAD_LIMIT_BYTES:
            raise SandboxError("a command wrote over 2 GiB that nothing has read")
        self._spool.seek(self._written)
        self._written += self._spool.write(data)
        self._changed.set()

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        await trio.lowlevel.checkpoint()
        while self._read == self._written and not (self._ended or self._spool.closed):
            self._changed = trio.Event()
            await self._changed.wait()
        if self._spool.closed:
            raise trio.ClosedResourceError
        self._spool.seek(self._read)
        chunk = self._spool.read(min(max_bytes or 4 * _CHUNK_BYTES, self._written - self._read))
        self._read += len(chunk)
        if self._read == self._written:
            self._read = self._written = 0
        return chunk

    async def aclose(self) -> None:
        self._spool.close()
        self._changed.set()
        await trio.lowlevel.checkpoint()


class Input(trio.abc.SendStream):
    """The stdin of a command: the sending half of the exec's socket."""

    def __init__(self, stream: trio.SocketStream) -> None:
        self._stream = stream
        self._closed = False

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        if self._closed:
            raise trio.ClosedResourceError
        try:
            await self._stream.send_all(data)
        except trio.ClosedResourceError:
            raise trio.BrokenResourceError("the process has exited") from None

    async def wait_send_all_might_not_block(self) -> None:
        with contextlib.suppress(trio.ClosedResourceError):
            await self._stream.wait_send_all_might_not_block()

    async def aclose(self) -> None:
        self._closed = True
        with contextlib.suppress(OSError):
            self._stream.socket.shutdown(socket.SHUT_WR)
        await trio.lowlevel.checkpoint()
