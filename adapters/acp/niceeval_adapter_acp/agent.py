"""The base of every agent that speaks ACP: its settings, and what a subclass says about it."""

import importlib
import inspect
import json
import posixpath
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, ClassVar, Self

import attrs
import trio

import niceeval_core as ne
from niceeval_adapter_acp.apis import APIS
from niceeval_adapter_acp.program import Program
from niceeval_adapter_acp.skills import descriptions_of
from niceeval_adapter_acp.tools import Tools
from niceeval_core.extend import (
    Capabilities,
    CliAgent,
    CliHome,
    ModelAccess,
    Send,
    TreatmentError,
    untimed,
)
from niceeval_gateway import Gateway

_FIND_PROGRAM = """found=$(command -v "$1") || exit
case $found in /*) ;; */*) found=$PWD/$found;; esac; printf %s "$found"
"""


@attrs.frozen(kw_only=True, repr=False)
class Launch:
    """What an agent's arguments, variables and files are made from, for one attempt.

    `url` and `key` are the gateway's where there is one. `home` is the agent's fresh HOME.
    `settings_text` is the content of `settings_file`. What was not given is empty, or None.
    """

    url: str
    key: str
    model: str
    effort: str
    home: str
    max_turns: int | None
    settings_text: str | None


def signature_of(*constructors: Callable[..., None]) -> inspect.Signature:
    """The keywords of them all, so that `get_adapter` can name a misspelt one."""
    listed = [each for it in constructors for each in inspect.signature(it).parameters.values()]
    return inspect.Signature([each for each in listed if each.kind is each.KEYWORD_ONLY])


