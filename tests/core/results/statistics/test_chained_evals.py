"""The evals of a chain are one observation. `-s` prints the simulated figures."""

import functools
import json
import random

import pytest

from niceeval_core.results.statistics.comparing import compare
from niceeval_core.results.statistics.gate import Gate
from niceeval_core.results.statistics.metrics import PASS
from niceeval_core.results.statistics.ranking import rank
from niceeval_core.results.statistics.totals import rate_interval, summarize
from support.arms import arm, attempt, run_of, share


@functools.cache
def linked(number, letter, is_first, score=None):
    def link(at):
        return {"turns": f"@{at}", "workdir": "", "recipe": f"recipe-{at}"}

    details = {"link": link(number)} | ({} if is_first else {"follows": link(number - 1)})
    text = json.dumps(details, separators=(",", ":"))
    return attempt(number, 0, letter, details=text.encode(), score=score)


def chained(chains):
    """Each chain is a string with a letter for each eval's verdict."""
    evals = [(letter, at == 0) for chain in chains for at, letter in enumerate(chain)]
    return run_of([linked(number, *each) for number, each in enumerate(evals)])


def tossed(generator, sizes, chance):
    return chained([("P" if generator.random() < chance else "F") * size for size in sizes])


SHAPES = {
    "1 chain of 8": [8],
    "6 chains of 4": [4] * 6,
    "30 chains of 4": [4] * 30,
    "1 chain of 20, and 20 evals alone": [20] + [1] * 20,
}


@pytest.mark.parametrize("shape", SHAPES)
def test_identical_agents_are_seldom_called_different_though_each_chain_moves_as_one(shape):
    generator = random.Random(0)
    pairs = [[tossed(generator, SHAPES[shape], 0.5) for _side in range(2)] for _ in range(500)]

    different = share(f"{shape}, different", (compare(*p).verdict != "inconclusive" for p in pairs))
    intervals = [summarize(base).interval for base, _candidate in pairs]
    covered = share(f"{shape}, rate covered", (low <= 0.5 <= high for low, high in intervals))

    assert different <= 0.05
    assert covered >= 0.95


@pytest.mark.parametrize("shape", SHAPES)
def test_the_interval_and_the_margin_hold_for_a_true_drop(shape):
    generator = random.Random(0)
    results = [
        compare(*(tossed(generator, SHAPES[shape], chance) for chance in (0.9, 0.7)))
        for _ in range(200)
    ]

    intervals = [each.interval for each in results]
    covered = share(f"{shape}, drop covered", (low <= -0.2 <= high for low, high in intervals))
    passed = share(f"{shape}, no worse", (not Gate(margin=0.2).objections(r) for r in results))

    assert covered >= 0.95
    assert passed <= 0.05


def test_one_chain_decides_nothing_whichever_side_ran_it():
    for sides in (arm("F" * 8), chained(["P" * 8])), (chained(["F" * 8]), arm("P" * 8)):
        result = compare(*sides)

        assert (result.verdict, result.p_value, result.wins) == ("inconclusive", 1, 8)
        assert (result.units_needed, result.evals_needed, result.detectable) == (6, 48, None)
        assert "not-better" in Gate(requires_better=True).objections(result)


def test_chains_of_one_length_have_the_figures_of_as_many_evals():
    before, after = "FFFFPPPPPPPPPPPP", "PPPFFPPPPPPPPPPP"
    alone = compare(arm(before), arm(after))
    base, candidate = (chained([letter * 5 for letter in side]) for side in (before, after))
    result, gate = compare(base, candidate), Gate(margin=0.1)

    assert (result.p_value, result.interval) == (alone.p_value, alone.interval)
    assert (result.units_needed, result.detectable) == (alone.evals_needed, alone.detectable)
    assert gate.largest_loss(result) == gate.largest_loss(alone)
    assert summarize(base).interval == rate_interval(0.75, 16)


def test_chains_that_overlap_between_the_sides_are_one_unit():
    result = compare(chained(["FF", "FF", "F"]), chained(["P", "PP", "P", "P"]))

    assert list(map(len, result.units)) == [4, 1]


def test_a_ranking_counts_chains():
    def winner(chains):
        sides = {"base": "FFFF", "same": "FFFF", "good": "FPPP"}
        return rank({name: [chained([it] * chains)] for name, it in sides.items()}, PASS).winner

    assert (winner(5), winner(7)) == (None, "good")


def test_the_interval_of_a_score_is_over_chains():
    def interval(length):
        evals = [(at == 0, score) for score in (3.0, 5.0, 4.0) for at in range(length)]
        run = run_of([linked(number, "P", *each) for number, each in enumerate(evals)])
        return summarize(run).score_interval

    assert interval(10) == pytest.approx(interval(1))
