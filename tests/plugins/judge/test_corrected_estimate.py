"""The statistics of `compare --labels`, on simulated grades and synthetic labels."""

import random
from statistics import fmean

import pytest
from scipy import stats

from niceeval_judge.correction import enough, randomness
from niceeval_judge.correction.estimate import Eval, Outcome, estimate
from support import ppi
from support.biased_judge import (
    ACCURATE,
    BLIND_TO_ONE_SIDE,
    ERRING_BOTH_WAYS,
    Setting,
    draw,
    measure,
)


def evals_of(*rows):
    """Each row is how many evals there are of one kind, and the one attempt of each side."""
    sides = [([old], [new]) for count, old, new in rows for _each in range(count)]
    return [Eval(str(number), *both) for number, both in enumerate(sides)]


PASSED, FAILED = Outcome(1.0), Outcome(0.0)
TRUE_PASS, TRUE_FAIL, FALSE_PASS = Outcome(1.0, 1.0), Outcome(0.0, 0.0), Outcome(1.0, 0.0)
ERRORED = Outcome(0.0, is_judged=False)


def assert_keeps_its_promises(setting, trials):
    found = measure(setting, trials)
    assert found["covers"] >= 0.95, found
    assert found["too_high"] <= 0.05, found
    assert setting.truth or found["different"] <= 0.05, found


# With 1,000 trials, a method that errs 7% of the time passes under one setting in 100.
@pytest.mark.parametrize(
    "setting",
    [
        Setting(evals=30, rates=(0.1, 0.1)),
        Setting(evals=30, rates=(0.9, 0.9), alike=0),
        Setting(evals=100),
        Setting(evals=40, rates=(0.3, 0.55), attempts=2, in_pairs=False),
    ],
    ids=repr,
)
def test_30_labels_keep_false_verdicts_under_5_percent_and_the_truth_in_the_interval(setting):
    assert_keeps_its_promises(setting, 1000)


@pytest.mark.slow
@pytest.mark.parametrize(
    "setting",
    [
        Setting(evals=500, rates=(0.3, 0.3)),
        Setting(evals=200, rates=(0.1, 0.1), judge=BLIND_TO_ONE_SIDE),
        Setting(evals=100, labels=60, judge=ERRING_BOTH_WAYS, in_pairs=False),
        Setting(evals=100, labels=120, rates=(0.9, 0.7)),
        Setting(evals=30, labels=None, alike=0),
        Setting(evals=30, attempts=5, alike=0.9),
        Setting(evals=120, labels=60, alike=0.9, chain=4),
    ],
    ids=repr,
)
def test_so_do_other_sizes_judges_and_designs(setting):
    assert_keeps_its_promises(setting, 1000)


def test_the_judge_alone_often_calls_those_equal_agents_different():
    assert measure(Setting(evals=200), 100, with_rivals=True)["judge_alone"] > 0.6


def test_with_a_good_judge_it_finds_a_real_gain_far_more_often_than_the_labels_alone():
    found = measure(Setting(200, 60, (0.5, 0.7), judge=ACCURATE), 200, with_rivals=True)

    assert found["different"] > 0.7
    assert found["labels_alone"] < 0.35


@pytest.mark.slow
def test_the_difference_and_each_rate_are_those_of_ppi_python():
    def case(outcomes):
        labelled = [each for each in outcomes if each.labelled is not None]
        return [o.labelled for o in labelled], *(
            [o.graded for o in s] for s in (labelled, outcomes)
        )

    rng, cases, ours = random.Random(0), [], []
    for labels, attempts, in_pairs in [
        (30, 1, True),
        (60, 3, True),
        (40, 2, False),
        (None, 1, True),
    ]:
        setting = Setting(
            80, labels, (0.4, 0.6), attempts, judge=ERRING_BOTH_WAYS, in_pairs=in_pairs
        )
        evals = draw(setting, rng)
        found = estimate(evals)
        old, new = ([o for each in evals for o in each[side]] for side in (1, 2))
        cases += [case(old), case(new)]
        ours += [found.base.rate, found.candidate.rate]
        if in_pairs:
            gaps = [
                Outcome(
                    b.graded - a.graded, None if a.labelled is None else b.labelled - a.labelled
                )
                for a, b in zip(old, new, strict=True)
            ]
            cases.append(case(gaps))
            ours.append(found.difference)

    assert ours == pytest.approx(ppi.point_estimates(cases), abs=1e-9)


def test_with_every_attempt_labelled_it_is_the_labels_own_difference_eval_by_eval():
    evals = draw(Setting(evals=20, labels=None, attempts=3), random.Random(0))
    uneven = [each._replace(base=each.base[: 1 + at % 3]) for at, each in enumerate(evals)]

    own = fmean(
        fmean(o.labelled for o in each.candidate) - fmean(o.labelled for o in each.base)
        for each in uneven
    )

    assert estimate(uneven).difference == pytest.approx(own)


