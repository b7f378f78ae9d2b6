"""What a page is made of. Blocks are values: the terminal and the viewer each draw them.

All text in a block is plain text. None of it is read as markup. A block refuses what cannot be
drawn when it is made, so that the error has the author's line. NaN and infinities become unknown.
"""

import math
import numbers
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, TypeAlias

import attrs
from attrs.converters import optional

from niceeval_core.i18n import _
from niceeval_core.model.usage import Cost
from niceeval_core.output.reports import fields
from niceeval_core.results.runs import Attempt, Slot

Tone: TypeAlias = Literal["plain", "good", "bad", "warning", "muted"]
Unit: TypeAlias = Literal["number", "percent", "usd", "seconds", "time"]
"""`percent` values lie in 0..1, and `time` values are Unix seconds."""


def _bars(bars: "Iterable[Bar]") -> "Sequence[Bar]":
    return fields.listed(bars, Bar)


def _points(points: "Iterable[Point]") -> "Sequence[Point]":
    return [p for p in fields.listed(points, Point) if not (math.isnan(p.x) or math.isnan(p.y))]


def _rows(rows: Iterable[Any]) -> "Sequence[Sequence[Cell | str | float | None]]":
    # A dict would give its keys, and a data frame the names of its columns.
    if (
        isinstance(rows, str | Mapping)
        or hasattr(rows, "columns")
        or not isinstance(rows, Iterable)
    ):
        raise fields.unexpected(_("a list of rows"), rows)
    return list(rows)


def _cells_by_column(rows: Sequence[Any], columns: Sequence[str]) -> Iterator[Iterable[Any]]:
    """A dict's cells are found by the columns' names, and a lone value is a row of one cell."""
    keys = {str(key): key for row in rows if isinstance(row, Mapping) for key in row}
    if keys and (absent := [name for name in columns if name not in keys]):
        message = _("no row has the key {name!r}; use one of: {names}")
        raise ValueError(message.format(name=absent[0], names=", ".join(keys)))
    for row in rows:
        if isinstance(row, Mapping):
            yield [row.get(keys.get(name)) for name in columns]
        else:
            yield row if fields.is_series(row) else [row]


def _cell(given: Any) -> "Cell | str | float | None":
    if isinstance(given, Cell | None):
        return given
    if isinstance(given, str | bool):
        return str(given)
    if isinstance(given, numbers.Real) or fields.is_unknown(given):
        return fields.finite(given)
    if isinstance(given, Attempt):
        return Cell(given.locator, locator=given)
    if isinstance(given, Cost):
        return Cell(given, value=given.usd)
    if isinstance(given, Block):
        raise fields.unexpected("Cell", given)
    # Another kind of number, such as a Decimal, keeps its own digits.
    number = fields.as_float(given)
    return fields.text(given) if number is None else Cell(given, value=number)


@attrs.frozen(kw_only=True)
class Block:
    """A part of a page. The terminal leaves out one that is `web_only`."""

    title: str | None = attrs.field(default=None, converter=optional(fields.text))
    web_only: bool = False


@attrs.frozen
class Text(Block):
    """A paragraph. `verbatim` keeps its lines and spaces, as for a traceback."""

    text: str = attrs.field(converter=fields.text)
    tone: Tone = attrs.field(default="plain", kw_only=True, validator=fields.one_of(Tone))
    verbatim: bool = attrs.field(default=False, kw_only=True)


@attrs.frozen
class Figure(Block):
    """One headline value. Figures that follow each other stand side by side."""

    label: str = attrs.field(converter=fields.text)
    value: str = attrs.field(converter=fields.headline)
    note: str | None = attrs.field(default=None, kw_only=True, converter=optional(fields.text))
    tone: Tone = attrs.field(default="plain", kw_only=True, validator=fields.one_of(Tone))


