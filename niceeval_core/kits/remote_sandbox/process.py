"""What cloud providers share: `RemoteSandbox` makes an SDK's plain exec a `Process`.

Apart from the streams' methods, `wait` and `kill`, all that is here runs on the SDK's asyncio loop.
"""

import abc
import asyncio
import contextlib
import functools
import math
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias, TypeVar

import trio

from niceeval_core.i18n import _
from niceeval_core.kits.remote_sandbox import scripts
from niceeval_core.kits.remote_sandbox.wrapper import MarkedOutput, WrappedCommand
from niceeval_core.model.errors import SandboxError, SandboxLostError
from niceeval_core.sandbox.commands import FilesByCommand, tail_of
from niceeval_core.sandbox.provider import Process
from niceeval_core.usercode.bridge import AsyncioLoop

T = TypeVar("T")
Sink: TypeAlias = Callable[[bytes], Awaitable[None]]

_KILLED = 137
_BUFFER_BYTES = 4 * 2**20
_WRITE_BYTES = 2**20
# What a helper such as `tee` gets to pass on the last output of a command that has exited.
_LINGER_SECONDS = 0.1
_RECEIPT_SECONDS = 2
_CLEANUP_SECONDS = 30
# asyncio holds its tasks weakly, and these outlive the call that started them.
_READERS: set["asyncio.Task[None]"] = set()


class RemoteExec(Protocol):
    """A program that an SDK has started. Each method runs on the asyncio loop."""

    async def read(self, stdout: Sink, stderr: Sink) -> None:
        """Await each sink with its stream's exact bytes, until both streams have ended."""

    async def write(self, data: bytes) -> None:
        """Send at most 1 MiB. Raises `BrokenPipeError` if the program no longer reads."""

    async def close_stdin(self) -> None: ...


class RemoteSandbox(FilesByCommand):
    """The base of a `ProvidedSandbox` whose service can start a program: give it `start`.

    The sandbox needs Linux with `/bin/sh`, `cat` and `grep`.
    `env` goes with every command, so that the service need not store it.
    """

    def __init__(
        self, loop: AsyncioLoop, *, id: str, workdir: str, env: Mapping[str, str] | None = None
    ) -> None:
        self.loop = loop
        self.id = id
        self.workdir = workdir
        self._env = dict(env or {})

    @abc.abstractmethod
    async def start(
        self, argv: Sequence[str], env: Mapping[str, str], user: str | None
    ) -> RemoteExec:
        """On the asyncio loop: start `argv` in any folder, with stdin open and no time limit."""

    @abc.abstractmethod
    def translate(self, error: Exception) -> Exception:
        """What to raise for an error of the SDK's: `SandboxLostError` if the sandbox is gone."""

    async def call(self, function: Callable[..., Awaitable[T]], *args: Any) -> T:
        """Await `function(*args)` on the asyncio loop, and translate its errors."""
        try:
            return await self.loop.call(function, *args)
        except (SandboxError, BrokenPipeError):
            raise
        except Exception as error:
            raise self.translate(error) from error

    @staticmethod
    def as_user(argv: Sequence[str], env: Mapping[str, str], user: str) -> list[str]:
        """What root runs so that `user` runs `argv`. The image needs `setpriv`."""
        return ["/bin/sh", "-c", scripts.AS_USER, "sh", user, env.get("HOME", ""), *argv]

    async def make_workdir(self, path: str | None, *, home: str = "/") -> None:
        """On the asyncio loop: set `workdir` to a folder that the sandbox's user can write to.

        With no `path`, that is where commands start, unless it is `home` or the user's own.
        """
        if path and (owner := await self.run_script(scripts.TRY_WORKDIR, path)):
            await self.run_script(scripts.GIVE_WORKDIR, path, owner, user="root")
        self.workdir = path or await self.run_script(scripts.FIND_WORKDIR, home)

    async def run_script(self, script: str, *args: str, user: str | None = None) -> str:
        """On the asyncio loop: what a short `sh` script prints, or `SandboxError` if it fails."""
        output, errors = bytearray(), bytearray()

        async def keep(kept: bytearray, chunk: bytes) -> None:
            kept.extend(chunk)

        argv = ["/bin/sh", "-c", f"({script}\n) && printf '\\0'", "sh", *args]
        started = await self.start(argv, {}, user)
        await started.read(functools.partial(keep, output), functools.partial(keep, errors))
        if not output.endswith(b"\0"):
            said = tail_of(errors.decode(errors="replace"))
            message = _("the sandbox {id} cannot be used: {output}")
            raise SandboxError(message.format(id=self.id, output=said))
        return os.fsdecode(bytes(output[:-1]))

    @contextlib.asynccontextmanager
    async def open_process(
        self, argv: Sequence[str], *, cwd: str, env: Mapping[str, str], user: str | None
    ) -> AsyncIterator[Process]:
        process = _RemoteProcess(self, WrappedCommand(argv, cwd), user)
        try:
            await self.call(process.start, {**self._env, **env})
            yield process
        finally:
            with trio.move_on_after(_CLEANUP_SECONDS, shield=True):
                await self.loop.call(process.close)


