"""The `local` provider: its sandboxes are folders, and their commands are our own children."""

import contextlib
import errno
import fcntl
import functools
import hashlib
import json
import os
import shutil
import stat
import struct
import subprocess
import sys
import tempfile
import termios
import threading
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import trio

from niceeval_core.builtin.local import network, reaper
from niceeval_core.i18n import _
from niceeval_core.model.errors import ConfigError, SandboxError, SandboxLostError
from niceeval_core.model.sandboxes import SandboxInfo, SandboxSpec
from niceeval_core.model.values import Json
from niceeval_core.sandbox.provider import Process
from niceeval_core.text.redaction import secret_values
from niceeval_core.usercode.causes import innermost
from niceeval_core.usercode.reads import untracked_reads

_MANIFEST = "sandbox.json"
_LOCALE = "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8"
_UNSUPPORTED = ("image", "dockerfile", "context", "workdir", "user", "cpus", "memory_mb")
# What a helper such as `tee` gets to pass on the last output of a command that has exited.
_LINGER_SECONDS = 0.1
_CHUNK_BYTES = 2**16


class LocalSandbox:
    """A folder that holds the workdir, the home and the temporary files of one sandbox."""

    def __init__(self, folder: Path, env: Mapping[str, str]) -> None:
        self.id = str(folder)
        self.workdir = str(folder / "workdir")
        self._folder = folder
        self._env = {
            "PATH": os.environ.get("PATH", os.defpath),
            "LANG": _LOCALE,
            "HOME": str(folder / "home"),
            "TMPDIR": str(folder / "tmp"),
            **env,
        }

    def host_folder(self) -> Path:
        return self._folder

    @contextlib.asynccontextmanager
    async def open_process(
        self, argv: Sequence[str], *, cwd: str, env: Mapping[str, str], user: str | None
    ) -> AsyncIterator[Process]:
        if user is not None:
            raise _refusal([f"user={user!r}"])
        self.check()
        _SESSIONS.watch()
        mark = f"{_SESSIONS.owner}-{_mark(self._folder)}-{os.urandom(8).hex()}"
        env = network.with_network_variables({**self._env, **env, "PWD": cwd, reaper.MARK: mark})
        child = await _start(argv, cwd, env)
        process = _LocalProcess(child, mark, self.check)
        try:
            yield process
        finally:
            await process.close()

    async def read_bytes(self, path: str) -> bytes:
        self.check()
        # The path may be a named pipe, which blocks for ever.
        return await trio.to_thread.run_sync(Path(path).read_bytes, abandon_on_cancel=True)

    async def write_bytes(self, path: str, data: bytes) -> None:
        def write() -> None:
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            Path(path).write_bytes(data)

        self.check()
        await trio.to_thread.run_sync(write, abandon_on_cancel=True)

    def check(self) -> None:
        if not os.path.isdir(self.workdir):
            raise SandboxLostError(
                _("the sandbox's folder is gone: {path}").format(path=self.workdir)
            )


class LocalProvider:
    """The provider that runs commands as you, in a temporary folder, with your PATH and proxies."""

    def identity(self) -> Json:
        return {}

    def secrets(self) -> Iterable[str]:
        return network.proxy_secrets()

    def check_spec(self, spec: SandboxSpec) -> None:
        refused = [f"{name}=" for name in _UNSUPPORTED if getattr(spec, name) is not None]
        if spec.network is False:
            refused.append("network=False")
        if refused:
            raise _refusal(refused)

    async def create(self, name: str, spec: SandboxSpec, labels: Mapping[str, str]) -> LocalSandbox:
        self.check_spec(spec)
        # The manifest may outlive the run, so `attach` goes without the secrets.
        env = {
            key: value for key, value in spec.env.items() if not any(secret_values({key: value}))
        }
        manifest = json.dumps({"name": name, "labels": dict(labels), "env": env})
        try:
            return LocalSandbox(await trio.to_thread.run_sync(_create, name, manifest), spec.env)
        except OSError as error:
            message = _("could not make the sandbox's folder: {error}").format(error=error)
            raise SandboxError(message) from error

    async def list(self, labels: Mapping[str, str]) -> Sequence[SandboxInfo]:
        found = await trio.to_thread.run_sync(_list)
        return [info for info in found if labels.items() <= info.labels.items()]

    async def attach(self, id: str) -> LocalSandbox:
        manifest = await trio.to_thread.run_sync(_read_manifest, Path(id))
        if manifest is None:
            raise SandboxLostError(_("there is no local sandbox at {path}").format(path=id))
        sandbox = LocalSandbox(Path(id), manifest["env"])
        sandbox.check()
        return sandbox

    async def destroy(self, name: str) -> None:
        try:
            with untracked_reads():
                await trio.to_thread.run_sync(_destroy, name)
        except OSError as error:
            message = _("could not remove the sandbox's folder: {error}").format(error=error)
            raise SandboxError(message) from error


