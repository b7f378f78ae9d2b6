"""What a page is made of. Blocks are values: the terminal and the viewer each draw them.

All text in a block is plain text. None of it is read as markup. A block refuses what cannot be
drawn when it is made, so that the error has the author's line. NaN and infinities become unknown.
"""

import math
import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, TypeAlias, get_args

import attrs
from attrs.converters import optional

from niceeval_core.i18n import _
from niceeval_core.results.runs import Attempt, EmptySlot, Slot

Tone: TypeAlias = Literal["plain", "good", "bad", "warning", "muted"]
Unit: TypeAlias = Literal["number", "percent", "usd", "seconds", "time"]
"""`percent` values lie in 0..1, and `time` values are Unix seconds."""


def _finite(value: float | None) -> float | None:
    if value is None or not math.isfinite(value):
        return None
    return int(value) if isinstance(value, numbers.Integral) else float(value)


def _interval(ends: Sequence[float] | None) -> tuple[float, float] | None:
    low, high = (None, None) if ends is None else map(_finite, ends)
    return None if low is None or high is None else (min(low, high), max(low, high))


def _listed(items: Iterable[Any], *kinds: type) -> list[Any]:
    listed = list(items)
    for kind in set(map(type, listed)):
        if not issubclass(kind, kinds):
            wanted = ", ".join(each.__name__ for each in kinds)
            message = _("expected {wanted}, not {kind}")
            raise TypeError(message.format(wanted=wanted, kind=kind.__name__))
    return listed


def _names(names: Iterable[str]) -> Sequence[str]:
    return list(map(str, names))


def _rows(
    rows: "Iterable[Iterable[Cell | str | float | None]]",
) -> "Sequence[Sequence[Cell | str | float | None]]":
    def tidy(cell: Any) -> Any:
        if isinstance(cell, Cell | None):
            return cell
        is_number = isinstance(cell, numbers.Real) and not isinstance(cell, bool)
        return _finite(cell) if is_number else str(cell)

    return [list(map(tidy, row)) for row in rows]


def _bars(bars: "Iterable[Bar]") -> "Sequence[Bar]":
    return _listed(bars, Bar)


def _points(points: "Iterable[Point]") -> "Sequence[Point]":
    return [p for p in _listed(points, Point) if None not in (_finite(p.x), _finite(p.y))]


def _slots(slots: Iterable[Slot]) -> Sequence[Slot]:
    return _listed(slots, Attempt, EmptySlot)


def _slots_by_name(
    columns: Mapping[str, Iterable[Slot]],
) -> Mapping[str, Sequence[Slot]]:
    return {str(name): _slots(slots) for name, slots in columns.items()}


def _one_of(choices: object) -> Any:
    def check(_block: object, field: Any, value: object) -> None:
        if value not in get_args(choices):
            message = _("{name} cannot be {value!r}; use one of: {names}")
            names = ", ".join(get_args(choices))
            raise ValueError(message.format(name=field.name, value=value, names=names))

    return check


@attrs.frozen(kw_only=True)
class Block:
    """A part of a page. The terminal leaves out one that is `web_only`."""

    title: str | None = attrs.field(default=None, converter=optional(str))
    web_only: bool = False


@attrs.frozen
class Text(Block):
    """A paragraph. `verbatim` keeps its lines and spaces, as for a traceback."""

    text: str = attrs.field(converter=str)
    tone: Tone = attrs.field(default="plain", kw_only=True, validator=_one_of(Tone))
    verbatim: bool = attrs.field(default=False, kw_only=True)


@attrs.frozen
class Figure(Block):
    """One headline value. Figures that follow each other stand side by side."""

    label: str = attrs.field(converter=str)
    value: str = attrs.field(converter=str)
    note: str | None = attrs.field(default=None, kw_only=True, converter=optional(str))
    tone: Tone = attrs.field(default="plain", kw_only=True, validator=_one_of(Tone))


