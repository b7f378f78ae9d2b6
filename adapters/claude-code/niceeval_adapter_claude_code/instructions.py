"""What Claude Code reads as a project's instructions, and the settings that would stop it."""

import fnmatch
import posixpath
from collections.abc import Mapping
from typing import Any

import niceeval_core as ne
from niceeval_adapter_claude_code.parser import mapping, read_object
from niceeval_adapter_claude_code.route import PROJECT_SETTINGS, read_settings
from niceeval_core.extend import CliHome, Send, TreatmentError

# It falls back on AGENTS.md where there is no CLAUDE.md.
FILES = (
    *("CLAUDE.md", "CLAUDE.local.md", "AGENTS.md"),
    *(".claude/CLAUDE.md", ".claude/AGENTS.md", ".claude/rules"),
)
_SWITCHES = ("CLAUDE_CODE_DISABLE_CLAUDE_MDS", "CLAUDE_CODE_SIMPLE")


def disabled_by(env: Mapping[str, Any]) -> str | None:
    """The variable, if any, with which it reads no CLAUDE.md."""
    is_on = {name: str(env.get(name, "")).lower() not in ("", "0", "false") for name in _SWITCHES}
    return next((name for name in _SWITCHES if is_on[name]), None)


def insisting(send: Send, home: CliHome) -> Send:
    """Claude Code does not list what it read, so each turn looks for a reason why it would not."""

    async def checked(prompt: str, ctx: ne.AgentContext) -> str | ne.Turn:
        files = {"settings_file": read_object(home.settings_text or "")}
        files |= {name: await read_settings(home, name) for name in PROJECT_SETTINGS}
        ours = posixpath.join(home.sandbox.workdir, FILES[0])
        for name, content in files.items():
            if key := _excluding(content, ours):
                raise TreatmentError(f"Claude Code would not read instructions=: {name} has {key}")
        return await send(prompt, ctx)

    return checked


def _excluding(settings: Mapping[str, Any], path: str) -> str | None:
    patterns = settings.get("claudeMdExcludes")
    for pattern in patterns if isinstance(patterns, list) else ():
        if fnmatch.fnmatchcase(path, str(pattern)):
            return f"{pattern!r} in claudeMdExcludes"
    return disabled_by(mapping(settings.get("env")))
