"""Where a chart's texts go, so that none covers another.

The page decides how wide a plot is. So a place is a percentage of that width plus some pixels, and
texts are laid out twice, each time for a range of widths. charts.css shows the layout that fits.
"""

import itertools
import unicodedata
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from niceeval_viewer.blocks.axes import Axis

HEIGHT = 240
WIDTHS = {"narrow": (200, 420), "wide": (420, 1200)}
_CHARACTER = 6.7  # Of a fixed-width font at 11 px.
_LINE = 13
_MARK = 6
_ROOM_LEFT, _ROOM_RIGHT = 30, 18  # Beside the plot, within its card.


class Box(NamedTuple):
    """A line of text or a mark. `x` is in percent, and the rest in pixels: `left` is from `x`."""

    x: float
    left: float
    width: float
    y: float

    def edges(self, plot_width: float) -> tuple[float, float]:
        left = self.x * plot_width / 100 + self.left
        return left, left + self.width

    def is_clear_of(self, other: "Box", widths: Sequence[float]) -> bool:
        """At both ends of a range of widths, and on the same side, so that it holds between."""
        if abs(self.y - other.y) >= _LINE:
            return True
        return any(
            all(one.edges(width)[1] + 2 <= two.edges(width)[0] for width in widths)
            for one, two in ((self, other), (other, self))
        )


class Label(NamedTuple):
    """A text, whose `anchor` lies `shift` pixels to the right of `x` percent."""

    text: str
    x: float
    y: float
    anchor: str
    shift: float = 0

    @property
    def box(self) -> Box:
        width = text_width(self.text)
        before = {"start": 0, "middle": width / 2, "end": width}[self.anchor]
        return Box(self.x, self.shift - before, width, self.y)


def text_width(text: str) -> float:
    cells = sum(2 if unicodedata.east_asian_width(each) in "WF" else 1 for each in text)
    return cells * _CHARACTER


def beside_points(
    points: Sequence[tuple[str, float, float]], widths: Sequence[float]
) -> dict[int, Label]:
    """The label of each text, x and y, by its index. The legend has those that fit nowhere."""
    placed: dict[int, Label] = {}
    for at, (text, x, y) in enumerate(points):
        others = (*points[:at], *points[at + 1 :])
        taken = [label.box for label in placed.values()]
        taken += [box for _text, *place in others for box in _around(*place)]
        for label in _places(text, x, y) if text else ():
            left, right = label.box.edges(widths[0])
            is_inside = left >= 0 and right <= widths[0] + _ROOM_RIGHT and label.y < HEIGHT + 1
            if is_inside and all(label.box.is_clear_of(box, widths) for box in taken):
                placed[at] = label
                break
    return placed


def _around(x: float, y: float) -> list[Box]:
    """A mark and a margin, in which another point's text would pass for this one's."""
    return [Box(x, -2 * _MARK, 4 * _MARK, y + down) for down in (-_MARK, _MARK)]


def _places(text: str, x: float, y: float) -> Iterator[Label]:
    """Only right next to the point, since no line leads to it."""
    yield Label(text, x, y, "start", _MARK + 3)
    yield Label(text, x, y, "end", -_MARK - 3)
    for down in (-_LINE, _LINE):
        yield Label(text, x, y + down, "start", 4)
        yield Label(text, x, y + down, "end", -4)


def under_axis(axis: Axis, widths: Sequence[float]) -> list[Label]:
    """Every tick's text, or every second or third if they would touch."""
    labels = []
    for tick in axis.ticks:
        label = Label(tick.text, axis.at(tick.value), HEIGHT + 16, "middle")
        left, right = label.box.edges(widths[0])
        if left < -_ROOM_LEFT:
            label = label._replace(anchor="start")
        elif right > widths[0] + _ROOM_RIGHT:
            label = label._replace(anchor="end")
        labels.append(label)
    for stride in range(1, len(labels)):
        pairs = itertools.pairwise(labels[::stride])
        if all(one.box.edges(widths[0])[1] + 6 < two.box.edges(widths[0])[0] for one, two in pairs):
            return labels[::stride]
    return labels[:1]