def test_the_judges_errors_are_not_spread_over_attempts_that_it_did_not_decide():
    found = estimate(
        evals_of((20, TRUE_PASS, FALSE_PASS), (30, PASSED, PASSED), (50, PASSED, ERRORED))
    )

    assert (found.base.rate, found.candidate.rate) == pytest.approx((1, 0))


def test_labels_that_all_agree_with_the_judge_do_not_prove_it_faultless():
    found = estimate(evals_of((15, TRUE_PASS, TRUE_PASS), (985, PASSED, PASSED)))

    low, high = found.uncertainty.interval()

    assert high == -low >= stats.binomtest(0, 15).proportion_ci().high


@pytest.mark.parametrize("seed", range(5))
def test_the_interval_just_reaches_zero_at_the_confidence_that_the_p_value_gives(seed):
    found = estimate(draw(Setting(labels=100, rates=(0.3, 0.6)), random.Random(seed))).uncertainty

    assert found.interval(1 - found.p_value)[0] == pytest.approx(0, abs=1e-6)


def test_swapping_the_sides_only_changes_the_sign():
    evals = draw(Setting(rates=(0.3, 0.6), attempts=2, in_pairs=False), random.Random(0))

    one = estimate(evals).uncertainty
    other = estimate([Eval(unit, new, old) for unit, old, new in evals]).uncertainty

    assert one.p_value == pytest.approx(other.p_value)
    assert one.interval() == pytest.approx([-end for end in reversed(other.interval())])


def test_copies_of_an_eval_in_one_chain_add_no_certainty():
    evals = draw(Setting(evals=40, labels=None, rates=(0.3, 0.6)), random.Random(0))

    once, five_times = (estimate(evals * copies).uncertainty for copies in (1, 5))

    assert five_times.interval() == pytest.approx(once.interval())


@pytest.mark.parametrize(
    ("rows", "lacking"),
    [
        ([(100, PASSED, PASSED)], 30),
        ([(14, TRUE_PASS, TRUE_PASS), (86, PASSED, PASSED)], 2),
        ([(15, TRUE_PASS, TRUE_PASS), (85, PASSED, PASSED)], 0),
        ([(60, TRUE_PASS, PASSED), (40, PASSED, PASSED)], 10),
        ([(7, TRUE_PASS, TRUE_FAIL), (1, PASSED, FAILED)], 2),
        ([(8, TRUE_PASS, TRUE_FAIL), (9, ERRORED, ERRORED)], 0),
    ],
)
def test_it_takes_30_labels_with_some_on_each_side_or_else_all(rows, lacking):
    assert enough.labels_lacking(estimate(evals_of(*rows))) == lacking


def test_as_many_more_labels_as_it_asks_for_mostly_decide_a_real_difference():
    labelled = [(10, TRUE_PASS, TRUE_PASS), (4, TRUE_FAIL, TRUE_PASS), (4, TRUE_FAIL, TRUE_FAIL)]
    labelled += [(1, FALSE_PASS, TRUE_FAIL), (3, TRUE_FAIL, FALSE_PASS)]
    rest = [(140, PASSED, PASSED), (88, FAILED, PASSED), (10, PASSED, FAILED), (40, FAILED, FAILED)]
    found = estimate(evals_of(*labelled, *rest))
    assert found.uncertainty.p_value > 0.05

    more = enough.labels_to_decide(found)

    rates = (found.base.rate, found.candidate.rate)
    assert 0.7 < measure(Setting(300, 44 + more, rates, alike=0.8), 200)["different"] < 0.97


def test_no_number_of_labels_decides_a_difference_too_small_for_the_evals():
    rows = [(20, TRUE_PASS, TRUE_PASS), (11, FAILED, PASSED), (9, PASSED, FAILED)]

    assert enough.labels_to_decide(estimate(evals_of(*rows))) is None


def test_the_narrowest_interval_that_it_foresees_is_about_that_with_all_labelled():
    def found(labels, seed):
        return estimate(draw(Setting(evals=200, labels=labels), random.Random(seed)))

    foreseen = fmean(enough.narrowest(found(60, seed)) for seed in range(20))

    low, high = found(None, 0).uncertainty.interval()
    assert foreseen == pytest.approx((high - low) / 2, rel=0.15)


def test_the_chance_of_a_samples_grades_is_fishers():
    outcomes = [TRUE_PASS] * 17 + [TRUE_FAIL] * 3 + [PASSED] * 40 + [FAILED] * 40

    one_sided = stats.fisher_exact([[17, 3], [40, 40]], alternative="greater").pvalue

    assert randomness.chance_of_grades(outcomes) == pytest.approx(2 * one_sided)


def test_the_chance_of_a_gap_is_close_to_how_often_a_random_sample_leaves_one():
    rng, outcomes = random.Random(0), [TRUE_PASS] * 15 + [PASSED] * 85

    chances = [randomness.longest_gap(rng.sample(outcomes, 100))[1] for _trial in range(2000)]

    assert 0.025 < fmean(chance < 0.05 for chance in chances) < 0.06
