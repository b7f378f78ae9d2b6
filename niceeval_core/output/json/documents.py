"""The JSON of a result and its parts. A key here is kept for ever."""

from niceeval_core.model.attempts import AttemptResult, Evidence, shares_of
from niceeval_core.model.runs import Forecast, RunInfo
from niceeval_core.model.turns import Exchange, changes_in
from niceeval_core.model.usage import Cost, Shares, Spender, Usage
from niceeval_core.model.values import Json
from niceeval_core.record.codec import Encoder, camel_case
from niceeval_core.text.diffs import diff_lines
from niceeval_core.text.redaction import Redactor

document = Encoder(Redactor(), sparse=False).document
"""A value of the model, such as a check or an error, with each field under its camelCase name."""


def milliseconds(seconds: float) -> int:
    # An export keeps three decimals, and must round to the same as the record.
    return round(round(seconds * 1000, 3))


def result_document(result: AttemptResult) -> dict[str, Json]:
    seconds, replayed = result.agent_seconds, result.regraded and result.regraded.user_cost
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
        "error": document(result.error),
        "retries": result.retries,
        "skipReason": result.skip_reason,
        "regradedFrom": result.regraded and result.regraded.original,
        "fullCostUSD": result.full_cost.usd,
        "agentTimeMs": None if seconds is None else milliseconds(seconds),
        "metrics": result.metrics,
        **shares_document(shares_of(result), "judge", "user"),
        "replayedUserCostUSD": replayed and replayed.usd,
    }


def cost_document(cost: Cost) -> dict[str, Json]:
    return {"estimatedCostUSD": cost.usd, "costIsPartial": cost.partial, "costSource": cost.source}


def shares_document(shares: Shares, *spenders: Spender) -> dict[str, Json]:
    """Such as `judgeUsage` and `judgeCostUSD`. The first is null only if there was no request."""
    found: dict[str, Json] = {}
    for spender in spenders:
        name, share = camel_case(spender), shares.get(spender)
        found[f"{name}Usage"] = share and usage_document(share.usage) | {"model": share.usage.model}
        found[f"{name}CostUSD"] = share and share.cost.usd
        found[f"{name}CostIsPartial"] = bool(share and share.cost.partial)
    return found


def usage_document(usage: Usage) -> dict[str, Json]:
    return {
        "inputTokens": usage.input_tokens,
        "outputTokens": usage.output_tokens,
        "cacheReadTokens": usage.cache_read_tokens,
        "cacheWriteTokens": usage.cache_write_tokens,
        "reasoningTokens": usage.reasoning_tokens,
        "requests": usage.requests,
        "reportedCostUSD": usage.cost_usd,
        "cacheWrite1hTokens": usage.cache_write_1h_tokens,
        "webSearches": usage.web_searches,
        "serviceTier": usage.service_tier,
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


def attempt_document(result: AttemptResult, evidence: Evidence) -> dict[str, Json]:
    """One attempt with its evidence, as `show @LOCATOR --json` gives it."""
    return {
        **result_document(result),
        "startedAt": result.started_at,
        "checks": [document(check) for check in evidence.checks],
        "turns": [_turn_document(turn) for turn in evidence.exchanges],
        "events": [
            {"type": event.type, "turn": index, **document(event)}
            for index, turn in enumerate(evidence.exchanges)
            for event in turn.events
        ],
        "changes": [
            {"path": change.path, "status": change.status, "diff": "\n".join(diff_lines(change))}
            for change in changes_in(evidence.exchanges)
        ],
        "commands": [document(command) for command in evidence.commands],
        "timing": [
            {
                "phase": span.phase,
                "detail": span.detail,
                "startMs": milliseconds(span.start),
                "durationMs": milliseconds(span.seconds),
                "depth": span.depth,
            }
            for span in sorted(evidence.spans, key=lambda span: (span.start, span.depth))
        ],
        "spans": [
            {
                "turn": span.turn,
                "name": traced.name,
                "id": traced.id,
                "parent": traced.parent,
                "startMs": milliseconds(span.start + traced.start),
                "durationMs": milliseconds(traced.seconds),
                "failed": traced.failed,
                "attributes": traced.attributes,
            }
            for span in evidence.spans
            for traced in span.trace
        ],
        "installed": evidence.installed,
        "diagnostics": [document(each) for each in evidence.diagnostics],
    }


def _turn_document(turn: Exchange) -> Json:
    return {
        "session": turn.request.session,
        "prompt": turn.request.prompt,
        "responses": turn.request.responses,
        "status": turn.status,
        "message": turn.message,
        "data": turn.data,
        "error": turn.error,
        "usage": usage_document(turn.usage),
        "durationMs": None if turn.seconds is None else milliseconds(turn.seconds),
    }
