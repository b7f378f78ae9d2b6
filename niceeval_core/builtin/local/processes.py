"""A command of a local sandbox: its pipes, its session, and the watcher that outlives us."""

import contextlib
import errno
import fcntl
import os
import struct
import subprocess
import sys
import termios
import threading
from collections.abc import AsyncIterator, Callable, Mapping, Sequence

import trio

from niceeval_core.builtin.local import reaper

# What a helper such as `tee` gets to pass on the last output of a command that has exited.
_LINGER_SECONDS = 0.1
_CHUNK_BYTES = 2**16


class _Sessions:
    """The sessions that this process has started. A watcher ends them when its pipe closes."""

    def __init__(self) -> None:
        self._watcher: subprocess.Popen[bytes] | None = None
        self._start_afresh()
        # A forked child that kept the pipe would hide our death from the watcher.
        os.register_at_fork(after_in_child=self._start_afresh)

    def _start_afresh(self) -> None:
        if self._watcher and self._watcher.stdin:
            self._watcher.stdin.close()
        self._watcher = None
        self._lock = threading.RLock()
        self._known: dict[int, tuple[str, str]] = {}
        self.owner = os.urandom(8).hex()

    def watch(self) -> None:
        with self._lock:
            if self._watcher and self._watcher.poll() is None:
                return
            self._watcher = subprocess.Popen(
                [sys.executable, "-P", reaper.__file__, self.owner],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
            for session, (mark, state) in list(self._known.items()):
                self.note(session, mark, state)

    def note(self, session: int, mark: str, state: str) -> None:
        with self._lock:
            self._known[session] = (mark, state)
            if state == reaper.GONE:
                del self._known[session]
            if self._watcher and self._watcher.stdin:
                with contextlib.suppress(BrokenPipeError):
                    self._watcher.stdin.write(f"{session} {state}\n".encode())

    def kill(self, mark: str) -> None:
        """Kill the commands that have `mark` in theirs, with all that they started. It blocks."""
        with self._lock:
            sessions = {s: state for s, (its, state) in self._known.items() if mark in its}
        reaper.kill_all(mark, sessions)
        for session in sessions:
            self.note(session, mark, reaper.GONE)


SESSIONS = _Sessions()


class LocalProcess:
    """A command on this machine, as a `Process`. It leads a session of its own."""

    def __init__(self, child: trio.Process, mark: str, check: Callable[[], None]) -> None:
        self._child = child
        self._mark = mark
        self._check = check
        self._exit_noted = False
        assert child.stdin is not None
        self.stdin = child.stdin
        self.stdout, self.stderr = _Pipe(child.stdout, child), _Pipe(child.stderr, child)
        SESSIONS.note(child.pid, mark, reaper.RUNNING)

    async def wait(self) -> int:
        code = await self._exited()
        self._check()
        return 128 - code if code < 0 else code

    async def kill(self) -> None:
        with trio.CancelScope(shield=True):
            await trio.to_thread.run_sync(SESSIONS.kill, self._mark)
            await self._exited()

    async def _exited(self) -> int:
        code = await self._child.wait()
        if not self._exit_noted:
            self._exit_noted = True
            try:
                os.killpg(self._child.pid, 0)
                state = reaper.LEADERLESS
            except OSError:
                state = reaper.GONE
            SESSIONS.note(self._child.pid, self._mark, state)
        return code

    async def close(self) -> None:
        with trio.CancelScope(shield=True):
            if self._child.poll() is None:
                await self.kill()
            await self._exited()
            for stream in (self.stdin, self.stdout, self.stderr):
                await stream.aclose()


class _Pipe(trio.abc.ReceiveStream):
    """Output that ends with the process, even if a child in the background holds the pipe."""

    def __init__(self, pipe: trio.abc.ReceiveStream | None, child: trio.Process) -> None:
        assert isinstance(pipe, trio.lowlevel.FdStream)
        self._pipe = pipe
        self._child = child
        self._deadline = float("inf")
        self._bytes_left: int | None = None

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        await trio.lowlevel.checkpoint()
        size = max_bytes or _CHUNK_BYTES
        while self._bytes_left is None and trio.current_time() < self._deadline:
            await self._wait()
            with contextlib.suppress(BlockingIOError):
                return os.read(self._open_descriptor(), size)
        if self._bytes_left is None:
            # All that the process wrote is in the pipe by now; the rest is its children's.
            waiting = fcntl.ioctl(self._open_descriptor(), termios.FIONREAD, bytes(4))
            self._bytes_left = int(struct.unpack("i", waiting)[0])
        if not self._bytes_left:
            return b""
        chunk = os.read(self._open_descriptor(), min(size, self._bytes_left))
        self._bytes_left -= len(chunk)
        return chunk

    async def _wait(self) -> None:
        async def readable() -> None:
            with contextlib.suppress(trio.ClosedResourceError):
                await trio.lowlevel.wait_readable(self._open_descriptor())
            race.cancel_scope.cancel()

        async with trio.open_nursery() as race:
            race.start_soon(readable)
            # Polled first, or a pipe that is always readable could win every race.
            if self._child.poll() is None:
                await self._child.wait()
            self._deadline = min(self._deadline, trio.current_time() + _LINGER_SECONDS)
            race.cancel_scope.deadline = self._deadline

    def _open_descriptor(self) -> int:
        if self._pipe.fileno() < 0:
            raise trio.ClosedResourceError
        return self._pipe.fileno()

    async def aclose(self) -> None:
        if self._pipe.fileno() >= 0:
            _discard_the_rest(self._pipe.fileno())
        await self._pipe.aclose()


def _discard_the_rest(descriptor: int) -> None:
    """Keep reading for a child, which would die of a closed pipe and hang on a full one."""

    def discard(copy: int) -> None:
        os.set_blocking(copy, True)
        while os.read(copy, _CHUNK_BYTES):
            pass
        os.close(copy)

    with contextlib.suppress(BlockingIOError):
        if not os.read(descriptor, _CHUNK_BYTES):
            return
    threading.Thread(target=discard, args=[os.dup(descriptor)], daemon=True).start()


@contextlib.asynccontextmanager
async def open_local_process(
    argv: Sequence[str], cwd: str, env: Mapping[str, str], sandbox: str, check: Callable[[], None]
) -> AsyncIterator[LocalProcess]:
    """Start a command whose mark holds `sandbox`. `check` raises if the sandbox is gone."""
    check()
    SESSIONS.watch()
    mark = f"{SESSIONS.owner}-{sandbox}-{os.urandom(8).hex()}"

    async def start(argv: Sequence[str], cwd: str, env: Mapping[str, str]) -> trio.Process:
        return await trio.lowlevel.open_process(
            argv,
            cwd=cwd,
            env={**env, "PWD": cwd, reaper.MARK: mark},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )

    try:
        child = await start(argv, cwd, env)
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.EACCES, errno.ENOEXEC):
            raise
        # As a shell would report it, and as other providers do.
        script = f'printf "%s\\n" "$0" >&2; exit {127 if error.errno == errno.ENOENT else 126}'
        complaint = f"{error.filename}: {error.strerror}"
        child = await start(["/bin/sh", "-c", script, complaint], "/", {})
    process = LocalProcess(child, mark, check)
    try:
        yield process
    finally:
        await process.close()