@attrs.frozen
class Cell:
    """A cell of a `Table`. Its column sorts by `value`, and `locator` links to an attempt.

    `compares` links to the comparison of a base and a candidate: each a run's id or an
    experiment's, or both locators.
    """

    text: str = attrs.field(converter=str)
    value: float | None = attrs.field(default=None, kw_only=True, converter=_finite)
    tone: Tone = attrs.field(default="plain", kw_only=True, validator=_one_of(Tone))
    locator: str | None = attrs.field(default=None, kw_only=True)
    compares: tuple[str, str] | None = attrs.field(default=None, kw_only=True)


@attrs.frozen
class Table(Block):
    """Rows under titled columns. Numbers are set to the right, and None is unknown."""

    columns: Sequence[str] = attrs.field(converter=_names)
    rows: Sequence[Sequence[Cell | str | float | None]] = attrs.field(converter=_rows)

    def __attrs_post_init__(self) -> None:
        for length in set(map(len, self.rows)) - {len(self.columns)}:
            message = _("a row has {cells} cells, and the table has {columns} columns")
            raise ValueError(message.format(cells=length, columns=len(self.columns)))


@attrs.frozen
class Bar:
    """One bar of a `BarChart`."""

    label: str = attrs.field(converter=str)
    value: float | None = attrs.field(converter=_finite)
    interval: tuple[float, float] | None = attrs.field(
        default=None, kw_only=True, converter=_interval
    )
    note: str | None = attrs.field(default=None, kw_only=True, converter=optional(str))


@attrs.frozen
class BarChart(Block):
    """Bars on one scale. Values may be negative."""

    bars: Sequence[Bar] = attrs.field(converter=_bars)
    unit: Unit = attrs.field(default="number", kw_only=True, validator=_one_of(Unit))


@attrs.frozen
class Point:
    """A point of a `Scatter`. Those of one `series` share a colour. `interval` is along y.

    `compares` is as for a `Cell`.
    """

    x: float
    y: float
    label: str = attrs.field(default="", converter=str)
    series: str = attrs.field(default="", kw_only=True, converter=str)
    interval: tuple[float, float] | None = attrs.field(
        default=None, kw_only=True, converter=_interval
    )
    compares: tuple[str, str] | None = attrs.field(default=None, kw_only=True)


@attrs.frozen
class Scatter(Block):
    """A plot of the points that are known. `connected` joins each series in the order of x."""

    points: Sequence[Point] = attrs.field(converter=_points)
    x_label: str = attrs.field(default="", kw_only=True, converter=str)
    y_label: str = attrs.field(default="", kw_only=True, converter=str)
    x_unit: Unit = attrs.field(default="number", kw_only=True, validator=_one_of(Unit))
    y_unit: Unit = attrs.field(default="number", kw_only=True, validator=_one_of(Unit))
    connected: bool = attrs.field(default=False, kw_only=True)


@attrs.frozen
class Matrix(Block):
    """Evals down the side, and a column for each name, with a mark for each of its slots."""

    columns: Mapping[str, Sequence[Slot]] = attrs.field(converter=_slots_by_name)


@attrs.frozen
class AttemptList(Block):
    """A list of slots: each one's verdict, eval, time, cost, locator, and why it did not pass."""

    attempts: Sequence[Slot] = attrs.field(converter=_slots)


@attrs.frozen
class EvidenceBlock(Block):
    """A block that shows a part of one attempt's evidence."""

    attempt: Attempt = attrs.field(validator=lambda _block, _field, one: _listed([one], Attempt))


@attrs.frozen
class Checks(EvidenceBlock):
    """An attempt's checks; with `in_source`, beside the lines that made them."""

    in_source: bool = attrs.field(default=True, kw_only=True)


@attrs.frozen
class Conversation(EvidenceBlock):
    """Prompts, replies and tool calls. Unless `expanded`, long items are folded."""

    expanded: bool = attrs.field(default=False, kw_only=True)


@attrs.frozen
class Diff(EvidenceBlock):
    """What the agent changed in its workspace."""


@attrs.frozen
class Timeline(EvidenceBlock):
    """An attempt's phases; with `full`, every command and the agent's own spans too."""

    full: bool = attrs.field(default=True, kw_only=True)
