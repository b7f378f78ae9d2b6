"""The named numbers that an attempt records with `t.metric` and `ctx.metric`."""

import contextlib
import numbers
from collections.abc import Iterable
from decimal import Decimal
from typing import TypeAlias

from niceeval_core.i18n import _
from niceeval_core.model.runs import BUILT_IN_METRICS
from niceeval_core.usercode.arguments import require

Measurement: TypeAlias = tuple[str, float | None]
"""A name and its value, which is None if that was not a number to count with."""
# Beyond this, sums and squares could overflow.
_LARGEST = 1e100


def measurement(name: str, value: float) -> Measurement:
    """A checked name and value. Raises ConfigError for one that cannot be recorded."""
    is_free = isinstance(name, str) and name.strip() and name not in BUILT_IN_METRICS
    wanted = _("a name other than {names}").format(names=", ".join(BUILT_IN_METRICS))
    require(is_free, _("the metric's name"), name, wanted)
    require(isinstance(value, numbers.Real | Decimal), name, value, _("a number"))
    with contextlib.suppress(OverflowError, ValueError):
        if abs(number := float(value)) < _LARGEST:
            return name, number
    return name, None


def added_up(measurements: Iterable[Measurement]) -> dict[str, float | None]:
    """Totals by name. One unknown value makes its total unknown, or the rest would pass for all."""
    totals: dict[str, float | None] = {}
    for name, value in measurements:
        so_far = totals.get(name, 0.0)
        totals[name] = None if so_far is None or value is None else so_far + value
    return totals
