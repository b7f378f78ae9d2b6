"""A base and a candidate, paired by eval: which attempts count, and how each eval differs."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

import attrs

from niceeval_core.model.checks import GRADED, Verdict
from niceeval_core.model.identity import Change
from niceeval_core.model.usage import UNKNOWN_COST
from niceeval_core.results.differences import Differences
from niceeval_core.results.runs import (
    Attempt,
    Run,
    reader_of_attempt,
    row_of,
    whole_rounds,
    with_cost,
)
from niceeval_core.results.samples import counted_for
from niceeval_core.results.statistics.metrics import Metric
from niceeval_core.results.statistics.totals import fair_sample

T = TypeVar("T")


class Views(NamedTuple, Generic[T]):
    """The ways to count an eval's attempts. A verdict must hold in each, so that none decides it.

    `even` takes as many attempts of one side as of the other, and none of a round that has gaps.
    One attempt of an agent that mostly passes usually beats the mean of ten of its own.
    `with_skipped` counts a skip as not passed, so that a side gains nothing by skipping.
    """

    plain: T
    even: T
    without_errored: T
    with_skipped: T


class Reading(NamedTuple):
    """One attempt's verdict and value. A skipped one has a value only as a pass or not: 0.

    `reason` is a plugin's, for a value that it gave.
    """

    verdict: Verdict
    value: float | None
    is_in_a_whole_round: bool = True
    attempt: Attempt | None = None
    reason: str | None = None


@attrs.frozen(kw_only=True, eq=False)
class Arm:
    """One side of a comparison, with the attempts that count, and their `readings`, by eval.

    `replaced` has each earlier try that counts, with the attempt that it stands for.
    """

    run: Run
    attempts: Mapping[str, Sequence[Attempt]]
    readings: Mapping[str, Sequence[Reading]]
    errored: int
    missing: int
    replaced: Sequence[tuple[Attempt, Attempt]]

    @classmethod
    def of(cls, run: Run, metric: Metric, since: float, *, may_be_spared: bool) -> "Arm":
        """A run as one side. Tries from before `since` are left out."""
        counted = [_counted(attempt, since, metric) for attempt in run.attempts]
        missing = sum(not (may_be_spared and s.reason == "spared") for s in run.empty_slots)
        rounds = whole_rounds(counted) if missing else math.inf
        attempts, readings = defaultdict(list), defaultdict(list)
        for each in fair_sample(run, counted):
            value = None if each.verdict == "skipped" and metric.name != "pass" else metric.of(each)
            attempts[each.eval_id].append(each)
            readings[each.eval_id].append(Reading(each.verdict, value, each.attempt < rounds, each))
        return cls(
            run=run,
            attempts=dict(attempts),
            readings=dict(readings),
            errored=sum([attempt.verdict == "errored" for attempt in counted]),
            missing=missing,
            replaced=[
                (old, new) for old, new in zip(counted, run.attempts, strict=True) if old is not new
            ],
        )

    def stamped(self, *, trusts_old_grades: bool) -> dict[str, Attempt]:
        """For each eval, the attempt whose stamp says how it was graded."""
        found = {attempt.eval_id: attempt for attempt in self.run.attempts}
        if trusts_old_grades:
            return found
        for earlier, newest in self.replaced:
            if newest.regraded_from and not earlier.regraded_from:
                found[earlier.eval_id] = earlier  # It could not be regraded along with the newest.
        return found

    def value(self, eval_id: str) -> float | None:
        return _mean(_known(self.readings.get(eval_id, ())))

    def measured(self, eval_id: str) -> list[tuple[float, Attempt, str | None]]:
        known = _known(self.readings[eval_id])
        return [(each.value or 0.0, each.attempt, each.reason) for each in known if each.attempt]

    def unknown(self) -> list[str]:
        """The eval of each attempt that passed or failed, and yet has no value."""
        return [
            eval_id
            for eval_id, readings in self.readings.items()
            for each in readings
            if each.value is None and each.verdict in GRADED
        ]


@attrs.frozen(kw_only=True, eq=False)
class Pairs:
    """A base and a candidate, and the `differences` of each eval that is one test on both sides.

    The `changed` evals are not, for the parts in `test_changes`. `changes` has all that differ.
    Where a plugin gave the values, `as_graded` has the attempts' own.
    """

    base: Arm
    candidate: Arm
    differences: Mapping[str, Views[float | None]]
    changed: Sequence[str]
    changes: Sequence[Change]
    test_changes: Collection[str]
    as_graded: "Pairs | None" = None

    @classmethod
    def of(cls, base: Arm, candidate: Arm, metric: Metric, *, trusts_old_grades: bool) -> "Pairs":
        old, new = (arm.stamped(trusts_old_grades=trusts_old_grades) for arm in (base, candidate))
        reader = reader_of_attempt(base.run.attempts[0]) if old else None
        stamps = reader and Differences(reader, ignores_grades=metric.is_head_to_head)
        differences, changed, test_changes = {}, [], set()
        changes: dict[str, Change] = {}
        for id in (id for id in base.readings if id in candidate.readings):
            found = stamps.between(row_of(old[id]), row_of(new[id])) if stamps else ()
            changes |= {each.change.part: each.change for each in found}
            if parts := [each.change.part for each in found if each.is_in_the_test]:
                changed.append(id)
                test_changes.update(parts)
            else:
                differences[id] = differences_of(base.readings[id], candidate.readings[id])
        return cls(
            base=base,
            candidate=candidate,
            differences=differences,
            changed=changed,
            changes=list(changes.values()),
            test_changes=test_changes,
        )

    def evaded(self) -> int:
        """How many results of the base the candidate has no answer to, though it is not missing."""
        if self.as_graded:
            return self.as_graded.evaded() + len(self.candidate.unknown())
        valued = {id for id in self.base.readings if self.base.value(id) is not None}
        dropped = valued - {slot.eval_id for slot in self.candidate.run.slots}
        unknown = [id for id in self.candidate.unknown() if id in valued]
        by_base, by_candidate = (
            [id for id in valued for r in arm.readings.get(id, ()) if r.verdict == "skipped"]
            for arm in (self.base, self.candidate)
        )
        wholly_skipped = {id for id in by_candidate if self.candidate.value(id) is None}
        skipped = max(len(wholly_skipped), len(by_candidate) - len(by_base))
        return len(dropped) + len(unknown) + skipped


def differences_of(old: Sequence[Reading], new: Sequence[Reading]) -> Views[float | None]:
    """One eval's mean for the candidate less that for the base. None where a side has no value."""
    if len(old) == len(new) and all(map(_is_usual, (*old, *new))):
        plain = _gap(old, new)
        return Views(plain, plain, plain, plain)
    return Views(*(_gap(*sides) for sides in views_of(old, new)))


