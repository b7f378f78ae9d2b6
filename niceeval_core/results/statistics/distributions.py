"""Quantiles of the beta and t distributions, here so that the core does not depend on SciPy."""

import functools
import math


def beta_quantile(probability: float, a: float, b: float) -> float:
    """A quantile of the beta distribution, found by bisection."""
    low, high = 0.0, 1.0
    for _step in range(44):
        middle = (low + high) / 2
        low, high = (middle, high) if _beta_cdf(middle, a, b) < probability else (low, middle)
    return (low + high) / 2


@functools.lru_cache
def t_quantile(probability: float, freedom: int) -> float:
    """A quantile of Student's t, for a probability above one half."""
    x = beta_quantile(2 * probability - 1, 0.5, freedom / 2)
    return math.sqrt(freedom * x / (1 - x))


def _beta_cdf(x: float, a: float, b: float) -> float:
    """The continued fraction of DLMF 8.17.22, from the side on which it converges quickly."""
    is_mirrored = x > (a + 1) / (a + b + 2)
    if is_mirrored:
        x, a, b = 1 - x, b, a
    fraction, upper, lower = 1.0, 1.0, 0.0
    for step in range(1, 10_000):
        m = step // 2
        top = -(a + m) * (a + b + m) if step % 2 else m * (b - m)
        term = top * x / ((a + step - 1) * (a + step))
        upper, lower = (1 + term / upper) or 1e-300, 1 / ((1 + term * lower) or 1e-300)
        fraction *= upper * lower
        if abs(upper * lower - 1) < 1e-13:
            break
    log_beta = math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
    tail = math.exp(a * math.log(x) + b * math.log1p(-x) - log_beta) / (a * fraction)
    return 1 - tail if is_mirrored else tail
