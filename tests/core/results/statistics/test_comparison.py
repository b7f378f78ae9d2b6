import pytest

from niceeval_core.output.reports.amounts import gap
from niceeval_core.output.reports.gate import gate_block
from niceeval_core.results.runs import EmptySlot
from niceeval_core.results.statistics.comparing import compare
from niceeval_core.results.statistics.gate import Gate
from niceeval_core.results.statistics.metrics import PASS, Metric
from support.arms import arm, attempt, run_of, valued


def gate(result, **asked):
    return list(Gate(**asked).objections(result))


@pytest.mark.parametrize(
    ("base", "candidate", "verdict", "reasons"),
    [
        ("FFFFF", "PPPPP", "inconclusive", []),
        ("FFFFFF", "PPPPPP", "better", []),
        ("PPPPPP", "FFFFFF", "worse", ["worse"]),
        ("EEEEEE", "PPPPPP", "inconclusive", []),
        ("PPPPPP", "FFFFFE", "inconclusive", ["too-many-errored"]),
        ("FFFFFFPP", "PPPPPPEE", "inconclusive", ["too-many-errored"]),
        ("PPP", "PP", "inconclusive", ["missing-results"]),
        ("PP", "PPF", "inconclusive", []),
        ("SS", "PP", "inconclusive", ["missing-results"]),
        ("PPP", "PPS", "inconclusive", ["missing-results"]),
        ("PPS", "PPS", "inconclusive", []),
        ("FFFFFFPPP", "PPPPPPSSS", "inconclusive", ["missing-results"]),
    ],
)
def test_the_verdict_and_the_gate(base, candidate, verdict, reasons):
    result = compare(arm(base), arm(candidate))
    assert (result.verdict, gate(result)) == (verdict, reasons)


def test_differences_that_cancel_are_exactly_0():
    result = compare(arm(["FFF", "PFF", "PPP"]), arm(["PFF", "PPF", "PFF"]))

    assert (result.difference, gap(PASS, result.difference)) == (0, "0 points")


@pytest.mark.parametrize(
    ("base", "candidate", "margin", "passes"),
    [
        ("P" * 10, "P" * 10, 0.05, False),
        ("P" * 58, "P" * 58, 0.05, False),
        ("P" * 59, "P" * 59, 0.05, True),
        ("P" * 7, "PPPFFFF", 0.5, False),
        ("P" * 500, "P" * 490 + "F" * 10, 0.05, True),
        ("E" * 100, "P" * 100, 0.05, False),
    ],
)
def test_no_worse_needs_evidence(base, candidate, margin, passes):
    reasons = gate(compare(arm(base), arm(candidate)), margin=margin)

    assert reasons == ([] if passes else ["not-within-margin"])


@pytest.mark.parametrize(
    ("base", "candidate", "said", "unsaid"),
    [
        (
            "P" * 7,
            "PPPFFFF",
            "only for want of evidence: pass rate went from 100% to 43%",
            "failed",
        ),
        ("P" * 6, "F" * 6, "Gate failed: the candidate is worse.", "With so few"),
        ("P" * 30, "F" * 6 + "P" * 24, "A smaller one, like this", "With so few"),
    ],
)
def test_the_gates_words_agree_with_what_it_found(base, candidate, said, unsaid):
    result = compare(arm(base), arm(candidate))

    text = gate_block(Gate(), result, Gate().objections(result), "").text

    assert (said in text, unsaid in text) == (True, False)


def test_an_outage_of_the_base_is_not_a_win():
    result = compare(arm("E" * 20), arm("P" * 20))

    assert (result.p_value < 0.001, result.p_values.without_errored) == (True, 1)
    assert result.doubt == "errors"
    assert gate(result, requires_better=True) == ["not-better"]


def test_many_attempts_of_one_eval_are_one_win():
    result = compare(arm(["F" * 100, "P" * 100]), arm(["P" * 100] * 2))
    assert (result.wins, result.p_value) == (1, 1)


def test_a_missing_attempt_fails_the_gate():
    holed = run_of([*arm("PP").slots, EmptySlot("e1", 1)])
    assert gate(compare(arm("PP"), holed)) == gate(compare(holed, arm("PP"))) == ["missing-results"]


@pytest.mark.parametrize(
    ("metric", "field", "verdict"),
    [
        ("score", "score", "better"),
        ("cost", "cost_usd", "worse"),
        ("duration", "duration_seconds", "worse"),
    ],
)
def test_more_is_better_only_for_a_score(metric, field, verdict):
    result = compare(valued(field, range(1, 9)), valued(field, range(2, 18, 2)), Metric(metric))
    assert (result.verdict, result.difference) == (verdict, 4.5)


def test_a_partial_or_unknown_cost_is_not_a_saving():
    cheap = [attempt(at, 0, cost_usd=0.1, cost_is_partial=True) for at in range(7)]
    result = compare(valued("cost_usd", [1.0] * 8), run_of([*cheap, attempt(7, 0)]), Metric("cost"))

    assert (result.verdict, result.difference, len(result.unmatched)) == ("inconclusive", None, 8)
    assert gate(result) == ["missing-results"]


def test_flips_put_losses_first_and_point_at_attempts_that_differ():
    flips = compare(arm(["PF", "PP", "FF"]), arm(["PP", "PF", "FF"])).flips()

    assert [(f.eval_id, f.base_attempt.verdict, f.candidate_attempt.verdict) for f in flips] == [
        ("e1", "passed", "failed"),
        ("e0", "failed", "passed"),
    ]
