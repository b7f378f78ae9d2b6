"""The sign-flip test in a form that may stop after any eval, and stays exact.

If two arms are alike, each eval's difference was as likely to have the other sign. So, given the
sizes seen, the distribution of the running sum is known exactly. It is carried forward eval by
eval. At each look its outermost values are cut off, as far as the risk allowed so far goes, and
the test stops when the real sum is among them. All the risk together is `LEVEL`.
"""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import Literal

import attrs

from niceeval_core.results.statistics.pairs import Views
from niceeval_core.results.statistics.sign_flips import LEVEL

# More evals than this are taken in blocks, and finer steps are rounded, to bound the work.
# Neither looks at the signs, so the test stays exact.
_MOST_LOOKS = 200
_FINEST_STEPS = 12
# The risk allowed after a share of the evals is LEVEL times that share to this power. A higher
# power keeps more of it for the end, and so stops later and finds more.
_THRIFT = 2.5
# It gives up once an optimistic reading of the trend, which adds `_OPTIMISM` standard errors,
# has less than this chance to reach the last look's bound.
_HOPELESS, _OPTIMISM, _LAST_BOUND, _EARLIEST_SHARE = 0.1, 0.75, 2.1, 0.45


@attrs.frozen(eq=False)
class _Walk:
    """A running sum, and the `chances` of each sum from lowest to highest among those not cut off.

    `sign` is that of the sum once it has been cut off, and until then 0.
    """

    chances: Sequence[float] = (1.0,)
    total: int = 0
    squares: int = 0
    spent: float = 0.0
    p_value: float = 1.0
    sign: int = 0

    def after(self, step: int, allowed: float) -> "_Walk":
        if self.sign:
            return self
        gap, total = [0.0] * (2 * abs(step)), self.total + step
        down, up = [*self.chances, *gap], [*gap, *self.chances]
        chances = [(one + other) / 2 for one, other in zip(down, up, strict=True)]
        middle = len(chances) // 2
        # The distribution is symmetric, so each tail is twice its lower half.
        p_value = (
            self.spent + 2 * math.fsum(chances[: max(0, middle - abs(total) + 1)]) if total else 1.0
        )
        cut, spent = 0, self.spent
        while cut < middle and spent + 2 * chances[cut] < allowed:
            spent += 2 * chances[cut]
            cut += 1
        is_cut_off = abs(total) > middle - cut
        return _Walk(
            chances=chances[cut : len(chances) - cut],
            total=total,
            squares=self.squares + step**2,
            spent=spent,
            p_value=min(p_value, 1.0) if is_cut_off else min(max(p_value, LEVEL), 1.0),
            sign=int(math.copysign(1, total)) if is_cut_off else 0,
        )

    def is_hopeless(self, share: float) -> bool:
        if self.sign or share < _EARLIEST_SHARE:
            return False
        z = abs(self.total) / math.sqrt(self.squares) if self.squares else 0.0
        expected_at_the_end = z * math.sqrt(share) + (z + _OPTIMISM) / math.sqrt(share) * (
            1 - share
        )
        chance = NormalDist().cdf((expected_at_the_end - _LAST_BOUND) / math.sqrt(1 - share))
        return chance < _HOPELESS


class SequentialTest:
    """Takes the differences in pass rate of `total` evals, one at a time and in a random order.

    Once `certain` it takes no more. Once `out-of-reach` it still does, and may yet become certain:
    giving up only saves money, and spends none of the risk.
    """

    def __init__(self, total: int, attempts: int) -> None:
        self.state: Literal["open", "certain", "out-of-reach"] = "open"
        self.evals = 0
        self.total = total
        self._block_size = math.ceil(total / _MOST_LOOKS)
        self._scale = min(attempts, _FINEST_STEPS) / math.isqrt(self._block_size)
        self._block: list[Views[float | None]] = []
        self._walks = [_Walk()] * len(Views._fields)

    @property
    def p_values(self) -> Views[float]:
        """Each is the risk spent before its last look, and the chance of such a sum at that one."""
        return Views(*(walk.p_value for walk in self._walks))

    @property
    def sign(self) -> int:
        """That of the difference, once it is certain."""
        return self._walks[0].sign if self.state == "certain" else 0

    def add(self, differences: Views[float | None] | None) -> None:
        """None is for an eval that is no pair."""
        if self.state == "certain":
            return
        self.evals += 1
        self._block.append(differences or Views(None, None, None, None))
        if len(self._block) == self._block_size or self.evals == self.total:
            self._look()

    def _look(self) -> None:
        share = self.evals / self.total
        sums = (math.fsum(filter(None, view)) for view in zip(*self._block, strict=True))
        moves = list(zip(self._walks, (round(each * self._scale) for each in sums), strict=True))
        # The views mostly agree, and then share one walk.
        moved = {
            (walk, step): walk.after(step, LEVEL * share**_THRIFT) for walk, step in set(moves)
        }
        self._walks = [moved[move] for move in moves]
        self._block.clear()
        signs = {walk.sign for walk in self._walks}
        if signs in ({1}, {-1}):
            self.state = "certain"
        elif share == 1 or any(walk.is_hopeless(share) for walk in moved.values()):
            self.state = "out-of-reach"
