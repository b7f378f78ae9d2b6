"""The tokens that one `send` used, over all the turns and sessions that it took. No I/O."""

from collections.abc import Mapping, Sequence
from typing import Any

import attrs

import niceeval_core as ne
from niceeval_core.extend import json_fields as fields


class Spending:
    """ZCode totals each turn that completes, without its subagents.

    A turn that fails or is cut off gets no total, so its requests are counted as they end.
    """

    def __init__(self) -> None:
        self._totals: list[ne.Usage] = []
        self._requests_by_session: dict[str, list[ne.Usage]] = {}
        self._reported: ne.Usage | None = None

    def feed(self, envelope: Mapping[str, Any]) -> None:
        payload = fields.mapping(envelope.get("payload"))
        if (usage := usage_of(fields.mapping(payload.get("usage")))) is None:
            return
        requests = self._requests_by_session.setdefault(fields.text(envelope.get("sessionId")), [])
        if envelope.get("type") == "turn.completed":
            requests.clear()
            self._totals.append(usage)
        elif "stopReason" in payload:  # The request's network status repeats its usage.
            requests.append(attrs.evolve(usage, requests=1))

    def add(self, usage: ne.Usage | None) -> None:
        if usage is not None:
            self._totals.append(usage)

    @property
    def total(self) -> ne.Usage | None:
        pending = [usage for each in self._requests_by_session.values() for usage in each]
        return _sum([*self._totals, *pending])

    def take_unreported(self) -> ne.Usage | None:
        """What has been spent since the last call. A turn that stops to ask reports in parts."""
        earlier, self._reported = self._reported, self.total
        if earlier is None or self._reported is None:
            return self._reported
        return _difference(self._reported, earlier)


def usage_of(found: Mapping[str, Any]) -> ne.Usage | None:
    """ZCode counts what the cache read and wrote as part of the input."""
    given, output = fields.count(found.get("inputTokens")), fields.count(found.get("outputTokens"))
    if given is None and output is None:
        return None
    read, written = (fields.count(found.get(f"cache{way}Tokens")) for way in ("Read", "Write"))
    return ne.Usage(
        input_tokens=given and max(0, given - (read or 0) - (written or 0)),
        output_tokens=output,
        cache_read_tokens=read,
        cache_write_tokens=written,
        reasoning_tokens=fields.count(found.get("reasoningTokens")),
        requests=fields.count(found.get("modelRequestCount")),
    )


def stored_usage(messages: Sequence[Mapping[str, Any]]) -> ne.Usage | None:
    """Of the model requests that stored messages hold."""
    parts = [part for message in messages for part in fields.mappings(message.get("parts"))]
    steps = [_step_usage(part) for part in parts if part.get("type") == "step-finish"]
    return _sum([usage for usage in steps if usage])


def _step_usage(part: Mapping[str, Any]) -> ne.Usage | None:
    tokens = fields.mapping(part.get("tokens"))
    cache = fields.mapping(tokens.get("cache"))
    counts = {f"{kind}Tokens": tokens.get(kind) for kind in ("input", "output", "reasoning")}
    counts |= {"cacheReadTokens": cache.get("read"), "cacheWriteTokens": cache.get("write")}
    return usage_of(counts | {"modelRequestCount": 1})


def _difference(later: ne.Usage, earlier: ne.Usage) -> ne.Usage:
    counts: dict[str, Any] = {
        name: max(0, count - (getattr(earlier, name) or 0))
        for name, count in attrs.asdict(later).items()
        if count is not None
    }
    return ne.Usage(**counts)


def _sum(usages: Sequence[ne.Usage]) -> ne.Usage | None:
    return sum(usages[1:], usages[0]) if usages else None
