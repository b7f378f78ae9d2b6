"""Keeping a repository's own settings from changing the login or turning the hooks off.

Claude Code lays `.claude/settings.json` of the workdir over the user's settings and variables.
"""

import json
from typing import Any

import niceeval_core as ne
from niceeval_adapter_claude_code.logins import ROUTE
from niceeval_adapter_claude_code.parser import mapping, read_object
from niceeval_core.extend import CliHome, Send

PROJECT_SETTINGS = (".claude/settings.json", ".claude/settings.local.json")
_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy")
# Most workdirs have no settings, and then this one command is all: the file starts out empty.
_LOOK = '[ -e "$1" ] || echo {} >"$1"; [ -d .claude ]'


def option(home: CliHome) -> str:
    """The settings that this names outrank those of the workdir."""
    return f"--settings={_file(home)}"


def pinned(send: Send, home: CliHome, *, has_hooks: bool) -> Send:
    """Write them before each turn, since the eval or the agent may have changed the workdir."""
    defaults = {"apiKeyHelper": "", **({"disableAllHooks": False} if has_hooks else {})}
    written: dict[str, Any] = {}

    async def pinning(prompt: str, ctx: ne.AgentContext) -> str | ne.Turn:
        nonlocal written
        looked = await home.sandbox.observed_by(None).run("sh", "-c", _LOOK, "sh", _file(home))
        pins = await _pins(home, defaults) if looked.exit_code == 0 else {}
        if pins != written:
            await home.sandbox.write_text(_file(home), json.dumps(written := pins))
        return await send(prompt, ctx)

    return pinning


async def _pins(home: CliHome, defaults: dict[str, Any]) -> dict[str, Any]:
    """Only what the workdir sets: the agent's commands would see any other as empty, not unset."""
    theirs = [await read_settings(home, file) for file in PROJECT_SETTINGS]
    keys = [key for key in defaults if any(key in each for each in theirs)]
    changed = {name for each in theirs for name in mapping(each.get("env"))}
    names = sorted(changed.intersection((*ROUTE, *_PROXIES)))
    if not keys and not names:
        return {}
    # `post_setup` may have edited our file, and the sandbox may set variables itself.
    ours = await read_settings(home, f"{home.path}/.claude/settings.json")
    listed = await home.sandbox.observed_by(None).run("env", env=home.env, check=True)
    given = dict(line.partition("=")[::2] for line in listed.stdout.split("\n"))
    given |= mapping(ours.get("env"))
    env = {name: given.get(name, "") for name in names}
    return {"env": env, **{key: ours.get(key, defaults[key]) for key in keys}}


async def read_settings(home: CliHome, file: str) -> dict[str, Any]:
    try:
        return read_object((await home.sandbox.read_bytes(file)).removeprefix(b"\xef\xbb\xbf"))
    except OSError:
        return {}


def _file(home: CliHome) -> str:
    return f"{home.temp}/route.json"
