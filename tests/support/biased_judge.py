"""Simulated comparisons under a judge that errs, with synthetic labels that tell the truth.

As a script, it measures the grid that docs/statistics.md reports, which takes some minutes.
"""

import itertools
import random
from collections import Counter
from typing import NamedTuple

from niceeval_core.results.statistics.sign_flips import sign_flip_test
from niceeval_judge.correction.estimate import Eval, Outcome, estimate

# For each side: the share of bad work that the judge passes, and of good work that it fails.
LENIENT = ((0.10, 0.0), (0.35, 0.0))
ERRING_BOTH_WAYS = ((0.10, 0.20), (0.35, 0.05))
BLIND_TO_ONE_SIDE = ((0.0, 0.0), (0.20, 0.0))
ACCURATE = ((0.02, 0.02), (0.05, 0.02))


class Setting(NamedTuple):
    """`labels` counts both sides', and None is all. `alike` is the chance that an attempt has its
    eval's luck and not its own, with the task and with the judge. A chain's evals share theirs."""

    evals: int = 100
    labels: int | None = 30
    rates: tuple[float, float] = (0.5, 0.5)
    attempts: int = 1
    alike: float = 0.5
    judge: tuple = LENIENT
    in_pairs: bool = True
    chain: int = 1

    @property
    def truth(self):
        return self.rates[1] - self.rates[0]


def draw(setting, rng):
    slots = setting.evals * setting.attempts
    count = slots if setting.labels is None else min(slots, setting.labels // 2)
    first = set(rng.sample(range(slots), count))
    drawn = first, first if setting.in_pairs else set(rng.sample(range(slots), count))
    evals = []
    for number in range(setting.evals):
        if number % setting.chain == 0:
            with_the_task, with_the_judge = rng.random(), rng.random()
        sides = [], []
        for side, rate, (lenient, harsh), labelled in zip(
            sides, setting.rates, setting.judge, drawn, strict=True
        ):
            for slot in range(number * setting.attempts, (number + 1) * setting.attempts):
                is_good = (with_the_task if rng.random() < setting.alike else rng.random()) < rate
                luck = with_the_judge if rng.random() < setting.alike else rng.random()
                passes = luck >= harsh if is_good else luck < lenient
                side.append(Outcome(float(passes), float(is_good) if slot in labelled else None))
        evals.append(Eval(str(number // setting.chain), *sides))
    return evals


def measure(setting, trials, *, with_rivals=False):
    """How often the sides are called `different`, the interval `covers` the truth, and the
    one-sided bound of `no-worse` is `too_high`. The rivals are `judge_alone` and `labels_alone`."""
    rng, counts = random.Random(repr(setting)), Counter()
    for _trial in range(trials):
        evals = draw(setting, rng)
        found = estimate(evals).uncertainty
        low, high = found.interval()
        counts["different"] += found.p_value < 0.05
        counts["covers"] += low <= setting.truth <= high
        counts["too_high"] += found.interval(0.9)[0] > setting.truth
        if with_rivals:
            counts["judge_alone"] += _differ(evals, lambda each: each.graded)
            counts["labels_alone"] += _differ(evals, lambda each: each.labelled)
    return {name: count / trials for name, count in counts.items()}


def _differ(evals, value):
    """By the test of a plain `compare`, on the attempts that have such a value."""
    differences = []
    for each in evals:
        before, after = ([v for v in map(value, side) if v is not None] for side in each[1:])
        if before and after:
            differences.append(sum(after) / len(after) - sum(before) / len(before))
    return sign_flip_test(differences).p_value < 0.05


def grid():
    """Each design with each pair of rates. The other settings take turns."""
    designs = [
        *((30, attempts, labels) for attempts in (1, 5) for labels in (30, 50, None)),
        *((100, attempts, labels) for attempts in (1, 3) for labels in (30, 60, 120, None)),
        *((1000, 1, labels) for labels in (30, 200)),
    ]
    rates = [(0.1, 0.1), (0.3, 0.3), (0.5, 0.5), (0.9, 0.9), (0.3, 0.55), (0.9, 0.7)]
    judges = [LENIENT, ERRING_BOTH_WAYS, LENIENT, BLIND_TO_ONE_SIDE]
    rng = random.Random(0)
    for (evals, attempts, labels), both in itertools.product(designs, rates):
        alike, in_pairs = rng.choice([0.0, 0.5, 0.9]), rng.random() < 0.75
        yield Setting(evals, labels, both, attempts, alike, rng.choice(judges), in_pairs)


def chained():
    """Ten chains are the fewest that can do with a sample."""
    for evals, rate in itertools.product((40, 120), (0.1, 0.5, 0.9)):
        yield Setting(evals, 60, (rate, rate), alike=0.9, chain=4)


def against_rivals():
    for judge, labels in itertools.product((LENIENT, ACCURATE), (30, 60, 120)):
        for rates in ((0.5, 0.5), (0.5, 0.7)):
            yield Setting(200, labels, rates, judge=judge)


def with_hard_rows_left_blank(trials):
    """How often equal agents are called different if half the judge's errors get no label."""
    rng, different = random.Random(0), 0

    def skipping(outcomes):
        return [
            Outcome(each.graded) if each.labelled != each.graded and rng.random() < 0.5 else each
            for each in outcomes
        ]

    for _trial in range(trials):
        evals = draw(Setting(200, 120), rng)
        found = estimate([Eval(unit, skipping(old), skipping(new)) for unit, old, new in evals])
        different += found.uncertainty.p_value < 0.05
    return different / trials


if __name__ == "__main__":
    for each in (*grid(), *chained()):
        print(each, measure(each, 2000), flush=True)
    for each in against_rivals():
        print(each, measure(each, 2000, with_rivals=True), flush=True)
    print("With hard rows left blank:", with_hard_rows_left_blank(2000))
