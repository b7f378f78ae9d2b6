"""Counting each token once, though Claude Code reports it in several places."""

from typing import Any

import attrs

import niceeval_core as ne
from niceeval_core.extend import json_fields

text, mapping, count = json_fields.text, json_fields.mapping, json_fields.count

_FIELDS = {
    "input_tokens": "inputTokens",
    "output_tokens": "outputTokens",
    "cache_read_tokens": "cacheReadInputTokens",
    "cache_write_tokens": "cacheCreationInputTokens",
    "cost_usd": "costUSD",
}


class Meter:
    """`totals` is `modelUsage` as of the session's last result, which counts from its first."""

    def __init__(self, totals: dict[str, Any]) -> None:
        self.totals = totals
        self._unsettled: dict[str, ne.Usage] = {}
        self._advanced: dict[str, ne.Usage] = {}

    def note(self, message: dict[str, Any]) -> None:
        """Every block of a message repeats its usage, and the output count there is not final."""
        counts = mapping(message.get("usage"))
        if counts and text(message.get("id")) not in self._advanced:
            self._unsettled[text(message.get("id"))] = ne.Usage(
                input_tokens=count(counts.get("input_tokens")),
                cache_read_tokens=count(counts.get("cache_read_input_tokens")),
                cache_write_tokens=count(counts.get("cache_creation_input_tokens")),
                model=text(message.get("model")) or None,
            )

    def settle(self, result: dict[str, Any]) -> list[ne.Usage]:
        """What each model used since the last result. `result.usage` would miss subagents."""
        earlier, totals = self.totals, mapping(result.get("modelUsage"))
        self.totals = totals or earlier
        since = result.get("model_usage_since_last_result")
        if isinstance(since, dict):
            totals, earlier = since, {}
        used = [_used(m, mapping(now), mapping(earlier.get(m))) for m, now in totals.items()]
        if used:
            for advance in self._advanced.values():
                # A result may know a model by another name than its messages do.
                at = next((n for n, each in enumerate(used) if each.model == advance.model), 0)
                used[at] = _less(used[at], advance)
            self._unsettled, self._advanced = {}, {}
        return used

    def unsettled(self, *, is_advance: bool = False) -> list[ne.Usage]:
        """Take the input of requests that no result has covered, as when the process was killed.

        An advance is for a turn that waits: the result to come will cover it, and leaves it out.
        """
        taken, self._unsettled = self._unsettled, {}
        self._advanced = self._advanced | taken if is_advance else {}
        return list(taken.values())


def _less(usage: ne.Usage, advance: ne.Usage) -> ne.Usage:
    left: dict[str, Any] = {
        name: max(0, amount - (getattr(advance, name) or 0))
        for name in ("input_tokens", "cache_read_tokens", "cache_write_tokens")
        if (amount := getattr(usage, name)) is not None
    }
    return attrs.evolve(usage, **left)


def _used(model: str, now: dict[str, Any], before: dict[str, Any]) -> ne.Usage:
    amounts = {name: _amount(now, key) for name, key in _FIELDS.items()}
    earlier = {name: _amount(before, key) or 0 for name, key in _FIELDS.items()}
    # A total that fell has started again from zero.
    if all((amounts[name] or 0) >= earlier[name] for name in _FIELDS):
        amounts = {name: n and n - earlier[name] for name, n in amounts.items()}
    # The CLI makes up a price for a model that it does not know.
    if now.get("costBasis") == "unknown":
        amounts["cost_usd"] = None
    # It says 0 when the provider does not count thinking apart.
    thinking = count(now.get("thinkingTokens")) if not before else None
    return ne.Usage(**amounts, reasoning_tokens=thinking or None, model=model)


def _amount(totals: dict[str, Any], key: str) -> Any:
    return (json_fields.amount if key == "costUSD" else count)(totals.get(key))
