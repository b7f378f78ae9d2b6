"""Commands in a running Modal sandbox. All of this runs on the SDK's asyncio loop."""

import asyncio
import contextlib
import os
import shlex
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Mapping, Sequence
from typing import TypeAlias

import modal
from modal import exception as sdk
from modal.container_process import ContainerProcess

from niceeval_core.extend import AsyncioLoop, RemoteSandbox, SandboxError
from niceeval_sandbox_modal import errors

Sink: TypeAlias = Callable[[bytes], Awaitable[None]]

_MOST_ARGV_BYTES = 65_536
# Commands die a moment before the control plane says that their sandbox has.
_POLL_DELAYS_SECONDS = (0, 0.1, 0.4)

# The image's own folder counts, unless that is the root.
_MAKE_WORKDIR = r"""
folder=${1:-$(pwd)}; [ "$1" ] || [ "$folder" != / ] || folder=/workspace
mkdir -p "$folder" && printf %s "$folder"
"""


class ModalSandbox(RemoteSandbox):
    def __init__(
        self, loop: AsyncioLoop, handle: modal.Sandbox, name: str, env: Mapping[str, str]
    ) -> None:
        super().__init__(loop, id=name, workdir="/", env=env)
        self._handle = handle
        self._user: str | None = None

    async def settle(self, workdir: str | None, user: str | None) -> None:
        """Wait for the container, and see that its user has a folder to work in."""
        self.workdir = await self.run_script(_MAKE_WORKDIR, workdir or "")
        self._user = user
        if user is not None:
            await self.make_workdir(self.workdir)

    async def start(self, argv: Sequence[str], env: Mapping[str, str], user: str | None) -> "_Exec":
        # Modal runs every command as root.
        if user := user or self._user:
            argv = self.as_user(argv, env, user)
        return await self._exec(argv if _fits(argv) else await self._through_file(argv), env)

    def translate(self, error: Exception) -> Exception:
        return errors.translate(error)

    async def _exec(self, argv: Sequence[str], env: Mapping[str, str]) -> "_Exec":
        async with self.watching():
            # With a `timeout`, the SDK would end the streams early and say nothing.
            return _Exec(self, await self._handle.exec.aio(*argv, env=dict(env), text=False))

    async def _through_file(self, argv: Sequence[str]) -> list[str]:
        path, said = f"/.niceeval-argv-{os.urandom(8).hex()}", bytearray()
        script = os.fsencode(f"/bin/rm -f {path}; exec {shlex.join(argv)}\n")

        async def keep(chunk: bytes) -> None:
            said.extend(chunk)

        writer = await self._exec(["/bin/sh", "-c", f"umask 077; cat > {path}"], {})
        for at in range(0, len(script), 2**20):
            await writer.write(script[at : at + 2**20])
        await writer.close_stdin()
        await writer.read(keep, keep)
        if writer.code:
            reason = said.decode(errors="replace").strip()
            raise SandboxError(f"the Modal sandbox {self.id} cannot be used: {reason}")
        return ["/bin/sh", path]

    async def check_alive(self) -> None:
        for delay in _POLL_DELAYS_SECONDS:
            await asyncio.sleep(delay)
            with contextlib.suppress(sdk.ClientClosed, sdk.NotFoundError):
                if await self._handle.poll.aio() is None:
                    continue
            raise errors.lost(self.id)

    @contextlib.asynccontextmanager
    async def watching(self, *, is_writing: bool = False) -> AsyncIterator[None]:
        """The SDK has no one error for a sandbox that is gone, so after any of them we ask."""
        try:
            yield
        except Exception as error:
            await self.check_alive()
            if isinstance(error, sdk.NotFoundError | sdk.ConflictError):
                raise (BrokenPipeError() if is_writing else errors.lost(self.id)) from error
            raise


class _Exec:
    def __init__(self, sandbox: ModalSandbox, process: "ContainerProcess[bytes]") -> None:
        self._sandbox = sandbox
        self._process = process
        self.code: int | None = None

    async def read(self, stdout: Sink, stderr: Sink) -> None:
        async def pump(stream: AsyncIterable[bytes], sink: Sink) -> None:
            async for chunk in stream:
                await sink(chunk)

        streams = ((self._process.stdout, stdout), (self._process.stderr, stderr))
        pumps = [asyncio.create_task(pump(*pair)) for pair in streams]
        try:
            async with self._sandbox.watching():
                await asyncio.gather(*pumps)
                self.code = await self._process.wait.aio()
        finally:
            for task in pumps:
                task.cancel()
        # This is the status of our own script, never of the user's command.
        if self.code:
            await self._sandbox.check_alive()

    async def write(self, data: bytes) -> None:
        async with self._sandbox.watching(is_writing=True):
            self._process.stdin.write(data)
            await self._process.stdin.drain.aio()

    async def close_stdin(self) -> None:
        async with self._sandbox.watching(is_writing=True):
            self._process.stdin.write_eof()
            await self._process.stdin.drain.aio()


def _fits(argv: Sequence[str]) -> bool:
    """Modal takes only so much, and only UTF-8."""
    try:
        return sum(len(word.encode()) for word in argv) <= _MOST_ARGV_BYTES
    except UnicodeEncodeError:
        return False
