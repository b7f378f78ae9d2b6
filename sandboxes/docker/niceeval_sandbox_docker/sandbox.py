"""Commands and files in one running container."""

import contextlib
import errno
import os
import posixpath
import re
import socket
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any

import trio

from niceeval_core.extend import (
    Diagnostic,
    SandboxError,
    SandboxLostError,
    WrappedCommand,
    communicate,
    invocation_nursery,
)
from niceeval_sandbox_docker.engine import Api, Engine, EngineError
from niceeval_sandbox_docker.memory import READ_COUNTERS, describe_kills, kills_at_limit
from niceeval_sandbox_docker.proxies import bypassing, proxies_beside
from niceeval_sandbox_docker.streams import Input, Output, frames, start_exec

ROOT = "0:0"
PROJECT = "com.docker.compose.project"
SERVICE = "com.docker.compose.service"
_KILLED = 137
_PATIENCE_SECONDS = 120
_SHELL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")

_FILE_ERRORS = {71: errno.ENOENT, 72: errno.EISDIR, 73: errno.EACCES}
_READ = '[ -e "$1" ] || exit 71; [ -d "$1" ] && exit 72; [ -r "$1" ] || exit 73; exec cat "$1"'
_WRITE = '[ -d "$1" ] && exit 72; [ -d "$2" ] || mkdir -p "$2" && exec cat >"$1"'


