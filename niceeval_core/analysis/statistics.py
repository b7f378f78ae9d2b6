"""Rates and their uncertainty. The unit is the eval: its attempts are not independent."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence

import attrs

from niceeval_core.analysis.selection import Run
from niceeval_core.model.usage import Cost, total_cost

_Z_95 = 1.959963984540054


@attrs.frozen(kw_only=True)
class Totals:
    """`evals` is the n of `pass_rate`: those with an attempt that was not skipped."""

    verdicts: Counter[str]
    missing: int
    evals: int
    pass_rate: float | None
    interval: tuple[float, float] | None
    mean_score: float | None
    scored: int
    cost: Cost


def total(run: Run) -> Totals:
    results = [attempt.result for attempt in run.attempts]
    passes: defaultdict[str, list[float]] = defaultdict(list)
    scores: defaultdict[str, list[float]] = defaultdict(list)
    for result in results:
        if result.verdict != "skipped":
            passes[result.eval_id].append(result.verdict == "passed")
        if result.score is not None:
            scores[result.eval_id].append(result.score)
    rate = _mean_of_means(list(passes.values()))
    return Totals(
        verdicts=Counter(result.verdict for result in results),
        missing=sum(slot.reason != "spared" for slot in run.empty_slots),
        evals=len(passes),
        pass_rate=rate,
        interval=None if rate is None else wilson_interval(rate, len(passes)),
        mean_score=_mean_of_means(list(scores.values())),
        scored=len(scores),
        cost=total_cost(result.cost for result in results if result.may_have_spent),
    )


def wilson_interval(rate: float, n: int) -> tuple[float, float]:
    """95%. Values in 0..1 vary at most as coin flips do, so for rates it errs on the wide side."""
    spread = _Z_95**2 / n
    centre = (rate + spread / 2) / (1 + spread)
    half = math.sqrt(spread * rate * (1 - rate) + spread**2 / 4) / (1 + spread)
    return (0.0 if rate == 0 else centre - half, 1.0 if rate == 1 else centre + half)


def _mean_of_means(groups: Sequence[Sequence[float]]) -> float | None:
    return math.fsum(sum(g) / len(g) for g in groups) / len(groups) if groups else None
