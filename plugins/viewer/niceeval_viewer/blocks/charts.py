"""What the templates of charts call: amounts in words, the scale of bars, and a scatter's plot."""

import re

from niceeval_core.extend import format_amount
from niceeval_core.reports import BarChart, Point, Scatter
from niceeval_viewer.blocks.axes import Axis
from niceeval_viewer.blocks.scatter import MOST_MARKS, plot_of

__all__ = ["MOST_MARKS", "Axis", "amount", "bar_axis", "described", "plot_of", "span"]


def amount(value: float | None, unit: str) -> str:
    return "—" if value is None else re.sub("^-", "−", format_amount(float(value), unit))


def span(interval: tuple[float, float] | None, unit: str) -> str:
    return " – ".join(amount(end, unit) for end in interval or ())


def bar_axis(chart: BarChart) -> Axis:
    values = [v for bar in chart.bars for v in (bar.value, *(bar.interval or ()))]
    ends = [0.0, *filter(None, values)]
    low, high = min(ends), max(ends)
    if chart.unit == "percent" and low == 0:
        high = max(high, 1.0)
    return Axis(low, high if high > low else 1.0)


def described(point: Point, chart: Scatter) -> str:
    """A point's names and values, one a line."""
    x = f"{chart.x_label} {amount(point.x, chart.x_unit)}"
    y = f"{chart.y_label} {amount(point.y, chart.y_unit)}"
    if point.interval:
        y += f" ({span(point.interval, chart.y_unit)})"
    return "\n".join(line.strip() for line in (point.label, point.series, x, y) if line)
