"""The reporter behind `exp --json`: one object a line."""

import sys
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import TextIO

from niceeval_core.interfaces.reporter import Report
from niceeval_core.model import run_events as events
from niceeval_core.model.usage import total_shares
from niceeval_core.model.values import Json, json_text
from niceeval_core.output.json import documents


class JsonReporter:
    """Writes each of a run's main events to a stream, as a line of JSON."""

    def __init__(self, *, stream: TextIO | None = None) -> None:
        self._stream = stream

    def open(self) -> AbstractAsyncContextManager[Report]:
        return nullcontext(self._report)

    async def _report(self, event: events.RunEvent) -> None:
        if (document := _document(event)) is not None:
            stream = self._stream or sys.stdout
            stream.write(json_text({"type": event.type, **document}) + "\n")
            stream.flush()


def _document(event: events.RunEvent) -> dict[str, Json] | None:
    match event:
        case events.AttemptStarted():
            return {
                "experimentId": event.experiment_id,
                "evalId": event.eval_id,
                "attempt": event.attempt,
            }
        case events.AttemptFinished():
            unmet = [documents.document(check) for check in event.result.unmet]
            result = documents.result_document(event.result)
            return {**result, "carried": event.carried, "unmet": unmet}
        case events.Diagnosed():
            about = {"experimentId": event.experiment_id, "evalId": event.eval_id}
            return {**documents.document(event.diagnostic), **about}
        case events.DecisionUpdated():
            decision: dict[str, Json] = documents.document(event.decision)
            return decision
        case events.Planned():
            return {
                "invocationId": event.invocation_id,
                "total": event.total,
                "carried": event.carried,
                "maxConcurrency": event.max_concurrency,
                "forecast": documents.forecast_document(event.forecast),
                "budgetUSD": event.budget_usd,
                "runs": [documents.run_document(run) for run in event.runs],
            }
        case events.Receipt():
            shares = total_shares(run.shares for run in event.runs)
            return {
                "invocationId": event.invocation_id,
                "runIds": [run.run_id for run in event.runs],
                "completion": event.completion,
                **documents.cost_document(event.cost),
                **documents.shares_document(shares, "judge", "user", "judge_check"),
                "durationMs": documents.milliseconds(event.duration_seconds),
                "keptSandboxes": [sandbox.name for sandbox in event.kept],
                "counts": documents.document(event.counts),
                "decision": event.decision and documents.document(event.decision),
            }
    return None
