"""The JSON of many results, as `show --json` gives it."""

from typing import get_args

from niceeval_core.model.checks import Verdict
from niceeval_core.model.usage import total_shares
from niceeval_core.model.values import Json
from niceeval_core.output.json import documents
from niceeval_core.results.causes import ErrorGroup, error_groups
from niceeval_core.results.runs import Attempt, Run, Slot, shares_in
from niceeval_core.results.selection import Selection
from niceeval_core.results.slices import slices_by_tag
from niceeval_core.results.statistics.totals import Spread, count_units, summarize


def overview_document(selection: Selection, *, are_stored: bool, by_tag: bool) -> Json:
    """Unless the runs `are_stored` ones, an empty slot is the project's, and belongs to no run."""
    slices = slices_by_tag(selection.runs) if by_tag else ()
    return {
        "experiments": [_run_document(run) for run in selection.runs],
        "slices": [
            {"tag": tag, "exploratory": True, **_run_document(it)} for tag, _run, it in slices
        ],
        "errors": list(map(_cause_document, error_groups(selection.attempts))),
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
    shares = total_shares(map(shares_in, run.attempts))
    check = run.info and run.info.judge_check
    return {
        "experimentId": run.experiment_id,
        "passRate": totals.pass_rate,
        "interval": totals.interval,
        "n": totals.evals,
        **({"units": count} if (count := count_units(run)) else {}),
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
        **documents.shares_document(shares, "judge", "user"),
        "costPerPassUSD": totals.cost_per_pass.usd,
        "meanDurationMs": None if seconds is None else documents.milliseconds(seconds),
        "flaky": totals.flaky,
        "durationMs": _percentiles(totals.duration),
        "agentTimeMs": _percentiles(totals.agent_time),
        "metrics": {
            name: {"mean": it.mean, "n": it.evals, "p50": it.p50, "p95": it.p95, "total": it.total}
            for name, it in totals.metrics.items()
        },
        "errors": list(map(_cause_document, totals.errors)),
        "run": run.info
        and {
            **documents.run_document(run.info),
            "completion": run.completion or "incomplete",
            **documents.shares_document({"judge_check": check} if check else {}, "judge_check"),
        },
    }


def _percentiles(seconds: Spread | None) -> Json:
    if seconds is None:
        return None
    return {"p50": documents.milliseconds(seconds.p50), "p95": documents.milliseconds(seconds.p95)}


def _cause_document(group: ErrorGroup) -> Json:
    return {
        "code": group.code,
        "message": group.message,
        "locators": [attempt.locator for attempt in group.attempts],
        "experimentIds": list(dict.fromkeys(each.experiment_id for each in group.attempts)),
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
        "costSource": attempt and attempt.cost.source,
        "membershipOutcome": slot.membership,
        "regradedFrom": attempt and attempt.regraded_from,
        "fullCostUSD": attempt and attempt.full_cost.usd,
        "metrics": attempt and attempt.metrics,
        **documents.shares_document(shares_in(attempt) if attempt else {}, "judge", "user"),
    }
