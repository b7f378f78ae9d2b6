"""Charts: where the bars lie, and the data that the page hands to Chart.js."""

import json
import math
import re
import time
from collections import defaultdict
from typing import Any

import attrs

from niceeval_core.extend import format_amount, printable
from niceeval_core.reports import BarChart, Scatter


def amount(value: float | None, unit: str) -> str:
    if value is None:
        return "—"
    text = re.sub("^-", "−", format_amount(value, unit))
    # A site may be read in another zone than it was written in.
    if unit == "time" and 0 <= value < 1e11:
        return f"{text} {time.localtime(value).tm_zone}"
    return text


@attrs.frozen
class Axis:
    low: float
    high: float

    def at(self, value: float) -> float:
        """In percent of its length."""
        share = (value - self.low) / (self.high - self.low)
        return 0.0 if math.isnan(share) else round(100 * min(1.0, max(0.0, share)), 2)


def bar_axis(chart: BarChart) -> Axis:
    values = [v for bar in chart.bars for v in (bar.value, *(bar.interval or ()))]
    ends = [0.0, *filter(None, values)]
    low, high = min(ends), max(ends)
    if chart.unit == "percent" and low == 0:
        high = max(high, 1.0)
    return Axis(low, high if high > low else 1.0)


def span(interval: tuple[float, float] | None, unit: str) -> str:
    return " – ".join(amount(end, unit) for end in interval or ())


def scatter_json(chart: Scatter) -> str:
    series: defaultdict[str, list[dict[str, Any]]] = defaultdict(list)
    for point in sorted(chart.points, key=lambda point: point.x if chart.connected else 0):
        ends = point.interval
        y = amount(point.y, chart.y_unit) + (f" ({span(ends, chart.y_unit)})" if ends else "")
        series[printable(point.series)].append(
            {
                "x": float(point.x),
                "y": float(point.y),
                "label": printable(point.label),
                "interval": ends and [*map(float, ends)],
                "text": {"x": amount(point.x, chart.x_unit), "y": y},
            }
        )
    return json.dumps(
        {
            "series": list(series.items()),
            "connected": chart.connected,
            "x": {"label": printable(chart.x_label), "unit": chart.x_unit},
            "y": {"label": printable(chart.y_label), "unit": chart.y_unit},
        }
    )
