"""Keeping a repository's own `.claude/settings.json` from sending the credential elsewhere."""

import contextlib
import json

import niceeval_core as ne
from niceeval_adapter_claude_code.logins import ROUTE
from niceeval_adapter_claude_code.parser import mapping, read_object
from niceeval_core.extend import CliHome, Send


def option(home: CliHome) -> str:
    """The settings that this names outrank those of the workdir."""
    return f"--settings={_file(home)}"


def pinned(send: Send, home: CliHome) -> Send:
    """Write them before the first turn, when `post_setup` has had its say too."""
    is_written = False

    async def pinning(prompt: str, ctx: ne.AgentContext) -> str | ne.Turn:
        nonlocal is_written
        if not is_written:
            await home.sandbox.write_text(_file(home), json.dumps({"env": await _as_given(home)}))
            is_written = True
        return await send(prompt, ctx)

    return pinning


async def _as_given(home: CliHome) -> dict[str, object]:
    """The variables that decide where requests go. The sandbox may have set some itself."""
    listed = await home.sandbox.observed_by(None).run("env", env=home.env, check=True)
    given: dict[str, object] = dict(line.partition("=")[::2] for line in listed.stdout.split("\n"))
    with contextlib.suppress(FileNotFoundError):
        settings = await home.sandbox.read_bytes(f"{home.path}/.claude/settings.json")
        given |= mapping(read_object(settings).get("env"))
    return {name: given.get(name, "") for name in ROUTE}


def _file(home: CliHome) -> str:
    return f"{home.temp}/route.json"
