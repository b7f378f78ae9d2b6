"""Tokens and money. Unknown is None, never 0."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, TypeAlias, TypeVar

import attrs

_Number = TypeVar("_Number", int, float)
# A field added after a release is in a fingerprint only once it is set, so no result goes stale.
_LATE = {"niceeval_added_later": True}


def _amount(_instance: object, field: Any, value: Any) -> None:
    if value is not None and not (isinstance(value, int | float) and 0 <= value < math.inf):
        raise ValueError(f"Usage.{field.name} must be None or a number of 0 or more, not {value!r}")


@attrs.frozen(kw_only=True)
class Usage:
    """The tokens and requests that something used.

    Input, cache reads and cache writes never overlap. Output includes reasoning, and cache writes
    include those kept for an hour. `model` is set when it is not the experiment's, and
    `service_tier` when the rates are not the standard ones. `cost_usd` is what the agent reported.
    """

    input_tokens: int | None = attrs.field(default=None, validator=_amount)
    output_tokens: int | None = attrs.field(default=None, validator=_amount)
    cache_read_tokens: int | None = attrs.field(default=None, validator=_amount)
    cache_write_tokens: int | None = attrs.field(default=None, validator=_amount)
    reasoning_tokens: int | None = attrs.field(default=None, validator=_amount)
    requests: int | None = attrs.field(default=None, validator=_amount)
    cost_usd: float | None = attrs.field(default=None, validator=_amount)
    model: str | None = None
    cache_write_1h_tokens: int | None = attrs.field(default=None, validator=_amount, metadata=_LATE)
    web_searches: int | None = attrs.field(default=None, validator=_amount, metadata=_LATE)
    service_tier: str | None = attrs.field(default=None, metadata=_LATE)

    @property
    def total_tokens(self) -> int | None:
        inputs = _add(self.input_tokens, _add(self.cache_read_tokens, self.cache_write_tokens))
        return _add(inputs, self.output_tokens)

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            input_tokens=_add(self.input_tokens, other.input_tokens),
            output_tokens=_add(self.output_tokens, other.output_tokens),
            cache_read_tokens=_add(self.cache_read_tokens, other.cache_read_tokens),
            cache_write_tokens=_add(self.cache_write_tokens, other.cache_write_tokens),
            reasoning_tokens=_add(self.reasoning_tokens, other.reasoning_tokens),
            requests=_add(self.requests, other.requests),
            cost_usd=_add(self.cost_usd, other.cost_usd),
            model=self.model if self.model == other.model else None,
            cache_write_1h_tokens=_add(self.cache_write_1h_tokens, other.cache_write_1h_tokens),
            web_searches=_add(self.web_searches, other.web_searches),
            service_tier=self.service_tier or other.service_tier,
        )


UNKNOWN_USAGE = Usage()


def total_usage(usages: Iterable[Usage]) -> Usage:
    rest = iter(usages)
    return sum(rest, next(rest, UNKNOWN_USAGE))


@attrs.frozen(kw_only=True)
class Cost:
    """What something cost. `partial`: some of the spending is not in `usd`.

    `source` is whose figure it is: `project`, `table`, `agent`, or `mixed` for a sum of several.
    `unpriced` names a model that finished a request on which none of them could put a cost.
    `lacks_only_usage`: there is no `usd` though the model has a price. `most_usd` is an upper
    bound, where a cost is partial only because a long-context rate may have applied.
    """

    usd: float | None = None
    partial: bool = False
    source: str | None = attrs.field(default=None, eq=False)
    unpriced: str | None = attrs.field(default=None, eq=False)
    lacks_only_usage: bool = attrs.field(default=False, eq=False)
    most_usd: float | None = attrs.field(default=None, eq=False)

    def __add__(self, other: "Cost") -> "Cost":
        return total_cost((self, other))


UNKNOWN_COST = Cost()
NOTHING = Cost(usd=0.0)


def total_cost(costs: Iterable[Cost]) -> Cost:
    listed = list(costs)
    if len(listed) < 2:
        return listed[0] if listed else UNKNOWN_COST
    known = [cost.usd for cost in listed if cost.usd is not None]
    partial = 0 < len(known) < len(listed) or any(cost.partial for cost in listed)
    sources = {cost.source for cost in listed if cost.source}
    bounds = [cost.most_usd if cost.partial else cost.usd for cost in listed]
    return Cost(
        usd=math.fsum(known) if known else None,
        partial=partial,
        source="mixed" if len(sources) > 1 else next(iter(sources), None),
        unpriced=next((cost.unpriced for cost in listed if cost.unpriced), None),
        lacks_only_usage=any(cost.lacks_only_usage for cost in listed),
        most_usd=math.fsum(filter(None, bounds)) if partial and None not in bounds else None,
    )


@attrs.frozen
class Share:
    """The part of a cost that went to someone other than the agent, and the usage behind it."""

    usage: Usage
    cost: Cost

    def __add__(self, other: "Share") -> "Share":
        return Share(self.usage + other.usage, self.cost + other.cost)


Spender: TypeAlias = Literal["judge", "user", "judge_check"]
"""The judge's grades, the simulated user, and the judge's check before the run."""
Shares: TypeAlias = Mapping[Spender, Share]


def total_share(shares: Sequence[Share]) -> Share | None:
    """Their sum, or None if there was no request."""
    return sum(shares[1:], shares[0]) if shares else None


def total_shares(many: Iterable[Shares]) -> Shares:
    totals: dict[Spender, Share] = {}
    for shares in many:
        for spender, share in shares.items():
            totals[spender] = totals[spender] + share if spender in totals else share
    return totals


@attrs.frozen(kw_only=True)
class Price:
    """A model's price in USD per million tokens, and per web search.

    A missing `cache_read` or `cache_write` is the input price. The last two have no stand-in.
    """

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None
    cache_write_1h: float | None = None
    web_search: float | None = None


def _add(left: _Number | None, right: _Number | None) -> _Number | None:
    if left is None:
        return right
    return left if right is None else left + right
