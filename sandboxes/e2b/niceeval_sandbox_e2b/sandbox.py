"""Commands and files in one sandbox, through envd, which is E2B's agent there."""

import asyncio
import contextlib
import errno
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence

import e2b
from connectrpc.code import Code
from connectrpc.errors import ConnectError
from e2b.connection_config import KEEPALIVE_PING_HEADER, KEEPALIVE_PING_INTERVAL_SEC
from e2b.envd.process.process_pb import ProcessConfig, ProcessEvent, StartRequest, StartResponse
from e2b.envd.utils import authentication_header, extract_start_pid
from e2b.exceptions import FileNotFoundException

from niceeval_core.extend import RemoteSandbox, SandboxError, SandboxLostError
from niceeval_sandbox_e2b.constants import LOOP
from niceeval_sandbox_e2b.errors import describe, is_lost

Sink = Callable[[bytes], Awaitable[None]]


class E2BSandbox(RemoteSandbox):
    def __init__(self, remote: e2b.AsyncSandbox, user: str | None, env: Mapping[str, str]) -> None:
        super().__init__(LOOP, id=remote.sandbox_id, workdir="/", env=env)
        self._remote = remote
        self._user = user

    @classmethod
    async def open(
        cls, remote: e2b.AsyncSandbox, user: str | None, workdir: str | None, env: Mapping[str, str]
    ) -> "E2BSandbox":
        sandbox = cls(remote, user, env)
        await sandbox.make_workdir(workdir, home="/home/user")
        return sandbox

    async def run_script(self, script: str, *args: str, user: str | None = None) -> str:
        # The public call, which starts in the template's folder and has the SDK's kinds of error.
        argv, user = ["/bin/sh", "-c", script, "sh", *args], user or self._user

        async def run(cwd: str | None) -> str:
            commands = self._remote.commands
            done = await commands.run(argv[-1], shell=argv[:-1], user=user, cwd=cwd, timeout=0)
            return done.stdout

        try:
            # With no folder given, envd starts in the user's home, and some users have none.
            with contextlib.suppress(e2b.InvalidArgumentException):
                return await run(None)
            return await run("/")
        except (e2b.CommandExitException, e2b.AuthenticationException) as error:
            # envd answers an unknown user as it would a bad key.
            raise SandboxError(f"could not make the workdir: {describe(error)}") from error

    async def start(self, argv: Sequence[str], env: Mapping[str, str], user: str | None) -> "_Exec":
        # The one use of the SDK's private attributes. Its public calls decode output as text, so
        # this is the call beneath `commands.run`, with no deadline.
        commands = self._remote.commands
        user = user or self._user
        events = commands._rpc.start(
            StartRequest(
                process=ProcessConfig(cmd=argv[0], args=list(argv[1:]), envs=dict(env), cwd="/"),
                stdin=True,
            ),
            headers={
                **authentication_header(commands._envd_version, user),
                KEEPALIVE_PING_HEADER: str(KEEPALIVE_PING_INTERVAL_SEC),
            },
        )
        async with _noticing_loss(self._remote):
            pid = extract_start_pid(await anext(events), "start a command")
        return _Exec(self._remote, pid, events)

    def translate(self, error: Exception) -> Exception:
        # Nothing here is retryable, since a command may have run.
        return (SandboxLostError if is_lost(error) else SandboxError)(describe(error))

    async def read_bytes(self, path: str) -> bytes:
        async def read() -> bytearray | None:
            async with _noticing_loss(self._remote):
                with contextlib.suppress(FileNotFoundException):
                    files = self._remote.files
                    return await files.read(path, "bytes", user=self._user, request_timeout=0)
            return None

        if (data := await self.call(read)) is None:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
        return bytes(data)

    async def write_bytes(self, path: str, data: bytes) -> None:
        async def write() -> None:
            async with _noticing_loss(self._remote):
                await self._remote.files.write(path, data, user=self._user, request_timeout=0)

        await self.call(write)


class _Exec:
    def __init__(
        self, remote: e2b.AsyncSandbox, pid: int, events: AsyncIterator[StartResponse]
    ) -> None:
        self._remote = remote
        self._pid = pid
        self._events = events

    async def read(self, stdout: Sink, stderr: Sink) -> None:
        async with _noticing_loss(self._remote):
            has_ended = False
            async for response in self._events:
                event = response.event and response.event.event and response.event.event.value
                has_ended |= isinstance(event, ProcessEvent.EndEvent)
                if isinstance(event, ProcessEvent.DataEvent) and event.output:
                    await (stderr if event.output.field == "stderr" else stdout)(event.output.value)
            if not has_ended:
                raise ConnectError(Code.UNAVAILABLE, "the command's output stopped short")

    async def write(self, data: bytes) -> None:
        await self._send(self._remote.commands.send_stdin(self._pid, data, request_timeout=0))

    async def close_stdin(self) -> None:
        await self._send(self._remote.commands.close_stdin(self._pid, request_timeout=0))

    async def _send(self, request: Awaitable[None]) -> None:
        async with _noticing_loss(self._remote):
            try:
                await request
            except e2b.SandboxException as error:
                said = str(error)
                if type(error) is e2b.NotFoundException or "pipe" in said or "closed" in said:
                    raise BrokenPipeError from error
                raise


@contextlib.asynccontextmanager
async def _noticing_loss(remote: e2b.AsyncSandbox) -> AsyncIterator[None]:
    """A sandbox that dies during a call shows only as a broken connection."""
    try:
        yield
    except BrokenPipeError:
        raise
    except Exception as error:
        if isinstance(error.__cause__, asyncio.CancelledError):
            raise error.__cause__ from None
        is_running = True
        with contextlib.suppress(Exception):
            is_running = await remote.is_running()
        if not is_running:
            raise SandboxLostError(f"the E2B sandbox {remote.sandbox_id} is gone") from error
        raise
