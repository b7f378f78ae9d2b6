"""The settings that every coding-agent CLI takes, its MCP servers among them."""

import glob
import inspect
import os
import re
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self, TypeAlias
from urllib.parse import urlsplit

import attrs

from niceeval_core.i18n import _
from niceeval_core.interfaces.context import Context
from niceeval_core.kits.cli_agent.treatments import Skills, Source, portable, reading
from niceeval_core.sandbox.git.command import credentials_in
from niceeval_core.sandbox.handle import Sandbox, StrPath
from niceeval_core.text.redaction import looks_secret, secret_values
from niceeval_core.usercode.arguments import boolean, mistake, positive_integer, require
from niceeval_core.usercode.tracebacks import shown_path

Step: TypeAlias = str | Callable[[Sandbox, Context], Awaitable[object]]
_SERVER_NAME = re.compile(r"[A-Za-z0-9]+([_-][A-Za-z0-9]+)*")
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
            "args": [self._scrubbed(word) for word in self.args],
            "env": _without_secrets(self.env),
            "files": [portable(file) for file in self.files],
            "url": self.url and self._scrubbed(self.url),
            "headers": _without_secrets(self.headers),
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

    def check(self, name: str) -> None:
        """Raise `ConfigError` if one of its `files` is missing. `name` is the server's."""
        with reading(f"mcp_servers[{name!r}]"):
            for file in self.files:
                os.stat(file)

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

    def _scrubbed(self, text: str) -> str:
        for secret in self.secrets():
            text = text.replace(secret, "")
        return text


@attrs.frozen(kw_only=True, repr=False)
class CliSettings:
    """A `CliAgent`'s settings, checked. `packages` are the `plugins=` that are not folders."""

    executable: str | None
    version: str | None
    given_key: str | None
    given_url: str | None
    key_variable: str
    url_variable: str
    env: Mapping[str, str]
    path_prepend: Sequence[str]
    skills: Skills
    mcp_servers: Mapping[str, McpServer]
    plugins: Sequence[Source]
    packages: Sequence[str]
    settings_file: str | None
    max_turns: int | None
    post_setup: Sequence[Step]
    pre_teardown: Sequence[Step]
    interactive: bool
    inputs: Sequence[str]
    skills_dir: str | None = None
    instructions: str | Literal[False] | None = None
    persist: Sequence[str] = ()

    def __attrs_post_init__(self) -> None:
        positive_integer("max_turns", self.max_turns)
        boolean("interactive", self.interactive)
        are_single = all(folder and ":" not in folder for folder in self.path_prepend)
        require(are_single, "path_prepend", self.path_prepend, _("one folder in each entry"))
        # These may hold secrets, so their errors do not show the value.
        texts = {"version": self.version, "api_key": self.given_key, "base_url": self.given_url}
        for name, value in texts.items():
            if not isinstance(value, str | None):
                raise mistake(_("{name} must be a string").format(name=name), _("put it in quotes"))
        if not _maps_text(self.env):
            raise mistake(_("env must map names to strings"), _('write env={"NAME": "value"}'))

    @property
    def api_key(self) -> str:
        given = self.given_key
        return (os.environ.get(self.key_variable, "") if given is None else given).strip()

    @property
    def base_url(self) -> str:
        """Empty where the CLI is to use its own."""
        return os.environ.get(self.url_variable, "") if self.given_url is None else self.given_url

    @property
    def endpoint(self) -> str | None:
        """The base URL without credentials or a port, or None if there is no such URL."""
        try:
            parts = urlsplit(self.base_url)
        except ValueError:
            return None
        if parts.scheme not in ("http", "https") or not parts.hostname:
            return None
        return f"{parts.scheme}://{parts.hostname}{parts.path}"

    def steps(self) -> dict[str, Step]:
        stages = {"post_setup": self.post_setup, "pre_teardown": self.pre_teardown}
        return {f"{s}.{n}": step for s, steps in stages.items() for n, step in enumerate(steps)}

    def identity(self) -> dict[str, Any]:
        # With no key by default: where an eval holds an agent, even a None would change its digest.
        given = self.instructions
        return {
            **({} if given is None else {"instructions": given and portable(given)}),
            **({"persist": list(self.persist)} if self.persist else {}),
            "executable": self.executable and os.path.basename(self.executable),
            "version": self.version,
            "base_url": self.endpoint,
            "env": _without_secrets(self.env),
            "path_prepend": list(self.path_prepend),
            "skills": self.skills.identity(),
            "mcp_servers": {name: server.identity() for name, server in self.mcp_servers.items()},
            "plugins": [*map(str, self.plugins), *self.packages],
            "settings_file": self.settings_file and portable(self.settings_file),
            "max_turns": self.max_turns,
            "interactive": self.interactive or None,
        }

    def globs(self) -> tuple[str, ...]:
        """All the files whose content can change a result."""
        paths = [
            *self.skills.folders,
            *(plugin.path for plugin in self.plugins if not plugin.repository),
            *(file for server in self.mcp_servers.values() for file in server.project_files()),
            *filter(None, [self.settings_file, self.instructions or None]),
        ]
        return (*self.inputs, *map(glob.escape, paths))

    def secrets(self) -> list[str]:
        repositories = (source.repository or "" for source in (*self.plugins, *self.skills.sources))
        found = [
            self.api_key,
            *secret_values(self.env),
            *secret_values({"url": self.base_url}),
            *(secret for server in self.mcp_servers.values() for secret in server.secrets()),
            *(secret for url in (*repositories, *self.packages) for secret in credentials_in(url)),
        ]
        return list(filter(None, found))


