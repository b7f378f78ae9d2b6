"""Choosing between app-server and spawn mode."""

import os
from collections.abc import Awaitable, Callable

import attrs
import trio

import niceeval_core as ne
from niceeval_adapter_zcode.cli import Cli

MODES = ("auto", "app-server", "spawn")
PIN_VARIABLE = "NICEEVAL_ZCODE_MODE"


@attrs.frozen
class Choice:
    """`fallback` says why the mode is spawn though that was not asked for."""

    mode: str
    fallback: str | None = None
    detail: str = ""


def pinned(setting: str) -> str:
    """A value of the variable that is no mode counts as unset. `preflight` warns of it."""
    given = os.environ.get(PIN_VARIABLE)
    return given if given in MODES else setting


def lost_in_spawn(effort: object, mcp_servers: object, interactive: bool) -> list[str]:
    given = {"reasoning_effort": effort, "mcp_servers": mcp_servers, "interactive": interactive}
    return [name for name, value in given.items() if value]


class Chooser:
    """What it learns lasts as long as this process."""

    def __init__(self) -> None:
        self.drift: Choice | None = None
        self._verdicts: dict[str, str | None] = {}
        self._probing = trio.Lock()

    async def choose(
        self, pin: str, cli: Cli, probe: Callable[[], Awaitable[str | None]]
    ) -> Choice:
        if pin != "auto":
            return Choice(pin)
        if self.drift:
            return self.drift
        if not cli.stamp:
            return Choice("spawn", "probe-failed", cli.not_found)
        async with self._probing:
            if cli.stamp not in self._verdicts:
                self._verdicts[cli.stamp] = await probe()
        problem = self._verdicts[cli.stamp]
        return Choice("spawn", "probe-failed", problem) if problem else Choice("app-server")

    def note_drift(self, error: Exception) -> Choice:
        self.drift = Choice("spawn", "protocol-drift", str(error))
        return self.drift


def report_fallback(choice: Choice, dropped: list[str], ctx: ne.Context) -> None:
    text = f"ZCode fell back to spawn mode ({choice.fallback}): {choice.detail}"
    ctx.diagnostic("zcode-fallback", text)
    if dropped:
        text = f"ZCode's spawn mode ran without {', '.join(dropped)}"
        ctx.diagnostic("zcode-setting-dropped", f"{text}, so this result will not be reused")
        ctx.forbid_reuse(text)
