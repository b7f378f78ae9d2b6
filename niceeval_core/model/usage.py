"""Tokens and money. Unknown is None, never 0."""

import math
from collections.abc import Iterable
from typing import Any, TypeVar

import attrs

_Number = TypeVar("_Number", int, float)


def _amount(_instance: object, field: Any, value: Any) -> None:
    if value is not None and not (isinstance(value, int | float) and 0 <= value < math.inf):
        raise ValueError(f"Usage.{field.name} must be None or a number of 0 or more, not {value!r}")


@attrs.frozen(kw_only=True)
class Usage:
    """The tokens and requests that something used.

    Input, cache reads and cache writes never overlap. Output includes reasoning.
    `model` is set when it is not the experiment's. `cost_usd` is what the agent itself reported.
    """

    input_tokens: int | None = attrs.field(default=None, validator=_amount)
    output_tokens: int | None = attrs.field(default=None, validator=_amount)
    cache_read_tokens: int | None = attrs.field(default=None, validator=_amount)
    cache_write_tokens: int | None = attrs.field(default=None, validator=_amount)
    reasoning_tokens: int | None = attrs.field(default=None, validator=_amount)
    requests: int | None = attrs.field(default=None, validator=_amount)
    cost_usd: float | None = attrs.field(default=None, validator=_amount)
    model: str | None = None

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
        )


UNKNOWN_USAGE = Usage()


def total_usage(usages: Iterable[Usage]) -> Usage:
    rest = iter(usages)
    return sum(rest, next(rest, UNKNOWN_USAGE))


@attrs.frozen(kw_only=True)
class Cost:
    """An estimate from tokens and prices. `partial`: some of the spending is not in `usd`."""

    usd: float | None = None
    partial: bool = False

    def __add__(self, other: "Cost") -> "Cost":
        one_is_unknown = (self.usd is None) != (other.usd is None)
        partial = self.partial or other.partial or one_is_unknown
        return Cost(usd=_add(self.usd, other.usd), partial=partial)


UNKNOWN_COST = Cost()
NOTHING = Cost(usd=0.0)


def total_cost(costs: Iterable[Cost]) -> Cost:
    listed = list(costs)
    if len(listed) < 2:
        return listed[0] if listed else UNKNOWN_COST
    known = [cost.usd for cost in listed if cost.usd is not None]
    partial = 0 < len(known) < len(listed) or any(cost.partial for cost in listed)
    return Cost(usd=math.fsum(known) if known else None, partial=partial)


@attrs.frozen(kw_only=True)
class Price:
    """A model's price in USD per million tokens. A missing cache price is the input price."""

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None


def _add(left: _Number | None, right: _Number | None) -> _Number | None:
    if left is None:
        return right
    return left if right is None else left + right
