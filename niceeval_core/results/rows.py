"""Attempts as flat rows, for `rows()` and the CSV export."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from niceeval_core.model.attempts import AttemptResult, shares_of
from niceeval_core.model.durations import timestamp
from niceeval_core.model.runs import RunInfo, Traits
from niceeval_core.model.values import json_text
from niceeval_core.results.runs import Run, agent_cost_of, agent_seconds_of, traits_of
from niceeval_core.text.wording import one_line, reason_of

_TOKENS = [f"{it}_tokens" for it in ("input", "output", "cache_read", "cache_write", "reasoning")]
_NO_TRAITS = Traits(eval_ids=())


def flat_rows(runs: Sequence[Run]) -> Iterator[dict[str, Any]]:
    runs = [run for run in runs if run.attempts]
    seen: set[str] = set()
    metrics = sorted({name for run in runs for each in run.attempts for name in each.metrics})
    traits = [_NO_TRAITS, *(each for run in runs for each in traits_of(run))]
    metadata = _columns("metadata", [each.metadata for each in traits])
    described = {
        id(each): {"tags": ",".join(each.tags) or None} | {k: v[at] for k, v in metadata.items()}
        for at, each in enumerate(traits)
    }
    for run, conditions in zip(runs, _conditions([run.info for run in runs]), strict=True):
        by_eval = {eval_id: each for each in traits_of(run) for eval_id in each.eval_ids}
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
                "agent_seconds": agent_seconds_of(attempt),
                "agent_cost_usd": agent_cost_of(attempt).usd,
                "full_cost_usd": attempt.full_cost.usd,
                "cost_source": attempt.cost.source,
                "reported_cost_usd": result.usage.cost_usd,
                "cache_write_1h_tokens": result.usage.cache_write_1h_tokens,
                "web_searches": result.usage.web_searches,
                **dict(_beside_the_agent(result)),
                **described[id(by_eval.get(attempt.eval_id, _NO_TRAITS))],
                **{f"metrics.{name}": attempt.metrics.get(name) for name in metrics},
            }


def _beside_the_agent(result: AttemptResult) -> Iterator[tuple[str, Any]]:
    shares, replayed = shares_of(result), result.regraded and result.regraded.user_cost
    for spender in ("judge", "user"):
        share = shares.get(spender)
        yield f"{spender}_cost_usd", share and share.cost.usd
        yield from ((f"{spender}_{name}", share and getattr(share.usage, name)) for name in _TOKENS)
    yield "replayed_user_cost_usd", replayed and replayed.usd


def _conditions(infos: Sequence[RunInfo | None]) -> list[dict[str, Any]]:
    columns = {
        name: [getattr(info, name, None) for info in infos]
        for name in ("agent", "model", "reasoning_effort")
    }
    for group in ("flags", "labels"):
        columns |= _columns(group, [getattr(info, group, {}) for info in infos])
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _columns(group: str, settings: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    names = sorted({name for each in settings for name in each})
    return {f"{group}.{n}": _of_one_type([each.get(n) for each in settings]) for n in names}


def _of_one_type(values: list[Any]) -> list[Any]:
    """A data frame's column has one plain type, so anything else becomes text."""
    types = {type(value) for value in values if value is not None}
    if types <= {int, float} or types == {bool}:
        return values
    return [each if each is None or isinstance(each, str) else json_text(each) for each in values]
