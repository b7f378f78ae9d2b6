"""The JSON of many results, as `show --json` and `compare --json` give it."""

from collections.abc import Mapping, Sequence
from typing import get_args

from niceeval_core.model.checks import Verdict
from niceeval_core.model.values import Json
from niceeval_core.output.json import documents
from niceeval_core.results.runs import Attempt, Run, Slot
from niceeval_core.results.selection import Selection
from niceeval_core.results.statistics.comparison import Arm, Comparison
from niceeval_core.results.statistics.totals import summarize
from niceeval_core.results.warnings import SelectionWarning


def overview_document(selection: Selection, *, are_stored: bool) -> Json:
    """Unless the runs `are_stored` ones, an empty slot is the project's, and belongs to no run."""
    return {
        "experiments": [_run_document(run) for run in selection.runs],
        "warnings": [
            {
                "code": w.code,
                "level": "warning",
                "message": w.message,
                "experimentId": w.experiment_id,
            }
            for w in selection.warnings
        ],
        "rows": [
            _row_document(run, slot, are_stored) for run in selection.runs for slot in run.slots
        ],
    }


def _run_document(run: Run) -> Json:
    totals = summarize(run)
    seconds = totals.mean_duration_seconds
    return {
        "experimentId": run.experiment_id,
        "passRate": totals.pass_rate,
        "interval": totals.interval,
        "n": totals.evals,
        **{verdict: totals.verdicts[verdict] for verdict in get_args(Verdict)},
        "missing": totals.missing,
        "stale": totals.stale,
        "rerolled": totals.rerolled,
        "earlyExit": totals.early_exit,
        "passAtK": {str(k): rate for k, rate in totals.pass_at_k.items()},
        "passAllK": {str(k): rate for k, rate in totals.pass_all_k.items()},
        "meanScore": totals.mean_score,
        "scoreInterval": totals.score_interval,
        "scored": totals.scored,
        **documents.cost_document(totals.cost),
        "costPerPassUSD": totals.cost_per_pass.usd,
        "meanDurationMs": None if seconds is None else documents.milliseconds(seconds),
        "flaky": totals.flaky,
        "errors": [
            {"code": g.code, "message": g.message, "locators": [a.locator for a in g.attempts]}
            for g in totals.errors
        ],
        "run": run.info
        and {**documents.run_document(run.info), "completion": run.completion or "incomplete"},
    }


def _row_document(run: Run, slot: Slot, are_stored: bool) -> Json:
    attempt = slot if isinstance(slot, Attempt) else None
    return {
        "runId": attempt.run_id if attempt else run.id if are_stored else None,
        "experimentId": run.experiment_id,
        "evalId": slot.eval_id,
        "attempt": slot.attempt,
        "locator": attempt and attempt.locator,
        "verdict": attempt and attempt.verdict,
        "score": attempt and attempt.score,
        "durationMs": attempt and documents.milliseconds(attempt.duration_seconds),
        "estimatedCostUSD": attempt and attempt.cost.usd,
        "costIsPartial": bool(attempt and attempt.cost.partial),
        "membershipOutcome": slot.membership,
        "regradedFrom": attempt and attempt.regraded_from,
    }


def comparison_document(
    result: Comparison, warnings: Sequence[SelectionWarning], objections: Mapping[str, str] | None
) -> Json:
    """`objections` are the gate's, or None without one."""
    gate = None if objections is None else {"passed": not objections, "reasons": [*objections]}
    return {
        "verdict": result.verdict,
        "metric": result.metric,
        "difference": result.difference,
        "interval": result.interval,
        "pValue": result.p_value,
        "pValueWithoutErrored": result.p_value_without_errored,
        "exact": result.is_exact,
        "n": len(result.paired),
        "wins": result.wins,
        "losses": result.losses,
        "ties": result.ties,
        "unmatched": list(result.unmatched),
        "evalsNeeded": result.evals_needed,
        "smallestDetectable": result.detectable,
        "base": _arm_document(result.base, result.base_mean),
        "candidate": _arm_document(result.candidate, result.candidate_mean),
        "flipped": [
            {
                "evalId": flip.eval_id,
                "outcome": "win" if flip.is_win else "loss",
                "base": {"value": flip.base, "locator": flip.base_attempt.locator},
                "candidate": {"value": flip.candidate, "locator": flip.candidate_attempt.locator},
            }
            for flip in result.flips()
        ],
        "changed": [change.part for change in result.changes()],
        "warnings": [{"code": each.code, "message": each.message} for each in warnings],
        "gate": gate,
    }


def _arm_document(arm: Arm, mean: float | None) -> Json:
    return {
        "experimentId": arm.run.experiment_id,
        "runId": arm.run.id,
        "mean": mean,
        "errored": arm.errored,
        "missing": arm.missing,
        "unknown": len(arm.unknown),
    }
