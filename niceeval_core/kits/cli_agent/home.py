"""One attempt's installation of a CLI, and the processes that are started from it."""

import json
import math
import posixpath
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from typing import Any, Literal, TypeAlias

import attrs
import trio

from niceeval_core.i18n import _
from niceeval_core.interfaces.context import Context
from niceeval_core.kits.cli_agent.folders import remove_answer_keys
from niceeval_core.kits.cli_agent.hooks import HookCommands
from niceeval_core.kits.cli_agent.settings import Step
from niceeval_core.kits.cli_agent.treatments import verify_loaded
from niceeval_core.model.abilities import supports
from niceeval_core.model.errors import SandboxError
from niceeval_core.model.turns import Turn
from niceeval_core.sandbox.commands import Output, communicate, read_lines, tail_of
from niceeval_core.sandbox.handle import Sandbox, with_env
from niceeval_core.sandbox.provider import Process, SharesHost

OnLine: TypeAlias = Callable[[bytes], Literal["finished", "abort"] | None]

EXIT_GRACE_SECONDS = 3.0
_KILL_SECONDS = 30.0


@attrs.frozen(kw_only=True)
class Exit:
    """How a process ended: its exit code, if one came, and the end of its stderr."""

    code: int | None
    stderr: str

    def failed(self, title: str) -> Turn:
        """The turn of a process that gave no result."""
        error = _("{title} exited with code {code} before its result")
        error = error.format(title=title, code=self.code)
        return Turn(status="failed", error=f"{error}: {self.stderr}" if self.stderr else error)


class CliChannel:
    """A process that takes and gives one JSON object a line. `CliHome.connect` starts one.

    Keep it in `ctx.session.state`, and talk to it inside `async with channel.turn():`. Once
    `is_open` is false, connect again. When the attempt ends, its stdin is closed, and it is
    killed if it outlasts a short grace.
    """

    def __init__(self, process: Process) -> None:
        self.is_open = True
        self._process = process
        self._lines = read_lines(process.stdout)
        self._stderr = Output()
        self._writing = trio.Lock()
        self._stderr_ended = trio.Event()

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """Kills the process and its descendants if the block raises or is cancelled."""
        try:
            yield
        except BaseException:
            with suppress(SandboxError):
                await self.kill()
            raise

    async def send(self, message: Mapping[str, object]) -> None:
        """If the process has gone this does nothing, and `receive` tells."""
        line = json.dumps(message, ensure_ascii=False).encode(errors="replace") + b"\n"
        async with self._writing:
            with suppress(trio.BrokenResourceError, trio.ClosedResourceError):
                await self._process.stdin.send_all(line)

    async def receive(self) -> bytes | None:
        """The next line, or None at the end of the output. Cancelling this loses nothing."""
        line = await anext(self._lines, None)
        self.is_open = self.is_open and line is not None
        return line

    async def close(self) -> Exit:
        """Let the process end by itself if it will, and say how it ended."""
        self.is_open, code = False, None
        with trio.move_on_after(EXIT_GRACE_SECONDS):
            with suppress(trio.BrokenResourceError):
                await self._process.stdin.aclose()
            while await self.receive() is not None:
                pass
            code = await self._process.wait()
            await self._stderr_ended.wait()
        if code is None:
            await self.kill()
        return Exit(code=code, stderr=tail_of(self._stderr.text()))

    async def kill(self) -> None:
        self.is_open = False
        with trio.move_on_after(_KILL_SECONDS, shield=True):
            await self._process.kill()


async def _hold(
    opening: AbstractAsyncContextManager[Process], task_status: trio.TaskStatus[CliChannel]
) -> None:
    """The task that keeps a channel's process open, since the turn that starts it ends sooner."""
    channel = None
    try:
        async with opening as process:
            task_status.started(channel := CliChannel(process))
            # The turn that next uses the channel meets the same failure, and reports it.
            with suppress(SandboxError):
                await channel._stderr.drain(process.stderr)
                channel._stderr_ended.set()
            await trio.sleep_forever()
    except SandboxError:
        if channel is None:
            raise


async def _close_quietly(channel: CliChannel) -> None:
    if channel.is_open:
        # A cancelled attempt has already killed the process and closed its streams.
        with suppress(SandboxError, trio.ClosedResourceError, trio.BrokenResourceError):
            await channel.close()


