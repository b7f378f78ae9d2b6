"""The comparison of a candidate with a base, paired by eval, and the gate that CI puts on it."""

import functools
import math
import operator
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import NormalDist
from typing import Literal, NamedTuple, TypeAlias

import attrs

from niceeval_core.i18n import _, ngettext
from niceeval_core.model.identity import Change, Identity
from niceeval_core.planning.reuse import differences as identity_differences
from niceeval_core.results.runs import Attempt, Run
from niceeval_core.results.statistics import sign_flips
from niceeval_core.results.statistics.totals import fair_sample, mean, mean_interval, means_by_eval
from niceeval_core.results.warnings import SelectionWarning

Metric: TypeAlias = Literal["pass", "score", "cost", "duration"]
Conclusion: TypeAlias = Literal["better", "worse", "inconclusive"]
_MOST_IDENTITIES = 200
_value = operator.itemgetter(1)


@attrs.frozen(kw_only=True, slots=False)
class Arm:
    """One side of a comparison: the base, or the candidate.

    `values` has each eval's mean; `clean` has it without the errored attempts. `unknown` are the
    attempts that did not error and yet have no value.
    """

    run: Run
    measured: Sequence[tuple[Attempt, float]]
    values: Mapping[str, float]
    clean: Mapping[str, float]
    unknown: Sequence[Attempt]
    errored: int
    missing: int

    @functools.cached_property
    def by_eval(self) -> Mapping[str, Sequence[tuple[Attempt, float]]]:
        groups = defaultdict(list)
        for each in self.measured:
            groups[each[0].eval_id].append(each)
        return groups


class Flip(NamedTuple):
    """An eval that differs, with the attempt from each side that shows it most plainly."""

    eval_id: str
    is_win: bool
    base: float
    candidate: float
    base_attempt: Attempt
    candidate_attempt: Attempt


