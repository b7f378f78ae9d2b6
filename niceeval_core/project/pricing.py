"""Models' prices, and the cost of what was used. Nothing is fetched."""

import functools
import re
import threading
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, NamedTuple

import attrs

from niceeval_core.model.usage import (
    UNKNOWN_COST,
    Cost,
    Price,
    Share,
    Usage,
    total_cost,
    total_usage,
)

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

_LOOKUP_LOCK = threading.Lock()
# Two figures that differ by less than this share agree.
_TOLERANCE = 0.01
# The form of a model's id on each cloud, by the name that genai-prices gives its price list.
_CLOUD_IDS = {"aws": r"arn:aws.+|([a-z-]+\.)?[a-z]+\.[a-z][\w.:-]+", "google": r"[\w.-]+@\w+"}


class _Rates(NamedTuple):
    """What a model costs. `reasoning` is for a million such tokens, if other output differs.

    Unless it `fits`, other rates may have applied to some of the usage.
    """

    tokens: Price
    source: str
    fits: bool
    request_usd: float = 0.0
    reasoning: float | None = None


class PriceTable:
    """Prices by model: the project's own, then those of genai-prices. Any thread may call it."""

    def __init__(self, overrides: Mapping[str, Price]) -> None:
        self._overrides = dict(overrides)

    def knows(self, model: str | None) -> bool:
        return bool(model and self._rates(Usage(), model))

    def total(self, usages: Sequence[Usage], model: str | None) -> Cost:
        """The cost of one turn. A cost that comes with no tokens is the agent's for all of it."""
        if not usages:
            return UNKNOWN_COST
        counted = [each for each in usages if each.total_tokens is not None]
        cost = total_cost(self.estimate(each, model) for each in counted)
        if any(each.cost_usd is not None and each.total_tokens is None for each in usages):
            return _or_reported(cost, total_usage(usages).cost_usd)
        return cost

    def estimate(self, usage: Usage, model: str | None) -> Cost:
        """The cost of one usage. `usage.model` goes before `model`."""
        model = usage.model or model
        if usage.total_tokens is None:
            cost = UNKNOWN_COST
        elif model and (rates := self._rates(usage, model)):
            cost = _at_rates(usage, rates)
            # Nearly all of a sum's tokens may have been in one long request.
            top = rates.source == "table" and _listed_rates(usage, model, requests=1)
            if top and top != rates:
                most = _at_rates(usage, top)
                cost = attrs.evolve(cost, partial=True, most_usd=None if most.partial else most.usd)
        else:
            cost = Cost(unpriced=(model or "?") if usage.output_tokens else None)
        return _or_reported(cost, usage.cost_usd)

    def share(self, usage: Usage, model: str | None) -> Share:
        """The usage, which then names its model, and its cost."""
        return Share(attrs.evolve(usage, model=usage.model or model), self.estimate(usage, model))

    def less_advances(
        self, usages: Sequence[Usage], advances: Sequence[Usage], model: str | None
    ) -> list[Usage]:
        """`usages`, with what the `advances` cost taken off the agent's figure for their model."""
        left = list(usages)
        for advance in advances if left else ():
            at = _covering(advance.model or model or "", left, model)
            reported, counted = left[at].cost_usd, self.estimate(advance, model)
            if reported and counted.usd and counted.partial:
                left[at] = attrs.evolve(left[at], cost_usd=max(0.0, reported - counted.usd))
        return left

    def own_rates(self, usage: Usage, model: str) -> _Rates | None:
        for key in price_keys(model):
            if usage.service_tier and (price := self._overrides.get(f"{key}+{usage.service_tier}")):
                return _Rates(price, "project", fits=True)
            if price := self._overrides.get(key):
                return _Rates(price, "project", fits=not usage.service_tier)
        return None

    def _rates(self, usage: Usage, model: str) -> _Rates | None:
        return self.own_rates(usage, model) or _listed_rates(usage, model, usage.requests)


def _covering(name: str, usages: Sequence[Usage], model: str | None) -> int:
    """Which usage speaks for the model `name`, which it may know by a longer or a shorter one."""

    def fit(at: int) -> tuple[bool, ...]:
        other, has_cost = usages[at].model or model or "", bool(usages[at].cost_usd)
        is_for_all = has_cost and usages[at].total_tokens is None
        return is_for_all, other == name, name in other or other in name, has_cost

    return max(range(len(usages)), key=fit)