class DockerSandbox:
    """A running container, as a `ProvidedSandbox`.

    Its commands get the variables in `proxies`. Its next incidents include `warnings`.
    A proxy that a command is given is never asked for its `neighbours`.
    """

    def __init__(
        self,
        engine: Engine,
        id: str,
        workdir: str,
        env: Mapping[str, str],
        may_have_limit: bool = True,
    ) -> None:
        self.id = id
        self.workdir = workdir
        self.engine = engine
        self.proxies: Mapping[str, str] = {}
        self.neighbours: Sequence[str] = ()
        self.warnings: list[Diagnostic] = []
        self._env = env
        self._may_have_limit = may_have_limit
        self._reported_kills = 0
        self._services: dict[str, DockerSandbox] = {}

    def open_process(
        self, argv: Sequence[str], *, cwd: str, env: Mapping[str, str], user: str | None
    ) -> contextlib.AbstractAsyncContextManager["DockerProcess"]:
        given = {**self._env, **env}
        given |= bypassing(given, self.neighbours)
        return self._open(argv, cwd, given | proxies_beside(given, self.proxies), user)

    async def read_bytes(self, path: str) -> bytes:
        return await self._on_file(_READ, path)

    async def write_bytes(self, path: str, data: bytes) -> None:
        await self._on_file(_WRITE, path, data)

    async def service(self, name: str) -> "DockerSandbox":
        filters = {"label": [f"{PROJECT}={self.id}", f"{SERVICE}={name}"]}
        running = await self.engine.call(lambda api: api.containers(filters=filters))
        if not running:
            raise SandboxError(f"the sandbox {self.id} has no running service {name!r}")
        found = await self.engine.call(lambda api: api.inspect_container(running[0]["Id"]))
        if name not in self._services or self._services[name].id != found["Id"]:
            workdir = found["Config"]["WorkingDir"] or "/"
            self._services[name] = DockerSandbox(self.engine, found["Id"], workdir, {})
        return self._services[name]

    async def incidents(self) -> Sequence[Diagnostic]:
        """Kills at the memory limit, here and in each service that a handle was made for."""
        named = {f"the service {name!r}": each for name, each in self._services.items()}
        found, self.warnings = self.warnings, []
        for name, container in {"the sandbox": self, **named}.items():
            count, limit_bytes = await container._new_kills()
            if count > 0:
                message = describe_kills(count, limit_bytes, name)
                found.append(Diagnostic(code="memory-limit", message=message))
        return found

    async def _new_kills(self) -> tuple[int, int]:
        """How many processes were killed at the limit since the last call, and that limit."""

        async def inspect() -> Any:
            return await self.engine.find(lambda api: api.inspect_container(self.id))

        container = await inspect() if self._may_have_limit else None
        if not container or not (limit_bytes := container["HostConfig"]["Memory"]):
            return 0, 0
        counters, before = b"", self._reported_kills
        with contextlib.suppress(SandboxError):
            _, counters, _ = await self.run(["/bin/sh", "-c", READ_COUNTERS], ROOT, is_helper=True)
        if counters:
            self._reported_kills = kills_at_limit(counters.decode(errors="replace"), limit_bytes)
        elif (container := await inspect()) and container["State"]["OOMKilled"]:
            # The engine remembers only that there was one, which may be one that we have reported.
            self._reported_kills = max(before, 1)
        return self._reported_kills - before, limit_bytes

    async def route_to_host(self) -> tuple[str, str] | None:
        """An address of the engine's host to listen on, and the container's name for it."""
        container = await self.engine.call(lambda api: api.inspect_container(self.id))
        networks = container["NetworkSettings"]["Networks"] or {}
        gateway = next(filter(None, (each.get("Gateway") for each in networks.values())), None)
        if gateway is None:
            return ("127.0.0.1", "127.0.0.1") if "host" in networks else None
        version = await self.engine.call(lambda api: api.version())
        # Its gateway is in a virtual machine, which forwards this name to the real loopback.
        if version.get("Platform", {}).get("Name", "").startswith("Docker Desktop"):
            return "127.0.0.1", "host.docker.internal"
        return gateway, gateway

    async def _on_file(self, script: str, path: str, data: bytes = b"") -> bytes:
        # Not the engine's archive calls, which cannot see a tmpfs and ignore the user.
        code, output, errors = await self.script(script, path, posixpath.dirname(path), stdin=data)
        if number := _FILE_ERRORS.get(code):
            raise OSError(number, os.strerror(number), path)
        if code:
            kind = PermissionError if os.strerror(errno.EACCES) in errors else SandboxError
            raise kind(f"{path}: {errors}")
        return output

    async def hand_over_workdir(self) -> None:
        """Give the workdir to the sandbox's user, unless they can write to it."""
        script = '[ -w "$1" ] || echo "$(id -u):$(id -g)"'
        _, owner, _ = await self.script(script, self.workdir)
        if owner:
            script = 'if [ "$1" = / ]; then chown "$2" /; else chown -R "$2" "$1/"; fi'
            code, _, errors = await self.script(
                script, self.workdir, owner.decode().strip(), user=ROOT
            )
            if code:
                raise SandboxError(f"could not give {self.workdir} to the user: {errors}")

    async def script(
        self, script: str, *args: str, user: str | None = None, stdin: bytes = b""
    ) -> tuple[int, bytes, str]:
        return await self.run(["/bin/sh", "-c", script, "sh", *args], user, stdin)

    async def run(
        self, argv: Sequence[str], user: str | None, stdin: bytes = b"", *, is_helper: bool = False
    ) -> tuple[int, bytes, str]:
        """The exit code, stdout and stderr of one of our own commands.

        A helper kills or checks on another command. Nothing kills or checks on a helper in turn.
        """
        output, errors = bytearray(), bytearray()

        async def drain(stream: trio.abc.ReceiveStream, into: bytearray) -> None:
            async for chunk in stream:
                into += chunk

        async with self._open(argv, "/", {}, user, is_helper) as process:
            code = await communicate(
                process, stdin, lambda out: drain(out, output), lambda err: drain(err, errors)
            )
        assert code is not None
        return code, bytes(output), errors.decode(errors="replace").strip()

    async def check_alive(self) -> None:
        """Run something to find out: the engine calls a dead container running for a while."""
        await self.run(["/bin/sh", "-c", ":"], ROOT, is_helper=True)

    def lost(self, detail: object) -> SandboxLostError:
        return SandboxLostError(f"the container {self.id} is gone or has stopped ({detail})")

    @contextlib.asynccontextmanager
    async def _open(
        self,
        argv: Sequence[str],
        cwd: str,
        env: Mapping[str, str],
        user: str | None,
        is_helper: bool = False,
    ) -> AsyncIterator["DockerProcess"]:
        # A shell drops the variables that it could not name.
        if odd := [f"{k}={v}" for k, v in env.items() if not _SHELL_NAME.fullmatch(k)]:
            argv = ["env", *odd, *argv]
        command = WrappedCommand(argv, cwd)

        def start(api: Api) -> tuple[str, socket.socket, bytes]:
            made = api.exec_create(
                self.id,
                command.argv,
                stdin=True,
                user=user or "",
                environment=dict(env),
                workdir="/",
            )
            return made["Id"], *start_exec(api, made["Id"])

        await trio.lowlevel.checkpoint_if_cancelled()
        process = None
        # Not a nursery of the caller's: reading must go on while the caller, cancelled, kills.
        async with invocation_nursery() as nursery:
            try:
                # A command whose pid we have not learnt could not be killed.
                with trio.move_on_after(_PATIENCE_SECONDS, shield=True) as patience:
                    try:
                        exec_id, connection, early = await self.engine.call(start)
                    except EngineError as error:
                        if is_helper or error.status in (404, 409):
                            raise self.lost(error) from error
                        await self.check_alive()
                        raise
                    process = DockerProcess(self, command, user, is_helper, exec_id, connection)
                    nursery.start_soon(process.read_output, early)
                    await process.started()
                if process is None or patience.cancelled_caught:
                    raise SandboxError(f"Docker did not start a command in {_PATIENCE_SECONDS} s")
                yield process
            finally:
                if process is not None:
                    await process.close()


