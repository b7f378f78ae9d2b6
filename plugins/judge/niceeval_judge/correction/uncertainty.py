"""The test and the interval of a corrected difference.

A normal interval fails with few labels: a sample that happens to hold few of the judge's errors
corrects too little, and for the same reason claims a small variance. So this is a score test, as
Wilson's is. It uses the variance that the estimate would have if the tested value were true.
"""

import math
from statistics import NormalDist

import attrs

_NORMAL = NormalDist()
_UNSEEN = 0.25
"""How much of an unseen error joins the sample, so that one with no errors has a skew."""


@attrs.frozen(kw_only=True)
class Uncertainty:
    """An estimate of a difference in -1..1, as a sum over so many independent `units`.

    `variance` and `skew` are the sums of their residuals' squares and cubes. `step` is how far
    one labelled unit can move the estimate.
    """

    centre: float
    variance: float
    skew: float
    step: float
    units: float

    @property
    def p_value(self) -> float:
        """Two-sided, for no difference."""
        distance = abs(self.centre) - self.step / 2  # Counts move in steps.
        if distance <= 0:
            return 1.0
        slope = self._slope(-math.copysign(1, self.centre))
        variance = self.variance + slope * distance + distance**2 / self.units
        return math.erfc(distance / math.sqrt(2 * variance))

    def interval(self, confidence: float = 0.95) -> tuple[float, float]:
        """The differences that the test does not reject."""
        z = _NORMAL.inv_cdf((1 + confidence) / 2)
        low, high = self.centre - self._reach(-1, z), self.centre + self._reach(1, z)
        return max(-1.0, low), min(1.0, high)

    def _reach(self, direction: float, z: float) -> float:
        """The distance at which the test gives `z`, which is the root of a quadratic."""
        a = 1 / z**2 - 1 / self.units
        if a <= 0:
            return math.inf
        b = self._slope(direction)
        return self.step / 2 + (b + math.sqrt(b**2 + 4 * a * self.variance)) / (2 * a)

    def _slope(self, direction: float) -> float:
        """How fast the variance grows as the true value moves that way. It never shrinks.

        Tilting a distribution changes its variance by its third moment over its second.
        """
        skew = direction * self.skew + _UNSEEN * self.step**3
        return max(0.0, skew / (self.variance + _UNSEEN * self.step**2))
