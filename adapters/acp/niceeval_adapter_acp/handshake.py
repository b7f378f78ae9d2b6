"""Taking a new process as far as its first prompt: the version, the session and its options."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import pydantic
import trio
from acp import schema

import niceeval_core as ne
from niceeval_adapter_acp.connection import BreachError, Connection, RefusalError
from niceeval_adapter_acp.program import Program
from niceeval_core.extend import TreatmentError

SIGN_IN_NEEDED = -32000
# Long enough for `npx` or `uvx` to fetch the agent.
GREETING_SECONDS = 120.0
_VERSION = 1
# For each setting: the category of its option, and its placeholder.
_CHOICES = {"model": ("model", "{model}"), "reasoning_effort": ("thought_level", "{effort}")}
_MOST_LISTED = 20

_Model = TypeVar("_Model", bound=pydantic.BaseModel)
_Options = Sequence[schema.SessionConfigOptionSelect | schema.SessionConfigOptionBoolean]


class Handshake:
    """The requests before a prompt. A setting that the agent does not take halts the experiment."""

    def __init__(self, connection: Connection, program: Program) -> None:
        self._connection, self._program = connection, program
        self._hello = schema.InitializeResponse(protocol_version=_VERSION)
        self._options: _Options = ()
        self._modes: schema.SessionModeState | None = None
        self._chosen: dict[str, str] = {}

    async def greet(self, ctx: ne.Context) -> None:
        title, pinned = self._program.title, self._program.version
        abilities: dict[str, Any] = {"session": {"compaction": {}, "notices": {}}}
        if self._program.interactive:
            abilities["elicitation"] = {"form": {}}
        request = schema.InitializeRequest(
            protocol_version=_VERSION,
            client_capabilities=schema.ClientCapabilities.model_validate(abilities),
            client_info=schema.Implementation(name="niceeval", version="1"),
        )
        with trio.move_on_after(GREETING_SECONDS) as wait:
            self._hello = await self._call("initialize", request, schema.InitializeResponse)
        if wait.cancelled_caught:
            raise BreachError(
                f"it did not answer `initialize` in {GREETING_SECONDS:g} s. Check that its command "
                "starts it in ACP mode"
            )
        if self._hello.protocol_version != _VERSION:
            raise ne.ExperimentFatalError(
                f"{title} speaks version {self._hello.protocol_version} of ACP, and niceeval "
                f"speaks version {_VERSION}. Use a release of the agent that speaks it too"
            )
        if info := self._hello.agent_info:
            ctx.record_installed("acp:agent", {"name": info.name, "reported_version": info.version})
            if pinned not in (None, info.version):
                raise ne.ExperimentFatalError(
                    f"{title} says that it is version {info.version}, and version= is {pinned}. "
                    "Install that version, or change the setting"
                )

    async def new_session(self) -> str:
        request = schema.NewSessionRequest.model_validate(self._workdir_and_servers())
        session = await self._call("session/new", request, schema.NewSessionResponse)
        self._options, self._modes = session.config_options or (), session.modes
        return session.session_id

    async def restore_session(self, id: str) -> bool:
        """Go on with a session of an earlier process. True if the agent was to replay it."""
        abilities = self._hello.agent_capabilities or schema.AgentCapabilities()
        given = self._workdir_and_servers() | {"sessionId": id}
        # Loading comes first, since its replay shows that the agent has the conversation.
        if abilities.load_session:
            load = schema.LoadSessionRequest.model_validate(given)
            loaded = await self._call("session/load", load, schema.LoadSessionResponse)
            self._options, self._modes = loaded.config_options or (), loaded.modes
            return True
        if not (abilities.session_capabilities and abilities.session_capabilities.resume):
            raise BreachError("it can neither load nor resume a session")
        resume = schema.ResumeSessionRequest.model_validate(given)
        resumed = await self._call("session/resume", resume, schema.ResumeSessionResponse)
        self._options, self._modes = resumed.config_options or (), resumed.modes
        return False

    def offers_models(self) -> bool:
        return self._option("model") is not None

    async def choose(self, session_id: str, choices: Mapping[str, str]) -> None:
        """The model comes first, since what else is on offer depends on it."""
        title = self._program.title
        for setting, (category, word) in _CHOICES.items():
            if wanted := choices.get(setting):
                refusal = f"{title} does not take {setting}={wanted!r}"
                fix = f"If an argument or a variable sets it, write {word} in command= or env="
                await self._choose(session_id, category, wanted, refusal, fix)
        for name, wanted in self._program.options.items():
            refusal = f"{title} does not take {wanted!r} for its option {name!r}"
            option = self._option(name)
            for setting, (category, _word) in _CHOICES.items():
                # Otherwise results would be filed, and priced, under a model that did not run.
                if option is not None and option is self._option(category):
                    raise ne.ExperimentFatalError(f"{refusal}. Set the experiment's {setting}=")
            if name == "mode" and option is None and self._modes:
                await self._choose_mode(session_id, self._modes, wanted, refusal)
            else:
                known = ", ".join(each.id for each in self._selects()) or "none"
                await self._choose(session_id, name, wanted, refusal, f"Its options are: {known}")
        for name, value in self._chosen.items():
            if not self._is_set(name, value):
                raise ne.ExperimentFatalError(
                    f"{title} dropped {value!r} for its option {name!r} when another was set. "
                    "Choose a model, an effort and options= that go together"
                )

    async def _choose(
        self, session_id: str, name: str, wanted: str, refusal: str, fix: str
    ) -> None:
        if (option := self._option(name)) is None:
            raise ne.ExperimentFatalError(f"{refusal}: it has no such option. {fix}")
        offered = _offered(option)
        if (value := _value_for(wanted, offered, option.current_value)) is None:
            listed = ", ".join([*offered][:_MOST_LISTED])
            raise ne.ExperimentFatalError(f"{refusal}. It offers: {listed}. {fix}")
        self._chosen[option.id] = value
        if value == option.current_value:
            return
        request = schema.SetSessionConfigOptionSelectRequest(
            session_id=session_id, config_id=option.id, value=value
        )
        try:
            changed = await self._call(
                "session/set_config_option", request, schema.SetSessionConfigOptionResponse
            )
        except RefusalError as error:
            raise ne.ExperimentFatalError(f"{refusal}: {error.text}") from None
        self._options = changed.config_options
        if not self._is_set(name, value):
            raise ne.ExperimentFatalError(f"{refusal}: it was asked to, and kept its own")

    async def _choose_mode(
        self, session_id: str, modes: schema.SessionModeState, wanted: str, refusal: str
    ) -> None:
        """For an agent that has modes, but not as an option."""
        offered = {mode.id: mode.name for mode in modes.available_modes}
        if (value := _value_for(wanted, offered, modes.current_mode_id)) is None:
            raise ne.ExperimentFatalError(f"{refusal}. It offers: {', '.join(offered)}")
        request = schema.SetSessionModeRequest(session_id=session_id, mode_id=value)
        try:
            await self._call("session/set_mode", request, schema.SetSessionModeResponse)
        except RefusalError as error:
            raise ne.ExperimentFatalError(f"{refusal}: {error.text}") from None

    def _selects(self) -> list[schema.SessionConfigOptionSelect]:
        return [it for it in self._options if isinstance(it, schema.SessionConfigOptionSelect)]

    def _option(self, name: str) -> schema.SessionConfigOptionSelect | None:
        """The option with this id, or else the first of this category."""
        selects = self._selects()
        named = [it for it in selects if it.id == name]
        return next(iter(named or [it for it in selects if it.category == name]), None)

    def _is_set(self, name: str, value: str) -> bool:
        option = self._option(name)
        return option is not None and option.current_value == value

    def _workdir_and_servers(self) -> dict[str, Any]:
        servers = [self._server(*each) for each in self._program.servers.items()]
        return {"cwd": self._program.home.sandbox.workdir, "mcpServers": servers}

    def _server(self, name: str, config: Mapping[str, Any]) -> pydantic.BaseModel:
        if "command" in config:
            env = [schema.EnvVariable(name=key, value=it) for key, it in config["env"].items()]
            return schema.McpServerStdio(
                name=name, command=config["command"], args=config["args"], env=env
            )
        kind, abilities = config.get("type", "http"), self._hello.agent_capabilities
        if not getattr(abilities and abilities.mcp_capabilities, kind, False):
            raise TreatmentError(
                f"{self._program.title} takes no MCP server over {kind.upper()}, which {name!r} "
                "is. Give that server as a command"
            )
        headers = [schema.HttpHeader(name=key, value=it) for key, it in config["headers"].items()]
        remote = schema.SseMcpServer if kind == "sse" else schema.HttpMcpServer
        return remote(type=kind, name=name, url=config["url"], headers=headers)

    async def _call(self, method: str, params: pydantic.BaseModel, answer: type[_Model]) -> _Model:
        try:
            return answer.model_validate(await self._connection.call(method, params) or {})
        except pydantic.ValidationError:
            raise BreachError(f"its answer to `{method}` could not be read") from None
        except RefusalError as error:
            # Agents use this code for other faults too, as JSON-RPC lets them.
            if error.code != SIGN_IN_NEEDED or method != "session/new":
                raise
            ways = ", ".join(way.name for way in self._hello.auth_methods or ())
            raise ne.ExperimentFatalError(
                f"{self._program.title} wants a sign-in{f' ({ways})' if ways else ''}: "
                f"{error.text}. It has a fresh home, so give it a key: set "
                f"{self._program.key_variable} or pass api_key="
            ) from None


def _offered(option: schema.SessionConfigOptionSelect) -> dict[str, str]:
    """The name of each value, with the groups flattened."""
    entries: list[Any] = list(option.options)
    return {it.value: it.name for entry in entries for it in getattr(entry, "options", [entry])}


def _value_for(wanted: str, offered: Mapping[str, str], current: str) -> str | None:
    """The value that means `wanted`: itself, or the only one of that name or after a provider."""
    if wanted == current or wanted in offered:
        return wanted
    alike = [it for it, name in offered.items() if name == wanted or it.endswith(f"/{wanted}")]
    if current in alike:
        return current
    return alike[0] if len(alike) == 1 else None