class DockerProcess:
    """A command in a container, as a `Process`.

    It is over at the wrapper's report, with no further request, even while a child holds its
    streams.
    """

    def __init__(
        self,
        sandbox: DockerSandbox,
        command: WrappedCommand,
        user: str | None,
        is_helper: bool,
        exec_id: str,
        connection: socket.socket,
    ) -> None:
        self._sandbox = sandbox
        self._command = command
        self._user = user
        self._is_helper = is_helper
        self._exec_id = exec_id
        self._stream = trio.SocketStream(trio.socket.from_stdlib_socket(connection))
        self.stdin = Input(self._stream)
        self.stdout, self.stderr = Output(), Output()
        self._code: int | None = None
        self._killed = False
        self._failure: Exception | None = None
        self._started, self._ended = trio.Event(), trio.Event()

    async def read_output(self, early: bytes) -> None:
        """Share the socket's output between the two streams, until both are whole."""
        out, err = (self._command.stdout, self.stdout), (self._command.stderr, self.stderr)
        try:
            async with contextlib.aclosing(frames(self._stream, early)) as pieces:
                async for descriptor, data in pieces:
                    marked, output = out if descriptor == 1 else err
                    output.feed(marked.take(data))
                    if self._command.has_started:
                        self._started.set()
                    if marked.exit_code is not None:
                        output.end()
                    if None not in (self._command.stdout.exit_code, self._command.stderr.exit_code):
                        break
            for marked, output in (out, err):
                output.feed(marked.held)
        except Exception as error:
            self._failure = SandboxError(f"could not keep a command's output: {error}")
        finally:
            self.stdout.end()
            self.stderr.end()
            self._started.set()
            self._ended.set()
            await trio.aclose_forcefully(self._stream)

    async def started(self) -> None:
        await self._started.wait()
        if not self._command.has_started:
            printed = self._command.stdout.held + self._command.stderr.held
            said = printed.decode(errors="replace").strip()
            if self._is_helper:
                raise self._sandbox.lost(said or "it runs no command")
            await self._sandbox.check_alive()
            raise SandboxError(f"Docker could not start a command: {said}")

    async def wait(self) -> int:
        await self._ended.wait()
        if self._failure:
            raise self._failure
        if self._code is None:
            code = self._command.stdout.exit_code
            if code is None and self._is_helper:
                raise self._sandbox.lost("a command was cut off")
            if code is None or (code == _KILLED and not (self._killed or self._is_helper)):
                await self._sandbox.check_alive()
            self._code = await self._ask_exit_code() if code is None else code
        return self._code

    async def _ask_exit_code(self) -> int:
        """Ask the engine about a wrapper that made no report: it was killed, or cut off."""
        for delay in (0.05, 0.2, 1, 2):
            state = await self._sandbox.engine.find(lambda api: api.exec_inspect(self._exec_id))
            if state is None:
                raise self._sandbox.lost("the engine has forgotten a command")
            if not state["Running"] and state["ExitCode"] is not None:
                # Any status but a signal's is the wrapper's own, and says nothing of the command.
                if state["ExitCode"] > 128:
                    return int(state["ExitCode"])
                break
            await trio.sleep(delay)
        raise SandboxError("the connection to a running command broke")

    async def kill(self) -> None:
        if not self._command.has_started:
            return
        self._killed = True
        with (
            trio.move_on_after(_PATIENCE_SECONDS, shield=True),
            contextlib.suppress(SandboxLostError),
        ):
            # Only its own user may read a process's variables, and only root may kill any process.
            for user in (self._user, ROOT):
                argv = self._command.kill_argv()
                refused, _, _ = await self._sandbox.run(argv, user, is_helper=True)
                if not refused:
                    break

    async def close(self) -> None:
        with trio.CancelScope(shield=True):
            try:
                exited = self._code is not None or self._command.stdout.exit_code is not None
                if not (exited or self._killed or self._is_helper):
                    await self.kill()
            finally:
                for stream in (self._stream, self.stdout, self.stderr):
                    await stream.aclose()
