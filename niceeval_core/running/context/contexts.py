"""The `ctx` that agents, steps, graders and plugins are given: plain values and one sink."""

import copy
import functools
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any

from niceeval_core.i18n import _
from niceeval_core.interfaces.context import AgentSession, CarriedHome
from niceeval_core.model.attempts import TraceSpan
from niceeval_core.model.events import Event
from niceeval_core.model.failures import Diagnostic
from niceeval_core.model.turns import Request
from niceeval_core.model.usage import Usage
from niceeval_core.model.values import Json
from niceeval_core.planning.plan import ExperimentPlan, Job
from niceeval_core.project.pricing import PriceTable
from niceeval_core.running.context.metrics import Measurement, measurement
from niceeval_core.text.values import name_of
from niceeval_core.usercode.arguments import mistake
from niceeval_core.usercode.bridge import call_user_code


def _ignore(_value: object) -> None:
    pass


class Sink:
    """Takes what code reports through its `ctx`, from any thread, and keeps what is to be stored.

    The callbacks pass it on at once. Outside a run, those that nobody would hear are left out.
    """

    def __init__(
        self,
        add_secret: Callable[[str], None],
        prices: PriceTable,
        on_diagnostic: Callable[[Diagnostic], None] = _ignore,
        progress: Callable[[str], None] = _ignore,
    ) -> None:
        self.add_secret = add_secret
        self.prices = prices
        self.progress = progress
        self.diagnostics: list[Diagnostic] = []
        self.installed: dict[str, Json] = {}
        self.measurements: list[Measurement] = []
        self.state: dict[str, Any] = {}
        self.no_reuse_reason: str | None = None
        self.hindrance: str | None = None
        self.relay_failure: str | None = None
        self._on_diagnostic = on_diagnostic

    def diagnose(self, diagnostic: Diagnostic) -> None:
        self.diagnostics.append(diagnostic)
        self._on_diagnostic(diagnostic)

    def failed_cleanups(self) -> list[Diagnostic]:
        """Any of these keeps an experiment's lease from being released."""
        codes = ("teardown-failed", "sandbox-leaked")
        return [each for each in self.diagnostics if each.code in codes]


class RunContext:
    """The runner's `Context`. With no `attempt`, it is for work that several attempts share."""

    def __init__(
        self, sink: Sink, plan: ExperimentPlan, job: Job | None = None, attempt: int | None = None
    ) -> None:
        definition = plan.experiment.definition
        self.experiment_id = plan.experiment.id
        self.eval_id = job.eval.id if job and attempt is not None else None
        self.attempt = attempt
        self.group = job.group if job else None
        self.model = definition.model
        self.reasoning_effort = definition.reasoning_effort
        self._judge = job.conditions.judge if job else plan.judge
        self._flags = definition.flags
        self._sink = sink
        self._measurements = sink.measurements

    @functools.cached_property
    def flags(self) -> Mapping[str, Json]:
        # A copy, so that no attempt can change the experiment for the others.
        return copy.deepcopy(dict(self._flags))

    @property
    def judge(self) -> Mapping[str, Json]:
        # A copy each time, so that no grader can change the judge of the next.
        return dict(self._judge)

    @property
    def state(self) -> dict[str, Any]:
        if self.attempt is None:
            cause = _("`ctx.state` belongs to an attempt, and this code serves several")
            raise mistake(cause, _("fill `t.state` in the eval"))
        return self._sink.state

    def progress(self, text: str) -> None:
        self._sink.progress(str(text))

    def diagnostic(self, code: str, message: str) -> None:
        self._sink.diagnose(Diagnostic(code=str(code), message=str(message)))

    def metric(self, name: str, value: float) -> None:
        if self.attempt is None:
            cause = _("a metric belongs to an attempt, and this code serves several")
            raise mistake(cause, _("record it in the eval, the agent or a grader"))
        self._measurements.append(found := measurement(name, value))
        if found[1] is None:
            message = _("the metric {name!r} is {value}, so this attempt has no value for it")
            self.diagnostic("metric-not-finite", message.format(name=name, value=value))

    def add_secret(self, value: str) -> None:
        self._sink.add_secret(value)

    def record_installed(self, name: str, details: Json) -> None:
        self._sink.installed[name] = details

    def forbid_reuse(self, reason: str, *, unless_passed: bool = False) -> None:
        if unless_passed:
            self._sink.hindrance = str(reason)
        else:
            self._sink.no_reuse_reason = str(reason)

    def estimate_usd(self, usage: Usage) -> float | None:
        return self._sink.prices.estimate(usage, self.model).usd

    async def call(self, function: Callable[..., Any], *args: Any) -> Any:
        return await call_user_code(function, *args, on_abandon=lambda: self._abandon(function))

    def _abandon(self, function: Callable[..., Any]) -> None:
        message = _("{name} did not stop when it was cancelled, and may still be running")
        self.diagnostic("call-abandoned", message.format(name=name_of(function)))


class ChainContext(RunContext):
    """The `ctx` of an attempt in a chain, which `CarriesHomes`."""

    carry_home: Callable[..., AbstractAsyncContextManager[CarriedHome]]


def with_judge_of(job: Job, ctx: RunContext) -> RunContext:
    """An experiment's `ctx`, with the judge and the group of one of its jobs."""
    narrowed = copy.copy(ctx)
    narrowed._judge, narrowed.group = job.conditions.judge, job.group
    return narrowed


class MeteredContext(RunContext):
    """The `ctx` of a simulated user, which gathers its usage and metrics. An agent's has more."""

    def __init__(self, sink: Sink, plan: ExperimentPlan, job: Job, attempt: int) -> None:
        super().__init__(sink, plan, job, attempt)
        self.usages: list[Usage] = []
        self.measurements: list[Measurement] = []
        self._measurements = self.measurements
        self.has_read_judge = False

    @property
    def judge(self) -> Mapping[str, Json]:
        self.has_read_judge = True
        return super().judge

    def add_usage(self, usage: Usage) -> None:
        if not isinstance(usage, Usage):
            message = _("ctx.add_usage takes an ne.Usage, not {kind}")
            raise TypeError(message.format(kind=type(usage).__name__))
        self.usages.append(usage)


class TurnContext(MeteredContext):
    """The `ctx` of one turn, which also gathers the events, usage and metrics of the agent.

    `spent` is the usage of this turn's earlier tries, which failed.
    """

    def __init__(
        self,
        sink: Sink,
        plan: ExperimentPlan,
        job: Job,
        attempt: int,
        request: Request,
        session: AgentSession,
        spent: Sequence[Usage],
    ) -> None:
        super().__init__(sink, plan, job, attempt)
        self.session = session
        self.files = tuple(Path(file).absolute() for file in request.files)
        self.responses = request.responses
        self.schema = request.schema
        self.otlp_endpoint: str | None = None
        self.traceparent: str | None = None
        self.events: list[Event] = []
        self.usages += spent
        self.spans: list[TraceSpan] = []
        self.seconds: float | None = None
        self.gap: str | None = None

    def emit(self, event: Event) -> None:
        if not isinstance(event, Event):
            message = _("ctx.emit takes an event such as ne.ToolCall, not {kind}")
            raise TypeError(message.format(kind=type(event).__name__))
        self.events.append(event)

    def add_span(self, span: TraceSpan) -> None:
        self.spans.append(span)

    def mark_gap(self, reason: str) -> None:
        self.gap = reason
