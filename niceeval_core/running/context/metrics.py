"""The named numbers that an attempt records with `t.metric` and `ctx.metric`."""

import math
import numbers
from collections import defaultdict
from collections.abc import Iterable
from decimal import Decimal
from typing import TypeAlias

from niceeval_core.i18n import _
from niceeval_core.model.runs import BUILT_IN_METRICS
from niceeval_core.usercode.arguments import require

Measurement: TypeAlias = tuple[str, float]


def measurement(name: object, value: object) -> Measurement:
    """Raises ConfigError for a name or a value that cannot be recorded."""
    is_free = isinstance(name, str) and name.strip() and name not in BUILT_IN_METRICS
    wanted = _("a name other than {names}").format(names=", ".join(BUILT_IN_METRICS))
    require(is_free, _("the metric's name"), name, wanted)
    require(isinstance(value, numbers.Real | Decimal), str(name), value, _("a number"))
    return str(name), float(value)  # type: ignore[arg-type]


def added_up(measurements: Iterable[Measurement]) -> dict[str, float]:
    """By name. One that is not finite is left out whole, since the rest would pass for all."""
    totals: defaultdict[str, float] = defaultdict(float)
    for name, value in measurements:
        totals[name] += value
    return {name: total for name, total in totals.items() if math.isfinite(total)}
