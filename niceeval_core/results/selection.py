"""Stored results as people read them: a selection of runs, each with its slots."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

import attrs

from niceeval_core.model.attempts import AttemptResult, Evidence, Membership, Span
from niceeval_core.model.changes import FileChange, net_changes
from niceeval_core.model.checks import Check, Verdict
from niceeval_core.model.events import Event
from niceeval_core.model.failures import ErrorInfo
from niceeval_core.model.turns import Exchange
from niceeval_core.model.usage import UNKNOWN_COST, Cost, Usage
from niceeval_core.record.reader import Reader, StoredRun
from niceeval_core.record.rows import Row

if TYPE_CHECKING:
    from niceeval_core.results.record import Record


@attrs.define(eq=False, repr=False, on_setattr=attrs.setters.NO_OP)
class Attempt:
    """A finished attempt in a slot. Evidence is read on first use, and is None when absent.

    `run_id` is the run whose slot it fills; `result.run_id` is the one that executed it.
    `is_rerolled`: an earlier attempt at this slot, with the same identity, failed or errored.
    """

    _row: Row
    _reader: Reader
    run_id: str
    membership: Membership = "executed"
    is_rerolled: bool = False
    _repriced: bool = False
    _result: AttemptResult | None = attrs.field(default=None, init=False)
    _evidence: list[Evidence | None] | None = attrs.field(default=None, init=False)

    def __repr__(self) -> str:
        return f"<Attempt {self.locator} {self.eval_id} #{self.attempt} {self.verdict}>"

    @property
    def locator(self) -> str:
        return self._row.locator

    @property
    def experiment_id(self) -> str:
        return self._row.experiment_id

    @property
    def eval_id(self) -> str:
        return self._row.eval_id

    @property
    def attempt(self) -> int:
        return self._row.attempt

    @property
    def verdict(self) -> Verdict:
        return self._row.verdict

    @property
    def started_at(self) -> float:
        return self._row.started_at

    @property
    def duration_seconds(self) -> float:
        return self._row.duration_seconds

    @property
    def score(self) -> float | None:
        return self._row.score

    @property
    def cost(self) -> Cost:
        row = self._row
        if row.cost_usd is None and not row.cost_is_partial:
            return UNKNOWN_COST
        return Cost(usd=row.cost_usd, partial=bool(row.cost_is_partial))

    @property
    def full_cost(self) -> Cost:
        """What its result took: for a regraded attempt, with the turns that it replayed."""
        if self._repriced or not self._row.is_regraded or not (regraded := self.result.regraded):
            return self.cost
        return regraded.agent_cost + self.cost if self.cost.usd != 0 else regraded.agent_cost

    @property
    def regraded_from(self) -> str | None:
        """The locator of its original."""
        regraded = self._row.is_regraded and self.result.regraded
        return regraded.original if regraded else None

    @property
    def usage(self) -> Usage:
        return self.result.usage

    @property
    def error(self) -> ErrorInfo | None:
        return self.result.error

    @property
    def result(self) -> AttemptResult:
        """All but the evidence. Damaged details are left out."""
        if self._result is None:
            read = self._reader.result
            found = read(self._row) or read(self._row._replace(details=None))
            assert found is not None
            self._result = found if found.cost == self.cost else attrs.evolve(found, cost=self.cost)
        return self._result

    def _with_cost(self, cost: Cost) -> "Attempt":
        row = self._row._replace(cost_usd=cost.usd, cost_is_partial=cost.partial)
        return attrs.evolve(self, row=row, repriced=True)

    def evidence(self) -> Evidence | None:
        if self._evidence is None:
            self._evidence = [self._reader.evidence(self.locator)]
        return self._evidence[0]

    def checks(self) -> Sequence[Check] | None:
        return ((evidence := self.evidence()) and evidence.checks) or None

    def turns(self) -> Sequence[Exchange] | None:
        return ((evidence := self.evidence()) and evidence.exchanges) or None

    def events(self) -> Sequence[Event] | None:
        return [event for turn in self.turns() or () for event in turn.events] or None

    def changes(self) -> Sequence[FileChange] | None:
        """Over all turns. None where the workspace was not compared."""
        compared = [turn.changes for turn in self.turns() or () if turn.changes is not None]
        return net_changes(c for changes in compared for c in changes) if compared else None

    def spans(self) -> Sequence[Span] | None:
        return ((evidence := self.evidence()) and evidence.spans) or None

    def sources(self) -> Mapping[str, bytes] | None:
        return ((evidence := self.evidence()) and evidence.sources) or None

    def identity(self) -> Mapping[str, str] | None:
        """Its named parts, each as JSON text."""
        identity = self._reader.identity(self._row.identity)
        return identity.parts if identity else None


@attrs.frozen
class EmptySlot:
    """`spared`: an earlier attempt passed under early exit. `stale`: its result no longer holds."""

    eval_id: str
    attempt: int
    reason: Literal["missing", "stale", "spared"] = "missing"
    membership: Membership = "not-dispatched"


class Run:
    """One experiment's slots, as a stored run or today's project has them.

    `info` is None for an experiment that has never run. `completion` is None while a run goes
    on, and for ever if it was killed. The slots are read on first use.
    """

    def __init__(
        self,
        experiment_id: str,
        stored: StoredRun | None,
        read_slots: Callable[[], Sequence[Attempt | EmptySlot]],
    ) -> None:
        self.experiment_id = experiment_id
        self.info = stored.info if stored else None
        self.id = stored.info.id if stored else None
        self.completion = stored.completion if stored else None
        self.finished_at = stored.finished_at if stored else None
        self._stored = stored
        self._read_slots = read_slots

    def __repr__(self) -> str:
        return f"<Run {self.id} of {self.experiment_id}>"

    @functools.cached_property
    def slots(self) -> Sequence[Attempt | EmptySlot]:
        """In the order of discovery."""
        return self._read_slots()

    @functools.cached_property
    def attempts(self) -> Sequence[Attempt]:
        return [slot for slot in self.slots if type(slot) is Attempt]

    @functools.cached_property
    def empty_slots(self) -> Sequence[EmptySlot]:
        return [slot for slot in self.slots if type(slot) is EmptySlot]

    def _with_slots(self, slots: Sequence[Attempt | EmptySlot]) -> "Run":
        return Run(self.experiment_id, self._stored, lambda: slots)


@attrs.frozen(kw_only=True)
class SelectionWarning:
    """A reason to read a selection with care. `details` holds the figures in `message`."""

    code: str
    message: str
    experiment_id: str | None = None
    details: Mapping[str, Any] = attrs.field(factory=dict)


@attrs.frozen(kw_only=True, eq=False)
class Selection:
    record: "Record" = attrs.field(repr=False)
    runs: Sequence[Run]
    warnings: Sequence[SelectionWarning] = ()

    @property
    def attempts(self) -> list[Attempt]:
        """An attempt that several of the runs carry comes once, in the first of them."""
        unique: dict[str, Attempt] = {}
        for run in self.runs:
            for attempt in run.attempts:
                unique.setdefault(attempt.locator, attempt)
        return list(unique.values())

    def rows(self) -> list[dict[str, Any]]:
        """One flat dict for each of `attempts`, for pandas or polars. Unknown is None."""
        from niceeval_core.results.flat_rows import flat_rows

        return list(flat_rows(self))

    def filter(self, keep: Callable[[Run], bool]) -> "Selection":
        """The runs that `keep` accepts, with the warnings that concern them."""
        runs = [run for run in self.runs if keep(run)]
        kept = {None, *(run.experiment_id for run in runs)}
        warnings = [warning for warning in self.warnings if warning.experiment_id in kept]
        return attrs.evolve(self, runs=runs, warnings=warnings)


def spare(slots: Sequence[Attempt | EmptySlot]) -> list[Attempt | EmptySlot]:
    """Under early exit, the empty slots of an eval that passed are not missing."""
    passed = {s.eval_id for s in slots if isinstance(s, Attempt) and s.verdict == "passed"}
    return [
        attrs.evolve(slot, reason="spared")
        if isinstance(slot, EmptySlot) and slot.eval_id in passed
        else slot
        for slot in slots
    ]
