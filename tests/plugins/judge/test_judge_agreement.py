"""The statistics of `judge check`, on known tables and on simulated judges and labels."""

import random

import pytest

from niceeval_judge.labels.agreement import Agreement, Ruling, contrasts, fisher_test


def table(true_pass, false_pass, false_fail, true_fail, evals=None):
    cells = [(True, True)] * true_pass + [(True, False)] * false_pass
    cells += [(False, True)] * false_fail + [(False, False)] * true_fail
    return Agreement([Ruling(str(n % evals if evals else n), *it) for n, it in enumerate(cells)])


def simulated(generator, evals, rows, *, bad, false_pass):
    """An eval's rows are all good or all bad, and the judge mostly treats them alike."""
    rulings = []
    for eval_id in range(evals):
        is_good, luck = generator.random() >= bad, generator.random()
        for _row in range(rows):
            draw = luck if generator.random() < 0.8 else generator.random()
            rulings.append(Ruling(str(eval_id), draw < (0.95 if is_good else false_pass), is_good))
    return Agreement(rulings)


def test_kappa_the_interval_and_fishers_test_are_those_of_scikit_learn_and_scipy():
    figures = table(31, 7, 4, 18)
    one, other = table(0, 2, 0, 17), table(0, 9, 0, 14)

    assert figures.kappa == pytest.approx(0.6162790697674418)
    assert figures.rate.interval == pytest.approx((0.6956039452592238, 0.9047641770834423))
    p_value = fisher_test(one.chances_of("false-pass"), other.chances_of("false-pass"))
    assert p_value == pytest.approx(0.07528368961295791)


def test_kappa_is_undefined_if_the_labels_are_alike_and_zero_if_only_the_grades_are():
    assert [table(*cells).kappa for cells in ((9, 0, 0, 0), (8, 0, 1, 0), (8, 1, 0, 0))] == [
        None,
        None,
        0,
    ]


def test_many_rows_of_few_evals_are_no_evidence_of_bias():
    def is_biased(evals):
        sides = {"a": table(0, 0, 0, 20, evals), "b": table(0, 20, 0, 0, evals)}
        return contrasts(sides)[0].is_beyond_chance

    assert (is_biased(20), is_biased(2)) == (True, False)


def test_one_bad_example_is_no_evidence_of_bias():
    (found,) = contrasts({"a": table(0, 1, 0, 0), "b": table(0, 0, 0, 15)})

    assert found.p_value == pytest.approx(1 / 16)


@pytest.mark.slow
@pytest.mark.parametrize(("evals", "rows"), [(30, 1), (10, 6)])
def test_a_fair_judge_is_seldom_called_biased_though_one_side_is_worse(evals, rows):
    generator, alarms, covered = random.Random(0), 0, 0
    for _trial in range(200):
        sides = {
            name: simulated(generator, evals, rows, bad=bad, false_pass=0.3)
            for name, bad in (("a", 0.2), ("b", 0.6))
        }
        alarms += any(each.is_beyond_chance for each in contrasts(sides))
        low, high = sides["b"].rate.interval
        covered += low <= 0.4 * 0.95 + 0.6 * 0.7 <= high

    assert alarms <= 10
    assert covered >= 190
