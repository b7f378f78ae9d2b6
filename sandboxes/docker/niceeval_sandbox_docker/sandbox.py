"""Commands and files in one running container."""

import contextlib
import errno
import os
import posixpath
import re
import socket
from collections.abc import AsyncIterator, Mapping, Sequence

import trio

from niceeval_core.extend import SandboxError, SandboxLostError, communicate
from niceeval_sandbox_docker.engine import Api, Engine, EngineError
from niceeval_sandbox_docker.streams import Input, Output, frames, start_exec

ROOT = "0:0"
PROJECT = "com.docker.compose.project"
_KILLED = 137
_PATIENCE_SECONDS = 120
_SHELL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")

# Arguments: a token, the folder, the command. It prints its pid first, and ends both streams with
# a mark and the exit code. So a command is over without another request, even while a child holds
# its streams, and an exit code with no mark is the engine's. No text has the mark's first byte.
_WRAPPER = r"""exec 3>&2 2>/dev/null; trap : HUP INT QUIT TERM
(exec 2>&3 3>&-; echo $$ >&2; cd "$2" || exit 127; shift 2; exec "$@")
set -- "$1" $?; printf '\371%s%03d' "$@"; printf '\371%s%03d' "$@" >&3; exit $2"""

# Arguments: the wrapper's pid and token. The wrapper is spared, to report. The others are stopped
# first, because a dead parent's children cannot be traced and a live one makes more.
_KILL_TREE = r"""leader=$1 token=$2 found=' ' more=1 refused=0
look() { stat=; read -r stat <"/proc/$1/stat"; set -- ${stat##*) }; state=$1 parent=$2 session=$4; }
while [ "$more" ]; do
  more= marked=$(grep -l "NICEEVAL_COMMAND=$token" /proc/[0-9]*/environ)
  for pid in /proc/[0-9]*; do
    pid=${pid#/proc/}
    case " $leader$found" in *" $pid "*) continue;; esac
    look $pid
    case " $leader$found" in
      *" $parent "* | *" $session "*) ;;
      *) case $marked in *"/$pid/"*) ;; *) continue;; esac;;
    esac
    found="$found$pid "
    kill -STOP $pid && more=1
  done
done 2>/dev/null
for pid in $found; do
  if kill -KILL $pid; then
    while look $pid; [ "${state:-Z}" != Z ]; do :; done
  elif [ -e /proc/$pid ]; then refused=1; fi
done 2>/dev/null
exit $refused"""

_FILE_ERRORS = {71: errno.ENOENT, 72: errno.EISDIR, 73: errno.EACCES}
_READ = '[ -e "$1" ] || exit 71; [ -d "$1" ] && exit 72; [ -r "$1" ] || exit 73; exec cat "$1"'
_WRITE = '[ -d "$1" ] && exit 72; [ -d "$2" ] || mkdir -p "$2" && exec cat >"$1"'


class DockerSandbox:
    def __init__(self, engine: Engine, id: str, workdir: str, env: Mapping[str, str]) -> None:
        self.id = id
        self.workdir = workdir
        self.engine = engine
        self._env = env

    def open_process(
        self, argv: Sequence[str], *, cwd: str, env: Mapping[str, str], user: str | None
    ) -> contextlib.AbstractAsyncContextManager["DockerProcess"]:
        return self._open(argv, cwd, {**self._env, **env}, user)

    async def read_bytes(self, path: str) -> bytes:
        return await self._on_file(_READ, path)

    async def write_bytes(self, path: str, data: bytes) -> None:
        await self._on_file(_WRITE, path, data)

    async def service(self, name: str) -> "DockerSandbox":
        filters = {"label": [f"{PROJECT}={self.id}", f"com.docker.compose.service={name}"]}
        running = await self.engine.call(lambda api: api.containers(filters=filters))
        if not running:
            raise SandboxError(f"the sandbox {self.id} has no running service {name!r}")
        found = await self.engine.call(lambda api: api.inspect_container(running[0]["Id"]))
        return DockerSandbox(self.engine, found["Id"], found["Config"]["WorkingDir"] or "/", {})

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
        self,
        script: str,
        *args: str,
        user: str | None = None,
        stdin: bytes = b"",
        own: bool = False,
    ) -> tuple[int, bytes, str]:
        """With `own` it looks after another command, and nothing looks after it."""
        output, errors = bytearray(), bytearray()

        async def drain(stream: trio.abc.ReceiveStream, into: bytearray) -> None:
            async for chunk in stream:
                into += chunk

        async with self._open(
            ["/bin/sh", "-c", script, "sh", *args], "/", {}, user, own
        ) as process:
            code = await communicate(
                process, stdin, lambda out: drain(out, output), lambda err: drain(err, errors)
            )
        assert code is not None
        return code, bytes(output), errors.decode(errors="replace").strip()

    async def check_alive(self) -> None:
        """By running something: the engine calls a container running for a while after it died."""
        await self.script(":", user=ROOT, own=True)

    def lost(self, detail: object) -> SandboxLostError:
        return SandboxLostError(f"the container {self.id} is gone or has stopped ({detail})")

    @contextlib.asynccontextmanager
    async def _open(
        self,
        argv: Sequence[str],
        cwd: str,
        env: Mapping[str, str],
        user: str | None,
        own: bool = False,
    ) -> AsyncIterator["DockerProcess"]:
        token = os.urandom(12).hex()
        # A shell drops the variables that it could not name.
        if odd := [f"{k}={v}" for k, v in env.items() if not _SHELL_NAME.fullmatch(k)]:
            argv = ["env", *odd, *argv]

        def start(api: Api) -> tuple[str, socket.socket, bytes]:
            command = ["/bin/sh", "-c", _WRAPPER, "sh", token, cwd, *argv]
            variables = {**env, "NICEEVAL_COMMAND": token}
            made = api.exec_create(
                self.id, command, stdin=True, user=user or "", environment=variables, workdir="/"
            )
            return made["Id"], *start_exec(api, made["Id"])

        await trio.lowlevel.checkpoint_if_cancelled()
        process = None
        try:
            # A command whose pid we have not learnt could not be killed.
            with trio.move_on_after(_PATIENCE_SECONDS, shield=True) as patience:
                try:
                    process = DockerProcess(self, token, user, own, *await self.engine.call(start))
                except EngineError as error:
                    if own or error.status in (404, 409):
                        raise self.lost(error) from error
                    await self.check_alive()
                    raise
                await process.started()
            if process is None or patience.cancelled_caught:
                raise SandboxError(f"Docker did not start a command in {_PATIENCE_SECONDS} s")
            yield process
        finally:
            if process is not None:
                await process.close()