@asynccontextmanager
async def open_channels() -> AsyncIterator[trio.Nursery]:
    """A nursery for the tasks that hold channels. They are cancelled at the end of the block."""
    raised = None
    async with trio.open_nursery() as nursery:
        try:
            yield nursery
        except Exception as error:
            raised = error  # or the nursery would wrap it in a group
        nursery.cancel_scope.cancel()
    if raised is not None:
        raise raised


@attrs.frozen(kw_only=True)
class Plugin:
    """A CLI's plugin, copied to `folder` in the sandbox. `name` picks one of several in it."""

    folder: str
    name: str | None
    source: str


@attrs.define(kw_only=True, repr=False)
class CliHome:
    """What `CliAgent` has put in the sandbox. Paths are the sandbox's, and outside the workdir.

    `path` is a fresh HOME and `temp` a sibling of it. `env` is the whole environment for the CLI,
    and `start` may add to it. `skills` are names. `mcp_servers` has the `mcpServers` shape, with
    project files already copied. `settings_text` is the content of `settings_file`.
    `hooks` tells which of the experiment's hooks could not start.
    `exit_stack` takes the adapter's clean-up: it is unwound before `pre_teardown`, come what may.
    """

    sandbox: Sandbox
    path: str
    temp: str
    _channels: trio.Nursery
    executable: str = ""
    env: dict[str, str] = attrs.Factory(dict)
    skills: Sequence[str] = ()
    mcp_servers: dict[str, dict[str, Any]] = attrs.Factory(dict)
    plugins: list[Plugin] = attrs.Factory(list)
    settings_text: str | None = None
    hooks: HookCommands = attrs.field(init=False, factory=HookCommands)
    exit_stack: AsyncExitStack = attrs.field(init=False, factory=AsyncExitStack)

    verify = staticmethod(verify_loaded)

    @property
    def isolated(self) -> bool:
        """False where the sandbox is only a folder of this machine."""
        return not supports(self.sandbox.provided, SharesHost)

    async def run(
        self, argv: Sequence[str], stdin: str, on_line: OnLine, env: Mapping[str, str] | None = None
    ) -> Exit:
        """Run one turn's process, and give each line of its stdout to `on_line` as it comes.

        `on_line` returns "finished" while the last result is in and no work is pending: the
        process then has a short grace to exit. It returns "abort" to have it killed at once. If
        `on_line` raises, or this is cancelled, the process is dead first. `env` adds to ours.
        """

        async def read(stream: trio.abc.ReceiveStream) -> None:
            # A child, such as an MCP server, can keep the CLI from exiting after its last result.
            with trio.CancelScope() as grace:
                async for line in read_lines(stream):
                    state = on_line(line)
                    if state == "abort":
                        grace.cancel()
                    elif state != "finished":
                        grace.deadline = math.inf
                    elif grace.deadline == math.inf:
                        grace.deadline = trio.current_time() + EXIT_GRACE_SECONDS
                await process.wait()
            if grace.cancelled_caught:
                await process.kill()

        stderr = Output()
        async with self.sandbox.open_process(argv, env={**self.env, **(env or {})}) as process:
            code = await communicate(process, stdin.encode(errors="replace"), read, stderr.drain)
        return Exit(code=code, stderr=tail_of(stderr.text()))

    async def connect(
        self, argv: Sequence[str], env: Mapping[str, str] | None = None
    ) -> CliChannel:
        """Start a process that may last until the attempt ends."""
        opening = self.sandbox.open_process(argv, env={**self.env, **(env or {})})
        channel: CliChannel = await self._channels.start(_hold, opening)
        self.exit_stack.push_async_callback(_close_quietly, channel)
        return channel

    async def remove_answer_keys(self, folder: str) -> None:
        """Take each skill's and plugin's `evals/` out of a folder that the CLI has fetched."""
        await remove_answer_keys(self.sandbox, folder)

    async def run_steps(self, steps: Sequence[Step], ctx: Context) -> None:
        """Run the user's steps, with the CLI's environment and the CLI on PATH."""
        if not steps:
            return
        env = dict(self.env)
        if folder := posixpath.dirname(self.executable):
            env["PATH"] = f"{folder}:{env.get('PATH') or await search_path(self.sandbox)}"
        sandbox = with_env(self.sandbox, env)
        for step in steps:
            await (sandbox.shell(step, check=True) if isinstance(step, str) else step(sandbox, ctx))


async def search_path(sandbox: Sandbox) -> str:
    return (await sandbox.observed_by(None).run("sh", "-c", 'printf %s "$PATH"', check=True)).stdout
