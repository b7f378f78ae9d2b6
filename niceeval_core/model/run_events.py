"""The one stream that a run emits. Every reporter reads it, and its text is already redacted."""

from typing import ClassVar, TypeAlias

import attrs

from niceeval_core.model.attempts import AttemptResult
from niceeval_core.model.failures import Diagnostic, Phase
from niceeval_core.model.runs import Completion, Counts, Decision, Forecast, RunInfo
from niceeval_core.model.usage import Cost, Shares


@attrs.frozen(kw_only=True)
class Planned:
    """What the invocation is about to run. It is always the first event."""

    type: ClassVar[str] = "plan"
    invocation_id: str
    runs: tuple[RunInfo, ...]
    total: int
    carried: int
    max_concurrency: int
    forecast: Forecast = attrs.field(factory=Forecast)
    budget_usd: float | None = None


@attrs.frozen(kw_only=True)
class AttemptStarted:
    """An attempt has begun. Attempts count from 0."""

    type: ClassVar[str] = "attempt.started"
    experiment_id: str
    eval_id: str
    attempt: int


@attrs.frozen(kw_only=True)
class AttemptProgressed:
    """What a running attempt is doing now. A reporter that falls behind misses some of these."""

    type: ClassVar[str] = "attempt.progress"
    experiment_id: str
    eval_id: str
    attempt: int
    phase: Phase
    detail: str = ""


@attrs.frozen(kw_only=True)
class AttemptRetrying:
    """An attempt met a failure and will retry. `retry` counts from 1 within the attempt."""

    type: ClassVar[str] = "attempt.retrying"
    experiment_id: str
    eval_id: str
    attempt: int
    retry: int
    reason: str
    delay_seconds: float


@attrs.frozen(kw_only=True)
class SlotsDropped:
    """So many more of an experiment's slots will not run: halted, or saved by early exit.

    `started` is the eval and attempt number of one that had started, and could not be regraded.
    """

    type: ClassVar[str] = "slots.dropped"
    experiment_id: str
    count: int
    started: tuple[str, int] | None = None


@attrs.frozen(kw_only=True)
class Interrupted:
    """A signal arrived. Only clean-up and the receipt follow."""

    type: ClassVar[str] = "interrupted"


@attrs.frozen(kw_only=True)
class AttemptFinished:
    """An attempt has ended, and is in the record. A `carried` one was reused, and never started."""

    type: ClassVar[str] = "attempt.finished"
    result: AttemptResult
    carried: bool = False


@attrs.frozen(kw_only=True)
class Diagnosed:
    """A diagnostic, with the experiment and the eval that it is about, if any."""

    type: ClassVar[str] = "diagnostic"
    diagnostic: Diagnostic
    experiment_id: str | None = None
    eval_id: str | None = None


@attrs.frozen(kw_only=True)
class DecisionUpdated:
    """`--until-decided` has taken more evals into account."""

    type: ClassVar[str] = "decision"
    decision: Decision


@attrs.frozen(kw_only=True)
class PassBar:
    """A `min_pass_rate`, where it was set, and how the evals under it did."""

    set_by: str
    min_pass_rate: float
    passed: int
    total: int

    @property
    def is_met(self) -> bool:
        return not self.total or self.passed / self.total >= self.min_pass_rate


@attrs.frozen(kw_only=True)
class RunSummary:
    """How one run ended, and what it spent. `shares` are the parts of `cost` beside the agent's.

    `all_passed`: every eval passed, was skipped or is `forgiven`. An eval's failures are forgiven
    if it passed under early exit, or is under one of the `bars` and that was met.
    """

    run_id: str
    experiment_id: str
    completion: Completion
    counts: Counts
    cost: Cost
    all_passed: bool
    bars: tuple[PassBar, ...] = ()
    forgiven: frozenset[str] = attrs.field(default=frozenset(), repr=False)
    shares: Shares = attrs.field(factory=dict, hash=False)


@attrs.frozen
class KeptSandbox:
    """A sandbox that `--keep-sandbox` kept. `subject` is the eval, or the group, that it served."""

    name: str
    experiment_id: str
    subject: str
    attempt: int


@attrs.frozen(kw_only=True)
class Receipt:
    """How the invocation ended. It is always the last event.

    Only one with `--until-decided` has a `decision`.
    """

    type: ClassVar[str] = "receipt"
    invocation_id: str
    completion: Completion
    counts: Counts
    cost: Cost
    duration_seconds: float
    runs: tuple[RunSummary, ...]
    kept: tuple[KeptSandbox, ...] = ()
    decision: Decision | None = None

    @property
    def ok(self) -> bool:
        """The run is complete, and every selected eval passed, was skipped or met its bar."""
        return self.completion == "complete" and all(run.all_passed for run in self.runs)


RunEvent: TypeAlias = (
    Planned
    | AttemptStarted
    | AttemptProgressed
    | AttemptRetrying
    | AttemptFinished
    | SlotsDropped
    | Interrupted
    | Diagnosed
    | DecisionUpdated
    | Receipt
)
"""Anything that a reporter can be told during an invocation."""
