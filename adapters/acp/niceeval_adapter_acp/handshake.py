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
_CATEGORIES = {"model": "model", "reasoning_effort": "thought_level"}
_MOST_LISTED = 20

_Model = TypeVar("_Model", bound=pydantic.BaseModel)
_Options = Sequence[schema.SessionConfigOptionSelect | schema.SessionConfigOptionBoolean]


class Handshake:
    """The requests before a prompt. A setting that the agent does not take halts the experiment."""

    def __init__(self, connection: Connection, program: Program) -> None:
        self._connection, self._program = connection, program
        self._hello = schema.InitializeResponse(protocol_version=_VERSION)
        self._options: _Options = ()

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
        request = schema.NewSessionRequest.model_validate(self._place())
        session = await self._call("session/new", request, schema.NewSessionResponse)
        self._options = session.config_options or ()
        return session.session_id

    async def restore_session(self, id: str) -> bool:
        """Go on with a session of an earlier process. True if the agent was to replay it."""
        abilities = self._hello.agent_capabilities or schema.AgentCapabilities()
        given = self._place() | {"sessionId": id}
        # Loading comes first, since its replay shows that the agent has the conversation.
        if abilities.load_session:
            load = schema.LoadSessionRequest.model_validate(given)
            loaded = await self._call("session/load", load, schema.LoadSessionResponse)
            self._options = loaded.config_options or ()
            return True
        if not (abilities.session_capabilities and abilities.session_capabilities.resume):
            raise BreachError("it can neither load nor resume a session")
        resume = schema.ResumeSessionRequest.model_validate(given)
        resumed = await self._call("session/resume", resume, schema.ResumeSessionResponse)
        self._options = resumed.config_options or ()
        return False

    def offers_models(self) -> bool:
        return self._option("model") is not None

    async def choose(self, session_id: str, choices: Mapping[str, str]) -> None:
        """The model comes first, since the efforts on offer depend on it."""
        for setting, category in _CATEGORIES.items():
            if wanted := choices.get(setting):
                await self._choose(session_id, setting, category, wanted)

    async def _choose(self, session_id: str, setting: str, category: str, wanted: str) -> None:
        refusal = f"{self._program.title} does not take {setting}={wanted!r}"
        word = "{model}" if setting == "model" else "{effort}"
        other_way = f"If an argument or a variable sets it, write {word} there, in command= or env="
        if (option := self._option(category)) is None:
            raise ne.ExperimentFatalError(f"{refusal}: it has no such option. {other_way}")
        offered = _offered(option)
        if (value := _value_for(wanted, offered, option.current_value)) is None:
            listed = ", ".join([*offered][:_MOST_LISTED])
            raise ne.ExperimentFatalError(f"{refusal}. It offers: {listed}. {other_way}")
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
        if (now := self._option(category)) is None or now.current_value != value:
            raise ne.ExperimentFatalError(f"{refusal}: it was asked to, and kept its own")

    def _option(self, category: str) -> schema.SessionConfigOptionSelect | None:
        selects = [it for it in self._options if isinstance(it, schema.SessionConfigOptionSelect)]
        return next((it for it in selects if (it.category or it.id) == category), None)

    def _place(self) -> dict[str, Any]:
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
