"""The paired sign-flip test, and what it can be expected to detect.

If two arms are alike, each eval's difference was as likely to have the other sign.
"""

import bisect
import functools
import itertools
import math
import random
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from niceeval_core.model.runs import FEWEST_EVALS

LEVEL = 0.05
_Z_LEVEL, _Z_POWER = 1.959964, 0.841621  # 5% on two sides; 80% on one.
# Sizes that all differ, as times do, double the sums with each eval. This counts 33 of those.
_MOST_STEPS = 400_000
_BITS = 12


class Significance(NamedTuple):
    """A test's p-value, and whether it was counted exactly or estimated from random signs."""

    p_value: float
    is_exact: bool


def sign_flip_test(differences: Sequence[float]) -> Significance:
    """The paired test: p is the share of all choices of signs whose sum is as far from 0."""
    moved = [difference for difference in differences if difference]
    if not moved:
        return Significance(1.0, True)
    sign = math.copysign(1, moved[0])
    return _significance(tuple([sign * each for each in moved]))


# Swapping the sides changes every sign and no p-value, and a site has each pair both ways round.
@functools.lru_cache(maxsize=64)
def _significance(moved: Sequence[float]) -> Significance:
    exact = _count(moved)
    return Significance(_draw(moved), False) if exact is None else Significance(exact, True)


def _count(moved: Sequence[float]) -> float | None:
    """The exact p-value, or None if counting would take too long."""
    # Sixteenths and simpler fractions, and short decimals, become whole, so equal sums merge.
    scale = 720_720 * 10.0 ** (6 - math.floor(math.log10(max(map(abs, moved)))))
    whole = [round(difference * scale) for difference in moved]
    threshold = abs(sum(whole)) - len(whole)  # less what rounding can add up to
    if threshold <= 0:
        return 1.0
    # Each half maps a sum to its chance. Two halves take the square root of the steps of one.
    halves, steps = [{0: 1.0}, {0: 1.0}], 0
    sizes = Counter(map(abs, whole)).most_common()
    for done, (size, count) in enumerate(sizes, 1):
        halves.sort(key=len)
        flips = _net_heads(count)
        steps += len(halves[0]) * len(flips)
        # No half shrinks, so each later size takes at least two steps for each of these sums.
        if steps + 2 * len(halves[0]) * (len(sizes) - done) > _MOST_STEPS:
            return None
        sums: defaultdict[int, float] = defaultdict(float)
        for net, chance in flips:
            for before, so_far in halves[0].items():
                sums[before + net * size] += so_far * chance
        halves[0] = sums
    left, right = halves
    ordered = sorted(right)
    at_most = [0.0, *itertools.accumulate(map(right.__getitem__, ordered))]
    tail = (chance * at_most[bisect.bisect(ordered, -threshold - s)] for s, chance in left.items())
    return min(1.0, float(f"{2 * math.fsum(tail):.10g}"))


def _net_heads(count: int) -> list[tuple[int, float]]:
    """Heads less tails in so many flips, with its chance, wherever that is above 1e-30."""
    weights: list[tuple[int, float]] = []
    weight = 1.0
    for net in range(count % 2, count + 1, 2):
        weights += [(net, weight), (-net, weight)] if net else [(net, weight)]
        if (weight := weight * (count - net) / (count + net + 2)) < 1e-30:
            break
    whole = math.fsum(weight for _net, weight in weights)
    return [(net, weight / whole) for net, weight in weights]


def _draw(moved: Sequence[float]) -> float:
    """The p-value from random signs. Rounding the sizes ignores the signs, so it stays valid."""
    ordered = sorted(moved, key=abs)  # so that neither the evals' order nor the arms' matters
    sizes = [round(abs(each / ordered[-1]) * (2**_BITS - 1)) for each in ordered]
    whole = sum(sizes)
    observed = abs(2 * sum(itertools.compress(sizes, (d > 0 for d in ordered))) - whole)
    # One long integer for each binary digit of the sizes: a draw is then a few bit counts.
    digits = "".join([f"{size:0{_BITS}b}" for size in sizes])
    planes = [(bit, int(digits[_BITS - 1 - bit :: _BITS], 2)) for bit in range(_BITS)]
    generator, draws, as_far = random.Random(0), (9_999 if len(sizes) <= 10_000 else 1_999), 0
    for _each in range(draws):
        signs = generator.getrandbits(len(sizes))
        positive = sum([(signs & plane).bit_count() << bit for bit, plane in planes])
        as_far += abs(2 * positive - whole) >= observed
    return (as_far + 1) / (draws + 1)


def evals_to_decide(differences: Sequence[float]) -> int | None:
    """About how many evals in all find a difference like this one four times in five."""
    n, net = len(differences), abs(math.fsum(differences))
    if net <= 1e-9 * (moved := math.fsum(map(abs, differences))):
        return None
    shift, square = net / n, math.hypot(*differences) ** 2 / n
    noise = _noise(square, shift)
    step = square * n / moved  # sums move in steps, which costs about one of them
    root = (noise + math.sqrt(noise**2 + 4 * shift * step)) / (2 * shift)
    needed = max(math.ceil(root**2), n + 1, FEWEST_EVALS)
    unit: int = 10 ** max(0, len(str(needed)) - 2)
    return math.ceil(needed / unit) * unit


def detectable_shift(differences: Sequence[float], step: float) -> float | None:
    """About the least shift of the mean that is found four times in five, amid this noise.

    `step` is how far one eval falls when it does, or 0 if all move a little.
    """
    if (n := len(differences)) < FEWEST_EVALS:
        return None
    variance = math.dist(differences, [math.fsum(differences) / n] * n) ** 2 / n
    shift = 0.0
    for _each in range(100):
        square = variance + shift * max(step, shift)
        shift = step / n + _noise(square, shift) / math.sqrt(n)
    return shift


def _noise(square: float, shift: float) -> float:
    return _Z_LEVEL * math.sqrt(square) + _Z_POWER * math.sqrt(max(0.0, square - shift**2))