class DockerProcess:
    def __init__(
        self,
        sandbox: DockerSandbox,
        token: str,
        user: str | None,
        own: bool,
        exec_id: str,
        connection: socket.socket,
        early: bytes,
    ) -> None:
        self._sandbox, self._token, self._user, self._own = sandbox, token, user, own
        self._exec_id = exec_id
        self._stream = trio.SocketStream(trio.socket.from_stdlib_socket(connection))
        self.stdin = Input(self._stream)
        self.stdout, self.stderr = (Output(b"\xf9" + token.encode()) for _ in range(2))
        self._pid: str | None = None
        self._code: int | None = None
        self._killed = False
        self._failure: Exception | None = None
        self._started, self._ended = trio.Event(), trio.Event()
        # Not in a nursery: it must go on while the caller, cancelled, kills the process.
        trio.lowlevel.spawn_system_task(self._pump, early)

    async def _pump(self, early: bytes) -> None:
        first_line = b""
        try:
            async with contextlib.aclosing(frames(self._stream, early)) as pieces:
                async for descriptor, data in pieces:
                    if descriptor == 2 and self._pid is None:
                        first_line += data
                        if not (found := re.search(rb"^(\d+)\n", first_line, re.MULTILINE)):
                            continue
                        self._pid, data = found[1].decode(), first_line[found.end() :]
                        self._started.set()
                    (self.stdout if descriptor == 1 else self.stderr).feed(data)
                    if self.stdout.exit_code is not None and self.stderr.exit_code is not None:
                        break
            if self._pid is None:
                self.stdout.feed(first_line)
        except Exception as error:
            self._failure = SandboxError(f"could not keep a command's output: {error}")
        finally:
            for output in (self.stdout, self.stderr):
                with contextlib.suppress(OSError, SandboxError):
                    output.end()
            self._started.set()
            self._ended.set()
            await trio.aclose_forcefully(self._stream)

    async def started(self) -> None:
        await self._started.wait()
        if self._pid is None:
            said = (await self.stdout.receive_some()).decode(errors="replace").strip()
            if self._own:
                raise self._sandbox.lost(said or "it runs no command")
            await self._sandbox.check_alive()
            raise SandboxError(f"Docker could not start a command: {said}")

    async def wait(self) -> int:
        await self._ended.wait()
        if self._failure:
            raise self._failure
        if self._code is None:
            code = self.stdout.exit_code
            if code is None and self._own:
                raise self._sandbox.lost("a command was cut off")
            if code is None or (code == _KILLED and not (self._killed or self._own)):
                await self._sandbox.check_alive()
            self._code = await self._ask_exit_code() if code is None else code
        return self._code

    async def _ask_exit_code(self) -> int:
        """The command killed its wrapper too, or the connection broke."""
        for delay in (0.05, 0.2, 1, 2):
            state = await self._sandbox.engine.find(lambda api: api.exec_inspect(self._exec_id))
            if state is None:
                raise self._sandbox.lost("the engine has forgotten a command")
            if not state["Running"] and state["ExitCode"] is not None:
                return int(state["ExitCode"])
            await trio.sleep(delay)
        raise SandboxError("the connection to a running command broke")

    async def kill(self) -> None:
        if self._pid is None:
            return
        self._killed = True
        with (
            trio.move_on_after(_PATIENCE_SECONDS, shield=True),
            contextlib.suppress(SandboxLostError),
        ):
            # Only its own user may read a process's variables, and only root may kill any process.
            for user in (self._user, ROOT):
                refused, _, _ = await self._sandbox.script(
                    _KILL_TREE, self._pid, self._token, user=user, own=True
                )
                if not refused:
                    break

    async def close(self) -> None:
        with trio.CancelScope(shield=True):
            try:
                exited = self._code is not None or self.stdout.exit_code is not None
                if not (exited or self._killed or self._own):
                    await self.kill()
            finally:
                for stream in (self._stream, self.stdout, self.stderr):
                    await stream.aclose()
