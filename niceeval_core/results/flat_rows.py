"""Runs as a table: a flat dict for each attempt, all with the same keys."""

from collections.abc import Iterator, Sequence
from typing import Any

import attrs

from niceeval_core.model.durations import timestamp
from niceeval_core.model.runs import RunInfo
from niceeval_core.model.usage import Usage
from niceeval_core.results.runs import Run
from niceeval_core.text.json_line import json_text
from niceeval_core.text.wording import one_line, reason_of

_TOKENS = [field.name for field in attrs.fields(Usage) if field.name.endswith("_tokens")]


def flat_rows(runs: Sequence[Run]) -> Iterator[dict[str, Any]]:
    runs = [run for run in runs if run.attempts]
    seen: set[str] = set()
    for run, conditions in zip(runs, _conditions([run.info for run in runs]), strict=True):
        for attempt in run.attempts:
            if attempt.locator in seen:
                continue
            seen.add(attempt.locator)
            result = attempt.result
            yield {
                "experiment_id": attempt.experiment_id,
                "eval_id": attempt.eval_id,
                "attempt": attempt.attempt,
                "verdict": attempt.verdict,
                "score": attempt.score,
                "reason": one_line(reason_of(result)) or None,
                "error_code": result.error and result.error.code,
                "started_at": timestamp(attempt.started_at),
                "duration_seconds": attempt.duration_seconds,
                "cost_usd": attempt.cost.usd,
                "cost_is_partial": attempt.cost.partial,
                **{name: getattr(result.usage, name) for name in _TOKENS},
                "retries": result.retries,
                "locator": attempt.locator,
                "run_id": attempt.run_id,
                "membership": attempt.membership,
                **conditions,
            }


def _conditions(infos: Sequence[RunInfo | None]) -> list[dict[str, Any]]:
    columns = {
        name: [getattr(info, name, None) for info in infos]
        for name in ("agent", "model", "reasoning_effort")
    }
    for group in ("flags", "labels"):
        settings = [getattr(info, group, {}) for info in infos]
        for name in sorted({name for each in settings for name in each}):
            columns[f"{group}.{name}"] = _of_one_type([each.get(name) for each in settings])
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _of_one_type(values: list[Any]) -> list[Any]:
    """A data frame's column has one plain type, so anything else becomes text."""
    types = {type(value) for value in values if value is not None}
    if types <= {int, float} or types == {bool}:
        return values
    return [each if each is None or isinstance(each, str) else json_text(each) for each in values]
