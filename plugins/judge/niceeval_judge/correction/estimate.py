"""The prediction-powered estimate of a difference in pass rates, or in shares of a range of scores.

Each side's rate is the one that the judge gave to all attempts, plus the judge's mean error on the
labelled ones. That is the classical estimator, whose weight on the judge is 1.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import attrs

from niceeval_judge.correction.uncertainty import Uncertainty


class Outcome(NamedTuple):
    """One attempt's value in 0..1, as `graded` and by its labels, if it has them.

    One that `is_judged` could be changed by a label. The others are known for certain.
    """

    graded: float
    labelled: float | None = None
    is_judged: bool = True


class Eval(NamedTuple):
    """One eval's attempts on each side. The evals of a chain share a `unit`."""

    unit: str
    base: Sequence[Outcome]
    candidate: Sequence[Outcome]


@attrs.frozen(kw_only=True)
class Side:
    """One side's pass rate, as `graded` and corrected, and the counts behind the correction.

    A unit's `residuals` are how far it moves the corrected rate, and its `errors` the part of that
    which is owed to its labels. `step` is how far one more error of the judge's would move it.
    """

    graded: float
    rate: float
    judged: int
    labelled: int
    labelled_units: int
    residuals: dict[str, float]
    errors: dict[str, float]
    step: float

    @property
    def unlabelled(self) -> int:
        return self.judged - self.labelled


@attrs.frozen(kw_only=True)
class Estimate:
    """The corrected difference, candidate less base. A side's rate may lie outside 0..1."""

    base: Side
    candidate: Side
    uncertainty: Uncertainty
    least_step: float

    @property
    def difference(self) -> float:
        return self.uncertainty.centre

    @property
    def labelled(self) -> int:
        return self.base.labelled + self.candidate.labelled

    @property
    def unlabelled(self) -> int:
        return self.base.unlabelled + self.candidate.unlabelled


def estimate(evals: Sequence[Eval]) -> Estimate:
    """Every eval weighs the same, however many attempts it has. There must be one."""
    base = _side([(each.unit, each.base) for each in evals])
    candidate = _side([(each.unit, each.candidate) for each in evals])
    # Taking the sides together unit by unit lets what they share cancel, in the grades and in the
    # labels, whether or not the labels came in pairs.
    residuals = [candidate.residuals[unit] - before for unit, before in base.residuals.items()]
    shares: defaultdict[str, float] = defaultdict(float)
    for each in evals:
        shares[each.unit] += 1 / len(evals)
    least_step = math.fsum(share**2 for share in shares.values())
    return Estimate(
        base=base,
        candidate=candidate,
        least_step=least_step,
        uncertainty=Uncertainty(
            # Rounded, because thirds that cancel do not quite in floats.
            centre=min(1.0, max(-1.0, round(candidate.rate - base.rate, 12) + 0.0)),
            variance=math.fsum(each**2 for each in residuals),
            skew=math.fsum(each**3 for each in residuals),
            step=max(least_step, base.step, candidate.step),
            units=1 / least_step,
        ),
    )


def _side(evals: Sequence[tuple[str, Sequence[Outcome]]]) -> Side:
    weighted = [
        (unit, 1 / len(evals) / len(outcomes), outcome)
        for unit, outcomes in evals
        for outcome in outcomes
    ]
    judged = [weight for _unit, weight, outcome in weighted if outcome.is_judged]
    errors = [
        (unit, weight, outcome.labelled - outcome.graded)
        for unit, weight, outcome in weighted
        if outcome.is_judged and outcome.labelled is not None
    ]
    judged_weight = math.fsum(judged)
    labelled_weight = math.fsum(weight for _unit, weight, _error in errors) or 1.0
    bias = math.fsum(weight * error for _unit, weight, error in errors) / labelled_weight
    graded = math.fsum(weight * outcome.graded for _unit, weight, outcome in weighted)
    rate = graded + judged_weight * bias

    residuals: defaultdict[str, float] = defaultdict(float)
    for unit, weight, (value, _labelled, is_judged) in weighted:
        residuals[unit] += weight * ((value + bias if is_judged else value) - rate)
    # A labelled attempt stands for so many others.
    scale = judged_weight / labelled_weight
    # Bessel's correction, for the part of the errors that is only sampled.
    unseen = 1 - len(errors) / len(judged) if judged else 0.0
    bessel = math.sqrt(1 + unseen / max(1, len(errors) - 1))
    by_unit: defaultdict[str, float] = defaultdict(float)
    shares: defaultdict[str, float] = defaultdict(float)
    for unit, weight, error in errors:
        by_unit[unit] += weight * scale * bessel * (error - bias)
        shares[unit] += weight / labelled_weight
    return Side(
        graded=graded,
        rate=rate,
        judged=len(judged),
        labelled=len(errors),
        labelled_units=len(shares),
        residuals={unit: own + by_unit.get(unit, 0.0) for unit, own in residuals.items()},
        errors=dict(by_unit),
        step=judged_weight * math.fsum(share**2 for share in shares.values()),
    )