def _refusal(settings: Sequence[str]) -> ConfigError:
    return ConfigError(
        where="",
        cause=_("the local sandbox cannot honour {settings}").format(settings=", ".join(settings)),
        fix=_("leave that out, or use a sandbox that isolates, such as docker"),
    )


def _root() -> Path:
    """The folder of this user's sandboxes. Its name is known, so that any process finds them."""
    root = Path(os.path.realpath(tempfile.gettempdir()), f"niceeval-{os.getuid()}")
    root.mkdir(0o700, exist_ok=True)
    status = root.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid():
        raise SandboxError(
            _("{path} is not a folder of yours: remove it, or set TMPDIR").format(path=root)
        )
    return root


def _folder(name: str) -> Path:
    # Whatever the name, this is one folder directly under the root.
    return _root() / (quote(name, safe="").replace(".", "%2E") or "%")


def _mark(folder: Path) -> str:
    return hashlib.sha256(os.fsencode(folder)).hexdigest()[:16]


def _create(name: str, manifest: str) -> Path:
    folder = _folder(name)
    folder.mkdir(0o700)
    (folder / _MANIFEST).write_text(manifest)
    for part in ("workdir", "home", "tmp"):
        (folder / part).mkdir()
    return folder


def _read_manifest(folder: Path) -> Json:
    with contextlib.suppress(OSError, ValueError):
        manifest = json.loads((folder / _MANIFEST).read_bytes())
        if isinstance(manifest, dict) and manifest.keys() >= {"name", "labels", "env"}:
            return manifest
    return None


def _list() -> list[SandboxInfo]:
    return [
        SandboxInfo(id=str(folder), name=manifest["name"], labels=manifest["labels"])
        for folder in sorted(_root().iterdir())
        if (manifest := _read_manifest(folder))
    ]


def _destroy(name: str) -> None:
    folder = _folder(name)
    # Moved first, so that a command in flight reports a lost sandbox and not an exit code.
    with contextlib.suppress(OSError):
        (folder / "workdir").rename(folder / "removed")
    _SESSIONS.kill(_mark(folder))
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():
        folder.chmod(0o700)
        for parent, children, _files in os.walk(folder):
            for child in (Path(parent, child) for child in children):
                if not child.is_symlink():
                    child.chmod(0o700)
        shutil.rmtree(folder)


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


_SESSIONS = _Sessions()


class _LocalProcess:
    """A command on this machine, as a `Process`. It leads a session of its own."""

    def __init__(self, child: trio.Process, mark: str, check: Callable[[], None]) -> None:
        self._child = child
        self._mark = mark
        self._check = check
        self._exit_noted = False
        assert child.stdin is not None
        self.stdin = child.stdin
        self.stdout, self.stderr = _Pipe(child.stdout, child), _Pipe(child.stderr, child)
        _SESSIONS.note(child.pid, mark, reaper.RUNNING)

    async def wait(self) -> int:
        code = await self._exited()
        self._check()
        return 128 - code if code < 0 else code

    async def kill(self) -> None:
        with trio.CancelScope(shield=True):
            await trio.to_thread.run_sync(_SESSIONS.kill, self._mark)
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
            _SESSIONS.note(self._child.pid, self._mark, state)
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
            try:
                await self._wait()
            except BaseExceptionGroup as group:  # Callers catch `Cancelled`, not a group of it.
                raise innermost(group) from None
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


async def _start(argv: Sequence[str], cwd: str, env: Mapping[str, str]) -> trio.Process:
    pipes: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    start = functools.partial(trio.lowlevel.open_process, start_new_session=True, **pipes)
    try:
        return await start(argv, cwd=cwd, env=env)
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.EACCES, errno.ENOEXEC):
            raise
        # As a shell would report it, and as other providers do.
        script = f'printf "%s\\n" "$0" >&2; exit {127 if error.errno == errno.ENOENT else 126}'
        complaint = f"{error.filename}: {error.strerror}"
        return await start(["/bin/sh", "-c", script, complaint], cwd="/", env={})
