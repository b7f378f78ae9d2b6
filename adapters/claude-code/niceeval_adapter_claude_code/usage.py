"""Counting each token once, though Claude Code reports it in several places."""

from collections.abc import Iterable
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
    "cache_write_1h_tokens": "cacheCreationEphemeral1hInputTokens",
    "web_searches": "webSearchRequests",
    "cost_usd": "costUSD",
}
_PROMPT = ("input_tokens", "cache_read_tokens", "cache_write_tokens")


class Meter:
    """`totals` is `modelUsage` as of the session's last result."""

    def __init__(self, totals: dict[str, Any]) -> None:
        self.totals = totals
        self._unsettled: dict[str, ne.Usage] = {}
        self._advanced: dict[str, ne.Usage] = {}

    def note(self, message: dict[str, Any]) -> None:
        """Every block of a message repeats its usage, and the output count there is not final."""
        counts = mapping(message.get("usage"))
        if counts and text(message.get("id")) not in self._advanced:
            model = text(message.get("model")) or None
            self._unsettled[text(message.get("id"))] = _prompt_of(counts, model)

    def settle(self, result: dict[str, Any]) -> list[ne.Usage]:
        """What each model used since the last result. `result.usage` would miss subagents."""
        earlier, totals = self.totals, mapping(result.get("modelUsage"))
        self.totals = totals or earlier
        messages = [*self._advanced.values(), *self._unsettled.values()]
        since = result.get("model_usage_since_last_result")
        if isinstance(since, dict):
            totals, earlier = since, {}
        elif _has_restarted(totals, earlier, mapping(result.get("usage")), messages):
            earlier = {}
        used = [_used(m, mapping(now), mapping(earlier.get(m))) for m, now in totals.items()]
        if used:
            for at, usage in enumerate(used):
                used[at] = _with_rates(usage, [m for m in messages if _place(m, used) == at])
            for advance in self._advanced.values():
                at = _place(advance, used)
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


def _prompt_of(counts: dict[str, Any], model: str | None = None) -> ne.Usage:
    """The input side of the API's own `usage` object."""
    cache = mapping(counts.get("cache_creation"))
    premiums = [
        name
        for key, name in (("speed", "fast"), ("inference_geo", "us"))
        if counts.get(key) == name
    ]
    return ne.Usage(
        input_tokens=count(counts.get("input_tokens")),
        cache_read_tokens=count(counts.get("cache_read_input_tokens")),
        cache_write_tokens=count(counts.get("cache_creation_input_tokens")),
        cache_write_1h_tokens=count(cache.get("ephemeral_1h_input_tokens")) or None,
        service_tier="+".join(premiums) or None,
        model=model,
    )


def _has_restarted(
    totals: dict[str, Any], earlier: dict[str, Any], main: dict[str, Any], messages: list[ne.Usage]
) -> bool:
    """Whether the totals began again from zero, as they do in each process of an older CLI."""
    now, before = _prompt_tokens(totals.values()), _prompt_tokens(earlier.values())
    # Running totals grow by at least what the main conversation used. Messages also show what
    # subagents used, but one of theirs may not be in the totals yet: the nearer reading wins.
    least = _prompt_of(main).total_tokens or 0
    seen = sum(message.total_tokens or 0 for message in messages)
    return now - before < max(least, seen - before / 2)


def _prompt_tokens(totals: Iterable[Any]) -> int:
    return sum(count(mapping(each).get(_FIELDS[name])) or 0 for each in totals for name in _PROMPT)


def _place(message: ne.Usage, used: list[ne.Usage]) -> int:
    """A result may know a model by a longer or a shorter name than its messages do."""
    name, names = message.model or "", [usage.model or "" for usage in used]
    if name in names:
        return names.index(name)
    return next((at for at, other in enumerate(names) if name in other or other in name), 0)


def _with_rates(usage: ne.Usage, messages: list[ne.Usage]) -> ne.Usage:
    """Only messages tell of a premium and, in an older CLI, of how long the cache is kept."""
    seen = sum(messages, ne.Usage())
    kept_long = usage.cache_write_1h_tokens or seen.cache_write_1h_tokens
    return attrs.evolve(usage, cache_write_1h_tokens=kept_long, service_tier=seen.service_tier)


def _less(usage: ne.Usage, advance: ne.Usage) -> ne.Usage:
    left: dict[str, Any] = {
        name: max(0, amount - (getattr(advance, name) or 0))
        for name in (*_PROMPT, "cache_write_1h_tokens")
        if (amount := getattr(usage, name)) is not None
    }
    return attrs.evolve(usage, **left)


def _used(model: str, now: dict[str, Any], before: dict[str, Any]) -> ne.Usage:
    amounts = {name: _amount(now, key) for name, key in _FIELDS.items()}
    earlier = {name: _amount(before, key) or 0 for name, key in _FIELDS.items()}
    # A total that fell has started again from zero.
    if all((amounts[name] or 0) >= earlier[name] for name in _FIELDS):
        amounts = {name: n and n - earlier[name] for name, n in amounts.items()}
    # The CLI makes up a price for a model that it does not know, and an older one does not say so.
    if now.get("costBasis", "unknown") == "unknown":
        amounts["cost_usd"] = None
    # It says 0 when the provider does not count thinking apart.
    thinking = count(now.get("thinkingTokens")) if not before else None
    return ne.Usage(**amounts, reasoning_tokens=thinking or None, model=model)


def _amount(totals: dict[str, Any], key: str) -> Any:
    return (json_fields.amount if key == "costUSD" else count)(totals.get(key))
