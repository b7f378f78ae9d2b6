"""A selection as `show --json` gives it."""

from niceeval_core.model.values import Json
from niceeval_core.output.json import documents
from niceeval_core.results.selection import Attempt, EmptySlot, Run, Selection
from niceeval_core.results.statistics.totals import total

_VERDICTS = ("passed", "failed", "errored", "skipped")


def overview_document(selection: Selection, *, are_stored: bool) -> Json:
    """Unless the runs `are_stored` ones, an empty slot is the project's, and belongs to no run."""
    return {
        "experiments": [_run_document(run) for run in selection.runs],
        "warnings": [
            {
                "code": each.code,
                "level": "warning",
                "message": each.message,
                "experimentId": each.experiment_id,
            }
            for each in selection.warnings
        ],
        "rows": [
            _row_document(run, slot, are_stored) for run in selection.runs for slot in run.slots
        ],
    }


def _run_document(run: Run) -> Json:
    totals = total(run)
    seconds = totals.mean_duration_seconds
    return {
        "experimentId": run.experiment_id,
        "passRate": totals.pass_rate,
        "interval": totals.interval,
        "n": totals.evals,
        **{verdict: totals.verdicts[verdict] for verdict in _VERDICTS},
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


def _row_document(run: Run, slot: Attempt | EmptySlot, are_stored: bool) -> Json:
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
