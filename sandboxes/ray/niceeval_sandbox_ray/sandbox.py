"""A sandbox on a node, and its processes, as the driver sees them."""

import contextlib
import os
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any

import trio

from niceeval_core.extend import SandboxLostError
from niceeval_sandbox_ray.cluster import Call, Node

# Below 100 KiB, Ray sends a value with the call and not through its object store.
_CHUNK_BYTES = 96 * 1024
_LEAVE_SECONDS = 30


class RaySandbox:
    def __init__(self, node: Node, inner_id: str, workdir: str) -> None:
        self.id = f"{node.id}:{inner_id}"
        self.workdir = workdir
        self._node = node
        self._inner_id = inner_id

    @contextlib.asynccontextmanager
    async def open_process(
        self, argv: Sequence[str], *, cwd: str, env: Mapping[str, str], user: str | None
    ) -> AsyncIterator["RayProcess"]:
        key, options = os.urandom(8).hex(), {"cwd": cwd, "env": dict(env), "user": user}
        opening = Call(self._node, "open", key, self._inner_id, list(argv), options)
        try:
            await opening.result_or_cancel()
            yield RayProcess(self._node, key)
        finally:
            with trio.move_on_after(_LEAVE_SECONDS, shield=True):
                # Calls can overtake each other.
                await opening.ended.wait()
                with contextlib.suppress(SandboxLostError):
                    await self._node.call("leave", key)

    async def read_bytes(self, path: str) -> bytes:
        return bytes(await self._node.call("read_bytes", self._inner_id, path))

    async def write_bytes(self, path: str, data: bytes) -> None:
        await self._node.call("write_bytes", self._inner_id, path, data)


class RayProcess:
    def __init__(self, node: Node, key: str) -> None:
        self._node = node
        self._key = key
        self._exit: Call | None = None
        self.stdin = _Input(node, key, "stdin")
        self.stdout = _Output(node, key, "stdout")
        self.stderr = _Output(node, key, "stderr")

    async def wait(self) -> int:
        self._exit = self._exit or Call(self._node, "wait", self._key)
        return int(await self._exit.result())

    async def kill(self) -> None:
        await Call(self._node, "kill", self._key).result()


class _Stream:
    """One call at a time, which keeps the order and passes the pipe's back-pressure on."""

    def __init__(self, node: Node, key: str, name: str) -> None:
        self._node = node
        self._key = key
        self._name = name
        self._is_closed = False
        self._call: Call | None = None

    async def _check_open(self) -> None:
        await trio.lowlevel.checkpoint()
        if self._is_closed:
            raise trio.ClosedResourceError

    async def _answer(self) -> Any:
        """A call that was not awaited to its end stays, so cancelling loses no bytes."""
        assert self._call
        await self._call.ended.wait()
        call, self._call = self._call, None
        with trio.CancelScope(shield=True):
            return await call.result()

    async def aclose(self) -> None:
        if self._is_closed:
            return await trio.lowlevel.checkpoint()
        self._is_closed = True
        # `wait` is what reports a lost sandbox.
        with contextlib.suppress(SandboxLostError):
            await Call(self._node, "close", self._key, self._name).result()
        return None


class _Input(_Stream, trio.abc.SendStream):
    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        await self.wait_send_all_might_not_block()
        for start in range(0, len(data), _CHUNK_BYTES):
            chunk = bytes(data[start : start + _CHUNK_BYTES])
            self._call = Call(self._node, "send", self._key, chunk)
            await self._answer()

    async def wait_send_all_might_not_block(self) -> None:
        await self._check_open()
        if self._call:
            await self._answer()


class _Output(_Stream, trio.abc.ReceiveStream):
    _unread = b""

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        await self._check_open()
        if not self._unread:
            self._call = self._call or Call(
                self._node, "receive", self._key, self._name, _CHUNK_BYTES
            )
            self._unread = await self._answer()
        size = max_bytes or len(self._unread)
        chunk, self._unread = self._unread[:size], self._unread[size:]
        return chunk