class Throttle:
    """A queue that keeps to a service's limit on requests a second, for one asyncio loop."""

    def __init__(self) -> None:
        self._queue = asyncio.Lock()
        self._last = -math.inf

    async def wait(self, interval: float) -> None:
        """Return no sooner than `interval` seconds after the previous caller did."""
        async with self._queue:
            await asyncio.sleep(max(0, self._last + interval - time.monotonic()))
            self._last = time.monotonic()


class _RemoteProcess:
    """A `Process` in a remote sandbox. A task on the asyncio loop reads its output."""

    def __init__(self, sandbox: RemoteSandbox, command: WrappedCommand, user: str | None) -> None:
        self.sandbox = sandbox
        self.command = command
        self._user = user
        self._exec: RemoteExec
        self._reader: asyncio.Task[None] | None = None
        self._code: int | None = None
        self._was_killed = False
        self.started, self._exited = asyncio.Event(), asyncio.Event()
        self.error: Exception | None = None
        self.stdin = _Input(self)
        self.stdout, self.stderr = _Output(self, command.stdout), _Output(self, command.stderr)

    async def wait(self) -> int:
        return await self.sandbox.call(self._wait)

    async def kill(self) -> None:
        with trio.move_on_after(_CLEANUP_SECONDS, shield=True):
            return await self.sandbox.call(self._kill)
        raise SandboxError(_("the sandbox did not answer a request to kill a command"))

    async def start(self, env: Mapping[str, str]) -> None:
        # A task of its own: a start that is cancelled half-way must still be found and killed.
        self._reader = asyncio.create_task(self._read(env))
        _READERS.add(self._reader)
        self._reader.add_done_callback(_READERS.discard)
        await self.started.wait()
        if not self.command.has_started:
            said = tail_of((self.stdout.buffer + self.stderr.buffer).decode(errors="replace"))
            message = _("the sandbox could not start /bin/sh: {output}").format(output=said)
            raise self.error or SandboxError(message)

    async def _read(self, env: Mapping[str, str]) -> None:
        """Read all output, also after `close`, so that a child in the background can write."""
        try:
            self._exec = await self.sandbox.start(self.command.argv, env, self._user)
            await self._exec.read(self.stdout.take, self.stderr.take)
            if self._code is None:
                await self.report_exit(_KILLED)
        except Exception as error:
            if self._code is None or not (self.stdout.is_whole and self.stderr.is_whole):
                self.error = error
        finally:
            self.started.set()
            self._exited.set()
            self.stdout.end()
            self.stderr.end()

    async def report_exit(self, code: int) -> None:
        if self._code is None:
            # A sandbox that is being ended kills its commands first.
            if code > 128 and not self._was_killed:
                await self._run(["/bin/sh", "-c", ":"])
            self._code = code
            self._exited.set()

    async def _wait(self) -> int:
        await self._exited.wait()
        if self.error:
            raise self.error
        assert self._code is not None
        return self._code

    async def _kill(self) -> None:
        self._was_killed = True
        self.stdout.let_flow()
        self.stderr.let_flow()
        await self.started.wait()
        if self.command.has_started:
            await self._run(self.command.kill_argv())
            await self._exited.wait()

    async def _run(self, argv: Sequence[str]) -> None:
        async def ignore(chunk: bytes) -> None:
            pass

        started = await self.sandbox.start(argv, {}, self._user)
        await started.read(ignore, ignore)

    async def send(self, data: bytes | None) -> None:
        """Write to the command's stdin. None is end-of-file."""
        if not self._exited.is_set():
            sent = asyncio.ensure_future(
                self._exec.close_stdin() if data is None else self._exec.write(data)
            )
            # A child in the background may hold stdin and never read it.
            exited = asyncio.ensure_future(self._exited.wait())
            try:
                await asyncio.wait((sent, exited), return_when=asyncio.FIRST_COMPLETED)
                # The exit may be the answer to this very input, and overtake its receipt.
                await asyncio.wait([sent], timeout=_RECEIPT_SECONDS)
                if sent.done():
                    return sent.result()
            finally:
                sent.cancel()
                exited.cancel()
        raise self.error or BrokenPipeError

    async def close(self) -> None:
        await self.stdout.discard()
        await self.stderr.discard()
        if self._reader and self._code is None:
            # The error that the caller is leaving with matters more, and `destroy` ends the rest.
            with contextlib.suppress(Exception):
                await self._kill()


