"""Starting the CLI so that it can be signalled, in any sandbox, and ending it."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress

import trio

import niceeval_core as ne
from niceeval_adapter_zcode import timing
from niceeval_core.extend import Process, SandboxError, read_lines

_STDERR_KEPT_BYTES = 2048
# A sandbox can only kill a process. For SIGTERM we need its id, so that comes first on stdout.
_ANNOUNCE = 'echo $$; exec "$@"'
_TERMINATE = 'kill -s TERM -- "-$1" 2>/dev/null || kill -s TERM "$1"'


class Child:
    def __init__(self, sandbox: ne.Sandbox, process: Process) -> None:
        self.process = process
        self.lines = read_lines(process.stdout)
        self.pid: int | None = None
        self._sandbox = sandbox
        self._stderr = b""

    async def drain_stderr(self) -> None:
        # Whoever reads stdout meets the same failure, and reports it.
        with suppress(SandboxError):
            while chunk := await self.process.stderr.receive_some():
                self._stderr = (self._stderr + chunk)[-_STDERR_KEPT_BYTES:]

    @property
    def stderr(self) -> str:
        kept = self._stderr
        if len(kept) == _STDERR_KEPT_BYTES:
            # The cut may fall inside a secret, whose rest would not be recognised.
            kept = b"".join(kept.split(maxsplit=1)[1:])
        return kept.decode(errors="replace").strip()

    async def terminate(self) -> None:
        """SIGTERM, a grace, then SIGKILL for whatever is left. It works when cancelled."""
        grace = timing.scaled(timing.TERM_GRACE)
        if self.pid is not None:
            with trio.move_on_after(grace, shield=True), suppress(SandboxError):
                await self._sandbox.run("sh", "-c", _TERMINATE, "sh", str(self.pid), cwd="/")
                await self.process.wait()
        await self.kill()

    async def kill(self) -> None:
        with trio.move_on_after(timing.scaled(timing.KILL), shield=True), suppress(SandboxError):
            await self.process.kill()


@asynccontextmanager
async def open_child(
    sandbox: ne.Sandbox, argv: Sequence[str], env: Mapping[str, str], *, cwd: str, has_stdin: bool
) -> AsyncIterator[Child]:
    script = _ANNOUNCE if has_stdin else f"{_ANNOUNCE} </dev/null"
    async with sandbox.open_process(["sh", "-c", script, "sh", *argv], cwd=cwd, env=env) as process:
        child = Child(sandbox, process)
        first = await anext(child.lines, b"")
        child.pid = int(first) if first.isdigit() else None
        yield child
