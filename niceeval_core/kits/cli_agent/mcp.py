"""The MCP servers that an experiment gives to a CLI, written in Python or in an `.mcp.json`."""

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Self, TypeAlias

import attrs

from niceeval_core.i18n import _
from niceeval_core.kits.cli_agent.folders import portable
from niceeval_core.kits.cli_agent.treatments import reading
from niceeval_core.model.errors import ConfigError
from niceeval_core.model.failures import ExperimentFatalError
from niceeval_core.sandbox.handle import Sandbox, StrPath
from niceeval_core.text.files import decode_text
from niceeval_core.text.redaction import looks_secret, secret_values
from niceeval_core.usercode.arguments import mistake
from niceeval_core.usercode.reads import untracked_reads
from niceeval_core.usercode.tracebacks import shown_path

GivenServers: TypeAlias = StrPath | Mapping[str, Mapping[str, Any]]

_OPTION = re.compile(r"(--?[\w-]+=)?(.*)", re.DOTALL)
_QUERY_PAIR = re.compile(r"[?&]([^=&#]+)=([^&#]*)")
_VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)(?::-([^}]*))?\}")
_WORKDIR_VARIABLES = ("PWD", "CLAUDE_PROJECT_DIR")
_IN_THE_PROJECT = re.compile(r"^\$\{(PWD|CLAUDE_PROJECT_DIR)(:-\.)?\}/")
# The operator's values of these mean nothing where the server runs.
_SANDBOX_VARIABLES = ("HOME", "PATH", "TMPDIR", *_WORKDIR_VARIABLES)
_TYPES = {"command": ("stdio",), "url": ("http", "streamable-http", "sse", "ws")}
_KEYS = {"command": ("command", "args", "env", "files"), "url": ("url", "headers")}
_OPTIONS = ("timeout", "alwaysLoad", "oauth", "headersHelper")


