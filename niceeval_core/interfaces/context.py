"""What the runner tells the code that it calls. Only niceeval implements these."""

import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from niceeval_core.model.attempts import TraceSpan
from niceeval_core.model.events import Event
from niceeval_core.model.usage import Usage
from niceeval_core.model.values import Json

if TYPE_CHECKING:
    from niceeval_core.sandbox.handle import Sandbox


class AgentSession:
    """One conversation. `state` is the agent's own, and lasts from turn to turn."""

    __slots__ = ("_id", "state")

    def __init__(self) -> None:
        self._id: str | None = None
        self.state: dict[str, Any] = {}

    @property
    def id(self) -> str:
        """A UUID that no other session has."""
        if self._id is None:
            self._id = str(uuid.uuid4())
        return self._id


class Context(Protocol):
    """The `ctx` of set-up, steps, graders and `Agent.open`. Plain methods work from any thread."""

    @property
    def experiment_id(self) -> str: ...
    @property
    def eval_id(self) -> str | None:
        """None, like `attempt`, where the work is the whole experiment's."""

    @property
    def attempt(self) -> int | None: ...
    @property
    def group(self) -> str | None: ...
    @property
    def model(self) -> str | None: ...
    @property
    def reasoning_effort(self) -> str | None: ...
    @property
    def flags(self) -> Mapping[str, Json]: ...
    @property
    def judge(self) -> Mapping[str, Json]:
        """The judge's settings: the project's, then the experiment's, then the eval's."""

    @property
    def state(self) -> dict[str, Any]:
        """The eval's `t.state`, which is new for each attempt. Shared work has none, and raises."""

    def progress(self, text: str) -> None:
        """Say what is happening now. It is shown live and is not stored."""

    def diagnostic(self, code: str, message: str) -> None:
        """Report a warning. It is stored with the attempt and never changes a verdict."""

    def metric(self, name: str, value: float) -> None:
        """Record a number with the attempt. Several values of one name are added up."""

    def add_secret(self, value: str) -> None:
        """Keep a value out of all that is stored or printed from now on."""

    def record_installed(self, name: str, details: Json) -> None:
        """Store with the attempt what was installed for it: a source, ref, version or digest."""

    def forbid_reuse(self, reason: str, *, unless_passed: bool = False) -> None:
        """Say that the attempt is not what its identity describes, as when a setting was dropped.

        It is graded and stored with the reason, and the next run executes it again. What can only
        have hindered the agent does so `unless_passed` with every check met.
        """

    def estimate_usd(self, usage: Usage) -> float | None:
        """What this usage would cost an attempt, or None if it has no price. It records nothing."""

    async def call(self, function: Callable[..., Any], *args: Any) -> Any:
        """From trio, run an `async def` on the agents' asyncio loop, or a `def` on a thread."""


class CarriedHome(Protocol):
    """A home whose persisted paths are in place."""

    async def note_given(self, *, may_replace: bool) -> None:
        """Say that what has changed in it so far is not the agent's work.

        Unless it `may_replace` what the agent wrote in an earlier eval, that is warned of.
        """


class CarriesHomes(Protocol):
    """The `ctx` of an attempt in a chain."""

    def carry_home(
        self, paths: Sequence[str], sandbox: "Sandbox", home: str, temp: str, routine: Sequence[str]
    ) -> AbstractAsyncContextManager[CarriedHome]:
        """Fill in these paths of a fresh home on the way in, and take them on the way out.

        `home` and `temp` go before the next eval. `routine` are the paths that the CLI fills
        whatever the agent does.
        """


class AgentContext(Context, Protocol):
    """The `ctx` of one turn of an agent.

    What arrives after the turn has ended is dropped, but for the usage and spans that the last
    turn is given before the agent is closed.
    """

    @property
    def session(self) -> AgentSession: ...
    @property
    def files(self) -> tuple[Path, ...]:
        """Files on the host that came with the prompt."""

    @property
    def responses(self) -> Mapping[str, str]:
        """Answers by request id. When there are any, the prompt is empty."""

    @property
    def schema(self) -> Json:
        """The JSON Schema that `Turn.data` must fit, for an agent with `native_schema`."""

    @property
    def otlp_endpoint(self) -> str | None:
        """The full URL for this turn's OTLP/HTTP traces, from where the agent runs.

        None, like `traceparent`, unless a plugin traces the turn.
        """

    @property
    def traceparent(self) -> str | None:
        """The W3C trace context of this turn."""

    def emit(self, event: Event) -> None:
        """Record an event as it happens, so that a time-out keeps it."""

    def add_usage(self, usage: Usage) -> None: ...

    def add_span(self, span: TraceSpan) -> None:
        """Record a stretch of this turn, such as one request, for the attempt's timeline."""

    def mark_gap(self, reason: str) -> None:
        """Say that events of this turn may be missing, so that no check relies on their absence."""


class TurnTrace(Protocol):
    """A plugin's handle on the trace of one turn. The agent gets the two attributes it sets."""

    otlp_endpoint: str | None
    traceparent: str | None

    @property
    def session(self) -> AgentSession: ...
    @property
    def started_at(self) -> float:
        """In Unix seconds."""

    @property
    def in_sandbox(self) -> bool:
        """Whether the agent runs in the attempt's sandbox, and not in this process."""

    def record(self, spans: Iterable[TraceSpan]) -> None:
        """Add to the evidence, between the end of the turn and that of the attempt. On trio."""
