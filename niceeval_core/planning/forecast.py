"""What attempts should cost and take, from what the experiment's stored attempts did."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence

import attrs

from niceeval_core.i18n import _
from niceeval_core.interfaces.agent import Agent, ReportsCost
from niceeval_core.model.abilities import supports
from niceeval_core.model.errors import ConfigError
from niceeval_core.model.runs import Forecast
from niceeval_core.planning.history import History
from niceeval_core.planning.plan import Job, Plan
from niceeval_core.project.pricing import PriceTable
from niceeval_core.record.reader import Row

_NEWEST_AN_EVAL = 10
# Fewer attempts than this say too little about how much one eval varies.
_ENOUGH_FOR_A_RANGE = 3


@attrs.frozen
class Spread:
    """How a figure varies: its 10th percentile, its mean and its 90th percentile."""

    low: float
    mean: float
    high: float

    @classmethod
    def of(cls, values: Iterable[float | None]) -> "Spread | None":
        known = sorted(value for value in values if value is not None)
        if not known:
            return None
        mean, outer = math.fsum(known) / len(known), len(known) // 10
        return cls(min(known[outer], mean), mean, max(known[-1 - outer], mean))


class Estimates:
    """The expected cost and time of each eval: from its own past, or else its experiment's.

    Attempts with another model do not count.
    """

    def __init__(self, history: History) -> None:
        self.plan = history.plan
        self._history = history
        self._overall = functools.cache(self._over_all_evals)

    def cost(self, job: Job) -> Spread | None:
        return self._estimate(job, _cost)

    def seconds(self, job: Job) -> Spread | None:
        return self._estimate(job, _seconds)

    def _estimate(self, job: Job, figure: Callable[[Row], float | None]) -> Spread | None:
        if self.plan.regrade or (overall := self._overall(figure)) is None:
            return None
        past = self._past.get(job.eval.id, ())
        own = Spread.of(map(figure, past))
        if own is None or len(past) >= _ENOUGH_FOR_A_RANGE or not overall.mean:
            return own or overall
        scale = own.mean / overall.mean
        return Spread(
            min(own.low, overall.low * scale), own.mean, max(own.high, overall.high * scale)
        )

    def _over_all_evals(self, figure: Callable[[Row], float | None]) -> Spread | None:
        return Spread.of(figure(result) for past in self._past.values() for result in past)

    @functools.cached_property
    def _past(self) -> dict[str, list[Row]]:
        return {id: results[:_NEWEST_AN_EVAL] for id, results in self._history.graded().items()}


def _cost(result: Row) -> float | None:
    return result.cost_usd


def _seconds(result: Row) -> float:
    return result.duration_seconds


def forecast(
    work: Iterable[tuple[Estimates, Sequence[tuple[Job, int]]]], max_concurrency: int
) -> Forecast:
    """The cost and time of `work`: for each experiment, its jobs and their attempts to execute."""
    costs: list[tuple[float, float]] = []
    times: list[tuple[float, float]] = []
    shortest = (0.0, 0.0)
    lacking = set()
    for estimates, jobs in work:
        plan, own_times = estimates.plan, []
        for job, count in jobs:
            fewest = 1 if plan.early_exit else count
            if cost := estimates.cost(job):
                costs.append((cost.low * fewest, cost.high * count))
            if seconds := estimates.seconds(job):
                own_times.append((seconds.low * fewest, seconds.high * count))
                shortest = _larger(shortest, (seconds.low, seconds.high))
            lacking.add((cost is None, seconds is None))
        # No run is shorter than its longest attempt, or than its narrowest experiment allows.
        shortest = _larger(shortest, _shared(own_times, plan.max_concurrency))
        times += own_times
    if not lacking:
        return Forecast(cost_usd=(0.0, 0.0), seconds=(0.0, 0.0))
    return Forecast(
        cost_usd=_shared(costs, 1) if costs else None,
        seconds=_larger(shortest, _shared(times, max_concurrency)) if times else None,
        partial=len(lacking) > 1,
    )


def _shared(ranges: Sequence[tuple[float, float]], ways: int) -> tuple[float, float]:
    return math.fsum(r[0] for r in ranges) / ways, math.fsum(r[1] for r in ranges) / ways


def _larger(one: tuple[float, float], other: tuple[float, float]) -> tuple[float, float]:
    return max(one[0], other[0]), max(one[1], other[1])


def reports_cost(agent: Agent) -> bool:
    return supports(agent, ReportsCost) and agent.reports_cost


def require_prices(plan: Plan, prices: PriceTable) -> None:
    """Refuse a budget on a model with no price, whose spending it could not count."""
    for planned in plan.experiments:
        definition = planned.experiment.definition
        if plan.budget_usd is None and definition.budget is None:
            continue
        judges = {job.conditions.judge.get("model") for job in planned.jobs}
        own = None if reports_cost(planned.experiment.agent) else definition.model
        for model in filter(None, (own, *sorted(judges, key=str))):
            if not prices.knows(model):
                cause = _("there is a budget, and no price for the model {model!r}")
                fix = _('add [pricing."{model}"] with `input` and `output` to niceeval.toml')
                raise ConfigError(
                    where=planned.experiment.where,
                    cause=cause.format(model=model),
                    fix=fix.format(model=model),
                    code="budget-without-price",
                )