@attrs.frozen(kw_only=True, repr=False)
class McpServer:
    """An MCP server: a `command` to start, or a `url`. `files` are further paths that it needs.

    `options` are the keys that not every CLI has, such as `"type": "sse"`. A server that is
    `in_sandbox` came with its sandbox: no word of it names a project's file or variable.
    """

    command: str | None = None
    args: tuple[str, ...] = ()
    env: Mapping[str, str] = attrs.Factory(dict)
    files: tuple[str, ...] = ()
    url: str | None = None
    headers: Mapping[str, str] = attrs.Factory(dict)
    options: Mapping[str, Any] = attrs.Factory(dict)
    in_sandbox: bool = False

    def config(self) -> dict[str, Any]:
        """An entry of `mcpServers`: `{command, args, env}` or `{url, headers}`, and its options."""
        if self.url:
            return {"url": self.url, "headers": dict(self.headers), **self.options}
        config = {"command": self.command, "args": list(self.args), "env": dict(self.env)}
        return {**config, **self.options}

    def identity(self, cli_env: Mapping[str, str]) -> dict[str, Any]:
        """`cli_env` is the agent's `env=`, which is in the agent's identity already."""
        variables = self.variables(cli_env)
        filled = self.filled(variables)
        shown = without_secrets({name: filled._scrubbed(it) for name, it in variables.items()})
        # Even whether a secret is set must not count: results are also read where it is not.
        others = {name: value for name, value in shown.items() if value and name not in cli_env}
        return {
            "command": self.command and portable(self.command),
            "args": [self._scrubbed(word) for word in self.args],
            "env": without_secrets(self.env),
            "files": [portable(file) for file in self.files],
            "url": self.url and self._scrubbed(self.url),
            "headers": without_secrets(self.headers),
            **({"options": self._scrubbed(json.dumps(self.options))} if self.options else {}),
            **({"variables": others} if others else {}),
        }

    def secrets(self) -> Iterator[str]:
        yield from secret_values(self.env)
        yield from secret_values(self.headers)
        yield from secret_values(self.options)
        yield from secret_values({"url": self.url or ""})
        yield from secret_values(dict(_QUERY_PAIR.findall(self.url or "")))
        for before, word in zip(("", *self.args), self.args, strict=False):
            option, value = _split(word)
            if not option and before.startswith("-"):
                option = before
            if not _project_file(value):
                yield from secret_values({option: value})
                # A header or a variable that is handed on, as by `docker run -e`.
                yield from secret_values({"args": value})

    def variables(self, cli_env: Mapping[str, str]) -> dict[str, str]:
        """The value of each `${NAME}` in it that the agent's `env=` or this machine has."""
        known = {} if self.in_sandbox else {**os.environ, **cli_env}
        names = (name for name in self._names() if name not in _SANDBOX_VARIABLES)
        return {name: known[name] for name in names if name in known}

    def filled(self, values: Mapping[str, str]) -> Self:
        """With these values, or else the default, in place of `${NAME}` and `${NAME:-default}`."""

        def value_of(found: re.Match[str]) -> str:
            name, default = found.groups()
            if name in values:
                return values[name] or default or ""
            is_left = default is None or self.in_sandbox or name in _SANDBOX_VARIABLES
            return found[0] if is_left else default

        return self._reworded(lambda text: _VARIABLE.sub(value_of, text))

    async def filled_in(self, sandbox: Sandbox, cli_env: Mapping[str, str], name: str) -> Self:
        """Fill in what is left from the sandbox's own variables. `name` is the server's."""
        values = dict.fromkeys(_WORKDIR_VARIABLES, sandbox.workdir)
        for variable in set(self._names()) - values.keys():
            found = await sandbox.observed_by(None).run("printenv", variable, env=cli_env)
            if found.exit_code == 0:
                values[variable] = found.stdout.removesuffix("\n")
        server = attrs.evolve(self, in_sandbox=False).filled(values)
        if message := server.lacking(name):
            raise ExperimentFatalError(message)
        return server

    def lacking(self, name: str) -> str | None:
        """What to say if a `${NAME}` in it still has no value. `name` is the server's."""
        # A shell that the server starts knows the variables that are set for the server.
        own = (key for key, value in self.env.items() if not _VARIABLE.search(value))
        if not (unset := sorted(set(self._names()).difference(own, _SANDBOX_VARIABLES))):
            return None
        text = _(
            "the MCP server {name!r} needs {variables}. Set that in the environment or in the "
            "project's .env"
        )
        return text.format(name=name, variables=", ".join(unset))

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
            file = shown_path(_IN_THE_PROJECT.sub("", value)) if value else ""
            return f"{option}{root}/{portable(file)}" if file in files else word

        command = moved(self._program_path()) or self.command
        return attrs.evolve(self, command=command, args=tuple(map(moved, self.args)))

    def _names(self) -> list[str]:
        texts = (self.command, self.url, *self.args, *self.env.values(), *self.headers.values())
        return [found[1] for text in texts for found in _VARIABLE.finditer(text or "")]

    def _reworded(self, change: Callable[[str], str]) -> Self:
        return attrs.evolve(
            self,
            command=self.command and change(self.command),
            args=tuple(map(change, self.args)),
            env={name: change(value) for name, value in self.env.items()},
            url=self.url and change(self.url),
            headers={name: change(value) for name, value in self.headers.items()},
        )

    def _program_path(self) -> str:
        return self.command if self.command and "/" in self.command else ""

    def _scrubbed(self, text: str) -> str:
        for secret in self.secrets():
            text = text.replace(secret, "")
        return text


def mcp_servers_of(given: GivenServers | None) -> dict[str, McpServer]:
    """An adapter's `mcp_servers=`, checked: servers by name, or the path of an `.mcp.json`."""
    if isinstance(given, str | os.PathLike):
        return _servers_in(shown_path(given))
    if not isinstance(given, Mapping | None):
        raise _misshapen(_("mcp_servers must map names to servers"))
    return {name: _server(name, keys) for name, keys in _unwrapped(given or {}).items()}


