"""A run as people read it: slots, each of which is empty or holds an attempt.

A slot is the place for one attempt: an eval, and an attempt number.
"""

import functools
import itertools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Literal, TypeAlias

import attrs

from niceeval_core.model.attempts import (
    AttemptResult,
    Evidence,
    Grading,
    Membership,
    Span,
    shares_of,
    timed_turns,
)
from niceeval_core.model.changes import FileChange
from niceeval_core.model.checks import Check, Verdict
from niceeval_core.model.events import Event
from niceeval_core.model.failures import ErrorInfo
from niceeval_core.model.runs import RunInfo, Traits
from niceeval_core.model.transcript import Transcript
from niceeval_core.model.turns import Exchange, agent_seconds, changes_in
from niceeval_core.model.usage import UNKNOWN_COST, Cost, Shares, Usage, total_cost
from niceeval_core.record.reader import Reader, Row, StoredRun
from niceeval_core.results.tries import (
    Tries,
    Try,
    is_rerolled,
)

_NO_EVIDENCE = Evidence()


@attrs.define(eq=False, repr=False, on_setattr=attrs.setters.NO_OP)
class Attempt:
    """A finished attempt in a slot. Evidence is read on first use, and is None when absent.

    `run_id` is the run whose slot it fills; `result.run_id` is the one that executed it.
    """

    _row: Row
    _reader: Reader
    run_id: str
    membership: Membership = "executed"
    _tries: Sequence[Try] = ()
    _repriced: bool = False
    locator: str = attrs.field(init=False)
    experiment_id: str = attrs.field(init=False)
    eval_id: str = attrs.field(init=False)
    attempt: int = attrs.field(init=False)
    verdict: Verdict = attrs.field(init=False)
    score: float | None = attrs.field(init=False)
    started_at: float = attrs.field(init=False)
    duration_seconds: float = attrs.field(init=False)

    def __attrs_post_init__(self) -> None:
        row = self._row
        self.locator, self.experiment_id, self.eval_id = row.locator, row.experiment_id, row.eval_id
        self.attempt, self.verdict, self.score = row.attempt, row.verdict, row.score
        self.started_at, self.duration_seconds = row.started_at, row.duration_seconds

    def __repr__(self) -> str:
        return f"<Attempt {self.locator} {self.eval_id} #{self.attempt} {self.verdict}>"

    @property
    def is_rerolled(self) -> bool:
        """Whether an earlier try at this slot failed, errored, or was skipped after a turn."""
        return bool(self._tries) and is_rerolled(self._tries)

    @property
    def metrics(self) -> Mapping[str, float]:
        """What it gave to `t.metric` and `ctx.metric`, by name."""
        return self.result.metrics if self._row.has(b'"metrics":{') else {}

    @property
    def cost(self) -> Cost:
        row = self._row
        if row.cost_usd is None and not row.cost_is_partial:
            return UNKNOWN_COST
        source = "report" if self._repriced else row.cost_source
        return Cost(usd=row.cost_usd, partial=bool(row.cost_is_partial), source=source)

    @property
    def full_cost(self) -> Cost:
        """What its result took: for a regraded attempt, with the turns that it replayed."""
        return self.result.full_cost if self._row.is_regraded and not self._repriced else self.cost

    @property
    def regraded_from(self) -> str | None:
        """The locator of its original."""
        regraded = self._row.is_regraded and self.result.regraded
        return regraded.original if regraded else None

    @property
    def usage(self) -> Usage:
        return self.result.usage

    @property
    def judge_usage(self) -> Usage | None:
        """None, like the next three, if it made no such request. Both costs are in `cost`."""
        return self.result.judge_usage

    @property
    def judge_cost(self) -> Cost | None:
        return self.result.judge_cost

    @property
    def user_usage(self) -> Usage | None:
        return self.result.user_usage

    @property
    def user_cost(self) -> Cost | None:
        return self.result.user_cost

    @property
    def error(self) -> ErrorInfo | None:
        return self.result.error

    @functools.cached_property
    def result(self) -> AttemptResult:
        """All but the evidence. Damaged details are left out."""
        read = self._reader.result
        found = read(self._row) or read(self._row._replace(details=None))
        assert found is not None
        return found if found.cost == self.cost else attrs.evolve(found, cost=self.cost)

    @functools.cached_property
    def _evidence(self) -> Evidence | None:
        return self._reader.evidence(self.locator)

    def evidence(self) -> Evidence | None:
        return self._evidence

    def checks(self) -> Sequence[Check] | None:
        return (self._evidence or _NO_EVIDENCE).checks or None

    def turns(self) -> Sequence[Exchange] | None:
        return (self._evidence or _NO_EVIDENCE).exchanges or None

    def transcript(self) -> Transcript | None:
        return Transcript(turns) if (turns := self.turns()) else None

    def gradings(self) -> Sequence[Grading] | None:
        """What each `t.judge` asked and showed. Results of format 1 did not keep that."""
        return (self._evidence or _NO_EVIDENCE).gradings or None

    def events(self) -> Sequence[Event] | None:
        return [event for turn in self.turns() or () for event in turn.events] or None

    def changes(self) -> Sequence[FileChange] | None:
        """The files changed over all turns. None where the workspace was not compared."""
        compared = [turn for turn in self.turns() or () if turn.changes is not None]
        return changes_in(compared) if compared else None

    def spans(self) -> Sequence[Span] | None:
        return (self._evidence or _NO_EVIDENCE).spans or None

    def sources(self) -> Mapping[str, bytes] | None:
        return (self._evidence or _NO_EVIDENCE).sources or None

    def identity(self) -> Mapping[str, str] | None:
        """Its named parts, each as JSON text."""
        identity = self._reader.identity(self._row.identity)
        return identity.parts if identity else None