class _Input(trio.abc.SendStream):
    """The stdin of a remote process."""

    def __init__(self, process: _RemoteProcess) -> None:
        self._process = process
        self._is_closed = False

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        await self.wait_send_all_might_not_block()
        try:
            for at in range(0, len(data), _WRITE_BYTES):
                chunk = bytes(data[at : at + _WRITE_BYTES])
                await self._process.sandbox.call(self._process.send, chunk)
        except BrokenPipeError as error:
            raise trio.BrokenResourceError from error

    async def wait_send_all_might_not_block(self) -> None:
        await trio.lowlevel.checkpoint()
        if self._is_closed:
            raise trio.ClosedResourceError

    async def aclose(self) -> None:
        was_closed, self._is_closed = self._is_closed, True
        await trio.lowlevel.checkpoint()
        if not was_closed:
            with contextlib.suppress(BrokenPipeError, SandboxLostError):
                await self._process.sandbox.call(self._process.send, None)


class _Output(trio.abc.ReceiveStream):
    """The stdout or stderr of a remote process. A full buffer holds the SDK's reading back."""

    def __init__(self, process: _RemoteProcess, marked: MarkedOutput) -> None:
        self._process = process
        self._marked = marked
        self._taken = b""
        self._limit: float = _BUFFER_BYTES
        self._readable, self._has_room = asyncio.Event(), asyncio.Event()
        self._has_ended = self._is_closed = self.is_whole = False
        self.buffer = bytearray()

    async def take(self, chunk: bytes) -> None:
        chunk = self._marked.take(chunk)
        if self._process.command.has_started:
            self._process.started.set()
        if chunk and not self._has_ended:
            self.buffer += chunk
            self._readable.set()
        if self._marked.exit_code is not None and not self.is_whole:
            self.is_whole = True
            await self._process.report_exit(self._marked.exit_code)
            asyncio.get_running_loop().call_later(_LINGER_SECONDS, self.end)
        while len(self.buffer) > self._limit and not self._has_ended:
            self._has_room.clear()
            await self._has_room.wait()

    def let_flow(self) -> None:
        self._limit = float("inf")
        self._has_room.set()

    def end(self) -> None:
        if not self._has_ended:
            self._has_ended = True
            self.buffer += self._marked.held
            self._readable.set()
            self._has_room.set()

    async def discard(self) -> None:
        self._is_closed = True
        self.end()
        self.buffer.clear()

    async def _fetch(self) -> None:
        while not (self.buffer or self._has_ended):
            self._readable.clear()
            await self._readable.wait()
        if not self.buffer and not self.is_whole and self._process.error:
            raise self._process.error
        # Left here and not returned, so that a cancelled read loses nothing.
        self._taken += self.buffer[:_WRITE_BYTES]
        del self.buffer[:_WRITE_BYTES]
        self._has_room.set()

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        await trio.lowlevel.checkpoint()
        if not self._taken and not self._is_closed:
            await self._process.sandbox.call(self._fetch)
        if self._is_closed:
            raise trio.ClosedResourceError
        size = max_bytes or len(self._taken)
        chunk, self._taken = self._taken[:size], self._taken[size:]
        return chunk

    async def aclose(self) -> None:
        with trio.CancelScope(shield=True):
            await self._process.sandbox.loop.call(self.discard)
        await trio.lowlevel.checkpoint()
