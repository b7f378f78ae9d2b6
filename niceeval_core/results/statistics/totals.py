"""Rates and their uncertainty. The unit is the eval or its chain: attempts are not independent."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence

import attrs

from niceeval_core.model.usage import Cost, total_cost
from niceeval_core.results.causes import ErrorGroup, error_groups
from niceeval_core.results.chains import by_unit, chains_of
from niceeval_core.results.runs import Attempt, Run, linked_attempts, row_of
from niceeval_core.results.samples import counted_for, sample_start
from niceeval_core.results.statistics.distributions import beta_quantile, t_quantile

_USUAL_KS = (1, 2, 3, 5, 10)


@attrs.frozen(kw_only=True)
class Spread:
    """A number that attempts have. `mean` is over `evals`; the rest are over the attempts."""

    mean: float
    evals: int
    total: float
    p50: float
    p95: float


@attrs.frozen(kw_only=True)
class Totals:
    """The figures of one run: its verdicts, rates, scores and costs.

    `evals` is the n of `pass_rate`: those with an attempt that was not skipped. With `early_exit`,
    the rate and the score are of first attempts: see `fair_sample`. `missing` includes `stale`.
    `scored` is the n of `mean_score`. `flaky` evals both passed and failed. `pass_at_k` and
    `pass_all_k` have the usual k, and the most attempts of any eval. `agent_time` leaves out set-up
    and graders, and `duration` does not.
    """

    verdicts: Counter[str]
    missing: int
    stale: int
    rerolled: int
    early_exit: bool
    evals: int
    pass_rate: float | None
    interval: tuple[float, float] | None
    pass_at_k: Mapping[int, float | None]
    pass_all_k: Mapping[int, float | None]
    mean_score: float | None
    score_interval: tuple[float, float] | None
    scored: int
    cost: Cost
    cost_per_pass: Cost
    mean_duration_seconds: float | None
    flaky: Sequence[str]
    errors: Sequence[ErrorGroup]
    duration: Spread | None
    agent_time: Spread | None
    metrics: Mapping[str, Spread]


def summarize(run: Run) -> Totals:
    """The figures of a run, as `show` gives them."""
    by_verdict: defaultdict[str, list[Attempt]] = defaultdict(list)
    for attempt in run.attempts:
        by_verdict[attempt.verdict].append(attempt)
    passed, failed, errored = (by_verdict[each] for each in ("passed", "failed", "errored"))
    ran = [*passed, *failed, *errored]
    early_exit = exited_early(run)
    sample = [each for each in fair_sample(run, run.attempts) if each.verdict != "skipped"]
    # An error is often instant, and would make an agent look quick.
    graded = [row_of(attempt) for attempt in (*passed, *failed)]
    agent_times = [(row.eval_id, s) for row in graded if (s := row.agent_seconds) is not None]

    tries = Counter([attempt.eval_id for attempt in sample])
    misses = Counter([attempt.eval_id for attempt in sample if attempt.verdict != "passed"])
    tallies = Counter([(count, count - misses.get(id, 0)) for id, count in tries.items()])
    ever_failed = dict.fromkeys([attempt.eval_id for attempt in failed])
    flaky = {attempt.eval_id for attempt in passed if attempt.eval_id in ever_failed}
    rate = _estimate(tallies, 1, _any_passes)
    ks = sorted({*_USUAL_KS, max(tallies, default=(1, 0))[0]})
    scores = means_by_eval([(a.eval_id, s) for a in sample if (s := a.score) is not None])
    chains = chains_of(linked_attempts(run))
    effective = effective_count(by_unit(tries, chains)) if chains else len(tries)
    spent = [*ran, *(a for a in by_verdict["skipped"] if a.result.may_have_spent)]
    cost = total_cost([attempt.full_cost for attempt in spent])
    per_pass = None if cost.usd is None or not passed else cost.usd / len(passed)
    return Totals(
        verdicts=Counter({verdict: len(them) for verdict, them in by_verdict.items() if them}),
        missing=sum(slot.reason != "spared" for slot in run.empty_slots),
        stale=sum(slot.reason == "stale" for slot in run.empty_slots),
        rerolled=sum([attempt.is_rerolled for attempt in run.attempts]),
        early_exit=early_exit,
        evals=len(tries),
        pass_rate=rate,
        interval=None if rate is None else rate_interval(rate, effective),
        pass_at_k={k: None if early_exit else _estimate(tallies, k, _any_passes) for k in ks},
        pass_all_k={k: None if early_exit else _estimate(tallies, k, _all_pass) for k in ks},
        mean_score=mean(list(scores.values())),
        score_interval=_score_interval(by_unit(scores, chains)),
        scored=len(scores),
        cost=cost,
        cost_per_pass=Cost(usd=per_pass, partial=cost.partial and per_pass is not None),
        mean_duration_seconds=mean([attempt.duration_seconds for attempt in ran]),
        flaky=[eval_id for eval_id in ever_failed if eval_id in flaky],
        errors=error_groups(errored),
        duration=_spread([(row.eval_id, row.duration_seconds) for row in graded]),
        # Format 1 stored none, and a part must not pass for the whole.
        agent_time=_spread(agent_times) if len(agent_times) == len(graded) else None,
        metrics=_metrics(sample),
    )


def exited_early(run: Run) -> bool:
    if run.info and run.info.paired_with:
        return False
    if run.info and run.info.early_exit and run.info.attempts > 1:
        return True
    return any(slot.reason == "spared" for slot in run.empty_slots)


def fair_sample(run: Run, attempts: Sequence[Attempt]) -> list[Attempt]:
    """Those of a run's attempts that a rate may count, skipped ones too.

    Under early exit that is each eval's first, since stopping at a pass flatters: of 3 tries at a
    fair coin, passes over tries averages 67%.
    """
    if not exited_early(run):
        counted = run.info and run.info.counted_attempts
        return [each for each in attempts if not counted or each.attempt < counted]
    first: dict[str, Attempt] = {}
    for attempt in attempts:
        if attempt.eval_id not in first or first[attempt.eval_id].verdict == "skipped":
            first[attempt.eval_id] = attempt
    return list(first.values())


def counted_attempts(run: Run) -> list[Attempt]:
    """The attempts that `compare` counts: of a rerolled slot, its first graded try."""
    since = sample_start(run)
    return fair_sample(run, [counted_for(attempt, since) for attempt in run.attempts])


def _metrics(sample: Sequence[Attempt]) -> dict[str, Spread]:
    measured: defaultdict[str, list[tuple[str, float]]] = defaultdict(list)
    for attempt in sample:
        for name, value in attempt.metrics.items():
            measured[name].append((attempt.eval_id, value))
    return {name: spread for name in sorted(measured) if (spread := _spread(measured[name]))}


def _spread(values: Sequence[tuple[str, float]]) -> Spread | None:
    """Of values with their evals' ids. A percentile is by nearest rank, so it is one of them."""
    if not values:
        return None
    ordered, by_eval = sorted([value for _id, value in values]), means_by_eval(values)
    p50, p95 = (ordered[math.ceil(len(ordered) * share / 100) - 1] for share in (50, 95))
    centre = mean(list(by_eval.values())) or 0.0
    return Spread(mean=centre, evals=len(by_eval), total=math.fsum(ordered), p50=p50, p95=p95)