@attrs.frozen(kw_only=True)
class Comparison:
    """Whether a candidate is better than a base on one metric, and the figures behind that.

    Means and `difference` (candidate less base) are over the `paired` evals. A win is an eval on
    which the candidate is better: for cost and duration, lower. `evals_needed` counts those already
    there. `detectable` is the smallest change for the worse that these evals would show four times
    in five. `is_uneven`: some eval has more attempts on one side, so `p_value` is the larger of
    those from all attempts and from equal numbers.
    """

    metric: Metric
    base: Arm
    candidate: Arm
    paired: Sequence[str]
    unmatched: Sequence[str]
    base_mean: float | None
    candidate_mean: float | None
    verdict: Conclusion
    difference: float | None
    interval: tuple[float, float] | None
    p_value: float
    p_value_without_errored: float
    is_exact: bool
    is_uneven: bool
    wins: int
    losses: int
    ties: int
    evals_needed: int | None
    detectable: float | None

    @property
    def hinges_on_errors(self) -> bool:
        lower = min(self.p_value, self.p_value_without_errored)
        return self.verdict == "inconclusive" and lower < sign_flips.LEVEL

    def flips(self) -> list[Flip]:
        """Losses first, and the largest first."""
        flips = []
        for id in self.paired:
            before, after = self.base.values[id], self.candidate.values[id]
            if change := _change(before, after):
                of_base, of_candidate = (min, max) if change > 0 else (max, min)
                old = of_base(self.base.by_eval[id], key=_value)[0]
                new = of_candidate(self.candidate.by_eval[id], key=_value)[0]
                flips.append(
                    Flip(id, change * _better_sign(self.metric) > 0, before, after, old, new)
                )
        return sorted(flips, key=lambda flip: (flip.is_win, -abs(flip.candidate - flip.base)))

    def changes(self) -> list[Change]:
        """The parts of the identity that differ, in an even sample of the paired evals."""
        found: dict[str, Change] = {}
        for id in self.paired[:: 1 + len(self.paired) // _MOST_IDENTITIES]:
            old, new = (arm.by_eval[id][0][0].identity() for arm in (self.base, self.candidate))
            if old and new:
                for change in identity_differences(Identity(parts=old), Identity(parts=new)):
                    sides = [_("present") if change.part in side else None for side in (old, new)]
                    if None in sides and not (change.before or change.after):
                        change = Change(change.part, *sides)
                    found.setdefault(change.part, change)
        return [found[part] for part in sorted(found)]


def compare(base: Run, candidate: Run, metric: Metric = "pass") -> Comparison:
    old, new = _arm(base, metric), _arm(candidate, metric)
    paired = [id for id in old.values if id in new.values]
    differences, clean = _differences(old.values, new.values), _differences(old.clean, new.clean)
    even = _even_differences(old, new)
    views = [tuple(each) for each in (differences, even or differences, clean)]
    tests = {view: sign_flips.sign_flip_test(view) for view in dict.fromkeys(views)}
    full_p, even_p, clean_p = (tests[view].p_value for view in views)
    p_value, difference = max(full_p, even_p, clean_p), mean(differences)
    verdict: Conclusion = "inconclusive"
    needed = None
    is_one_way = difference and all(difference * math.fsum(view) > 0 for view in tests)
    if difference and is_one_way and p_value < sign_flips.LEVEL:
        verdict = "better" if difference * _better_sign(metric) > 0 else "worse"
    else:
        weakest = max(tests, key=lambda view: tests[view].p_value)
        if needed := sign_flips.evals_to_decide(weakest):
            needed += len(paired) - len(weakest)
    base_mean = mean([old.values[id] for id in paired])
    step = {"pass": 1.0, "score": abs(base_mean or 0.0)}.get(metric, 0.0)
    detectable = sign_flips.detectable_shift(differences, step)
    wins = sum(each * _better_sign(metric) > 0 for each in differences)
    ties = differences.count(0.0)
    return Comparison(
        metric=metric,
        base=old,
        candidate=new,
        paired=paired,
        unmatched=sorted({s.eval_id for s in (*base.slots, *candidate.slots)}.difference(paired)),
        base_mean=base_mean,
        candidate_mean=mean([new.values[id] for id in paired]),
        verdict=verdict,
        difference=difference,
        interval=_interval(differences, metric, None if verdict == "inconclusive" else p_value),
        p_value=max(full_p, even_p),
        p_value_without_errored=clean_p,
        is_exact=all(test.is_exact for test in tests.values()),
        is_uneven=even is not None,
        wins=wins,
        losses=len(paired) - wins - ties,
        ties=ties,
        evals_needed=needed,
        detectable=None if step and (detectable or 0.0) > step else detectable,
    )


def _arm(run: Run, metric: Metric) -> Arm:
    readings = [(attempt, _measure(attempt, metric)) for attempt in fair_sample(run)]
    measured = [(attempt, value) for attempt, value in readings if value is not None]
    errored = sum(attempt.verdict == "errored" for attempt in run.attempts)
    values = _means(measured)
    return Arm(
        run=run,
        measured=measured,
        values=values,
        clean=_means(m for m in measured if m[0].verdict != "errored") if errored else values,
        unknown=[a for a, value in readings if value is None and a.verdict != "errored"],
        errored=errored,
        missing=sum(slot.reason != "spared" for slot in run.empty_slots),
    )


def _measure(attempt: Attempt, metric: Metric) -> float | None:
    if metric == "pass":
        return float(attempt.verdict == "passed")
    if metric == "score":
        return attempt.score
    if metric == "duration":
        return attempt.duration_seconds
    return None if (cost := attempt.full_cost).partial else cost.usd


def _means(measured: Iterable[tuple[Attempt, float]]) -> dict[str, float]:
    return means_by_eval([(attempt.eval_id, value) for attempt, value in measured])


def _better_sign(metric: Metric) -> int:
    return -1 if metric in ("cost", "duration") else 1


def _change(before: float, after: float) -> float:
    return 0.0 if math.isclose(before, after, abs_tol=1e-15) else after - before


def _differences(old: Mapping[str, float], new: Mapping[str, float]) -> list[float]:
    return [_change(value, new[id]) for id, value in old.items() if id in new]


def _even_differences(old: Arm, new: Arm) -> list[float] | None:
    """From as many attempts on one side as on the other; None if that is all of them.

    One attempt of an agent that mostly passes usually beats the mean of ten of its own, so with
    unequal numbers the two signs are not equally likely.
    """
    pairs = [(each, new.by_eval[id]) for id, each in old.by_eval.items() if id in new.by_eval]
    if all(len(before) == len(after) for before, after in pairs):
        return None
    differences = []
    for pair in pairs:
        count = min(map(len, pair))
        before, after = (math.fsum(map(_value, side[:count])) / count for side in pair)
        differences.append(_change(before, after))
    return differences


def _interval(
    differences: Sequence[float], metric: Metric, deciding_p: float | None
) -> tuple[float, float] | None:
    """It holds 0 exactly when there is no `deciding_p`, and so agrees with the verdict."""
    interval = mean_interval(differences, (-1.0, 1.0) if metric == "pass" else None)
    if interval is None:
        return None
    low, high = interval
    if metric == "pass":
        low, high = max(low, -1.0), min(high, 1.0)
    if deciding_p is None:
        return min(low, 0.0), max(high, 0.0)
    if low <= 0 <= high:
        # The end that a normal estimate with this p-value would have.
        z = NormalDist().inv_cdf
        ratio = z(sign_flips.LEVEL / 2) / z(max(deciding_p, 1e-30) / 2)
        near = math.fsum(differences) / len(differences) * (1 - ratio)
        return (near, high) if near > 0 else (low, near)
    return low, high


def objections(
    comparison: Comparison,
    warnings: Sequence[SelectionWarning],
    *,
    require_better: bool,
    max_errored: int,
) -> Iterator[tuple[str, str]]:
    """Each reason for `compare --gate` to fail a CI job, as a code and a message."""
    base, candidate = comparison.base, comparison.candidate
    if comparison.verdict == "worse":
        yield "worse", _("the candidate is worse")
    elif require_better and comparison.verdict != "better":
        yield "not-better", _("the candidate is not shown to be better")

    # Otherwise a candidate could pass by leaving out the evals that it fails.
    dropped = base.values.keys() - {slot.eval_id for slot in candidate.run.slots}
    unknown = [attempt for attempt in candidate.unknown if attempt.eval_id in base.values]
    if count := base.missing + candidate.missing + len(dropped) + len(unknown):
        message = ngettext("{count:,} result is missing", "{count:,} results are missing", count)
        yield "missing-results", message.format(count=count)
    elif not comparison.paired:
        yield "missing-results", _("no eval has a result on both sides")

    if (count := candidate.errored) > max_errored:
        message = ngettext(
            "{count:,} attempt of the candidate errored, and --max-errored is {most}",
            "{count:,} attempts of the candidate errored, and --max-errored is {most}",
            count,
        )
        yield "too-many-errored", message.format(count=count, most=max_errored)
    if any(warning.code == "project-unreadable" for warning in warnings):
        yield "project-unreadable", _("the project did not load, so the results may be stale")
