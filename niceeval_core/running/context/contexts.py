"""The `ctx` objects that agents, steps, graders and plugins are given."""

import copy
import functools
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs

from niceeval_core.i18n import _
from niceeval_core.interfaces.context import AgentSession
from niceeval_core.model.attempts import TraceSpan
from niceeval_core.model.events import Event
from niceeval_core.model.turns import Request
from niceeval_core.model.usage import Usage
from niceeval_core.model.values import Json
from niceeval_core.planning.plan import ExperimentPlan, Job
from niceeval_core.running.context.journal import Journal
from niceeval_core.usercode.bridge import call_user_code


class RunContext:
    def __init__(self, journal: Journal, plan: ExperimentPlan, job: Job | None = None) -> None:
        self.journal = journal
        self.plan = plan
        self.job = job
        self.experiment_id = journal.experiment_id
        self.eval_id = journal.eval_id
        self.attempt = journal.attempt
        self.model = plan.experiment.definition.model
        self.reasoning_effort = plan.experiment.definition.reasoning_effort

    @functools.cached_property
    def flags(self) -> Mapping[str, Json]:
        # A copy, so that no attempt can change the experiment for the others.
        return copy.deepcopy(dict(self.plan.experiment.definition.flags))

    @property
    def judge(self) -> Mapping[str, Json]:
        return dict(self.job.conditions.judge if self.job else self.plan.judge)

    @property
    def group(self) -> str | None:
        return self.job.group if self.job else None

    def progress(self, text: str) -> None:
        self.journal.progress(str(text))

    def diagnostic(self, code: str, message: str) -> None:
        self.journal.diagnose(str(code), str(message))

    def add_secret(self, value: str) -> None:
        self.journal.add_secret(value)

    def record_installed(self, name: str, details: Json) -> None:
        self.journal.installed[name] = details

    def forbid_reuse(self, reason: str) -> None:
        self.journal.no_reuse_reason = str(reason)

    async def call(self, function: Callable[..., Any], *args: Any) -> Any:
        return await call_user_code(function, *args, on_abandon=lambda: self._abandon(function))

    def _abandon(self, function: Callable[..., Any]) -> None:
        message = _("{name} did not stop when it was cancelled, and may still be running")
        name = getattr(function, "__name__", type(function).__name__)
        self.journal.diagnose("call-abandoned", message.format(name=name))


class TurnContext(RunContext):
    """It also gathers what the agent reports in its turn. `spent` is from absorbed tries."""

    otlp_endpoint: str | None = None
    traceparent: str | None = None

    def __init__(
        self, outer: RunContext, request: Request, session: AgentSession, spent: Sequence[Usage]
    ) -> None:
        super().__init__(outer.journal, outer.plan, outer.job)
        self.session = session
        self.files = tuple(Path(file).absolute() for file in request.files)
        self.responses = request.responses
        self.schema = request.schema
        self.events: list[Event] = []
        self.usages = list(spent)
        self.gap: str | None = None

    def emit(self, event: Event) -> None:
        if not isinstance(event, Event):
            message = _("ctx.emit takes an event such as ne.ToolCall, not {kind}")
            raise TypeError(message.format(kind=type(event).__name__))
        self.events.append(event)

    def add_usage(self, usage: Usage) -> None:
        if not isinstance(usage, Usage):
            message = _("ctx.add_usage takes an ne.Usage, not {kind}")
            raise TypeError(message.format(kind=type(usage).__name__))
        self.usages.append(usage)

    def mark_gap(self, reason: str) -> None:
        self.gap = reason


class Trace:
    """`position` is that of the turn's span in the journal, once the turn has ended."""

    def __init__(self, ctx: TurnContext, find_turn: Callable[[], int | None]) -> None:
        self.otlp_endpoint: str | None = None
        self.traceparent: str | None = None
        self.session = ctx.session
        self.started_at = time.time()
        self.in_sandbox = ctx.plan.experiment.agent.capabilities.needs_sandbox
        self.position: int | None = None
        self._spans = ctx.journal.spans
        self._find_turn = find_turn

    def record(self, spans: Iterable[TraceSpan]) -> None:
        if self.position is None:
            raise RuntimeError(_("a trace is recorded after its turn has ended"))
        own = self._spans[self.position]
        trace = (*own.trace, *spans)
        self._spans[self.position] = attrs.evolve(own, turn=self._find_turn(), trace=trace)