def path_of(name: str, given: StrPath | None) -> str | None:
    require(isinstance(given, str | os.PathLike | None) and given != "", name, given, _("a path"))
    return None if given is None else os.fspath(given)


def strings_of(name: str, given: Sequence[StrPath]) -> tuple[str, ...]:
    require(_lists_text(given), name, given, _("a list of strings"))
    return tuple(os.fspath(each) for each in given)


def steps_of(name: str, given: Step | Sequence[Step]) -> tuple[Step, ...]:
    steps: tuple[Any, ...] = tuple(given) if isinstance(given, list | tuple) else (given,)
    for step in steps:
        blocks = inspect.isfunction(step) and not inspect.iscoroutinefunction(inspect.unwrap(step))
        wanted = _("a shell string or `async def step(sandbox, ctx)`, or a list of them")
        require(isinstance(step, str) or (callable(step) and not blocks), name, step, wanted)
    return steps


def mcp_servers_of(given: Mapping[str, Mapping[str, Any]] | None) -> dict[str, McpServer]:
    if not isinstance(given, Mapping | None):
        raise _misshapen(_("mcp_servers must map names to servers"))
    return {name: _server(name, keys) for name, keys in (given or {}).items()}


def _server(name: str, keys: Mapping[str, Any]) -> McpServer:
    if not isinstance(name, str) or not _SERVER_NAME.fullmatch(name):
        fix = _("use letters and digits, with single hyphens or underscores between them")
        raise mistake(_("{name!r} cannot be the name of an MCP server").format(name=name), fix)
    if not isinstance(keys, Mapping) or bool(keys.get("url")) == bool(keys.get("command")):
        cause = _("the MCP server {name!r} needs either a command or a url")
        raise _misshapen(cause.format(name=name))
    allowed = ("url", "headers") if keys.get("url") else ("command", "args", "env", "files")
    read: dict[str, Any] = {}
    for key, value in keys.items():
        read[key] = _server_value(key, value) if key in allowed else None
        if read[key] is None:
            cause = _("the MCP server {name!r} cannot use its {key!r}")
            raise _misshapen(cause.format(name=name, key=key))
    read["files"] = tuple(map(shown_path, read.get("files", ())))
    return McpServer(**read)


def _server_value(key: str, value: Any) -> Any:
    """The value as `McpServer` holds it, or None if it does not fit its key."""
    if key in ("env", "headers"):
        return dict(value) if _maps_text(value) else None
    if key in ("args", "files"):
        return tuple(map(os.fspath, value)) if _lists_text(value) else None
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


def _lists_text(value: object) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(s, str | os.PathLike) for s in value)


def _maps_text(value: object) -> bool:
    return isinstance(value, Mapping) and all(isinstance(s, str) for s in (*value, *value.values()))


def _without_secrets(named: Mapping[str, str]) -> dict[str, str]:
    shown = {name: "" if looks_secret(name) else value for name, value in named.items()}
    for name, value in shown.items():
        for secret in secret_values({name: value}):
            shown[name] = shown[name].replace(secret, "")
    return shown