class AcpAgent(CliAgent):
    """An agent that speaks the Agent Client Protocol: one process for each session.

    A subclass sets `name`, `title`, `program` and `api`, and overrides those of `arguments`,
    `variables` and `files` that it needs. Its requests go through a gateway unless `gateway` is
    false, since the protocol tells neither their tokens, nor their faults, nor what they offered.
    `options` are values for each session's own options, such as its `mode`.
    """

    api: ClassVar[str] = "openai"
    """`openai`, `anthropic` or `gemini`. It sets `key_variable`, `url_variable` and `default_url`,
    but for those that the class sets itself."""
    key_variable = APIS["openai"].key_variable
    url_variable = APIS["openai"].url_variable
    default_url: ClassVar[str | None] = APIS["openai"].default_url
    launched_with: ClassVar[Sequence[str]] = ()
    """Those of `model`, `reasoning_effort`, `max_turns` and `settings_file` that its arguments,
    variables or files carry. If not, the first two are chosen among the session's options, and the
    last two are refused."""
    tool_names: ClassVar[Mapping[str, str | None]] = {}
    """The common name for a tool's own name or first title, where its kind does not tell it."""
    mcp_prefix: ClassVar[str | None] = None
    """How it names the tools of a `{server}` to the model. If that is unknown, it is guessed."""
    instruction_files: ClassVar[Sequence[str]] = ("AGENTS.md",)
    capabilities = Capabilities(needs_sandbox=True, reports_tools=True)

    def __init_subclass__(cls) -> None:
        if "api" in vars(cls):
            for name in {"key_variable", "url_variable", "default_url"} - vars(cls).keys():
                setattr(cls, name, getattr(APIS[cls.api], name))
        lacking = {
            "plugins": "leave it out: ACP has no plugins",
            "max_turns": "limit the turn with send(timeout=) or Gateway(max_cost=)",
            "settings_file": "write the agent's own file in post_setup=",
        }
        refused = {name: fix for name, fix in lacking.items() if name not in cls.launched_with}
        # Not the refusals that it inherits from here: it may carry what its parent does not.
        own = {name: fix for name, fix in cls.unsupported.items() if fix != lacking.get(name)}
        cls.unsupported = refused | own

    def __init__(
        self, *, gateway: bool = True, options: Mapping[str, str] | None = None, **settings: Any
    ) -> None:
        options = {} if options is None else options
        if not _maps_text_to_text(options):
            cause, fix = "options must map names to strings", 'write options={"mode": "default"}'
            raise ne.ConfigError(where="", cause=cause, fix=fix)
        if not isinstance(gateway, bool):
            cause = f"gateway must be True or False, not a {type(gateway).__name__}"
            fix = "for a gateway with settings, give the experiment plugins=[Gateway(...)]"
            raise ne.ConfigError(where="", cause=cause, fix=fix)
        self.gateway = gateway
        self.options = dict(options)
        self._is_routed = False
        super().__init__(**settings)

    __signature__ = signature_of(__init__, CliAgent.__init__)

    def arguments(self, launch: Launch) -> Sequence[str]:
        """The words after the program that make it speak ACP."""
        return ("--acp",)

    def variables(self, launch: Launch) -> Mapping[str, str]:
        """The agent's variables. Empty ones are left out, and the user's `env` goes over them."""
        return APIS[self.api].variables(url=launch.url, key=launch.key, model=launch.model)

    def files(self, launch: Launch) -> Mapping[str, object]:
        """The agent's configuration, by path in its home. What is not text is written as JSON."""
        return {}

    def _name_of(self, id: str, title: str, given: Mapping[str, Any]) -> str:
        """The tool's name for a call that has none, if its id, title or input tells it."""
        return ""

    def _command_in(self, title: str) -> str | None:
        """The script of a shell call that has only a title, if the title is known to hold it."""
        return None

    def _has_failed(self, output: str) -> bool:
        """Whether a shell call that is reported as completed says in its output that it failed."""
        return False

    def _says_it_retries(self, chunk: str) -> bool:
        """Whether a piece of a message is the agent's own word that the reply starts again."""
        return False

    def _is_own_note(self, chunk: str) -> bool:
        """Whether a piece of a message is the program's word to its user, and not the model's."""
        return False

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"gateway": self.gateway, "options": self.options}

    def check_mcp_server(self, name: str, config: Mapping[str, Any]) -> None:
        known = {key: value for key, value in config.items() if (key, value) != ("type", "sse")}
        super().check_mcp_server(name, known)

    @property
    def needs_network(self) -> bool:
        return not self.gateway

    def with_model_access(self, access: ModelAccess) -> Self:
        agent = super().with_model_access(access)
        agent._is_routed = True
        return agent

    def open(  # type: ignore[override]
        self, sandbox: ne.Sandbox | None, ctx: ne.Context
    ) -> AbstractAsyncContextManager[Send]:
        if self.gateway and not self._is_routed and sandbox is not None:
            return Gateway().wrap(self).open(sandbox, ctx)
        return super().open(sandbox, ctx)

    def environment(self, home: CliHome, ctx: ne.Context) -> dict[str, str]:
        return {name: it for name, it in self.variables(self._launch(home, ctx)).items() if it}

    async def start(self, home: CliHome, ctx: ne.Context) -> Send:
        # The SDK's schema takes long to import: not while planning, not on trio's thread, and not
        # in the time of the attempt that happens to come first.
        with untimed():
            await trio.to_thread.run_sync(importlib.import_module, "acp.schema")
        from niceeval_adapter_acp.conversation import sender

        if not self._is_routed:
            ctx.diagnostic("no-gateway", self._what_is_unproved(home))
        if home.skills:
            described: Any = await descriptions_of(home, self.skills_folder)
            ctx.record_installed("skill-descriptions", described)
        launch = self._launch(home, ctx)
        for path, content in self.files(launch).items():
            text = content if isinstance(content, str) else json.dumps(content)
            await home.sandbox.write_text(posixpath.join(home.path, path), text)
        return sender(await self._prepare(home, launch))

    def _launch(self, home: CliHome, ctx: ne.Context) -> Launch:
        return Launch(
            url=self.settings.base_url or self.default_url or "",
            key=self.settings.api_key,
            model=ctx.model or "",
            effort=ctx.reasoning_effort or "",
            home=home.path,
            max_turns=self.settings.max_turns,
            settings_text=self.settings_text(),
        )

    async def _prepare(self, home: CliHome, launch: Launch) -> Program:
        """All that a conversation needs to know of this attempt's agent."""
        wanted = {"model": launch.model, "reasoning_effort": launch.effort}
        return Program(
            title=self.title,
            home=home,
            argv=[home.executable, *self.arguments(launch)],
            servers={name: await _located(home, name) for name in home.mcp_servers},
            choices={
                name: it for name, it in wanted.items() if it and name not in self.launched_with
            },
            options=self.options,
            treatments=self._treatments(home),
            interactive=self.settings.interactive,
            key_variable=self.key_variable,
            tools=Tools(
                names=self.tool_names,
                servers=tuple(home.mcp_servers),
                skills=tuple(home.skills),
                mcp_prefix=self.mcp_prefix,
                name_of=self._name_of,
                command_in=self._command_in,
                has_failed=self._has_failed,
                says_it_retries=self._says_it_retries,
                is_own_note=self._is_own_note,
            ),
        )

    def _treatments(self, home: CliHome) -> list[str]:
        given = {
            "skills": home.skills,
            "MCP servers": home.mcp_servers,
            "instructions": self.settings.instructions,
        }
        return [kind for kind, it in given.items() if it]

    def _what_is_unproved(self, home: CliHome) -> str:
        text = (
            f"with gateway=False, the tokens and cost of {self.title} are unknown, its key is in "
            "the sandbox, and a provider's error that it words as a reply is graded as one"
        )
        if given := ", ".join(self._treatments(home)):
            text += f". Nothing proves that these reached the model: {given}"
        return text


def _maps_text_to_text(options: object) -> bool:
    if not isinstance(options, Mapping):
        return False
    return all(isinstance(text, str) and text for text in (*options, *options.values()))


async def _located(home: CliHome, name: str) -> Mapping[str, Any]:
    """An MCP server's entry, with its command as the absolute path that ACP asks for."""
    server = home.mcp_servers[name]
    if not (command := server.get("command")):
        return server
    sandbox = home.sandbox.observed_by(None)
    found = await sandbox.run("sh", "-c", _FIND_PROGRAM, "sh", command, env=home.env)
    if found.exit_code != 0:
        raise TreatmentError(f"the MCP server {name!r} cannot start: the sandbox has no {command}")
    return server | {"command": found.stdout}
