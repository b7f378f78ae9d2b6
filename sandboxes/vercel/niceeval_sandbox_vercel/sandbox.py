"""Commands in a running Vercel sandbox. All of this runs on the SDK's asyncio loop."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from subprocess import PIPE

import anyio
from vercel import sandbox as sdk

from niceeval_core.extend import (
    AsyncioLoop,
    RemoteSandbox,
    SandboxError,
    SandboxLostError,
    retry_after_seconds,
)
from niceeval_sandbox_vercel.encoding import ENCODED, decode
from niceeval_sandbox_vercel.errors import describe

Sink = Callable[[bytes], Awaitable[None]]

_KILLED = 137
_RETRY_DELAYS_SECONDS = (1, 4, 15, 45)
_ENDED = ("sandbox_stopped", "sandbox_stopping", "sandbox_snapshotting")


class VercelSandbox(RemoteSandbox):
    """It holds one session. The SDK's `Sandbox` would replace a dead session in silence."""

    def __init__(
        self, loop: AsyncioLoop, box: sdk.Sandbox, user: str | None, env: Mapping[str, str]
    ) -> None:
        super().__init__(loop, id=box.name, workdir="/", env=env)
        assert box.current_session
        self._session = box.current_session
        self._user = user

    async def start(self, argv: Sequence[str], env: Mapping[str, str], user: str | None) -> "_Exec":
        if user := user or self._user:
            argv = self.as_user(argv, env, user)
        command, *args = *ENCODED, *argv
        delays = iter(_RETRY_DELAYS_SECONDS)
        while True:
            try:
                process = await self._session.create_process(
                    command, args, env=env, sudo=bool(user), stdin=PIPE
                )
                return _Exec(process, self._session)
            except sdk.SandboxApiError as error:
                # After any other answer, the command may have run.
                if error.status_code != 429 or not (delay := next(delays, None)):
                    raise
                await asyncio.sleep(retry_after_seconds(error.response.headers) or delay)

    def translate(self, error: Exception) -> Exception:
        cause = getattr(error, "cause", error)
        status, code = getattr(cause, "status_code", 0), getattr(cause, "code", None)
        if code in _ENDED or (status in (404, 410) and code != "sandbox_stream_closed"):
            return SandboxLostError(f"the Vercel sandbox {self.id} is gone ({cause})")
        return SandboxError(describe(cause))


class _Exec:
    """A command that runs under `ENCODED`."""

    def __init__(self, process: sdk.Process, session: sdk.SandboxRuntimeSession) -> None:
        assert process.stdin
        self._process, self._stdin, self._session = process, process.stdin, session

    async def read(self, stdout: Sink, stderr: Sink) -> None:
        assert self._process.stdout
        assert self._process.stderr
        streams = ((self._process.stdout, stdout), (self._process.stderr, stderr))
        readers = [asyncio.create_task(decode(*pair)) for pair in streams]
        try:
            if all(await asyncio.gather(*readers)):
                return
        finally:
            for task in readers:
                task.cancel()
            # Left to the garbage collector, an open log would break whichever connection next
            # got its file descriptor.
            await asyncio.wait(readers)
            for stream, _sink in streams:
                await stream.aclose()
        if (await self._session.refresh()).status != sdk.SandboxStatus.RUNNING:
            raise SandboxLostError("the Vercel sandbox stopped under a command")
        # A command can kill the shells around it. Any other end, such as SIGPIPE, is Vercel's.
        if (await self._process.refresh()).returncode != _KILLED:
            raise SandboxError("Vercel: a command's output stopped short")

    async def write(self, data: bytes) -> None:
        try:
            await self._stdin.send(data)
        except anyio.BrokenResourceError as error:
            raise BrokenPipeError from error

    async def close_stdin(self) -> None:
        await self._stdin.aclose()
