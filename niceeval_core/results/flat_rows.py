"""A selection as a table: one flat dict an attempt, all with the same keys."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from niceeval_core.model.runs import RunInfo
from niceeval_core.record.tree.summary import timestamp
from niceeval_core.text.json_line import json_text
from niceeval_core.text.wording import one_line, reason_of

if TYPE_CHECKING:
    from niceeval_core.results.selection import Selection

_TOKENS = ("input", "output", "cache_read", "cache_write", "reasoning")


def flat_rows(selection: "Selection") -> Iterator[dict[str, Any]]:
    runs = [run for run in selection.runs if run.attempts]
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
                **{f"{kind}_tokens": getattr(result.usage, f"{kind}_tokens") for kind in _TOKENS},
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