@attrs.frozen
class EmptySlot:
    """A slot that has no result.

    `spared`: an earlier attempt passed under early exit, or `--until-decided` had its answer.
    `stale`: its result no longer holds.
    """

    eval_id: str
    attempt: int
    reason: Literal["missing", "stale", "spared"] = "missing"
    membership: Membership = "not-dispatched"


Slot: TypeAlias = Attempt | EmptySlot


class Run:
    """One experiment's slots, as a stored run or today's project has them.

    `info` is None for an experiment that has never run. `completion` is None while a run goes
    on, and for ever if it was killed. The slots are read on first use.

    `state` is the completion; or else `going`, `killed`, or `unfinished` where the record cannot
    tell, as in an export. While it is going, `running_evals` has an eval's id for each attempt of
    the experiment that is in flight. A chain goes by its first eval. The record keeps no budget, so
    `budget_usd` is today's experiment's, and is set only in a command's current results.
    """

    def __init__(
        self,
        experiment_id: str,
        stored: StoredRun | None,
        read_slots: Callable[[], Sequence[Slot]],
        is_named: bool = False,
        planned: RunInfo | None = None,
    ) -> None:
        self.experiment_id = experiment_id
        self.info = stored.info if stored else None
        self.id = stored.info.id if stored else None
        self.completion = stored.completion if stored else None
        self.finished_at = stored.finished_at if stored else None
        self.state = stored.state if stored else None
        self.running_evals: Sequence[str] = stored.running_evals if stored else ()
        self.budget_usd: float | None = None
        self._stored = stored
        self._read_slots = read_slots
        self._is_named = is_named
        self._planned = planned

    def __repr__(self) -> str:
        return f"<Run {self.id} of {self.experiment_id}>"

    @functools.cached_property
    def slots(self) -> Sequence[Slot]:
        """Its slots, in the order of discovery."""
        return self._read_slots()

    @functools.cached_property
    def attempts(self) -> Sequence[Attempt]:
        return [slot for slot in self.slots if isinstance(slot, Attempt)]

    @functools.cached_property
    def empty_slots(self) -> Sequence[EmptySlot]:
        return [slot for slot in self.slots if isinstance(slot, EmptySlot)]

    @functools.cached_property
    def _linked(self) -> Sequence[Attempt]:
        return [attempt for attempt in self.attempts if attempt._row.is_linked]


# These are functions and not methods, since every public method of these classes is a promise.
def row_of(attempt: Attempt) -> Row:
    return attempt._row


def with_cost(attempt: Attempt, cost: Cost) -> Attempt:
    row = attempt._row._replace(cost_usd=cost.usd, cost_is_partial=cost.partial)
    return attrs.evolve(attempt, row=row, repriced=True)


def with_slots(run: Run, slots: Sequence[Slot]) -> Run:
    return Run(run.experiment_id, run._stored, lambda: slots, run._is_named, run._planned)


def linked_attempts(run: Run) -> Sequence[Attempt]:
    """The attempts that ran as links of a chain."""
    return run._linked


def is_named(run: Run) -> bool:
    """Whether it was asked for by its id, and not as an experiment's results."""
    return run._is_named


