"""One attempt's installation of a CLI."""

import posixpath
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any

import attrs

from niceeval_core.i18n import _
from niceeval_core.interfaces.context import Context
from niceeval_core.kits.cli_agent.processes import (
    Channels,
    CliChannel,
    Exit,
    OnLine,
    run_through,
)
from niceeval_core.kits.cli_agent.settings import Step
from niceeval_core.model.errors import TreatmentError
from niceeval_core.sandbox.handle import Sandbox, StrPath
from niceeval_core.sandbox.provider import Process, SharesHost


@attrs.frozen(kw_only=True)
class Plugin:
    """`folder` is its copy in the sandbox. `name` is set if the user picked one of several."""

    folder: str
    name: str | None
    source: str


@attrs.define(kw_only=True, repr=False)
class CliHome:
    """What `CliAgent` has put in the sandbox. Paths are the sandbox's, and outside the workdir.

    `path` is a fresh HOME and `temp` a sibling of it. `env` is the whole environment for the CLI,
    and `start` may add to it. `skills` are names. `mcp_servers` has the `mcpServers` shape, with
    project files already copied. `settings_text` is the content of `settings_file`.
    """

    sandbox: Sandbox
    path: str
    temp: str
    _channels: Channels
    executable: str = ""
    env: dict[str, str] = attrs.Factory(dict)
    skills: Sequence[str] = ()
    mcp_servers: dict[str, dict[str, Any]] = attrs.Factory(dict)
    plugins: list[Plugin] = attrs.Factory(list)
    settings_text: str | None = None

    @property
    def isolated(self) -> bool:
        """False where the sandbox is only a folder of this machine."""
        return not isinstance(self.sandbox.provided, SharesHost)

    async def run(
        self, argv: Sequence[str], stdin: str, on_line: OnLine, env: Mapping[str, str] | None = None
    ) -> Exit:
        """Run one turn's process, and give each line of its stdout to `on_line` as it comes.

        `on_line` returns "finished" while the last result is in and no work is pending: the
        process then has a short grace to exit. It returns "abort" to have it killed at once. If
        `on_line` raises, or this is cancelled, the process is dead first. `env` adds to ours.
        """
        async with self.sandbox.open_process(argv, env={**self.env, **(env or {})}) as process:
            return await run_through(process, stdin, on_line)

    async def connect(
        self, argv: Sequence[str], env: Mapping[str, str] | None = None
    ) -> CliChannel:
        """Start a process that may last until the attempt ends."""
        return await self._channels.connect(self.sandbox, argv, {**self.env, **(env or {})})

    @staticmethod
    def verify(kind: str, given: Iterable[str], found: Iterable[str], detail: str = "") -> None:
        """Raise `TreatmentError` unless the CLI says that it `found` all, such as "MCP servers"."""
        if missing := sorted(set(given).difference(found)):
            text = _("the agent did not load these {kind}: {names}")
            text = text.format(kind=kind, names=", ".join(missing))
            raise TreatmentError(f"{text}. {detail}" if detail else text)

    async def run_steps(self, steps: Sequence[Step], ctx: Context) -> None:
        """Their commands have the CLI's environment, and find the CLI on PATH."""
        if not steps:
            return
        env = dict(self.env)
        if folder := posixpath.dirname(self.executable):
            env["PATH"] = f"{folder}:{env.get('PATH') or await search_path(self.sandbox)}"
        sandbox = _AtHome(self.sandbox, env)
        for step in steps:
            await (sandbox.shell(step, check=True) if isinstance(step, str) else step(sandbox, ctx))


async def search_path(sandbox: Sandbox) -> str:
    return (await sandbox.observed_by(None).run("sh", "-c", 'printf %s "$PATH"', check=True)).stdout


class _AtHome(Sandbox):
    def __init__(self, sandbox: Sandbox, env: Mapping[str, str]) -> None:
        super().__init__(sandbox.provided, sandbox._observer)
        self._env = env

    def _open(
        self,
        argv: Sequence[str],
        act: Sequence[str | bytes],
        cwd: StrPath | None,
        env: Mapping[str, str] | None,
        user: str | None,
    ) -> AbstractAsyncContextManager[Process]:
        return super()._open(argv, act, cwd, {**self._env, **(env or {})}, user)
