"""The base of an adapter for a coding-agent CLI."""

import abc
import copy
import functools
import hashlib
import os
import posixpath
import re
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import attrs
import trio

from niceeval_core.i18n import _
from niceeval_core.interfaces.agent import Capabilities, ModelAccess, Send
from niceeval_core.interfaces.context import AgentContext, Context
from niceeval_core.kits.cli_agent import treatments
from niceeval_core.kits.cli_agent.failures import classify_request
from niceeval_core.kits.cli_agent.folders import portable
from niceeval_core.kits.cli_agent.home import CliHome, Plugin, open_channels, search_path
from niceeval_core.kits.cli_agent.installs import Installer
from niceeval_core.kits.cli_agent.instructions import Instructions
from niceeval_core.kits.cli_agent.mcp import GivenServers, mcp_servers_of
from niceeval_core.kits.cli_agent.persisted import paths_to_persist, persisting
from niceeval_core.kits.cli_agent.settings import (
    CliSettings,
    Step,
    path_of,
    steps_of,
    strings_of,
)
from niceeval_core.kits.cli_agent.treatments import GivenSource, Skills, reading
from niceeval_core.model.errors import ConfigError
from niceeval_core.model.failures import (
    Diagnostic,
    ExperimentFatalError,
    Failure,
    FailureClass,
)
from niceeval_core.model.turns import Turn
from niceeval_core.sandbox.handle import Sandbox, StrPath, attach_files
from niceeval_core.sandbox.scratch import make_scratch
from niceeval_core.text.files import decode_text
from niceeval_core.usercode.arguments import mistake
from niceeval_core.usercode.reads import untracked_reads
from niceeval_core.usercode.tracebacks import shown_path