def views_of(old: Sequence[Reading], new: Sequence[Reading]) -> Views[list[list[Reading]]]:
    """The base's and the candidate's readings that count in each view."""
    before, after = _known(old), _known(new)
    whole = [[each for each in side if each.is_in_a_whole_round] for side in (before, after)]
    count = min(map(len, whole))
    graded = [[each for each in side if each.verdict != "errored"] for side in (before, after)]
    valued = [[each for each in side if each.value is not None] for side in (old, new)]
    is_skipped_by_all = not (before or after or any(each.value for each in (*old, *new)))
    return Views(
        plain=[before, after],
        even=[side[:count] for side in whole],
        without_errored=graded,
        with_skipped=[[], []] if is_skipped_by_all else valued,
    )


def _counted(attempt: Attempt, since: float, metric: Metric) -> Attempt:
    """A report's own prices do not reach an earlier try, and two price lists must not be mixed."""
    counted = counted_for(attempt, since)
    is_mixed = counted is not attempt and metric.unit == "usd" and attempt.cost.source == "report"
    return with_cost(counted, UNKNOWN_COST) if is_mixed else counted


def _is_usual(reading: Reading) -> bool:
    return reading.is_in_a_whole_round and reading.verdict in GRADED and reading.value is not None


def _known(readings: Sequence[Reading]) -> list[Reading]:
    return [each for each in readings if each.value is not None and each.verdict != "skipped"]


def _mean(readings: Sequence[Reading]) -> float | None:
    return math.fsum([each.value or 0.0 for each in readings]) / len(readings) if readings else None


def _gap(old: Sequence[Reading], new: Sequence[Reading]) -> float | None:
    before, after = _mean(old), _mean(new)
    if before is None or after is None:
        return None
    return 0.0 if math.isclose(before, after, abs_tol=1e-15) else after - before
