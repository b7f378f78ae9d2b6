"""MCP servers: their settings, and the project's files that their commands need."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import attrs

from niceeval_core.i18n import _
from niceeval_core.kits.cli_agent.sources import portable
from niceeval_core.sandbox.handle import Sandbox
from niceeval_core.text.redaction import looks_secret, secret_values
from niceeval_core.usercode.arguments import mistake
from niceeval_core.usercode.tracebacks import shown_path

_NAME = re.compile(r"[A-Za-z0-9]+([_-][A-Za-z0-9]+)*")
_OPTION = re.compile(r"(--?[\w-]+=)?(.*)", re.DOTALL)
_QUERY_PAIR = re.compile(r"[?&]([^=&#]+)=([^&#]*)")


@attrs.frozen(kw_only=True, repr=False)
class McpServer:
    """An MCP server: a `command` to start, or a `url`. `files` are further paths that it needs.

    One that is `in_sandbox` came with its sandbox, and no word of it names a project's file.
    """

    command: str | None = None
    args: tuple[str, ...] = ()
    env: Mapping[str, str] = attrs.Factory(dict)
    files: tuple[str, ...] = ()
    url: str | None = None
    headers: Mapping[str, str] = attrs.Factory(dict)
    in_sandbox: bool = False

    def config(self) -> dict[str, Any]:
        """An entry of `mcpServers`: `{command, args, env}` or `{url, headers}`."""
        if self.url:
            return {"url": self.url, "headers": dict(self.headers)}
        return {"command": self.command, "args": list(self.args), "env": dict(self.env)}

    def identity(self) -> dict[str, Any]:
        return {
            "command": self.command and portable(self.command),
            "args": [self._without_secrets(word) for word in self.args],
            "env": without_secrets(self.env),
            "files": [portable(file) for file in self.files],
            "url": self.url and self._without_secrets(self.url),
            "headers": without_secrets(self.headers),
        }

    def secrets(self) -> Iterator[str]:
        yield from secret_values(self.env)
        yield from secret_values(self.headers)
        yield from secret_values({"url": self.url or ""})
        yield from secret_values(dict(_QUERY_PAIR.findall(self.url or "")))
        for before, word in zip(("", *self.args), self.args, strict=False):
            option, value = _split(word)
            if not option and before.startswith("-"):
                option = before
            if not _project_file(value):
                yield from secret_values({option: value})

    def project_files(self) -> list[str]:
        if self.in_sandbox:
            return []
        named = (_project_file(_split(word)[1]) for word in (self._program_path(), *self.args))
        return list(dict.fromkeys((*filter(None, named), *self.files)))

    async def copied_to(self, sandbox: Sandbox) -> Self:
        """Copy its files, laid out as in the project, and name the copies in its command."""
        if not (files := self.project_files()):
            return self
        root = await sandbox.scratch("mcp")
        for file in files:
            await sandbox.upload(file, f"{root}/{portable(file)}")

        def moved(word: str) -> str:
            option, value = _split(word)
            file = shown_path(value) if value else ""
            return f"{option}{root}/{portable(file)}" if file in files else word

        command = moved(self._program_path()) or self.command
        return attrs.evolve(self, command=command, args=tuple(map(moved, self.args)))

    def _program_path(self) -> str:
        return self.command if self.command and "/" in self.command else ""

    def _without_secrets(self, text: str) -> str:
        for secret in self.secrets():
            text = text.replace(secret, "")
        return text


def mcp_servers_of(given: Mapping[str, Mapping[str, Any]] | None) -> dict[str, McpServer]:
    if not isinstance(given, Mapping | None):
        raise _misshapen(_("mcp_servers must map names to servers"))
    return {name: _server(name, keys) for name, keys in (given or {}).items()}


def _server(name: str, keys: Mapping[str, Any]) -> McpServer:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        fix = _("use letters and digits, with single hyphens or underscores between them")
        raise mistake(_("{name!r} cannot be the name of an MCP server").format(name=name), fix)
    if not isinstance(keys, Mapping) or bool(keys.get("url")) == bool(keys.get("command")):
        cause = _("the MCP server {name!r} needs either a command or a url")
        raise _misshapen(cause.format(name=name))
    allowed = ("url", "headers") if keys.get("url") else ("command", "args", "env", "files")
    read: dict[str, Any] = {}
    for key, value in keys.items():
        read[key] = _read(key, value) if key in allowed else None
        if read[key] is None:
            cause = _("the MCP server {name!r} cannot use its {key!r}")
            raise _misshapen(cause.format(name=name, key=key))
    read["files"] = tuple(map(shown_path, read.get("files", ())))
    return McpServer(**read)


def _read(key: str, value: Any) -> Any:
    """The value as `McpServer` holds it, or None if it does not fit its key."""
    if key in ("env", "headers"):
        return dict(value) if maps_text(value) else None
    if key in ("args", "files"):
        return tuple(map(os.fspath, value)) if lists_text(value) else None
    if key == "url":
        return value if isinstance(value, str) and re.match(r"https?://.", value) else None
    return os.fspath(value) if isinstance(value, str | os.PathLike) else None


def _misshapen(cause: str) -> Exception:
    fix = _(
        'write {"NAME": {"command": "python3", "args": ["server.py"], "env": {...}}} or '
        '{"NAME": {"url": "https://...", "headers": {...}}}, with strings for values'
    )
    return mistake(cause, fix)


def _split(word: str) -> tuple[str, str]:
    """`--config=a.json` is an option and a value, and any other word is a value."""
    parts = _OPTION.fullmatch(word)
    return (parts[1] or "", parts[2]) if parts else ("", word)


def _project_file(word: str) -> str | None:
    if not os.path.isfile(word) or os.path.isabs(file := shown_path(word)):
        return None
    # An installed program does not work away from its environment.
    folders = Path(file).parents
    is_installed = any(f.name == "node_modules" or (f / "pyvenv.cfg").exists() for f in folders)
    return None if is_installed else file


def lists_text(value: object) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(s, str | os.PathLike) for s in value)


def maps_text(value: object) -> bool:
    return isinstance(value, Mapping) and all(isinstance(s, str) for p in value.items() for s in p)


def without_secrets(named: Mapping[str, str]) -> dict[str, str]:
    shown = {name: "" if looks_secret(name) else value for name, value in named.items()}
    for name, value in shown.items():
        for secret in secret_values({name: value}):
            shown[name] = shown[name].replace(secret, "")
    return shown
