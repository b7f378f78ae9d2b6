"""The promises of the statistics, on agents whose true rates are known. `-s` prints the figures."""

import functools
import itertools
import random

import numpy as np
import pytest

from niceeval_core.results.statistics.comparing import compare
from niceeval_core.results.statistics.sign_flips import sign_flip_test
from niceeval_core.results.statistics.totals import rate_interval, summarize
from support.arms import arm, chances, played, share

interval_of = functools.cache(rate_interval)


def holds(interval, truth):
    return interval[0] <= truth <= interval[1]


@pytest.mark.parametrize("evals", [5, 10, 30, 200])
def test_the_interval_of_a_rate_covers_the_truth(evals):
    generator, coverages = np.random.default_rng(evals), []
    grid = itertools.product([0.02, 0.2, 0.5, 0.9], [0.1, 0.5, 0.9], [1, 3, 10])
    for rate, correlation, attempts in grid:
        size = 1 / correlation - 1
        own = generator.beta(rate * size, (1 - rate) * size, (1_000, evals))
        seen = generator.binomial(attempts, own).sum(axis=1) / (attempts * evals)
        coverages.append(np.mean([holds(interval_of(r, evals), rate) for r in seen.tolist()]))

    assert share(f"{evals} evals, lowest coverage", [min(coverages)]) >= 0.93


def test_a_runs_interval_is_the_one_that_was_simulated():
    assert summarize(arm(["PPF", "FFF", "PEP"])).interval == pytest.approx(rate_interval(4 / 9, 3))


@pytest.mark.parametrize(
    ("evals", "attempts"),
    [(5, (3, 3)), (10, (3, 3)), (30, (1, 1)), (30, (3, 3)), (30, (1, 10)), (200, (3, 3))],
)
def test_identical_agents_are_seldom_called_different(evals, attempts):
    generator = random.Random(0)

    def differ():
        own = chances(generator, evals, rate=0.8, correlation=0.3)
        return compare(*(played(generator, own, n) for n in attempts)).verdict != "inconclusive"

    assert share(f"{evals} evals {attempts}, different", (differ() for _ in range(1_000))) <= 0.05


def test_of_all_the_ways_that_equal_costs_could_fall_at_most_one_in_twenty_decides():
    sizes = [random.Random(seed).lognormvariate(0, 1) for seed in range(10)]
    ways = itertools.product(*((size, -size) for size in sizes))

    assert (
        0.04 < share("costs, different", (sign_flip_test(w).p_value < 0.05 for w in ways)) <= 0.05
    )


@pytest.mark.parametrize("evals", [5, 10, 30, 200])
def test_the_interval_of_a_difference_covers_the_truth_and_agrees_with_the_verdict(evals):
    generator = random.Random(0)

    def covers():
        own = chances(generator, evals, rate=0.6, correlation=0.5)
        # The change breaks a quarter of the evals outright.
        broken = [chance * (generator.random() > 0.25) for chance in own]
        result = compare(played(generator, own, 3), played(generator, broken, 3))
        assert holds(result.interval, 0) == (result.verdict == "inconclusive")
        return holds(result.interval, -0.15)

    assert share(f"{evals} evals, difference covered", (covers() for _ in range(500))) >= 0.93


def test_as_many_evals_as_it_asks_for_usually_decide():
    seen = [*["FP"] * 4, "PF", *["PP"] * 31]
    generator = random.Random(0)

    def compared(pairs):
        return compare(*map(arm, zip(*pairs, strict=True)))

    needed = compared(seen).evals_needed
    verdicts = (compared(generator.choices(seen, k=needed)).verdict for _ in range(500))

    assert 0.72 < share(f"{needed} evals, decided", (v == "better" for v in verdicts)) < 0.9


def test_the_smallest_detectable_drop_is_usually_detected():
    generator, base = random.Random(0), arm("P" * 50)
    drop = compare(base, base).detectable
    verdicts = (compare(base, played(generator, [1 - drop] * 50, 1)).verdict for _ in range(500))

    assert 0.72 < share(f"drop of {drop:.0%}, detected", (v == "worse" for v in verdicts)) < 0.92
