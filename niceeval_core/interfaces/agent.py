"""The agent interface. An optional ability is a Protocol of its own."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol, TypeAlias, runtime_checkable

import attrs

from niceeval_core.interfaces.context import AgentContext, Context
from niceeval_core.model.failures import Failure, FailureClass
from niceeval_core.model.turns import Turn
from niceeval_core.model.values import Json
from niceeval_core.sandbox.handle import Sandbox

Send: TypeAlias = Callable[[str, AgentContext], Awaitable[str | Turn]]
"""What `Agent.open` yields: it takes a prompt, plays one turn, and returns the reply."""


@attrs.frozen(kw_only=True)
class Capabilities:
    """What an agent needs, and which of its silences can be believed.

    With `reports_tools`, a turn with no `ToolCall` called no tool; so too `reports_skills` and
    `SkillLoaded`. With `native_schema`, it reads `ctx.schema` and fills `Turn.data` itself.
    An `opaque` agent, such as a remote service, can change with no change to its identity, so
    its results are reused only if it has a version: see `HasVersion`.
    """

    needs_sandbox: bool = False
    reports_tools: bool = False
    reports_skills: bool = False
    native_schema: bool = False
    opaque: bool = False


class Agent(Protocol):
    """The system under test, as an adapter presents it to the runner.

    One object serves every attempt of its experiment at once, on trio.
    """

    @property
    def name(self) -> str: ...
    @property
    def capabilities(self) -> Capabilities: ...

    def identity(self) -> Json:
        """Every setting that can change a result, and no secret."""

    def open(self, sandbox: Sandbox | None, ctx: Context) -> AbstractAsyncContextManager[Send]:
        """Get ready for one attempt, and yield the function that takes a turn.

        Turns of different sessions may overlap. When a turn is cancelled, the processes that it
        started must be dead before it raises. If the provider or the process fails, it raises or
        returns a `failed` turn; an agent that merely did badly returns a `completed` one.
        """


@runtime_checkable
class ClassifiesFailures(Protocol):
    """An agent that knows which of its own failures are worth a retry."""

    def classify(self, failure: Failure) -> FailureClass | None:
        """Asked after the experiment's classifiers and before the default one."""


@runtime_checkable
class SpansInvocation(Protocol):
    """An agent that keeps something, such as a connection pool, for all of its attempts."""

    def open_invocation(self) -> AbstractAsyncContextManager[object]:
        """Entered once before this agent's first attempt, and left after its last."""


@runtime_checkable
class TakesEquipment(Protocol):
    """An agent that can use the MCP servers and skills that an eval brings."""

    def equipped(self, *, mcp_servers: Mapping[str, Any], skills_dir: str | None) -> Agent:
        """An agent to `open` instead, which also uses what an eval's sandbox offers.

        Commands and the folder are the sandbox's. It is asked before the run, and raises
        `ConfigError` for what it cannot honour.
        """


@runtime_checkable
class HasLayer(Protocol):
    """An agent that needs its sandboxes set up, as by installing its CLI."""

    @property
    def layer(self) -> object:
        """An `ne.Layer` that goes before all others. `identity()` must cover its steps' settings.

        A provider with snapshots runs its `cache=True` steps only once.
        """


@runtime_checkable
class HasVersion(Protocol):
    """An opaque agent that its user has given a version, so that its results can be reused."""

    @property
    def version(self) -> object:
        """None if no version was given. `identity()` must cover it."""


@runtime_checkable
class ReportsCost(Protocol):
    """An agent that gives `Usage.cost_usd`, so that a budget needs no price for its model."""

    @property
    def reports_cost(self) -> bool:
        """If it is true and no cost arrives, a budget halts dispatch. It is not in the identity."""


@runtime_checkable
class NeedsNetwork(Protocol):
    """An agent that calls its model from the sandbox, so that `network=False` is warned of."""

    @property
    def needs_network(self) -> bool: ...


@attrs.frozen(kw_only=True)
class ModelAccess:
    """Where an agent's requests to its model go, and the credential that it sends with them."""

    url: str
    key: str = attrs.field(repr=False)


@runtime_checkable
class CallsModel(Protocol):
    """An agent whose requests to its model can be sent through a gateway."""

    def model_access(self, model: str | None) -> ModelAccess:
        """What it would use by itself. Raises `ConfigError` for a login that is not just a key."""

    def with_model_access(self, access: ModelAccess) -> Agent:
        """An agent to `open` instead, which uses this and gives its sandbox no other credential."""


@runtime_checkable
class RunsHostPrograms(Protocol):
    """An agent whose programs, in a sandbox that shares this machine, are the machine's own."""

    def programs_on_host(self) -> Mapping[str, str]:
        """The version of each, by name. A change to one makes results stale.

        It blocks, and may be called outside trio. What cannot be known is left out, and is then
        not compared. It never raises or hangs, creates no sandbox, leaves nothing written, and
        gives a program none of the operator's home or credentials. A version given to
        `ctx.record_installed` under the same name is stored instead, so the two must agree.
        """


@runtime_checkable
class HasSteps(Protocol):
    """An agent that runs its user's sandbox steps itself."""

    def niceeval_steps(self) -> Mapping[str, Any]:
        """The commands and functions, by name. A change to one makes results stale."""


@runtime_checkable
class HasFunctions(Protocol):
    """An agent that calls functions which its user gave it, such as one that builds a request."""

    def niceeval_functions(self) -> Mapping[str, object]:
        """The functions, or mappings of them, by name. A change to one makes results stale."""
