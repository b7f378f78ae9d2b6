"""Whether there are enough labels for an estimate, and how many more would decide it."""

import math

from niceeval_judge.correction.estimate import Estimate, Side
from niceeval_judge.labels.drawing import FEWEST_ATTEMPTS

FEWEST_UNITS = 10
_Z_LEVEL, _Z_POWER = 1.959964, 0.841621  # 5% on two sides; 80% on one.


def labels_lacking(found: Estimate) -> int:
    """How many more attempts need labels before there can be an estimate.

    It takes `FEWEST_ATTEMPTS` in all, and some in `FEWEST_UNITS` units of each side. Where every
    attempt is labelled nothing is estimated, so any number will do.
    """
    in_all = min(FEWEST_ATTEMPTS - found.labelled, found.unlabelled)
    return max(in_all, lacking_on(found.base) + lacking_on(found.candidate))


def lacking_on(side: Side) -> int:
    if side.labelled_units >= FEWEST_UNITS:
        return 0
    if len(side.residuals) < FEWEST_UNITS:
        return side.unlabelled
    return min(FEWEST_UNITS - side.labelled_units, side.unlabelled)


def labels_to_decide(found: Estimate) -> int | None:
    """About how many more labelled attempts would show a difference like this four times in five.

    All that are left, if they would at least show it more often than not. None if they would not.
    """
    if not (found.unlabelled and found.labelled):
        return None
    variances = _variances(found)

    def decides(more: int, z: float) -> bool:
        return abs(found.difference) >= _reach(found, variances, more, z)

    more = 10
    while more < found.unlabelled:
        if decides(more, _Z_LEVEL + _Z_POWER):
            return more
        # In steps that leave two significant digits, since the figure is rough.
        more += 10 ** max(1, len(str(more)) - 2)
    return found.unlabelled if decides(found.unlabelled, _Z_LEVEL) else None


def narrowest(found: Estimate) -> float:
    """About half the width of the 95% interval, once the rest are labelled too."""
    return _reach(found, _variances(found), found.unlabelled, _Z_LEVEL)


def _reach(found: Estimate, variances: tuple[float, float], more: int, z: float) -> float:
    """About how far `z` standard errors would reach with so many more labels."""
    of_evals, of_labels = variances
    share = found.labelled / (found.labelled + more)
    variance = of_evals + of_labels * share * (1 - more / found.unlabelled)
    step = max(found.least_step, found.uncertainty.step * share)
    return step / 2 + z * math.sqrt(variance + step**2)


def _variances(found: Estimate) -> tuple[float, float]:
    """That of having only these evals, and that of having only these labels."""
    before, after = (_sampled_errors(side) for side in (found.base, found.candidate))
    of_labels = math.fsum((after.get(u, 0.0) - before.get(u, 0.0)) ** 2 for u in before | after)
    return max(0.0, found.uncertainty.variance - of_labels), of_labels


def _sampled_errors(side: Side) -> dict[str, float]:
    unseen = side.unlabelled / side.judged if side.judged else 0.0
    return {unit: error * math.sqrt(unseen) for unit, error in side.errors.items()}
