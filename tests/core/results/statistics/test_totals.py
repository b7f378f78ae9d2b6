import pytest

from niceeval_core.model.usage import Cost
from niceeval_core.results.runs import EmptySlot, spare
from niceeval_core.results.statistics.totals import summarize
from support.arms import arm, attempt, run_of, valued


def test_each_eval_weighs_the_same_however_many_attempts_it_has():
    totals = summarize(arm(["PPPPPPPPP", "F", "SS"]))
    assert (totals.pass_rate, totals.evals) == (0.5, 2)


def test_more_attempts_of_the_same_evals_do_not_narrow_the_interval():
    assert summarize(arm(["P" * 50, "F" * 50])).interval == summarize(arm("PF")).interval


def test_nothing_but_skips_has_no_rate():
    totals = summarize(arm("SS"))
    assert (totals.pass_rate, totals.interval, totals.pass_at_k[1]) == (None, None, None)


def test_one_eval_with_too_few_attempts_makes_pass_at_k_unavailable():
    totals = summarize(arm(["PPP", "PF"]))
    assert (totals.pass_at_k[2], totals.pass_all_k[2]) == (1, 0.5)
    assert (totals.pass_at_k[3], totals.pass_all_k[3]) == (None, None)


def test_after_early_exit_only_first_attempts_count_and_nothing_is_missing():
    totals = summarize(run_of(spare([*arm(["P", "FP"]).slots, EmptySlot("e0", 1)])))

    assert (totals.pass_rate, totals.missing) == (0.5, 0)
    assert {*totals.pass_at_k.values(), *totals.pass_all_k.values()} == {None}


def test_an_error_does_not_make_an_eval_flaky():
    assert summarize(arm(["PF", "PE", "FF", "PP"])).flaky == ["e0"]


@pytest.mark.parametrize(
    ("costs", "whole", "per_pass"),
    [
        ([1.0, 3.0], Cost(usd=4), Cost(usd=4)),
        ([None, 3.0], Cost(usd=3, partial=True), Cost(usd=3, partial=True)),
        ([None, None], Cost(usd=None), Cost(usd=None)),
    ],
)
def test_a_pass_also_costs_what_the_failures_did(costs, whole, per_pass):
    totals = summarize(
        run_of([attempt(at, 0, "PF"[at], cost_usd=usd) for at, usd in enumerate(costs)])
    )
    assert (totals.cost, totals.cost_per_pass) == (whole, per_pass)


def test_a_mean_score_says_how_many_evals_it_covers():
    totals = summarize(valued("score", [2.0, None, 4.0]))
    assert (totals.mean_score, totals.scored, totals.evals) == (3, 2, 3)
