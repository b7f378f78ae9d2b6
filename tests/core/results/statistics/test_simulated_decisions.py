"""The promises of `--until-decided`, `no-worse` and several candidates. `-s` prints the figures."""

import functools
import itertools
import math
import random

import numpy as np
import pytest
from scipy import stats

from niceeval_core.results.statistics import gate
from niceeval_core.results.statistics.comparing import compare
from niceeval_core.results.statistics.gate import Gate, lower_bound
from niceeval_core.results.statistics.metrics import PASS
from niceeval_core.results.statistics.pairs import Views
from niceeval_core.results.statistics.ranking import rank
from niceeval_core.results.statistics.sequential import SequentialTest
from niceeval_core.results.statistics.sign_flips import sign_flip_test
from support.arms import arm, chances, drawn, played, share

# The most evals that the runner starts beyond the deciding one, at 8 attempts at once.
RUNS_ON = 2


def differences(gain, trials):
    """For 100 evals of 3 attempts, whose chances to pass average 50% and then gain so much."""
    generator = np.random.default_rng(round(100 * gain))
    own = generator.beta(1.2, 1.2, (trials, 100))
    better = own + (1 - own) * 2 * gain
    return ((generator.binomial(3, better) - generator.binomial(3, own)) / 3).tolist()


def decided(values, attempts=3):
    """Whether it finds a difference, and the share of the evals that are paid for."""
    test, paid = SequentialTest(len(values), attempts), len(values)
    for count, value in enumerate(values, 1):
        test.add(Views(*[value] * 4))
        if test.state != "open":
            paid = min(paid, count + RUNS_ON)
        if count == paid:
            break
    return test.state == "certain", paid / len(values)


def test_identical_agents_are_seldom_called_different_and_cost_less():
    found, paid = zip(*map(decided, differences(0, 4_000)), strict=True)

    assert share("identical, called different", found) <= 0.05
    assert share("identical, paid", paid) <= 0.65


def test_a_gain_of_20_points_is_found_for_less_than_half():
    found, paid = zip(*map(decided, differences(0.2, 500)), strict=True)

    assert share("20 points, found", found) >= 0.95
    assert share("20 points, paid", paid) <= 0.45


def test_a_gain_of_10_points_is_found_nearly_as_often_as_by_the_full_test():
    trials = differences(0.1, 1_500)
    found, paid = zip(*map(decided, trials), strict=True)
    in_full = share("10 points, full test", (sign_flip_test(t).p_value < 0.05 for t in trials))

    assert share("10 points, found", found) >= in_full - 0.06
    assert share("10 points, paid", paid) < 0.75


@pytest.mark.parametrize("sizes", [[1] * 11, [1, 1 / 3, 2 / 3, 1 / 2, 1, 0, 1 / 3, 1, 1, 2 / 3, 1]])
def test_of_all_the_ways_that_the_signs_could_fall_at_most_one_in_twenty_decides(sizes):
    outcomes = []
    for values in itertools.product(*((size, -size) for size in sizes)):
        test = SequentialTest(len(values), 3)
        for value in values:
            test.add(Views(*[value] * 4))
        assert (test.state == "certain") == (max(test.p_values) < 0.05)
        outcomes.append(test.state == "certain")

    assert 0.02 < share("all signs, decided", outcomes) <= 0.05


def test_many_evals_are_taken_in_blocks_and_keep_the_level():
    generator = np.random.default_rng(0)
    alike = generator.choice([-1.0, 0.0, 1.0], (100, 1_000), p=[0.1, 0.8, 0.1]).tolist()
    ahead = generator.choice([-1.0, 0.0, 1.0], 100_000, p=[0.1, 0.79, 0.11]).tolist()

    assert share("1,000 evals, different", (decided(each, 1)[0] for each in alike)) <= 0.05
    assert decided(ahead, 1)[0]


def at_the_margin(kind, generator, evals, margin):
    """The chances of a base, and of a candidate that is worse by exactly the margin."""
    if kind == "always passes":
        return [1] * evals, [generator.random() > margin for _ in range(evals)]
    own = chances(generator, evals, rate=0.6, correlation=0.3)
    if kind == "breaks some":
        return own, [chance * (generator.random() > margin / 0.6) for chance in own]
    return own, [chance * (1 - margin / 0.6) for chance in own]


@pytest.mark.parametrize("kind", ["always passes", "breaks some", "weakens all"])
@pytest.mark.parametrize("evals", [10, 30, 100])
def test_no_worse_seldom_passes_at_the_margin(kind, evals, monkeypatch):
    # Many trials ask for the same quantile, and many are the same but for the order of the evals.
    monkeypatch.setattr(gate, "beta_quantile", functools.cache(gate.beta_quantile))

    @functools.cache
    def passes(margin, *pairs):
        return not Gate(margin=margin).objections(compare(*map(arm, zip(*pairs, strict=True))))

    generator, rates = random.Random(evals), []
    for margin in (0.05, 0.1, 0.3):
        trials = (at_the_margin(kind, generator, evals, margin) for _ in range(1_000))
        sides = ([drawn(generator, side, 3) for side in each] for each in trials)
        rates.append(np.mean([passes(margin, *sorted(zip(*each, strict=True))) for each in sides]))

    assert share(f"{evals} evals, {kind}, wrongly passed", [max(rates)]) <= 0.05


def test_no_worse_passes_identical_agents_given_enough_evals():
    generator = random.Random(0)

    def passes():
        own = chances(generator, 100, rate=0.6, correlation=0.3)
        result = compare(played(generator, own, 3), played(generator, own, 3))
        return not Gate(margin=0.1).objections(result)

    assert share("100 evals, identical, within 10 points", (passes() for _ in range(300))) > 0.8


@pytest.mark.parametrize(("evals", "losses"), [(10, 0), (59, 0), (40, 3)])
def test_with_only_ties_and_losses_the_bound_is_clopper_pearsons(evals, losses):
    bound = lower_bound([0.0] * (evals - losses) + [-1.0] * losses, -1.0, 0.05)

    assert math.isclose(-bound, stats.beta.ppf(0.95, losses + 1, evals - losses), rel_tol=1e-6)


def test_six_identical_variants_seldom_have_a_winner():
    generator = random.Random(0)

    def has_winner():
        own = chances(generator, 100, rate=0.6, correlation=0.3)
        return rank({name: [played(generator, own, 3)] for name in "ABCDEFG"}, PASS).winner

    assert (
        share("six identical variants, a winner", (bool(has_winner()) for _ in range(500))) <= 0.05
    )


def test_trying_more_candidates_asks_more_of_each():
    sides = {"base": [arm("F" * 6)], "good": [arm("P" * 6)]}
    assert rank(sides, PASS).winner == "good"

    ranking = rank({**sides, "same": [arm("F" * 6)]}, PASS)

    assert (ranking.winner, list(ranking.comparisons)) == (None, ["good", "same"])
    assert ranking.comparisons["good"].deciding_p_value == 2 / 32
