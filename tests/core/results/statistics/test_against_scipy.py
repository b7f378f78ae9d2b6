import math
import random

import numpy as np
import pytest
from scipy import stats

from niceeval_core.results.statistics.comparing import compare
from niceeval_core.results.statistics.distributions import beta_quantile, t_quantile
from niceeval_core.results.statistics.sign_flips import sign_flip_test
from niceeval_core.results.statistics.totals import (
    mean_interval,
    rate_interval,
    summarize,
)
from support.arms import arm


def scipy_flips(differences, resamples=math.inf):
    options = {"permutation_type": "samples", "n_resamples": resamples, "rng": 0}
    return stats.permutation_test([differences], np.sum, **options).pvalue


@pytest.mark.parametrize("a", [0.1, 1, 2.5, 40, 99_000])
@pytest.mark.parametrize("b", [0.33, 1, 7, 1_000])
def test_beta_quantiles(a, b):
    for probability in (0.025, 0.975):
        expected = stats.beta.ppf(probability, a, b)
        assert beta_quantile(probability, a, b) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("freedom", [1, 2, 4, 35, 199, 100_000])
def test_students_quantiles(freedom):
    assert t_quantile(0.975, freedom) == pytest.approx(stats.t.ppf(0.975, freedom), rel=1e-6)


@pytest.mark.parametrize("n", [1, 5, 36, 200, 100_000])
def test_with_one_attempt_each_the_interval_is_clopper_pearsons(n):
    for passes in {0, 1, n // 3, n - 1, n}:
        expected = stats.binomtest(passes, n).proportion_ci(method="exact")
        assert rate_interval(passes / n, n) == pytest.approx(tuple(expected), abs=1e-9)


def test_the_interval_of_a_mean_holds_students():
    values = [random.Random(seed).gauss(5, 2) for seed in range(30)]
    plain = stats.ttest_1samp(values, 0).confidence_interval()
    padded = stats.ttest_1samp(values + [min(values), max(values)] * 2, 0).confidence_interval()

    assert mean_interval(values) == pytest.approx((min(*plain, *padded), max(*plain, *padded)))


@pytest.mark.parametrize(("wins", "losses"), [(4, 1), (0, 5), (6, 0), (3, 3), (30, 47), (900, 800)])
def test_with_one_attempt_each_the_test_is_mcnemars_exact_one(wins, losses):
    result = compare(arm("F" * wins + "P" * losses + "PF"), arm("P" * wins + "F" * losses + "PF"))

    assert (result.wins, result.losses, result.ties, result.is_exact) == (wins, losses, 2, True)
    assert result.p_value == pytest.approx(stats.binomtest(wins, wins + losses).pvalue)


@pytest.mark.parametrize("seed", range(8))
def test_counted_sign_flips_are_the_whole_permutation_test(seed):
    generator = random.Random(seed)
    thirds = [generator.randint(-2, 3) for _ in range(10)]
    costs = [generator.gauss(0.4, 1) * 10 ** (seed - 5) for _ in range(10)]

    assert sign_flip_test([n / 3 for n in thirds]) == (pytest.approx(scipy_flips(thirds)), True)
    assert sign_flip_test(costs) == (pytest.approx(scipy_flips(costs)), True)


def test_sign_flips_are_counted_for_many_equal_sizes_and_drawn_for_many_different_ones():
    generator = random.Random(0)
    tenths = [generator.randint(-10, 10) / 10 for _ in range(200)]
    times = [generator.gauss(0, 1) for _ in range(34)]

    assert [sign_flip_test(each).is_exact for each in (tenths, times[1:], times)] == [
        True,
        True,
        False,
    ]


def test_drawn_sign_flips_agree_and_depend_on_no_order():
    differences = [random.Random(seed).gauss(0.2, 1) for seed in range(80)]
    drawn = sign_flip_test(differences)

    assert drawn == (pytest.approx(scipy_flips(differences, 20_000), abs=0.015), False)
    assert sign_flip_test([-each for each in reversed(differences)]) == drawn


@pytest.mark.parametrize("k", [1, 2, 3, 5])
def test_pass_at_k_and_pass_all_k_are_hypergeometric(k):
    evals = ["PPPPP", "PFPEF", "FFFFP", "FFFFF", "PPPPPPF"]
    draws = [stats.hypergeom(len(each), each.count("P"), k) for each in evals]
    totals = summarize(arm(evals))

    assert totals.pass_at_k[k] == pytest.approx(np.mean([draw.sf(0) for draw in draws]))
    assert totals.pass_all_k[k] == pytest.approx(np.mean([draw.pmf(k) for draw in draws]))