def mean(values: Sequence[float]) -> float | None:
    return math.fsum(values) / len(values) if values else None


def means_by_eval(values: Sequence[tuple[str, float]]) -> dict[str, float]:
    if len(only := dict(values)) == len(values):
        return only
    groups: defaultdict[str, list[float]] = defaultdict(list)
    for eval_id, value in values:
        groups[eval_id].append(value)
    return {eval_id: math.fsum(group) / len(group) for eval_id, group in groups.items()}


def count_units(run: Run) -> int | None:
    """How many independent units its rate rests on, or None if each eval is one."""
    if not (chains := chains_of(linked_attempts(run))):
        return None
    ids = {each.eval_id for each in fair_sample(run, run.attempts) if each.verdict != "skipped"}
    count = len({chains.get(id, id) for id in ids})
    return count if count < len(ids) else None


def effective_count(units: Sequence[Sequence[float]]) -> float:
    """Kish's effective sample size: how many equal units give as steady a mean as these."""
    sizes = [len(unit) for unit in units]
    return sum(sizes) ** 2 / sum(size**2 for size in sizes) if sizes else 0


def weighted(units: Sequence[Sequence[float]], centre: float = 0.0) -> list[float]:
    """One value for each unit, such that their mean is that of all the evals.

    It is the unit's own mean, moved from `centre` in proportion to the unit's size.
    """
    evals = sum(map(len, units))
    if evals == len(units):
        return [value for (value,) in units]
    size = evals / len(units)
    return [centre + math.fsum(value - centre for value in unit) / size for unit in units]


def rate_interval(rate: float, n: float) -> tuple[float, float]:
    """The 95% Clopper-Pearson interval of a rate over `n` evals.

    It treats each eval as one coin flip, since a rate in 0..1 varies no more than that.
    Wilson's is narrower, but covers as little as 83% near 0 and 1.
    """
    passes, misses = rate * n, (1 - rate) * n
    low = 0.0 if rate == 0 else min(rate, beta_quantile(0.025, passes, misses + 1))
    high = 1.0 if rate == 1 else max(rate, beta_quantile(0.975, passes + 1, misses))
    return low, high


def mean_interval(
    values: Sequence[float], ends: tuple[float, float] | None = None
) -> tuple[float, float] | None:
    """Student's 95% interval, widened to hold the one with two more values at each extreme.

    A small sample often lacks the rare values that pull the true mean away. `ends` are the
    lowest and highest possible; without them, values that are all alike give no interval.
    """
    low, high = ends or (min(values, default=0.0), max(values, default=0.0))
    if not values or low == high:
        return None
    bounds = [*_student(values), *_student([*values, low, low, high, high])]
    return min(bounds), max(bounds)


def _student(values: Sequence[float]) -> tuple[float, float]:
    if (n := len(values)) == 1:
        return values[0], values[0]
    centre = math.fsum(values) / n
    half = t_quantile(0.975, n - 1) * math.dist(values, [centre] * n) / math.sqrt(n * (n - 1))
    return centre - half, centre + half


def _score_interval(units: Sequence[Sequence[float]]) -> tuple[float, float] | None:
    typical = mean([math.fsum(unit) / len(unit) for unit in units]) or 0.0
    interval = mean_interval(weighted(units, typical))
    if interval and min(map(min, units)) >= 0:
        return max(0.0, interval[0]), interval[1]
    return interval


def _any_passes(tries: int, passes: int, k: int) -> float:
    ways = math.comb(tries, k)
    return (ways - math.comb(tries - passes, k)) / ways


def _all_pass(tries: int, passes: int, k: int) -> float:
    return math.comb(passes, k) / math.comb(tries, k)


def _estimate(
    tallies: Counter[tuple[int, int]], k: int, of_one_eval: Callable[[int, int, int], float]
) -> float | None:
    """`tallies` counts the evals with each pair of (tries, passes)."""
    if not tallies or min(tallies)[0] < k:
        return None
    return math.fsum(n * of_one_eval(*tally, k) for tally, n in tallies.items()) / tallies.total()
