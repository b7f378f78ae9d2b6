"""Models' prices, and the estimated cost of their tokens. Nothing is fetched."""

import functools
import re
import threading
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import TYPE_CHECKING, NamedTuple

from niceeval_core.model.usage import UNKNOWN_COST, Cost, Price, Usage

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

_LOOKUP_LOCK = threading.Lock()


class _Rates(NamedTuple):
    """What a model costs. `reasoning` is for a million such tokens, if other output differs."""

    tokens: Price
    request_usd: float = 0.0
    reasoning: float | None = None


class PriceTable:
    """Prices by model: the project's own, then those of genai-prices. Any thread may call it."""

    def __init__(self, overrides: Mapping[str, Price]) -> None:
        self._overrides = dict(overrides)

    def knows(self, model: str | None) -> bool:
        return self._price(model, request_tokens=0) is not None

    def estimate(self, usage: Usage, model: str | None) -> Cost:
        """`usage.model` goes before `model`. The cost is partial without input or output tokens."""
        if usage.total_tokens is None:
            return UNKNOWN_COST
        fresh, output = usage.input_tokens or 0, usage.output_tokens or 0
        read, written = usage.cache_read_tokens or 0, usage.cache_write_tokens or 0
        # A long-context tier goes by the size of one request. The mean is all that a sum tells
        # of it, and with no count of requests the sum may be of any number of small ones.
        request_tokens = (fresh + read + written) / usage.requests if usage.requests else 0
        found = self._price(usage.model or model, request_tokens)
        if found is None:
            return UNKNOWN_COST
        price, request_fee, reasoning_price = found
        millionths = (
            fresh * price.input
            + output * price.output
            + read * (price.input if price.cache_read is None else price.cache_read)
            + written * (price.input if price.cache_write is None else price.cache_write)
        )
        if reasoning_price is not None:
            reasoned = min(usage.reasoning_tokens or 0, output)
            millionths += reasoned * (reasoning_price - price.output)
        lacks_tokens = usage.input_tokens is None or usage.output_tokens is None
        lacks_requests = request_fee > 0 and usage.requests is None
        usd = millionths / 1e6 + request_fee * (usage.requests or 0)
        return Cost(usd=usd, partial=lacks_tokens or lacks_requests)

    def _price(self, model: str | None, request_tokens: float) -> _Rates | None:
        if not model:
            return None
        for key in price_keys(model):
            if key in self._overrides:
                return _Rates(self._overrides[key])
        listing = _listing(model)
        return None if listing is None else _listed_price(listing, request_tokens)


def _split(model: str) -> tuple[str, str] | None:
    match = re.fullmatch(r"([^/:]+)[/:](.+)", model)
    return (match[1], match[2]) if match else None


@functools.lru_cache(maxsize=1024)
def price_keys(model: str) -> tuple[str, ...]:
    """The settings keys that may price a model, best first."""
    if (parts := _split(model)) is None:
        return (model,)
    provider, name = parts
    path = f"{provider}/{name}"
    families = [path[: slash.end()] + "*" for slash in re.finditer("/", path)]
    return (model, path, f"{provider}:{name}", *reversed(families), name)


@functools.lru_cache(maxsize=1024)
def _listing(model: str) -> "ModelInfo | None":
    readings: list[tuple[str | None, str]] = [(None, model)]
    if parts := _split(model):
        readings.insert(0, parts)
    with _LOOKUP_LOCK:
        import genai_prices

        for provider, name in readings:
            try:
                no_tokens = genai_prices.Usage(input_tokens=0)
                return genai_prices.calc_price(no_tokens, name, provider_id=provider).model
            except LookupError:
                continue
    return None


def _listed_price(listing: "ModelInfo", request_tokens: float) -> _Rates | None:
    # The rates are taken out because calc_price() treats its usage as one request, and as input
    # that includes the cache's tokens.
    from genai_prices.types import TieredPrices

    listed = listing.get_prices(datetime.now(UTC))

    def rate(key: str) -> float | None:
        value = vars(listed).get(key)
        if isinstance(value, TieredPrices):
            reached = [tier.price for tier in value.tiers if request_tokens > tier.start]
            value = reached[-1] if reached else value.base
        return None if value is None else float(value)

    # A free model lists no price at all. One that lists only hours or pages has none for tokens.
    if rate("input_mtok") is None and any(vars(listed).values()):
        return None
    price = Price(
        input=rate("input_mtok") or 0.0,
        output=rate("output_mtok") or 0.0,
        cache_read=rate("cache_read_mtok"),
        cache_write=rate("cache_write_mtok"),
    )
    return _Rates(price, (rate("requests_kcount") or 0.0) / 1000, rate("output_reasoning_mtok"))