def settings_of(run: Run) -> RunInfo | None:
    """Its `info`; or, for an experiment that has never run, what today's project would give it."""
    return run.info or run._planned


def traits_of(run: Run) -> Sequence[Traits]:
    return info.traits if (info := settings_of(run)) else ()


def reader_of_attempt(attempt: Attempt) -> Reader:
    return attempt._reader


def agent_seconds_of(attempt: Attempt) -> float | None:
    """The time of its turns. A result of format 1 has that only in its evidence."""
    if (seconds := attempt._row.agent_seconds) is not None:
        return seconds
    evidence = attempt._reader.evidence(attempt.regraded_from or attempt.locator)
    return agent_seconds(timed_turns(evidence)) if evidence else None


def agent_cost_of(attempt: Attempt) -> Cost:
    """The cost of its turns, without the judge's or the user's. Unknown at a report's prices."""
    result = attempt.result
    if attempt._repriced:
        return UNKNOWN_COST
    if result.regraded:
        return result.regraded.agent_cost
    if result.agent_seconds is not None:
        return result.agent_cost or attempt.cost
    evidence = attempt._reader.evidence(attempt.locator) or _NO_EVIDENCE
    return total_cost(turn.cost for turn in evidence.exchanges)


def shares_in(attempt: Attempt) -> Shares:
    """The judge's and the simulated user's. Details that have neither are not decoded."""
    has_any = attempt._row.has(b'"judgeCost":') or attempt._row.has(b'"userCost":')
    return shares_of(attempt.result) if has_any else {}


def tries_of(attempt: Attempt) -> Sequence[Try]:
    """The tries at its slot, oldest first and ending with its own. Empty if there is no other."""
    return attempt._tries


def whole_rounds(attempts: Sequence[Attempt]) -> int:
    """How many attempts, counted from the first, all of these evals have. At least 1."""
    evals = len({attempt.eval_id for attempt in attempts})
    sizes = Counter([attempt.attempt for attempt in attempts])
    return max(1, next(number for number in itertools.count() if sizes[number] < max(evals, 1)))


def spare(slots: Sequence[Slot]) -> list[Slot]:
    """The slots under early exit, where the empty ones of an eval that passed are `spared`."""
    passed = {s.eval_id for s in slots if isinstance(s, Attempt) and s.verdict == "passed"}
    return [
        attrs.evolve(slot, reason="spared")
        if isinstance(slot, EmptySlot) and slot.eval_id in passed
        else slot
        for slot in slots
    ]


def stored_run(reader: Reader, stored: StoredRun, *, is_named: bool = False) -> Run:
    """A run of the record, as it was."""
    return Run(stored.info.experiment_id, stored, lambda: _slots(reader, stored), is_named)


def _slots(reader: Reader, stored: StoredRun) -> list[Slot]:
    info = stored.info
    history = reader.history(info.experiment_id)
    members = {(member.eval_id, member.attempt): member for member in reader.members(info.id)}
    tries = Tries(reader, history)
    is_decided = info.paired_with is not None and stored.completion == "complete"

    def slot(eval_id: str, attempt: int) -> Slot:
        rows = history.get(eval_id, {}).get(attempt, ())
        member = members.get((eval_id, attempt))
        row = next((r for r in rows if (r.adopted_by or r.run_id) == info.id), None)
        membership = membership_of(row) if row else "not-dispatched"
        if row is None and member:
            row = next((r for r in rows if r.locator == member.locator), None)
            membership = member.outcome
        if row is None:
            return EmptySlot(eval_id, attempt, "spared" if is_decided else "missing", membership)
        return Attempt(row, reader, info.id, membership, tries.of(row))

    if info.producer:  # Another harness lists no slots beforehand, and numbers them its own way.
        own = (row for slots in history.values() for rows in slots.values() for row in rows)
        filled = [(r.eval_id, r.attempt) for r in sorted(own) if r.run_id == info.id]
        return [slot(*each) for each in dict.fromkeys([*filled, *members])]
    slots = [slot(id, attempt) for id in info.eval_ids for attempt in range(info.attempts)]
    if (counted := info.counted_attempts) is not None:
        slots = [each for each in slots if each.attempt < counted or isinstance(each, Attempt)]
    return spare(slots) if info.early_exit else slots


def membership_of(row: Row) -> Membership:
    return "accepted" if row.adopted_by else "regraded" if row.is_regraded else "executed"