@attrs.frozen
class Cell:
    """A cell of a `Table`. Its column sorts by `value`, and `locator` links to an attempt.

    `compares` links to the comparison of a base and a candidate: each a run's id or an
    experiment's, or both locators.
    """

    text: str = attrs.field(converter=fields.text)
    value: float | None = attrs.field(default=None, kw_only=True)
    tone: Tone = attrs.field(default="plain", kw_only=True, validator=fields.one_of(Tone))
    locator: str | None = attrs.field(default=None, kw_only=True, converter=fields.locator)
    compares: tuple[str, str] | None = attrs.field(
        default=None, kw_only=True, converter=fields.sides
    )

    def __attrs_post_init__(self) -> None:
        if self.value is None:
            return
        object.__setattr__(self, "value", fields.finite(self.value))
        if self.value is None:
            object.__setattr__(self, "text", fields.headline(self.text))


@attrs.frozen
class Table(Block):
    """Rows under titled columns. Numbers are set to the right, and None is unknown.

    A row is a list of cells, or a dict of them by the names of the columns.
    """

    columns: Sequence[str] = attrs.field(converter=fields.names)
    rows: Sequence[Sequence[Cell | str | float | None]] = attrs.field(converter=_rows)

    def __attrs_post_init__(self) -> None:
        rows = [list(map(_cell, row)) for row in _cells_by_column(self.rows, self.columns)]
        object.__setattr__(self, "rows", rows)
        for length in set(map(len, self.rows)) - {len(self.columns)}:
            message = _("a row has {cells} cells, and the table has {columns} columns")
            raise ValueError(message.format(cells=length, columns=len(self.columns)))


@attrs.frozen
class Bar:
    """One bar of a `BarChart`."""

    label: str = attrs.field(converter=fields.text)
    value: float | None = attrs.field(converter=fields.finite)
    interval: tuple[float, float] | None = attrs.field(
        default=None, kw_only=True, converter=fields.interval
    )
    note: str | None = attrs.field(default=None, kw_only=True, converter=optional(fields.text))


@attrs.frozen
class BarChart(Block):
    """Bars on one scale. Values may be negative."""

    bars: Sequence[Bar] = attrs.field(converter=_bars)
    unit: Unit = attrs.field(default="number", kw_only=True, validator=fields.one_of(Unit))


@attrs.frozen
class Point:
    """A point of a `Scatter`. Those of one `series` share a colour. `interval` is along y.

    `compares` is as for a `Cell`.
    """

    x: float = attrs.field(converter=fields.coordinate)
    y: float = attrs.field(converter=fields.coordinate)
    label: str = attrs.field(default="", converter=fields.label)
    series: str = attrs.field(default="", kw_only=True, converter=fields.label)
    interval: tuple[float, float] | None = attrs.field(
        default=None, kw_only=True, converter=fields.interval
    )
    compares: tuple[str, str] | None = attrs.field(
        default=None, kw_only=True, converter=fields.sides
    )


@attrs.frozen
class Scatter(Block):
    """A plot of the points that are known. `connected` joins each series in the order of x."""

    points: Sequence[Point] = attrs.field(converter=_points)
    x_label: str = attrs.field(default="", kw_only=True, converter=fields.label)
    y_label: str = attrs.field(default="", kw_only=True, converter=fields.label)
    x_unit: Unit = attrs.field(default="number", kw_only=True, validator=fields.one_of(Unit))
    y_unit: Unit = attrs.field(default="number", kw_only=True, validator=fields.one_of(Unit))
    connected: bool = attrs.field(default=False, kw_only=True)


@attrs.frozen
class Matrix(Block):
    """Evals down the side, and a column for each name, with a mark for each of its slots."""

    columns: Mapping[str, Sequence[Slot]] = attrs.field(converter=fields.slots_by_name)


@attrs.frozen
class AttemptList(Block):
    """A list of slots: each one's verdict, eval, time, cost, locator, and why it did not pass."""

    attempts: Sequence[Slot] = attrs.field(converter=fields.slots)


@attrs.frozen
class EvidenceBlock(Block):
    """A block that shows a part of one attempt's evidence."""

    attempt: Attempt = attrs.field(
        validator=lambda _block, _field, one: fields.listed([one], Attempt)
    )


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
