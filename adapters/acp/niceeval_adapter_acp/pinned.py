"""What the ready agents share: a pinned install from npm, and a model that must be named."""

import json
import re
from collections.abc import Iterable
from typing import ClassVar

import attrs

import niceeval_core as ne
from niceeval_adapter_acp.agent import AcpAgent
from niceeval_core.extend import CliHome, Installer, SandboxError, secret_values

_ASK_NODE = 'PATH="$1$PATH" node --version'


class PinnedAgent(AcpAgent):
    """An agent that is installed from npm, and whose settings file, if it takes one, is JSON."""

    least_node: ClassVar[str | None] = None
    """The oldest Node.js that it runs on. A native program has none."""

    @property
    def layer(self) -> ne.Layer | None:
        """So that a snapshot of the sandbox holds the program."""
        if self.settings.executable:
            return None
        return ne.Layer().setup(_Install(self.installer, self.least_node), cache=True)

    def check_settings_file(self, text: str) -> None:
        if not isinstance(json.loads(text), dict):
            raise ValueError("it must hold one JSON object")

    def secrets_in_settings(self, text: str) -> Iterable[str]:
        return secret_values(json.loads(text))

    async def preflight(self, ctx: ne.Context) -> None:
        await super().preflight(ctx)
        if not ctx.model:
            raise ne.ExperimentFatalError(
                f"{self.title} needs the name of a model. Set the experiment's model="
            )
        if ctx.reasoning_effort and "reasoning_effort" not in self.launched_with:
            raise ne.ExperimentFatalError(
                f"{self.title} cannot be given a reasoning effort. Leave reasoning_effort= out"
            )

    async def locate(self, home: CliHome, ctx: ne.Context) -> str:
        # A program of the user's own may be a native build.
        least = None if self.settings.executable else self.least_node
        if found := await _unfit_node(home.sandbox, self.installer, least):
            raise SandboxError(
                f"{self.title} needs Node.js {least} or newer, and the sandbox has {found}. Use an "
                "image that has it, such as node:22-slim, or name its folder in path_prepend="
            )
        return await super().locate(home, ctx)


@attrs.frozen
class _Install:
    """A set-up step. It runs before the user's, which may yet bring Node.js."""

    installer: Installer
    least_node: str | None

    @property
    def __name__(self) -> str:
        return self.installer.__name__

    async def __call__(self, sandbox: ne.Sandbox, ctx: ne.Context) -> None:
        if not await _unfit_node(sandbox, self.installer, self.least_node):
            await self.installer(sandbox, ctx)


async def _unfit_node(sandbox: ne.Sandbox, installer: Installer, least: str | None) -> str | None:
    """What the sandbox has in place of a Node.js that is new enough: a version, or "none"."""
    if least is None:
        return None
    before = "".join(f"{folder}:" for folder in installer.path_prepend)
    said = await sandbox.observed_by(None).run("sh", "-c", _ASK_NODE, "sh", before)
    if not (found := re.match(r"v(\d+\.\d+\.\d+)", said.stdout)):
        return "none"
    return found[1] if _numbers_in(found[1]) < _numbers_in(least) else None


def _numbers_in(version: str) -> list[int]:
    return [int(number) for number in version.split(".")]
