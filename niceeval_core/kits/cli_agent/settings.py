"""The settings that every coding-agent CLI takes."""

import glob
import inspect
import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, Literal, TypeAlias
from urllib.parse import urlsplit

import attrs

from niceeval_core.i18n import _
from niceeval_core.interfaces.context import Context
from niceeval_core.kits.cli_agent.folders import paths_given, portable
from niceeval_core.kits.cli_agent.mcp import McpServer, lists_text, maps_text, without_secrets
from niceeval_core.kits.cli_agent.treatments import Skills, Source
from niceeval_core.sandbox.git.command import credentials_in
from niceeval_core.sandbox.handle import Sandbox, StrPath
from niceeval_core.text.redaction import secret_values
from niceeval_core.usercode.arguments import boolean, mistake, positive_integer, require

Step: TypeAlias = str | Callable[[Sandbox, Context], Awaitable[object]]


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
        if not maps_text(self.env):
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

    def filled_servers(self) -> dict[str, McpServer]:
        """The MCP servers, with each `${NAME}` filled in that is not the sandbox's to answer."""
        return {name: it.filled(it.variables(self.env)) for name, it in self.mcp_servers.items()}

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
            "env": without_secrets(self.env),
            "path_prepend": list(self.path_prepend),
            "skills": self.skills.identity(),
            "mcp_servers": {name: it.identity(self.env) for name, it in self.mcp_servers.items()},
            "plugins": [*map(str, self.plugins), *self.packages],
            "settings_file": self.settings_file and portable(self.settings_file),
            "max_turns": self.max_turns,
            "interactive": self.interactive or None,
        }

    def globs(self) -> tuple[str, ...]:
        """All the files whose content can change a result."""
        paths = [
            *(path for it in self.plugins if not it.repository for path in paths_given(it.path)),
            *(file for server in self.filled_servers().values() for file in server.project_files()),
            *filter(None, [self.settings_file, self.instructions or None]),
        ]
        return (*self.inputs, *self.skills.inputs, *map(glob.escape, paths))

    def secrets(self) -> list[str]:
        repositories = (source.repository or "" for source in (*self.plugins, *self.skills.sources))
        found = [
            self.api_key,
            *secret_values(self.env),
            *secret_values({"url": self.base_url}),
            *(secret for server in self.filled_servers().values() for secret in server.secrets()),
            *(s for it in self.mcp_servers.values() for s in secret_values(it.variables(self.env))),
            *(secret for url in (*repositories, *self.packages) for secret in credentials_in(url)),
        ]
        return list(filter(None, found))


def path_of(name: str, given: StrPath | None) -> str | None:
    require(isinstance(given, str | os.PathLike | None) and given != "", name, given, _("a path"))
    return None if given is None else os.fspath(given)


def strings_of(name: str, given: Sequence[StrPath]) -> tuple[str, ...]:
    require(lists_text(given), name, given, _("a list of strings"))
    return tuple(os.fspath(each) for each in given)


def steps_of(name: str, given: Step | Sequence[Step]) -> tuple[Step, ...]:
    steps: tuple[Any, ...] = tuple(given) if isinstance(given, list | tuple) else (given,)
    for step in steps:
        blocks = inspect.isfunction(step) and not inspect.iscoroutinefunction(inspect.unwrap(step))
        wanted = _("a shell string or `async def step(sandbox, ctx)`, or a list of them")
        require(isinstance(step, str) or (callable(step) and not blocks), name, step, wanted)
    return steps
