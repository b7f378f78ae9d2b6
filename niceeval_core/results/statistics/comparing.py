"""Comparing runs: choosing the tries that count and the test that fits, and applying it."""

import itertools
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

import attrs

from niceeval_core.model.runs import RunInfo
from niceeval_core.planning.pairing import random_order
from niceeval_core.results.runs import Run, counted_for, is_named, start_of_sample, tries_of
from niceeval_core.results.statistics import sign_flips
from niceeval_core.results.statistics.comparison import Comparison, net_mean
from niceeval_core.results.statistics.metrics import PASS, Metric
from niceeval_core.results.statistics.pairs import Arm, Pairs, Views
from niceeval_core.results.statistics.sequential import SequentialTest
from niceeval_core.results.tries import rerun_for


def compare(base: Run, candidate: Run, metric: Metric = PASS) -> Comparison:
    return compare_pooled([(base, candidate)], metric)


def compare_pooled(cells: Sequence[tuple[Run, Run]], metric: Metric) -> Comparison:
    """One test for several pairs of runs. The unit is still the eval, however many have it."""
    starts = {run: start_of_sample(run) for cell in cells for run in cell}
    result = _tested([_pairs(*cell, metric, starts) for cell in cells], metric)
    first_starts = {
        run: first
        for cell in cells
        for run, other in (cell, cell[::-1])
        if starts[run] and (first := _first_start(run, other)) < starts[run]
        if _counts_other_tries(run, first, starts[run])
    }
    if not first_starts:
        return result
    first_sample = _tested([_pairs(*cell, metric, starts | first_starts) for cell in cells], metric)
    return attrs.evolve(result, first_sample=first_sample)


def _counts_other_tries(run: Run, one_start: float, other_start: float) -> bool:
    return any(
        counted_for(attempt, one_start).locator != counted_for(attempt, other_start).locator
        for attempt in run.attempts
    )


def _first_start(run: Run, other: Run) -> float:
    """From when a run's earlier tries could have been the ones to count."""
    if is_named(run) and is_named(other):
        return math.inf
    if any(rerun_for(tries_of(each)[-1].turns) == "unversioned-agent" for each in run.attempts):
        return math.inf  # They may be another agent's.
    if run.experiment_id == other.experiment_id:
        ended = max((attempt.started_at for attempt in other.attempts), default=0.0)
        return math.nextafter(ended, math.inf)  # They are not the other side's own.
    return 0.0


def _pairs(base: Run, candidate: Run, metric: Metric, starts: Mapping[Run, float]) -> Pairs:
    def arm(run: Run, other: Run) -> Arm:
        # What was spared for one comparison is missing from any other.
        may_be_spared = not run.info or run.info.paired_with in (None, other.experiment_id)
        return Arm.of(run, metric, starts[run], may_be_spared=may_be_spared)

    return Pairs.of(arm(base, candidate), arm(candidate, base))


def _tested(cells: Sequence[Pairs], metric: Metric) -> Comparison:
    if metric == PASS and len(cells) == 1 and (found := _tested_in_sequence(cells[0])):
        return found
    differences = _pooled(cells)
    samples = [tuple(view.values()) for view in differences]
    tests = {sample: sign_flips.sign_flip_test(sample) for sample in set(samples)}
    signs = {_sign(net_mean(sample)) if sample else 0 for sample in tests}
    return Comparison(
        metric=metric,
        cells=cells,
        differences=differences,
        p_values=Views(*(tests[sample].p_value for sample in samples)),
        sign=signs.pop() if len(signs) == 1 else 0,
        is_exact=all(test.is_exact for test in tests.values()),
    )


def _tested_in_sequence(cell: Pairs) -> Comparison | None:
    """As `--until-decided` did, if that made these results and they are of its very evals."""
    runs = cell.base.run, cell.candidate.run
    if (info := _paired_info(*runs) or _paired_info(*runs[::-1])) is None:
        return None
    in_both = set.intersection(*({slot.eval_id for slot in run.slots} for run in runs))
    if not cell.differences.keys() <= set(info.eval_ids) <= in_both:
        return None

    def is_whole(id: str) -> bool:
        arms = (cell.base, cell.candidate)
        return all(len(arm.readings.get(id, ())) >= info.attempts for arm in arms)

    order = random_order(info.eval_ids, (run.experiment_id for run in runs))
    test = SequentialTest(len(order), info.attempts)
    for id in itertools.takewhile(is_whole, order):
        test.add(cell.differences.get(id))
    return Comparison(
        metric=PASS,
        cells=[cell],
        differences=_pooled([cell], set(order[: test.evals])),
        p_values=test.p_values,
        sign=test.sign,
        is_exact=True,
        sequential=test,
        unreached=order[test.evals :],
    )


def _paired_info(run: Run, other: Run) -> RunInfo | None:
    return run.info if run.info and run.info.paired_with == other.experiment_id else None


def _pooled(cells: Sequence[Pairs], only: set[str] | None = None) -> Views[Mapping[str, float]]:
    """In each view, each eval's mean difference over the cells that have one."""

    def of_view(view: int) -> dict[str, float]:
        found: defaultdict[str, list[float]] = defaultdict(list)
        for cell in cells:
            for id, views in cell.differences.items():
                if (difference := views[view]) is not None and (only is None or id in only):
                    found[id].append(difference)
        return {id: each[0] if len(each) == 1 else net_mean(each) for id, each in found.items()}

    return Views(*map(of_view, range(len(Views._fields))))


def _sign(value: float) -> int:
    return (value > 0) - (value < 0)
