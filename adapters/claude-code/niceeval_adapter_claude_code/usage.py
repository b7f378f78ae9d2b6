"""Counting each token once, though Claude Code reports it in several places."""

import math
from typing import Any

import niceeval_core as ne
from niceeval_adapter_claude_code.fields import mapping, text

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

    def note(self, message: dict[str, Any]) -> None:
        """Every block of a message repeats its usage, and the output count there is not final."""
        if counts := mapping(message.get("usage")):
            self._unsettled[text(message.get("id"))] = ne.Usage(
                input_tokens=_amount(counts.get("input_tokens")),
                cache_read_tokens=_amount(counts.get("cache_read_input_tokens")),
                cache_write_tokens=_amount(counts.get("cache_creation_input_tokens")),
                model=text(message.get("model")) or None,
            )

    def settle(self, result: dict[str, Any]) -> list[ne.Usage]:
        """What each model used since the last result. `result.usage` would miss subagents."""
        earlier, totals = self.totals, mapping(result.get("modelUsage"))
        self.totals = totals or earlier
        since = result.get("model_usage_since_last_result")
        if isinstance(since, dict):
            totals, earlier = since, {}
        if totals:
            self._unsettled.clear()
        return [
            _used(model, mapping(now), mapping(earlier.get(model))) for model, now in totals.items()
        ]

    def unsettled(self) -> list[ne.Usage]:
        """The input of requests that no result has covered, as when the process was killed."""
        return list(self._unsettled.values())


def _used(model: str, now: dict[str, Any], before: dict[str, Any]) -> ne.Usage:
    amounts = {name: _amount(now.get(key)) for name, key in _FIELDS.items()}
    earlier = {name: _amount(before.get(key)) or 0 for name, key in _FIELDS.items()}
    # A total that fell has started again from zero.
    if all((amounts[name] or 0) >= earlier[name] for name in _FIELDS):
        amounts = {name: n and n - earlier[name] for name, n in amounts.items()}
    # The CLI makes up a price for a model that it does not know.
    if now.get("costBasis") == "unknown":
        amounts["cost_usd"] = None
    # It says 0 when the provider does not count thinking apart.
    thinking = _amount(now.get("thinkingTokens")) if not before else None
    return ne.Usage(**amounts, reasoning_tokens=thinking or None, model=model)


def _amount(value: Any) -> Any:
    return value if type(value) in (int, float) and 0 <= value < math.inf else None
