"""The settings that every coding-agent CLI takes."""

import glob
import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, TypeAlias
from urllib.parse import urlsplit

import attrs

from niceeval_core.i18n import _
from niceeval_core.interfaces.context import Context
from niceeval_core.kits.cli_agent.mcp import McpServer, maps_text, without_secrets
from niceeval_core.kits.cli_agent.skills import Skills
from niceeval_core.kits.cli_agent.sources import Source, portable, refuse
from niceeval_core.sandbox.git.checkout import credentials_in
from niceeval_core.sandbox.handle import Sandbox
from niceeval_core.text.redaction import secret_values
from niceeval_core.usercode.tracebacks import shown_path

Step: TypeAlias = str | Callable[[Sandbox, Context], Awaitable[object]]


@attrs.frozen(kw_only=True, repr=False)
class CliSettings:
    """Valid once it exists. `packages` are the entries of `plugins=` that are not folders."""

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

    def __attrs_post_init__(self) -> None:
        texts = {"version": self.version, "api_key": self.given_key, "base_url": self.given_url}
        for name, value in texts.items():
            if not isinstance(value, str | None):
                cause = _("{name} must be a string, not {kind}")
                refuse(cause.format(name=name, kind=type(value).__name__), _("put it in quotes"))
        if self.max_turns is not None and (type(self.max_turns) is not int or self.max_turns < 1):
            cause = _("max_turns is {value!r}").format(value=self.max_turns)
            refuse(cause, _("give a whole number of 1 or more"))
        if not isinstance(self.interactive, bool):
            cause = _("interactive is {value!r}").format(value=self.interactive)
            refuse(cause, _("give True or False"))
        if not maps_text(self.env):
            refuse(_("env must map names to strings"), _('write env={"NAME": "value"}'))
        if any(":" in folder or not folder for folder in self.path_prepend):
            refuse(_("path_prepend takes one folder an entry"), 'path_prepend=["/a/bin", "/b/bin"]')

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
        return {
            "executable": self.executable and os.path.basename(self.executable),
            "version": self.version,
            "base_url": self.endpoint,
            "env": without_secrets(self.env),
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
            *filter(None, [self.settings_file]),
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


def path_of(name: str, given: object, *, on_host: bool = False) -> str | None:
    if given is None:
        return None
    if not isinstance(given, str | os.PathLike) or not given:
        refuse(_("{name} must be a path").format(name=name), _("give a string or a Path"))
    return shown_path(given) if on_host else os.fspath(given)


def strings_of(name: str, given: object, example: str) -> tuple[str, ...]:
    if not isinstance(given, list | tuple) or not all(
        isinstance(each, str | os.PathLike) for each in given
    ):
        refuse(
            _("{name} must be a list of strings").format(name=name),
            _('write {name}=["{example}"]').format(name=name, example=example),
        )
    return tuple(map(os.fspath, given))


def steps_of(name: str, given: Step | Sequence[Step]) -> tuple[Step, ...]:
    import inspect

    steps: tuple[Any, ...] = tuple(given) if isinstance(given, list | tuple) else (given,)
    for step in steps:
        is_plain = inspect.isfunction(step) and not inspect.iscoroutinefunction(
            inspect.unwrap(step)
        )
        if is_plain or not (isinstance(step, str) or callable(step)):
            refuse(
                _("{name} holds something that is not a step").format(name=name),
                _("give a shell string or `async def step(sandbox, ctx)`, or a list of them"),
            )
    return steps
