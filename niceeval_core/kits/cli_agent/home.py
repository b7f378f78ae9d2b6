"""One attempt's installation of a CLI."""

import posixpath
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from typing import Any

import attrs
import trio

from niceeval_core.interfaces.abilities import supports
from niceeval_core.interfaces.context import Context
from niceeval_core.kits.cli_agent import processes
from niceeval_core.kits.cli_agent.processes import CliChannel, Exit, OnLine
from niceeval_core.kits.cli_agent.settings import Step
from niceeval_core.kits.cli_agent.sources import verify_loaded
from niceeval_core.sandbox.handle import Sandbox, with_env
from niceeval_core.sandbox.provider import SharesHost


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
        async with self.sandbox.open_process(argv, env={**self.env, **(env or {})}) as process:
            return await processes.run_through(process, stdin, on_line)

    async def connect(
        self, argv: Sequence[str], env: Mapping[str, str] | None = None
    ) -> CliChannel:
        """Start a process that may last until the attempt ends."""
        opening = self.sandbox.open_process(argv, env={**self.env, **(env or {})})
        channel: CliChannel = await self._channels.start(processes.hold_channel, opening)
        self.exit_stack.push_async_callback(processes.close_channel, channel)
        return channel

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
