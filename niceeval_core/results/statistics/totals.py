"""Rates and their uncertainty. The unit is the eval: its attempts are not independent."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

import attrs

from niceeval_core.model.usage import Cost, total_cost
from niceeval_core.results.runs import Attempt, Run
from niceeval_core.results.statistics.distributions import beta_quantile, t_quantile

_USUAL_KS = (1, 2, 3, 5, 10)
# A path, or a word with a digit in it.
_PARTICULARS = re.compile(r"""(?<![^\s'"`(=])[^\s'"`(=/\\]*[/\\][^\s'"`)]*|\b[^\W\d]*\d[\w.:-]*""")


@attrs.frozen(kw_only=True)
class ErrorGroup:
    """Errored attempts with one cause. `message` is that of the first."""

    code: str
    message: str
    attempts: Sequence[Attempt]


@attrs.frozen(kw_only=True)
class Totals:
    """The figures of one run: its verdicts, rates, scores and costs.

    `evals` is the n of `pass_rate`: those with an attempt that was not skipped. With `early_exit`,
    the rate and the score are of first attempts: see `fair_sample`. `missing` includes `stale`.
    `scored` is the n of `mean_score`. `flaky` evals both passed and failed. `pass_at_k` and
    `pass_all_k` have the usual k, and the most attempts of any eval.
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


def summarize(run: Run) -> Totals:
    """The figures of a run, as `show` gives them."""
    by_verdict: defaultdict[str, list[Attempt]] = defaultdict(list)
    for attempt in run.attempts:
        by_verdict[attempt.verdict].append(attempt)
    passed, failed, errored = (by_verdict[each] for each in ("passed", "failed", "errored"))
    ran = [*passed, *failed, *errored]
    early_exit = exited_early(run)
    sample = fair_sample(run) if early_exit else ran

    tries = Counter([attempt.eval_id for attempt in sample])
    ever_passed = {attempt.eval_id for attempt in passed}
    passes = Counter([attempt.eval_id for attempt in sample if attempt.verdict == "passed"])
    tallies = Counter([(count, passes.get(eval_id, 0)) for eval_id, count in tries.items()])
    rate = _estimate(tallies, 1, _any_passes)
    ks = sorted({*_USUAL_KS, max(tallies, default=(1, 0))[0]})
    scores = means_by_eval([(a.eval_id, s) for a in sample if (s := a.score) is not None])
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
        interval=None if rate is None else rate_interval(rate, len(tries)),
        pass_at_k={k: None if early_exit else _estimate(tallies, k, _any_passes) for k in ks},
        pass_all_k={k: None if early_exit else _estimate(tallies, k, _all_pass) for k in ks},
        mean_score=mean(list(scores.values())),
        score_interval=_score_interval(list(scores.values())),
        scored=len(scores),
        cost=cost,
        cost_per_pass=Cost(usd=per_pass, partial=cost.partial and per_pass is not None),
        mean_duration_seconds=mean([attempt.duration_seconds for attempt in ran]),
        flaky=list(dict.fromkeys([id for a in failed if (id := a.eval_id) in ever_passed])),
        errors=_error_groups(errored),
    )


def exited_early(run: Run) -> bool:
    if run.info and run.info.early_exit and run.info.attempts > 1:
        return True
    return any(slot.reason == "spared" for slot in run.empty_slots)


def fair_sample(run: Run) -> list[Attempt]:
    """The attempts that a rate may count: those not skipped, and under early exit only the first.

    Stopping at a pass flatters: of 3 tries at a fair coin, passes over tries averages 67%.
    """
    ran = [attempt for attempt in run.attempts if attempt.verdict != "skipped"]
    if not exited_early(run):
        return ran
    first: dict[str, Attempt] = {}
    for attempt in ran:
        first.setdefault(attempt.eval_id, attempt)
    return list(first.values())


def mean(values: Sequence[float]) -> float | None:
    return math.fsum(values) / len(values) if values else None


def means_by_eval(values: Sequence[tuple[str, float]]) -> dict[str, float]:
    groups: defaultdict[str, list[float]] = defaultdict(list)
    for eval_id, value in values:
        groups[eval_id].append(value)
    return {eval_id: math.fsum(group) / len(group) for eval_id, group in groups.items()}


def rate_interval(rate: float, n: int) -> tuple[float, float]:
    """95%, Clopper-Pearson, as if each eval were one coin flip: a rate in 0..1 varies no more.

    Wilson's is narrower, but covers as little as 83% near 0 and 1.
    """
    passes, misses = rate * n, (1 - rate) * n
    low = 0.0 if rate == 0 else min(rate, beta_quantile(0.025, passes, misses + 1))
    high = 1.0 if rate == 1 else max(rate, beta_quantile(0.975, passes + 1, misses))
    return low, high


def mean_interval(
    values: Sequence[float], ends: tuple[float, float] | None = None
) -> tuple[float, float] | None:
    """95%, Student's, widened to hold the one with two more values at each end of the range.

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


def _score_interval(scores: Sequence[float]) -> tuple[float, float] | None:
    interval = mean_interval(scores)
    return (max(0.0, interval[0]), interval[1]) if interval and min(scores) >= 0 else interval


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


def _error_groups(errored: Iterable[Attempt]) -> list[ErrorGroup]:
    exact: defaultdict[tuple[str, str], list[Attempt]] = defaultdict(list)
    for attempt in errored:
        error = attempt.error
        exact[(error.code, error.message) if error else ("unknown", "")].append(attempt)
    alike: dict[tuple[str, str], tuple[str, list[Attempt]]] = {}
    for (code, message), attempts in exact.items():
        cause = code, _PARTICULARS.sub("…", message[:300])
        alike.setdefault(cause, (message, []))[1].extend(attempts)
    groups = [
        ErrorGroup(code=code, message=message, attempts=attempts)
        for (code, _shape), (message, attempts) in alike.items()
    ]
    return sorted(groups, key=lambda group: -len(group.attempts))