def _servers_in(file: str) -> dict[str, McpServer]:
    # The servers are in the agent's identity. The file's digest would count its tokens too.
    with reading("mcp_servers"), untracked_reads():
        text = decode_text(Path(file).read_bytes(), where=file)
    try:
        listed = json.loads(text)
    except (ValueError, RecursionError) as error:
        cause = _("this is not JSON: {reason}").format(reason=error)
        raise ConfigError(where=file, cause=cause, fix=_("correct the file")) from None
    try:
        if not isinstance(listed, dict):
            raise _misshapen(_("mcp_servers must map names to servers"))
        servers = _unwrapped(listed).items()
        return {name: _server(name, keys, is_shared=True) for name, keys in servers}
    except ConfigError as error:
        raise ConfigError(where=file, cause=error.cause, fix=error.fix) from None


def _unwrapped(given: Mapping[str, Any]) -> Mapping[str, Any]:
    inner = given.get("mcpServers")
    return inner if isinstance(inner, Mapping) else given


def _server(name: str, keys: Mapping[str, Any], *, is_shared: bool = False) -> McpServer:
    """A file `is_shared` with other programs, so the CLIs pass over keys that they do not know."""
    if not isinstance(name, str) or not name.strip() or not name.isprintable():
        fix = _("use letters and digits, with single hyphens or underscores between them")
        raise mistake(_("{name!r} cannot be the name of an MCP server").format(name=name), fix)
    if not isinstance(keys, Mapping) or bool(keys.get("url")) == bool(keys.get("command")):
        cause = _("the MCP server {name!r} needs either a command or a url")
        raise _misshapen(cause.format(name=name))
    kind = "url" if keys.get("url") else "command"
    read: dict[str, Any] = {}
    options = {key: keys[key] for key in _OPTIONS if key in keys}
    if keys.get("type") in ("sse", "ws"):
        options["type"] = keys["type"]
    for key, value in keys.items():
        if key in _KEYS[kind]:
            read[key] = _server_value(key, value)
            is_usable = read[key] is not None
        elif key == "type":
            is_usable = value in _TYPES[kind]
        else:
            is_usable = is_shared or key in (*_OPTIONS, "description")
        if not is_usable:
            cause = _("the MCP server {name!r} cannot use its {key!r}")
            raise _misshapen(cause.format(name=name, key=key))
    read["files"] = tuple(map(shown_path, read.get("files", ())))
    return McpServer(**read, options=options)


def _server_value(key: str, value: Any) -> Any:
    """The value as `McpServer` holds it, or None if it does not fit its key."""
    if key in ("env", "headers"):
        return dict(value) if maps_text(value) else None
    if key in ("args", "files"):
        return tuple(map(os.fspath, value)) if lists_text(value) else None
    if key == "url":
        is_url = isinstance(value, str) and re.match(r"(http|ws)s?://.|\$\{", value)
        return value if is_url else None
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
    word = _IN_THE_PROJECT.sub("", word)
    if not os.path.isfile(word) or os.path.isabs(file := shown_path(word)):
        return None
    # An installed program does not work away from its environment.
    folders = Path(file).parents
    is_installed = any(f.name == "node_modules" or (f / "pyvenv.cfg").exists() for f in folders)
    return None if is_installed else file


def lists_text(value: object) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(s, str | os.PathLike) for s in value)


def maps_text(value: object) -> bool:
    return isinstance(value, Mapping) and all(isinstance(s, str) for s in (*value, *value.values()))


def without_secrets(named: Mapping[str, str]) -> dict[str, str]:
    shown = {name: "" if looks_secret(name) else value for name, value in named.items()}
    for name, value in shown.items():
        for secret in secret_values({name: value}):
            shown[name] = shown[name].replace(secret, "")
    return shown
