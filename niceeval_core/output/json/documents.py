"""The JSON that people's programs read. A key here is kept for ever."""

from niceeval_core.model.attempts import AttemptResult
from niceeval_core.model.checks import Check
from niceeval_core.model.failures import Diagnostic, ErrorInfo
from niceeval_core.model.runs import Counts, Forecast, RunInfo
from niceeval_core.model.usage import Cost, Usage
from niceeval_core.model.values import Json


def milliseconds(seconds: float) -> int:
    return round(seconds * 1000)


def result_document(result: AttemptResult) -> dict[str, Json]:
    return {
        "locator": result.locator,
        "runId": result.run_id,
        "experimentId": result.experiment_id,
        "evalId": result.eval_id,
        "attempt": result.attempt,
        "verdict": result.verdict,
        "score": result.score,
        "durationMs": milliseconds(result.duration_seconds),
        **cost_document(result.cost),
        "usage": usage_document(result.usage),
        "error": result.error and error_document(result.error),
        "retries": result.retries,
        "skipReason": result.skip_reason,
        "regradedFrom": result.regraded and result.regraded.original,
    }


def cost_document(cost: Cost) -> dict[str, Json]:
    return {"estimatedCostUSD": cost.usd, "costIsPartial": cost.partial}


def usage_document(usage: Usage) -> dict[str, Json]:
    return {
        "inputTokens": usage.input_tokens,
        "outputTokens": usage.output_tokens,
        "cacheReadTokens": usage.cache_read_tokens,
        "cacheWriteTokens": usage.cache_write_tokens,
        "reasoningTokens": usage.reasoning_tokens,
        "requests": usage.requests,
        "reportedCostUSD": usage.cost_usd,
    }


def error_document(error: ErrorInfo) -> dict[str, Json]:
    return {
        "code": error.code,
        "phase": error.phase,
        "message": error.message,
        "fix": error.fix,
        "traceback": error.traceback,
    }


def check_document(check: Check) -> dict[str, Json]:
    source = check.source
    return {
        "label": check.label,
        "outcome": check.outcome,
        "source": source and {"path": source.path, "line": source.line, "text": source.text},
        "section": check.section,
        "expected": check.expected,
        "actual": check.actual,
        "detail": check.detail,
        "value": check.value,
        "atLeast": check.at_least,
        "points": check.points,
        "earned": check.earned,
        "optional": check.optional,
    }


def diagnostic_document(diagnostic: Diagnostic) -> dict[str, Json]:
    return {"code": diagnostic.code, "level": diagnostic.level, "message": diagnostic.message}


def counts_document(counts: Counts) -> dict[str, int]:
    return {
        "total": counts.total,
        "executed": counts.executed,
        "carried": counts.carried,
        "passed": counts.passed,
        "failed": counts.failed,
        "errored": counts.errored,
        "skipped": counts.skipped,
        "unstarted": counts.unstarted,
        "earlyExit": counts.early_exit,
    }


def run_document(run: RunInfo) -> dict[str, Json]:
    return {
        "runId": run.id,
        "experimentId": run.experiment_id,
        "agent": run.agent,
        "model": run.model,
        "reasoningEffort": run.reasoning_effort,
        "sandbox": run.sandbox,
        "flags": run.flags,
        "labels": run.labels,
        "evals": len(run.eval_ids),
        "attempts": run.attempts,
    }


def forecast_document(forecast: Forecast) -> dict[str, Json]:
    return {
        "estimatedCostUSD": forecast.cost_usd,
        "durationMs": forecast.seconds and [milliseconds(end) for end in forecast.seconds],
        "isPartial": forecast.partial,
    }
