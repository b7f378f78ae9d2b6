"""A comparison as JSON."""

from collections.abc import Mapping, Sequence

from niceeval_core.model.values import Json
from niceeval_core.results.selection import SelectionWarning
from niceeval_core.results.statistics.comparison import Arm, Comparison


def comparison_document(
    result: Comparison, warnings: Sequence[SelectionWarning], objections: Mapping[str, str] | None
) -> Json:
    """`objections` are the gate's, or None without one."""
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
        "gate": None
        if objections is None
        else {"passed": not objections, "reasons": [*objections]},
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
