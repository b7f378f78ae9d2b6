"""Several candidates against one base: corrected for trying several, and ranked."""

import math
from collections.abc import Callable, Mapping, Sequence

import attrs

from niceeval_core.results.runs import Run
from niceeval_core.results.statistics.comparing import compare_pooled
from niceeval_core.results.statistics.comparison import Comparison
from niceeval_core.results.statistics.metrics import Metric


@attrs.frozen(kw_only=True)
class Ranking:
    """Each candidate's comparison with the base, by name and with the best first.

    The `winner` is the first that is better than the base. `lead` compares it with the best of the
    other candidates.
    """

    base: str
    comparisons: Mapping[str, Comparison]
    winner: str | None = None
    runner_up: str | None = None
    lead: Comparison | None = None


def rank(
    sides: Mapping[str, Sequence[Run]],
    metric: Metric,
    revise: Callable[[Comparison], Comparison] = lambda result: result,
) -> Ranking:
    """Compare each side with the first. A side has one run, or one for each cell of a grid."""

    def compared(old: str, new: str) -> Comparison:
        return revise(compare_pooled(list(zip(sides[old], sides[new], strict=True)), metric))

    base, *candidates = sides
    results = corrected({name: compared(base, name) for name in candidates})

    def gain(name: str) -> float:
        difference = results[name].difference
        return -math.inf if difference is None else difference * metric.sign

    ranked = sorted(candidates, key=gain, reverse=True)
    winner = next((name for name in ranked if results[name].verdict == "better"), None)
    runner_up = next((name for name in ranked if name != winner), None) if winner else None
    return Ranking(
        base=base,
        comparisons={name: results[name] for name in ranked},
        winner=winner,
        runner_up=runner_up,
        lead=compared(runner_up, winner) if winner and runner_up else None,
    )


def corrected(results: Mapping[str, Comparison]) -> dict[str, Comparison]:
    """With Holm's p-values, so that the risk of any false verdict is that of one test."""
    if len(results) == 1:
        return dict(results)
    by_p_value = sorted(results, key=lambda name: results[name].deciding_p_value)
    adjusted, so_far = {}, 0.0
    for place, name in enumerate(by_p_value):
        so_far = min(1.0, max(so_far, results[name].deciding_p_value * (len(results) - place)))
        adjusted[name] = so_far
    return {
        name: attrs.evolve(result, corrected_p_value=adjusted[name])
        for name, result in results.items()
    }