class CliAgent(abc.ABC):
    """An agent that is a CLI in the sandbox: the base class for its adapter.

    A subclass sets the class attributes, and writes `environment` and `start`. `open` makes a
    fresh home, finds the CLI, copies skills, plugins and the files of MCP servers, records them,
    and calls `start`; then come `post_setup`, the turns, `home.exit_stack` and `pre_teardown`.

    When the model's API fails a turn, return a `FailedRequestTurn`, and `classify` knows what that
    means for the run. In any other failure it looks for the words "HTTP 429: ..." and `GAVE_UP`.
    After `ctx.mark_gap` a send is never repeated.
    """

    GAVE_UP: ClassVar[str] = "had already retried it"

    name: ClassVar[str]
    title: ClassVar[str]
    """As people write it, for messages."""
    program: ClassVar[str]
    """Its name on PATH."""
    install_from: ClassVar[Mapping[str, Any]] = {}
    """The further keywords of its `Installer`, such as `npm` and `default_version`."""
    least_version: ClassVar[str | None] = None
    """The oldest version that the adapter is known to read right. Older ones warn."""
    key_variable: ClassVar[str]
    url_variable: ClassVar[str]
    """The operator's variables that stand in for `api_key` and `base_url`."""
    default_url: ClassVar[str | None] = None
    """What it calls with no `base_url`, for a gateway to call in its place."""
    needs_key: ClassVar[bool] = True
    """Whether `preflight` refuses to run without a `credential`."""
    other_logins: ClassVar[str] = ""
    """A sentence on what it takes in place of an API key, for that refusal."""
    skills_folder: ClassVar[str] = ".agents/skills"
    """Under the home."""
    routine_paths: ClassVar[Sequence[str]] = ()
    """What it writes whatever the agent does, such as transcripts, spelt as in `persist=`. These
    do not count as a memory in a persisted folder above them."""
    efforts: ClassVar[Sequence[str] | None] = None
    """The values of `reasoning_effort` that it takes, if they are known."""
    unsupported: ClassVar[Mapping[str, str]] = {}
    """Each setting that it cannot honour, with the fix. Giving one is an error before the run."""
    reserved_env: ClassVar[Mapping[str, str]] = {}
    """Each further variable that `env=` may not set, with the fix."""
    read_from_above: ClassVar[Sequence[str]] = ()
    """What it reads in the folders above its own. On this machine, none of it may exist."""
    instruction_files: ClassVar[Sequence[str]] = ()
    """The files and folders that it reads as a project's instructions. `instructions=` hides them
    at any depth, and goes under the first name. With none, that setting is refused."""
    takes_packages: ClassVar[bool] = False
    """Whether a plugin that is not written as a path goes to `settings.packages`."""
    capabilities = Capabilities(needs_sandbox=True, reports_tools=True, reports_skills=True)

    def __init__(
        self,
        *,
        executable: StrPath | None = None,
        version: str | None = None,
        api_key: str | None = None,
        base_url: str | None = None,
        env: Mapping[str, str] | None = None,
        path_prepend: Sequence[StrPath] = (),
        skills: Iterable[GivenSource] = (),
        mcp_servers: GivenServers | None = None,
        plugins: Sequence[GivenSource] = (),
        settings_file: StrPath | None = None,
        instructions: StrPath | Literal[False] | None = None,
        persist: Sequence[StrPath] = (),
        max_turns: int | None = None,
        post_setup: Step | Sequence[Step] = (),
        pre_teardown: Step | Sequence[Step] = (),
        interactive: bool = False,
        inputs: Sequence[str] = (),
    ) -> None:
        packages: list[str] = []
        if self.takes_packages and isinstance(plugins, list | tuple):
            packages = [each for each in plugins if isinstance(each, str) and _is_package(each)]
            plugins = [each for each in plugins if each not in packages]
        settings_file = path_of("settings_file", settings_file)
        if instructions is not False:
            instructions = path_of("instructions", instructions)
        self.version = version
        self.settings = CliSettings(
            executable=path_of("executable", executable),
            version=version,
            given_key=api_key,
            given_url=base_url,
            key_variable=self.key_variable,
            url_variable=self.url_variable,
            env={} if env is None else env,
            path_prepend=strings_of("path_prepend", path_prepend),
            skills=Skills(skills),
            mcp_servers=mcp_servers_of(mcp_servers),
            plugins=treatments.sources_of("plugins", plugins),
            packages=packages,
            settings_file=settings_file and shown_path(settings_file),
            instructions=shown_path(instructions) if instructions else instructions,
            persist=paths_to_persist(persist),
            max_turns=max_turns,
            post_setup=steps_of("post_setup", post_setup),
            pre_teardown=steps_of("pre_teardown", pre_teardown),
            interactive=interactive,
            inputs=strings_of("inputs", inputs),
        )
        self._refuse_what_it_cannot_honour()

    @abc.abstractmethod
    def environment(self, home: CliHome, ctx: Context) -> dict[str, str]:
        """The CLI's own variables, such as its key. The user's `env` goes over them.

        Only the paths of `home` are known yet. HOME, TMPDIR and PATH are set for you.
        """

    @abc.abstractmethod
    async def start(self, home: CliHome, ctx: Context) -> Send:
        """Write the CLI's configuration, and return the function that takes a turn.

        Its prompt already names the copies of `ctx.files`.
        """

    @functools.cached_property
    def installer(self) -> Installer:
        """For a snapshot to hold the CLI: `self.layer = ne.Layer().setup(it, cache=True)`."""
        return Installer(
            command=self.program,
            version=self.version,
            executable=self.settings.executable,
            path_prepend=tuple(self.settings.path_prepend),
            **self.install_from,
        )

    async def locate(self, home: CliHome, ctx: Context) -> str:
        """Find or install the CLI, record its version, and return its path."""
        cli = await self.installer.ensure(home.sandbox, ctx)
        self._warn_if_too_old(cli.version, ctx)
        return cli.path

    def check_settings_file(self, text: str) -> None:  # noqa: B027
        """Raise `ValueError` with the reason if the CLI could not use it. Asked before the run."""

    def settings_text(self) -> str | None:
        """The settings file's text. None without one, or with one that `preflight` will refuse."""
        if file := self.settings.settings_file:
            with suppress(ConfigError):
                return self._read_given_file("settings_file", file)
        return None

    def secrets_in_settings(self, text: str) -> Iterable[str]:
        """The tokens in a settings file that has passed `check_settings_file`."""
        return ()

    def check_mcp_server(self, name: str, config: Mapping[str, Any]) -> None:
        """Raise `ValueError` with the reason if the CLI could not use this entry of `mcpServers`.

        By default it takes a plain name, a command or an HTTP address, and no further option.
        """
        if not re.fullmatch(r"[A-Za-z0-9]+([_-][A-Za-z0-9]+)*", name):
            raise ValueError(_("a name has letters and digits, and single hyphens or underscores"))
        if options := config.keys() - {"command", "args", "env", "url", "headers"}:
            raise ValueError(", ".join(f"{key}={config[key]!r}" for key in sorted(options)))

    def check_instructions(self, text: str) -> None:  # noqa: B027
        """Raise `ValueError` with the reason if the model would not get all of it. As above."""

    def equipped(self, *, mcp_servers: Mapping[str, Any], skills_dir: str | None) -> Self:
        if skills_dir and "skills" in self.unsupported:
            cause = _("{title} cannot honour {name}=").format(title=self.title, name="skills_dir")
            raise mistake(cause, _("use another agent, or leave this eval out"))
        offered = mcp_servers_of(mcp_servers)
        servers = {name: attrs.evolve(each, in_sandbox=True) for name, each in offered.items()}
        servers |= self.settings.mcp_servers
        agent = copy.copy(self)
        agent.settings = attrs.evolve(self.settings, mcp_servers=servers, skills_dir=skills_dir)
        agent._refuse_what_it_cannot_honour()
        return agent

    @property
    def needs_network(self) -> bool:
        return True

    def model_access(self, model: str | None) -> ModelAccess:
        """Override it, with `with_model_access`, for a CLI that has other ways to log in."""
        if not (url := self.settings.base_url or self.default_url):
            cause = _("it is not known where {title} calls its model").format(title=self.title)
            raise ConfigError(where="", cause=cause, fix=_("use base_url="))
        return ModelAccess(url=url, key=self.settings.api_key)

    def with_model_access(self, access: ModelAccess) -> Self:
        agent = copy.copy(self)
        agent.settings = attrs.evolve(self.settings, given_url=access.url, given_key=access.key)
        return agent

    def identity(self) -> dict[str, Any]:
        # A newer adapter may install a newer CLI.
        is_unpinned = not (self.version or self.settings.executable)
        default = self.install_from.get("default_version") if is_unpinned else None
        return self.settings.identity() | ({"default_version": default} if default else {})

    def programs_on_host(self) -> Mapping[str, str]:
        """What `locate` would find on this machine. Override the two together."""
        return self.installer.programs_on_host()

    def niceeval_steps(self) -> Mapping[str, Step]:
        return self.settings.steps()

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.settings.globs()

    @property
    def persist(self) -> Sequence[str]:
        return self.settings.persist

    def credential(self) -> str | None:
        """Which credential a run would use, in words that hold no secret. None if there is none.

        Override it, with `secrets` and `environment`, for a CLI that has other ways to log in.
        """
        if not self.settings.api_key:
            return None
        origin = self.key_variable if self.settings.given_key is None else "api_key="
        return _("the API key in {origin}").format(origin=origin)

    @staticmethod
    def read_login_file(path: StrPath) -> str:
        """The text of a file of credentials. Unlike any other file, no result depends on it.

        Raises:
            OSError: It cannot be read.
        """
        with untracked_reads():
            return decode_text(Path(path).expanduser().read_bytes(), where=os.fspath(path))

    async def examine(self) -> list[Diagnostic]:
        findings = []
        if credential := self.credential():
            message = _("would use {credential}").format(credential=credential)
            findings.append(Diagnostic(code="agent-ready", level="info", message=message))
        for name, server in self.settings.filled_servers().items():
            if lack := server.lacking(name):
                findings.append(Diagnostic(code="variable-unset", message=lack))
        return findings

    def secrets(self) -> list[str]:
        text = self.settings_text()
        return [*self.settings.secrets(), *(self.secrets_in_settings(text) if text else ())]

    async def preflight(self, ctx: Context) -> None:
        settings = self.settings
        # First, since a settings file may hold the credential.
        await trio.to_thread.run_sync(self._check_files)
        if self.needs_key and self.credential() is None:
            text = _(
                "{title} has no API key. Set {variable} in the environment or in the "
                "project's .env, or pass api_key="
            )
            text = text.format(title=self.title, variable=self.key_variable)
            raise ExperimentFatalError(". ".join(filter(None, [text, self.other_logins])))
        if settings.base_url and settings.endpoint is None:
            text = _("{title}'s base_url (or {variable}) is not a URL. Start it with https://")
            raise ExperimentFatalError(text.format(title=self.title, variable=self.url_variable))
        if self.efforts is not None and ctx.reasoning_effort not in (None, *self.efforts):
            text = _("{title} has no reasoning effort {effort!r}. Use one of: {efforts}")
            effort, known = ctx.reasoning_effort, ", ".join(self.efforts)
            raise ExperimentFatalError(text.format(title=self.title, effort=effort, efforts=known))
        await settings.skills.check()

    def classify(self, failure: Failure) -> FailureClass | None:
        return classify_request(failure, gave_up_words=self.GAVE_UP)

    @asynccontextmanager
    async def open(self, sandbox: Sandbox | None, ctx: Context) -> AsyncIterator[Send]:
        if sandbox is None:
            text = _("{title} needs a sandbox. Set the experiment's sandbox=")
            raise ExperimentFatalError(text.format(title=self.title))
        async with AsyncExitStack() as after_channels, open_channels() as channels:
            home = await self._make_home(sandbox, channels, ctx)
            kept = persisting(self.settings.persist, self.routine_paths, home, ctx)
            carried = await after_channels.enter_async_context(kept)
            instructions = await self._load_instructions(home, ctx)

            async def send(prompt: str, turn_ctx: AgentContext) -> str | Turn:
                prompt = await attach_files(sandbox, prompt, turn_ctx.files)
                await home.hooks.before_turn(sandbox)
                async with instructions.in_place(turn_ctx) if instructions else nullcontext():
                    return await take_turn(prompt, turn_ctx)

            async with home.exit_stack:
                await self._copy_treatments(home, ctx)
                take_turn = await self.start(home, ctx)
                if carried:
                    await carried.note_given(may_replace=False)
                await home.run_steps(self.settings.post_setup, ctx)
                if carried and self.settings.post_setup:
                    await carried.note_given(may_replace=True)
                # Outside the channels' nursery, which a time-out leaves cancelled.
                after_channels.push_async_callback(home.run_steps, self.settings.pre_teardown, ctx)
                yield send

    async def _make_home(self, sandbox: Sandbox, channels: trio.Nursery, ctx: Context) -> CliHome:
        names = (f"{self.program}-home", f"{self.program}-tmp")
        path, temp = await make_scratch(sandbox.provided, *names)
        home = CliHome(sandbox=sandbox, path=path, temp=temp, channels=channels)
        if not home.isolated:
            self._refuse_instructions_above(sandbox.workdir)
        home.env = {
            "TMPDIR": temp,
            **self.environment(home, ctx),
            **self.settings.env,
            "HOME": path,
        }
        if folders := [posixpath.join(sandbox.workdir, f) for f in self.settings.path_prepend]:
            home.env["PATH"] = ":".join([*folders, await search_path(sandbox)])
        home.executable = await self.locate(home, ctx)
        return home

    async def _copy_treatments(self, home: CliHome, ctx: Context) -> None:
        settings, sandbox = self.settings, home.sandbox
        home.skills = await settings.skills.install(
            sandbox, f"{home.path}/{self.skills_folder}", ctx, settings.skills_dir
        )
        for name, server in settings.filled_servers().items():
            copied = await server.copied_to(sandbox)
            home.mcp_servers[name] = (await copied.filled_in(sandbox, home.env, name)).config()
            details = settings.mcp_servers[name].identity(settings.env)
            ctx.record_installed(f"mcp:{name}", {key: it for key, it in details.items() if it})
        for source in settings.plugins:
            folder, origin = await source.copy_to(sandbox)
            home.plugins.append(Plugin(folder=folder, name=source.name, source=str(source)))
            ctx.record_installed(f"plugin:{source}", origin)
        if file := settings.settings_file:
            home.settings_text = await self._record_given_file("settings_file", file, ctx)

    async def _load_instructions(self, home: CliHome, ctx: Context) -> Instructions | None:
        if (file := self.settings.instructions) is None:
            return None
        if file is False:
            ctx.record_installed("instructions", {"source": None})
        text = await self._record_given_file("instructions", file, ctx) if file else None
        return Instructions(home, self.instruction_files, text)

    async def _record_given_file(self, setting: str, file: str, ctx: Context) -> str:
        text = await trio.to_thread.run_sync(self._read_given_file, setting, file)
        digest = hashlib.sha256(text.encode()).hexdigest()
        ctx.record_installed(setting, {"source": portable(file), "sha256": digest})
        return text

    def _refuse_what_it_cannot_honour(self) -> None:
        settings = self.settings
        given = attrs.asdict(settings, recurse=False) | settings.identity()
        given |= {"api_key": settings.given_key, "base_url": settings.given_url}
        given["instructions"] = settings.instructions is not None
        unsupported = {} if self.instruction_files else {"instructions": _("leave it out")}
        for name, fix in {**unsupported, **self.unsupported}.items():
            if given.get(name):
                cause = _("{title} cannot honour {name}=").format(title=self.title, name=name)
                raise mistake(cause, fix)
        for name, server in settings.mcp_servers.items():
            try:
                self.check_mcp_server(name, server.config())
            except ValueError as error:
                cause = _("{title} cannot use the MCP server {name!r}: {reason}")
                cause = cause.format(title=self.title, name=name, reason=error)
                raise mistake(cause, _("change its entry, or leave it out")) from None
        reserved = {
            self.key_variable: _("use api_key="),
            self.url_variable: _("use base_url="),
            "PATH": _("use path_prepend="),
            "HOME": _("leave it out: each attempt gets a fresh home"),
            **self.reserved_env,
        }
        for name in sorted(reserved.keys() & settings.env.keys()):
            raise mistake(_("env cannot set {name}").format(name=name), reserved[name])

    def _check_files(self) -> None:
        for name, server in self.settings.mcp_servers.items():
            server.check(name)
        with reading("plugins"):
            for plugin in self.settings.plugins:
                if not plugin.repository:
                    os.stat(f"{plugin.path}/")  # With the slash, a file is refused too.
        if self.settings.settings_file:
            self._read_given_file("settings_file", self.settings.settings_file)
        if self.settings.instructions:
            self._read_given_file("instructions", self.settings.instructions)

    def _read_given_file(self, setting: str, file: str) -> str:
        with reading(setting):
            text = decode_text(Path(file).read_bytes(), where=file)
        check = self.check_settings_file
        cause = _("{title} cannot use this settings file: {reason}")
        if setting == "instructions":
            check = self.check_instructions
            cause = _("{title} cannot use these instructions: {reason}")
        try:
            check(text)
        except (ValueError, RecursionError) as error:
            cause = cause.format(title=self.title, reason=error)
            raise ConfigError(where=file, cause=cause, fix=_("correct the file")) from None
        return text

    def _warn_if_too_old(self, version: str | None, ctx: Context) -> None:
        least = self.least_version
        if least and version and _numbers_in(version) < _numbers_in(least):
            text = _(
                "{title} {version} is older than {least}, the least that this adapter supports, so "
                "it may fail or be misread. Upgrade it, or pass a later version="
            )
            ctx.diagnostic(
                "cli-too-old", text.format(title=self.title, version=version, least=least)
            )

    def _refuse_instructions_above(self, workdir: str) -> None:
        for folder in Path(workdir).parents:
            for path in (folder / name for name in self.read_from_above):
                if os.path.exists(path):
                    raise ExperimentFatalError(
                        _(
                            "{title} would read {path}, since the sandbox is below it. "
                            "Set TMPDIR to a folder outside {folder}"
                        ).format(title=self.title, path=path, folder=folder)
                    )


def _numbers_in(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]


def _is_package(plugin: str) -> bool:
    return "://" in plugin or not ("/" in plugin or plugin.startswith("."))