def _or_reported(cost: Cost, reported_usd: float | None) -> Cost:
    """The agent's figure where the table does not cover all that was used."""
    if reported_usd is None or cost.source in ("project", "mixed"):
        return cost
    # A figure above the table's shows a charge that the counts do not. One below what the table
    # has already found leaves something out.
    margin = -_TOLERANCE if cost.partial else _TOLERANCE
    if cost.usd is None or reported_usd > cost.usd * (1 + margin):
        return Cost(usd=reported_usd, source="agent")
    return cost


def _at_rates(usage: Usage, rates: _Rates) -> Cost:
    price = rates.tokens
    output, written = usage.output_tokens or 0, usage.cache_write_tokens or 0
    write_price = price.input if price.cache_write is None else price.cache_write
    read_price = price.input if price.cache_read is None else price.cache_read
    millionths = (
        (usage.input_tokens or 0) * price.input
        + output * price.output
        + (usage.cache_read_tokens or 0) * read_price
        + written * write_price
    )
    if rates.reasoning is not None:
        millionths += min(usage.reasoning_tokens or 0, output) * (rates.reasoning - price.output)
    if price.cache_write_1h is not None:
        kept_long = min(usage.cache_write_1h_tokens or 0, written)
        millionths += kept_long * (price.cache_write_1h - write_price)
    fees = rates.request_usd * (usage.requests or 0)
    fees += (price.web_search or 0.0) * (usage.web_searches or 0)
    gaps = (
        not rates.fits,
        usage.input_tokens is None or usage.output_tokens is None,
        rates.request_usd and usage.requests is None,
        usage.cache_write_1h_tokens and price.cache_write_1h is None,
        usage.web_searches and price.web_search is None,
    )
    return Cost(usd=millionths / 1e6 + fees, partial=any(gaps), source=rates.source)


def _without_context_size(model: str) -> str:
    return re.sub(r"\[\w+\]$", "", model)  # as in claude-sonnet-4-6[1m]


def _split(model: str) -> tuple[str, str] | None:
    match = re.fullmatch(r"([^/:]+)[/:](.+)", model)
    return (match[1], match[2]) if match else None


@functools.lru_cache(maxsize=1024)
def price_keys(model: str) -> tuple[str, ...]:
    """The settings keys that may price a model, best first."""
    if (bare := _without_context_size(model)) != model:
        return (model, *price_keys(bare))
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
    readings[:0] = [(cloud, model) for cloud, ids in _CLOUD_IDS.items() if re.fullmatch(ids, model)]
    with _LOOKUP_LOCK:
        import genai_prices

        for provider, name in readings:
            try:
                no_tokens = genai_prices.Usage(input_tokens=0)
                return genai_prices.calc_price(no_tokens, name, provider_id=provider).model
            except LookupError:
                continue
    return None


def _listed_rates(usage: Usage, model: str, requests: int | None) -> _Rates | None:
    # The rates are taken out because calc_price() treats its usage as one request, and says
    # nothing of what it has no price for.
    from genai_prices.types import TieredPrices

    if (listing := _listing(_without_context_size(model))) is None:
        return None
    context = {"service_tier": usage.service_tier} if usage.service_tier else None
    listed = vars(listing.get_prices(datetime.now(UTC), context))
    fits = not context or any(each.when == context for each in listing.price_variants or ())
    prompt_tokens = attrs.evolve(usage, output_tokens=None).total_tokens or 0
    # A long-context tier goes by the size of each request. A sum tells only their mean.
    request_tokens = prompt_tokens / requests if requests else 0
    rate: dict[str, float] = {}
    for key, value in listed.items():
        if isinstance(value, TieredPrices):
            reached = [tier.price for tier in value.tiers if request_tokens > tier.start]
            value = reached[-1] if reached else value.base
        if value is not None:
            rate[key] = float(value)
    # A free model lists no price at all. One that lists only hours or pages has none for tokens.
    if "input_mtok" not in rate and any(rate.values()):
        return None
    price = Price(
        input=rate.get("input_mtok", 0.0),
        output=rate.get("output_mtok", 0.0),
        cache_read=rate.get("cache_read_mtok"),
        cache_write=rate.get("cache_write_mtok"),
        cache_write_1h=rate.get("cache_write_1h_mtok"),
        web_search=rate["web_searches_kcount"] / 1000 if "web_searches_kcount" in rate else None,
    )
    request_usd = rate.get("requests_kcount", 0.0) / 1000
    return _Rates(price, "table", fits, request_usd, rate.get("output_reasoning_mtok"))
