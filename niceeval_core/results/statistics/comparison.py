"""A comparison: whether a candidate is better than a base, and the figures behind that."""

import functools
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import NormalDist
from typing import Literal, NamedTuple, TypeAlias

import attrs

from niceeval_core.model.identity import Change
from niceeval_core.model.runs import Conclusion
from niceeval_core.results.chains import by_unit
from niceeval_core.results.runs import Attempt
from niceeval_core.results.statistics import sign_flips
from niceeval_core.results.statistics.corrections import Correction
from niceeval_core.results.statistics.metrics import Metric
from niceeval_core.results.statistics.pairs import Arm, Pairs, Views
from niceeval_core.results.statistics.sequential import SequentialTest
from niceeval_core.results.statistics.sign_flips import LEVEL
from niceeval_core.results.statistics.totals import effective_count, mean, mean_interval, weighted

Doubt: TypeAlias = Literal["errors", "skips", "uneven", "earlier-sample", "several"]


class Flip(NamedTuple):
    """An eval that differs, with the attempt from each side that shows it most plainly."""

    eval_id: str
    is_win: bool
    base: float
    candidate: float
    base_attempt: Attempt
    candidate_attempt: Attempt
    reason: str | None = None

    @property
    def worse_attempt(self) -> Attempt:
        return self.base_attempt if self.is_win else self.candidate_attempt


