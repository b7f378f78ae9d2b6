"""The JSON of `compare --json`."""

from collections.abc import Iterable, Sequence

from niceeval_core.model.values import Json
from niceeval_core.output.reports.caveats import comparison_warnings
from niceeval_core.results.statistics.comparison import Comparison
from niceeval_core.results.statistics.gate import Gate
from niceeval_core.results.statistics.pairs import Arm
from niceeval_core.results.statistics.ranking import Ranking
from niceeval_core.results.warnings import SelectionWarning
from niceeval_core.text.wording import reason_of


def comparison_document(
    result: Comparison, warnings: Sequence[SelectionWarning], gate: Gate | None
) -> dict[str, Json]:
    test = result.sequential
    return {
        "verdict": result.verdict,
        "metric": result.metric.name,
        "lowerIsBetter": result.metric.sign < 0,
        "difference": result.difference,
        "interval": result.interval,
        "pValue": result.p_value,
        "pValueWithoutErrored": result.p_values.without_errored,
        "exact": result.is_exact,
        "n": len(result.paired),
        **({"units": len(result.units)} if result.is_chained else {}),
        "wins": result.wins,
        "losses": result.losses,
        "ties": result.ties,
        "unmatched": result.unmatched,
        "changedEvals": result.changed,
        "evalsNeeded": result.evals_needed,
        "smallestDetectable": result.detectable,
        "sequential": test and {"state": test.state, "evals": test.evals, "totalEvals": test.total},
        "base": _side_document(result.bases, result.means[0]),
        "candidate": _side_document(result.candidates, result.means[1]),
        "flipped": [
            {
                "evalId": flip.eval_id,
                "outcome": "win" if flip.is_win else "loss",
                "base": {"value": flip.base, "locator": flip.base_attempt.locator},
                "candidate": {"value": flip.candidate, "locator": flip.candidate_attempt.locator},
                "reason": flip.reason or reason_of(flip.worse_attempt.result) or None,
            }
            for flip in result.flips()
        ],
        "changed": [change.part for change in result.changes],
        "warnings": _warnings((*warnings, *comparison_warnings(result))),
        "gate": gate and _gate_document(gate, result, warnings),
        **({result.plugin: result.remarks.details} if result.plugin else {}),
    }


def ranking_document(
    ranking: Ranking, warnings: Sequence[SelectionWarning], gate: Gate | None
) -> dict[str, Json]:
    candidates: list[Json] = [
        {"name": name, "rank": place, "correctedPValue": result.deciding_p_value}
        | comparison_document(result, warnings, gate)
        for place, (name, result) in enumerate(ranking.comparisons.items(), 1)
    ]
    reasons = [code for each in candidates if gate for code in each["gate"]["reasons"]]
    return {
        "base": ranking.base,
        "winner": ranking.winner,
        "beatsRunnerUp": ranking.lead and ranking.lead.verdict == "better",
        "candidates": candidates,
        "warnings": _warnings(warnings),
        "gate": gate and {"passed": not reasons, "reasons": list(dict.fromkeys(reasons))},
    }


def _gate_document(gate: Gate, result: Comparison, warnings: Sequence[SelectionWarning]) -> Json:
    reasons = list(gate.objections(result, warnings))
    ruling = {"passed": not reasons, "reasons": reasons}
    if gate.margin is None:
        return ruling
    return ruling | {"margin": gate.margin, "largestLoss": gate.largest_loss(result)}


def _side_document(arms: Sequence[Arm], mean: float | None) -> Json:
    only = arms[0].run if len(arms) == 1 else None
    return {
        "experimentId": only and only.experiment_id,
        "runId": only and only.id,
        "experimentIds": [arm.run.experiment_id for arm in arms],
        "mean": mean,
        "errored": sum(arm.errored for arm in arms),
        "missing": sum(arm.missing for arm in arms),
        "unknown": sum(len(arm.unknown()) for arm in arms),
    }


def _warnings(warnings: Iterable[SelectionWarning]) -> Json:
    return [{"code": each.code, "message": each.message} for each in warnings]
