"""The axes of charts: their ends, and ticks at round values of their unit."""

import itertools
import math
import sys
import time
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from decimal import Decimal
from typing import NamedTuple

import attrs

_MOST_STEPS = 5
_HOUR, _DAY, _MONTH = 3600, 86_400, 2_629_800
_TIME_STEPS = (
    *(1, 2, 5, 15, 30),
    *(minutes * 60 for minutes in (1, 2, 5, 15, 30)),
    *(hours * _HOUR for hours in (1, 2, 3, 6, 12)),
    *(days * _DAY for days in (1, 2, 4, 7, 14)),
    *(months * _MONTH for months in (1, 2, 3, 6)),
    *(years * 12 * _MONTH for years in (1, 2, 5, 10, 20, 50, 100, 200, 500, 1000)),
)


class Tick(NamedTuple):
    """A value that an axis marks, and how it is written there."""

    value: float
    text: str


@attrs.frozen
class Axis:
    """A range of values. `note` is what its ticks leave unsaid, such as their time zone."""

    low: float
    high: float
    ticks: Sequence[Tick] = ()
    note: str = ""

    def at(self, value: float) -> float:
        """Where a value lies, in percent of the axis's length."""
        # Halved, as the distance between two finite numbers may not be finite.
        length = self.high / 2 - self.low / 2
        share = (value / 2 - self.low / 2) / length if length else 0.0
        return 0.0 if math.isnan(share) else round(100 * min(1.0, max(0.0, share)), 2)


def axis_for(values: Sequence[float], unit: str) -> Axis:
    """An axis that holds all the values. Rates run from 0 to 100%; costs and times from 0."""
    low, high = min(values), max(values)
    if unit == "time" and low >= 0 and high < 1e11:
        return _time_axis(low, high)
    if unit in ("percent", "usd", "seconds"):
        low, high = min(low, 0), max(high, 0)
    if unit == "percent" and low == 0:
        high = max(high, 1)
    size, suffix = _shown_unit(unit, max(-low, high))
    steps = _round_steps(Decimal(str(low)) / size, Decimal(str(high)) / size)
    ticks = [Tick(float(step * size), _text(step, steps, unit) + suffix) for step in steps]
    ticks = [tick for tick in ticks if math.isfinite(tick.value)]
    ends = max(float(steps[0] * size), -sys.float_info.max), float(steps[-1] * size)
    return Axis(ends[0], min(ends[1], sys.float_info.max), ticks)


def _shown_unit(unit: str, largest: float) -> tuple[Decimal, str]:
    """How much of the value one of the ticks' unit is, and that unit's sign."""
    if unit == "percent":
        return Decimal("0.01"), "%"
    if unit != "seconds":
        return Decimal(1), ""
    if largest >= 3 * _HOUR:
        return Decimal(_HOUR), "h"
    if largest >= 180:
        return Decimal(60), "m"
    return (Decimal("0.001"), "ms") if 0 < largest < 1 else (Decimal(1), "s")


def _round_steps(low: Decimal, high: Decimal) -> list[Decimal]:
    """Multiples of 1, 2 or 5 times a power of ten, from `low` or below to `high` or above."""
    # Values that differ only by the error of floats are one value.
    if high - low <= abs(high) * Decimal("1e-12"):
        margin = abs(high) / 10
        low, high = (low - margin, high + margin) if margin else (low, Decimal(1))
    rough = (high - low) / _MOST_STEPS
    sizes = (Decimal(digit).scaleb(rough.adjusted()) for digit in (1, 2, 5, 10))
    step = next(size for size in sizes if size >= rough).normalize()
    return [step * n for n in range(math.floor(low / step), math.ceil(high / step) + 1)]


def _text(value: Decimal, steps: Sequence[Decimal], unit: str) -> str:
    """With as many decimals as its neighbours, unless all are too large or small for that."""
    size = abs(value)
    if not size:
        digits = "0"
    elif not -6 <= max(map(abs, steps)).adjusted() < 9:
        digits = f"{size.normalize():e}".replace("e+", "e")
    elif unit == "usd" and size.as_tuple().exponent == -1:
        digits = f"{size:,.2f}"
    else:
        digits = f"{size:,f}"
    return ("−" if value < 0 else "") + ("$" if unit == "usd" else "") + digits


def _time_axis(low: float, high: float) -> Axis:
    """On this machine's clock, like every other time of the site, wherever it is read."""
    margin = max(2, (high - low) * 0.04) if high > low else 90
    start, end = low - margin, high + margin
    step = next(each for each in _TIME_STEPS if each * (_MOST_STEPS + 1) >= end - start)
    moments = [each for each in _round_times(start, end, step) if start <= each <= end]
    clocks = [time.localtime(each) for each in (low, *moments, high)]
    zones = dict.fromkeys(clock.tm_zone for clock in clocks)
    shared, own = _time_formats(clocks, step)
    if len(zones) > 1 and step <= _HOUR:  # When clocks go back, an hour comes twice.
        own += " %Z"
    ticks = [Tick(each, time.strftime(own, time.localtime(each))) for each in moments]
    note = f"{time.strftime(shared, clocks[0])} {' / '.join(zones)}"
    return Axis(start, end, ticks, note.strip())


def _time_formats(clocks: Sequence[time.struct_time], step: int) -> tuple[str, str]:
    """The format of what all these times share, and that of the rest."""
    if step >= _MONTH:
        return "", "%Y" if step >= 12 * _MONTH else "%Y-%m"
    hour = "" if step >= _DAY else " %H:%M" if step >= 60 else " %H:%M:%S"
    if len({(clock.tm_year, clock.tm_yday) for clock in clocks}) == 1:
        return "%Y-%m-%d", hour.strip()
    if len({clock.tm_year for clock in clocks}) == 1:
        return "%Y", "%m-%d" + hour
    return "", "%Y-%m-%d" + hour


def _round_times(start: float, end: float, step: int) -> Iterator[float]:
    """From `start` or before, up to `end`."""
    if step <= _HOUR:
        first = int(start - (start + time.localtime(start).tm_gmtoff) % step)
        yield from range(first, int(end) + 1, step)
        return
    # Longer steps follow the calendar, in which a day may have 23 or 25 hours.
    for clock in _calendar(datetime.fromtimestamp(start), step):
        if (moment := clock.timestamp()) > end:
            return
        if datetime.fromtimestamp(moment) == clock or step >= _DAY:
            yield moment


def _calendar(start: datetime, step: int) -> Iterator[datetime]:
    if step < _MONTH:
        midnight = datetime(start.year, start.month, start.day)
        return (midnight + timedelta(seconds=seconds) for seconds in itertools.count(0, step))
    months = step // _MONTH
    counts = itertools.count(start.year * 12 // months * months, months)
    return (datetime(count // 12, count % 12 + 1, 1) for count in counts)