@attrs.frozen(kw_only=True, slots=False, eq=False)
class Comparison:
    """A candidate against a base on one metric, and the figures behind the verdict.

    `cells` has one base and candidate, or those of each cell of a grid. An eval's `differences`
    (candidate less base) are its means over the cells. A win is an eval on which the candidate is
    better. `sign` is that of the difference if every view has it, and else 0. `chains` names the
    chain of each eval that either side ran in one.

    `sequential` is the test of `--until-decided`, where that made the results, and `unreached`
    the evals that it did not get to. `first_sample` is the comparison of the very first tries,
    where a side has since been run again in full. `corrected_p_value` allows for the other
    candidates that were tried.

    `plugin` names what gave the values or the `corrections`, and any `objections` that fail a gate.
    Its `remarks` are the plain view's correction, or else have no figure of their own.
    """

    metric: Metric
    cells: Sequence[Pairs]
    differences: Views[Mapping[str, float]]
    p_values: Views[float]
    sign: int
    is_exact: bool
    chains: Mapping[str, str] = attrs.field(factory=dict)
    sequential: SequentialTest | None = None
    unreached: Sequence[str] = ()
    first_sample: "Comparison | None" = None
    corrected_p_value: float | None = None
    plugin: str | None = None
    corrections: Views[Correction] | None = None
    remarks: Correction = attrs.field(factory=Correction)
    objections: Mapping[str, str] = attrs.field(factory=dict)

    @property
    def bases(self) -> list[Arm]:
        return [cell.base for cell in self.cells]

    @property
    def candidates(self) -> list[Arm]:
        return [cell.candidate for cell in self.cells]

    @property
    def paired(self) -> Mapping[str, float]:
        return self.differences.plain

    @functools.cached_property
    def units(self) -> list[list[float]]:
        """The differences of each independent unit: a chain, or an eval that is in none."""
        return by_unit(self.paired, self.chains)

    @property
    def is_chained(self) -> bool:
        return len(self.units) < len(self.paired)

    @property
    def was_cut_short(self) -> bool:
        """Whether `--until-decided` spared some of its evals."""
        runs = [arm.run for arm in (*self.bases, *self.candidates)]
        was_spared = any(run.info and run.info.paired_with and run.empty_slots for run in runs)
        return was_spared or bool(self.unreached)

    @property
    def p_value(self) -> float:
        """The largest of the views that count errored attempts."""
        return max(self.p_values.plain, self.p_values.even, self.p_values.with_skipped)

    @property
    def deciding_p_value(self) -> float:
        return self.corrected_p_value or max(self.p_values)

    @property
    def verdict(self) -> Conclusion:
        if not self.sign or self.deciding_p_value >= LEVEL:
            return "inconclusive"
        if self.sign != self.metric.sign:
            return "worse"
        is_bought = self.first_sample and self.first_sample.verdict != "better"
        return "inconclusive" if is_bought else "better"

    @property
    def doubt(self) -> Doubt | None:
        """Why it is inconclusive, if that is something other than chance."""
        if self.verdict != "inconclusive":
            return None
        if self.paired and not self.differences.without_errored:
            return "errors"
        plain, even, without_errored, with_skipped = (p < LEVEL for p in self.p_values)
        if not (plain or without_errored):
            return None
        if self.sign and max(self.p_values) < LEVEL:
            return "several" if self.deciding_p_value >= LEVEL else "earlier-sample"
        if plain and without_errored and not with_skipped:
            return "skips"
        if plain and without_errored and not even:
            return "uneven"
        return "errors" if self.differences.without_errored != self.paired else "skips"

    @functools.cached_property
    def values(self) -> Mapping[str, tuple[float, float]]:
        """The base's and the candidate's value for each paired eval."""
        sides: defaultdict[str, list[tuple[float, float]]] = defaultdict(list)
        for cell in self.cells:
            for id in filter(self.paired.__contains__, cell.differences):
                before, after = cell.base.value(id), cell.candidate.value(id)
                if before is not None and after is not None:
                    sides[id].append((before, after))
        return {id: _means_of(pairs) for id, pairs in sides.items()}

    @functools.cached_property
    def means(self) -> tuple[float, float] | tuple[None, None]:
        """The base's mean and the candidate's, over the paired evals."""
        if self.corrections:
            return self.remarks.means or (None, None)
        return _means_of(list(self.values.values())) if self.values else (None, None)

    @functools.cached_property
    def difference(self) -> float | None:
        if self.corrections:
            return self.remarks.difference
        return net_mean(list(self.paired.values())) if self.paired else None

    @functools.cached_property
    def wins(self) -> int:
        return sum([each * self.metric.sign > 0 for each in self.paired.values()])

    @functools.cached_property
    def losses(self) -> int:
        return sum([each * self.metric.sign < 0 for each in self.paired.values()])

    @property
    def ties(self) -> int:
        return len(self.paired) - self.wins - self.losses

    @functools.cached_property
    def changed(self) -> list[str]:
        """The evals that are no pair, since their case or their grading differs."""
        return sorted({id for cell in self.cells for id in cell.changed})

    @functools.cached_property
    def unmatched(self) -> list[str]:
        """The evals that are no pair, for that or for lack of a value."""
        slots = (slot for arm in (*self.bases, *self.candidates) for slot in arm.run.slots)
        return sorted({slot.eval_id for slot in slots}.difference(self.paired, self.unreached))

    @property
    def changes(self) -> list[Change]:
        """The parts of the identity, and the files, in which the sides differ."""
        found = {change.part: change for cell in self.cells for change in cell.changes}
        return [found[part] for part in sorted(found)]

    @functools.cached_property
    def interval(self) -> tuple[float, float] | None:
        """The difference's 95% interval. It holds 0 exactly when the verdict is inconclusive."""
        is_a_rate = self.metric.is_a_rate
        if self.corrections or self.remarks.obstacle:
            interval = self.remarks.interval(1 - LEVEL)
        else:
            end = math.sqrt(self._imbalance)
            interval = mean_interval(weighted(self.units), (-end, end) if is_a_rate else None)
        if interval is None:
            return None
        low, high = (max(interval[0], -1.0), min(interval[1], 1.0)) if is_a_rate else interval
        if self.verdict == "inconclusive":
            return min(low, 0.0), max(high, 0.0)
        if low <= 0 <= high:
            # The end that a normal estimate with this p-value would have.
            z = NormalDist().inv_cdf
            ratio = z(LEVEL / 2) / z(max(self.deciding_p_value, 1e-30) / 2)
            near = (self.difference or 0.0) * (1 - ratio)
            return (near, high) if near > 0 else (low, near)
        return low, high

    @functools.cached_property
    def units_needed(self) -> int | None:
        """About how many units would decide it, counting those that there are."""
        is_moot = self.corrections or self.remarks.obstacle or self.verdict != "inconclusive"
        if is_moot or self.doubt in ("earlier-sample", "several"):
            return None
        weakest = by_unit(self.differences[self.p_values.index(max(self.p_values))], self.chains)
        needed = sign_flips.evals_to_decide(net_sums(weakest))
        return needed and needed + max(0, len(self.units) - len(weakest))

    @property
    def evals_needed(self) -> int | None:
        """The evals in `units_needed`, if further units are as large as these."""
        if (needed := self.units_needed) is None or not self.is_chained:
            return needed
        return math.ceil(needed * len(self.paired) / len(self.units))

    @functools.cached_property
    def detectable(self) -> float | None:
        """The smallest change for the worse that these evals would show four times in five."""
        if self.corrections:
            return None
        step = 0.0  # How far an eval falls when it does. Times and costs all move a little.
        if self.metric.is_a_rate:
            step = 1.0
        elif self.metric.name == "score":
            step = abs(self.means[0] or 0.0)
        shift = sign_flips.detectable_shift(weighted(self.units), step * self._imbalance)
        return None if step and (shift or 0.0) > step else shift

    @property
    def _imbalance(self) -> float:
        """The factor by which units of unequal sizes raise the variance."""
        return len(self.units) / effective_count(self.units) if self.is_chained else 1.0

    def flips(self) -> list[Flip]:
        """The evals that differ: losses first, and the largest first."""
        flips = []
        for id, change in self.paired.items():
            if change:
                # Of a grid, the cell in which this eval moved the most.
                having = (each for each in self.cells if id in each.differences)
                moves = {each: (each.differences[id].plain or 0) * change for each in having}
                cell = max(moves, key=moves.__getitem__)
                of_base, of_candidate = (min, max) if change > 0 else (max, min)
                old = of_base(cell.base.measured(id), key=lambda each: each[0])[1]
                new = of_candidate(cell.candidate.measured(id), key=lambda each: each[0])[1:]
                flips.append(Flip(id, change * self.metric.sign > 0, *self.values[id], old, *new))
        return sorted(flips, key=lambda flip: (flip.is_win, -abs(flip.candidate - flip.base)))


def net_mean(differences: Sequence[float]) -> float:
    """The mean, and exactly 0 where they cancel, as thirds do not quite in floats."""
    net = math.fsum(differences)
    return 0.0 if abs(net) <= 1e-12 * math.fsum(map(abs, differences)) else net / len(differences)


def net_sums(units: Iterable[Sequence[float]]) -> list[float]:
    return [unit[0] if len(unit) == 1 else net_mean(unit) * len(unit) for unit in units]


def _means_of(pairs: Iterable[tuple[float, float]]) -> tuple[float, float]:
    before, after = (mean(side) or 0.0 for side in zip(*pairs, strict=True))
    return before, after
