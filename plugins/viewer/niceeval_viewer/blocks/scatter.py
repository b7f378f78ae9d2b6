"""A scatter chart, laid out: where each point lies, how it looks, and what stands beside it."""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence

import attrs

from niceeval_core.extend import printable
from niceeval_core.reports import Point, Scatter
from niceeval_viewer.blocks import labels
from niceeval_viewer.blocks.axes import Axis, axis_for
from niceeval_viewer.links import slug
from niceeval_viewer.names import short_names

MOST_MARKS = 1000
_MOST_LABELS = 40
_COLOURS = 8  # As many as charts.css has.
_GREY = 0
_DOT = "M-4.5 0a4.5 4.5 0 1 0 9 0a4.5 4.5 0 1 0-9 0"
_SHAPES = (
    _DOT,
    "M0-6 6 0 0 6-6 0z",
    "M-4.2-4.2h8.4v8.4h-8.4z",
    "M0-6 6 4.5H-6z",
    "M-2-6h4v4h4v4h-4v4h-4v-4h-4v-4h4z",
)
# The two counts have no common factor, so that every pair of a colour and a shape comes once.
_MOST_KEYS = _COLOURS * len(_SHAPES)


@attrs.frozen
class Mark:
    """A point's place. `x` is in percent, and `y` and the interval's `ends` in pixels."""

    point: Point
    x: float
    y: float
    ends: tuple[float, ...]


@attrs.frozen(kw_only=True)
class Series:
    """Marks that look alike, in the order of x. The paths are in a box 100 wide."""

    name: str
    short_name: str
    colour: int
    shape: str
    marks: Sequence[Mark]

    @property
    def line(self) -> str:
        places = (f"{mark.x} {mark.y}" for mark in self.marks)
        return "M" + " ".join(place for place, _same in itertools.groupby(places))

    @property
    def dots(self) -> str:
        """Those that fall on one pixel are drawn once, as are the `intervals`."""
        return "".join(dict.fromkeys(f"M{mark.x:.1f} {mark.y:.0f}h.001" for mark in self.marks))

    @property
    def intervals(self) -> str:
        known = (mark for mark in self.marks if mark.ends)
        return "".join(dict.fromkeys(f"M{m.x:.1f} {m.ends[0]:.0f}V{m.ends[1]:.0f}" for m in known))


@attrs.frozen(kw_only=True)
class Plot:
    """All that the template draws. One that `is_dense` has too many points for an element each."""

    id: str
    x: Axis
    y: Axis
    series: Sequence[Series]
    is_connected: bool
    is_dense: bool
    height: int = labels.HEIGHT

    @property
    def legend(self) -> list[Series]:
        """Those that have a name and a look of their own."""
        return [each for each in self.series if each.name and each.colour != _GREY]

    @property
    def y_ticks(self) -> list[tuple[float, str]]:
        return [(_down(self.y, tick.value), tick.text) for tick in self.y.ticks]

    @property
    def y_ticks_width(self) -> int:
        return 8 + math.ceil(max((labels.text_width(t.text) for t in self.y.ticks), default=0))

    @property
    def layouts(self) -> dict[str, tuple[int, int]]:
        """The ranges of widths for which the texts are laid out, by name."""
        return labels.WIDTHS

    def x_ticks(self, widths: Sequence[float]) -> list[labels.Label]:
        return labels.under_axis(self.x, widths)

    def point_names(self, widths: Sequence[float]) -> list[tuple[int, labels.Label]]:
        """The texts beside the points, each with its point's colour."""
        marks = [(series.colour, mark) for series in self.series for mark in series.marks]
        if self.is_connected or len(marks) > _MOST_LABELS:
            return []
        short = short_names(mark.point.label for _colour, mark in marks)
        points = [(printable(short[mark.point.label]), mark.x, mark.y) for _colour, mark in marks]
        return [(marks[at][0], label) for at, label in labels.beside_points(points, widths).items()]


def plot_of(chart: Scatter) -> Plot:
    """Lay out a chart that has at least one point."""
    points = chart.points
    x = axis_for([float(point.x) for point in points], chart.x_unit)
    y = axis_for([float(v) for p in points for v in (p.y, *(p.interval or ()))], chart.y_unit)
    is_dense = len(points) > MOST_MARKS

    def mark(point: Point) -> Mark:
        ends = tuple(_down(y, end) for end in point.interval or ())
        return Mark(point, x.at(float(point.x)), _down(y, float(point.y)), ends)

    groups = _groups(chart)
    short = short_names(filter(None, groups))
    most = _COLOURS if is_dense else _MOST_KEYS
    series = [
        Series(
            name=name,
            short_name=short.get(name, ""),
            # Those past the legend's end are grey, so that they pass for none that is in it.
            colour=number % _COLOURS + 1 if number < most else _GREY,
            shape=_DOT if is_dense else _SHAPES[number % len(_SHAPES)],
            marks=[mark(point) for point in sorted(own, key=lambda point: point.x)],
        )
        for number, (name, own) in enumerate(groups.items())
    ]
    id = slug(f"{chart.title} {chart.x_label} {chart.y_label}")
    return Plot(id=id, x=x, y=y, series=series, is_connected=chart.connected, is_dense=is_dense)


def _groups(chart: Scatter) -> dict[str, list[Point]]:
    """By series. Where there are none, each label has its own look, if there are enough looks."""
    is_by_label = (
        not chart.connected
        and not any(point.series for point in chart.points)
        and len({point.label for point in chart.points}) <= _MOST_KEYS
    )
    groups: defaultdict[str, list[Point]] = defaultdict(list)
    for point in chart.points:
        groups[point.label if is_by_label else point.series].append(point)
    return groups


def _down(axis: Axis, value: float) -> float:
    """In pixels from the top."""
    return round(labels.HEIGHT * (1 - axis.at(value) / 100), 1)
