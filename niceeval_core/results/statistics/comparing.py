"""Comparing runs: choosing the tries that count and the test that fits, and applying it."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import attrs

from niceeval_core.planning.pairing import random_order
from niceeval_core.results.chains import by_unit, chains_of
from niceeval_core.results.runs import Run
from niceeval_core.results.samples import counted_for, first_sample_start, sample_start
from niceeval_core.results.statistics import sign_flips
from niceeval_core.results.statistics.comparison import Comparison, net_mean, net_sums
from niceeval_core.results.statistics.metrics import PASS, Metric
from niceeval_core.results.statistics.pairs import Arm, Pairs, Views
from niceeval_core.results.statistics.sequential import SequentialTest


def compare(base: Run, candidate: Run, metric: Metric = PASS) -> Comparison:
    return compare_pooled([(base, candidate)], metric)


def compare_pooled(cells: Sequence[tuple[Run, Run]], metric: Metric) -> Comparison:
    """One test for several pairs of runs. An eval or a chain is one unit, however many have it."""
    starts = {run: sample_start(run) for cell in cells for run in cell}
    result = tested([_pairs(*cell, metric, starts) for cell in cells], metric)
    first_starts = {
        run: first
        for cell in cells
        for run, other in (cell, cell[::-1])
        if starts[run] and (first := first_sample_start(run, other)) < starts[run]
        if _counts_other_tries(run, first, starts[run])
    }
    if not first_starts:
        return result
    # These can only take a verdict away, so a grade from before a regrading is better than none.
    earliest = [
        _pairs(*cell, metric, starts | first_starts, trusts_old_grades=True) for cell in cells
    ]
    return attrs.evolve(result, first_sample=tested(earliest, metric))


def _counts_other_tries(run: Run, one_start: float, other_start: float) -> bool:
    return any(
        counted_for(attempt, one_start).locator != counted_for(attempt, other_start).locator
        for attempt in run.attempts
    )


def _pairs(
    base: Run,
    candidate: Run,
    metric: Metric,
    starts: Mapping[Run, float],
    *,
    trusts_old_grades: bool = False,
) -> Pairs:
    def arm(run: Run) -> Arm:
        # What `--until-decided` spared for one comparison is missing from any other.
        may_be_spared = not (run.info and run.info.paired_with) or _ran_in_pairs(base, candidate)
        return Arm.of(run, metric, starts[run], may_be_spared=may_be_spared)

    return Pairs.of(arm(base), arm(candidate), metric, trusts_old_grades=trusts_old_grades)


def _ran_in_pairs(one: Run, other: Run) -> bool:
    """Whether one invocation with `--until-decided` made the two."""
    if one.info is None or other.info is None:
        return False
    is_one_invocation = one.info.invocation_id == other.info.invocation_id
    return is_one_invocation and one.info.paired_with == other.experiment_id


def tested(cells: Sequence[Pairs], metric: Metric) -> Comparison:
    arms = [arm for cell in cells for arm in (cell.base, cell.candidate)]
    chains = chains_of(*([*arm.run.attempts, *(old for old, _new in arm.replaced)] for arm in arms))
    may_have_stopped = metric == PASS and len(cells) == 1 and not chains
    if may_have_stopped and (found := _tested_in_sequence(cells[0])):
        return found
    differences = _pooled(cells)
    samples = [tuple(net_sums(by_unit(view, chains))) for view in differences]
    tests = {sample: sign_flips.sign_flip_test(sample) for sample in set(samples)}
    return Comparison(
        metric=metric,
        cells=cells,
        differences=differences,
        chains=chains,
        p_values=Views(*(tests[sample].p_value for sample in samples)),
        sign=common_sign(net_mean(sample) if sample else 0 for sample in tests),
        is_exact=all(test.is_exact for test in tests.values()),
    )


def _tested_in_sequence(cell: Pairs) -> Comparison | None:
    """As `--until-decided` did, if that made these results and they are of its very evals."""
    runs = cell.base.run, cell.candidate.run
    if (info := runs[0].info) is None or not _ran_in_pairs(*runs):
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
    if test.evals < test.total and all(map(is_whole, order)):
        return None  # With every result at hand, none may be left out.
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


def common_sign(values: Iterable[float]) -> int:
    """The sign that they all have, or else 0."""
    signs = {(value > 0) - (value < 0) for value in values}
    return signs.pop() if len(signs) == 1 else 0
