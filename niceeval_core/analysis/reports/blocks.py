"""What a page is made of. Blocks are values: the terminal and the viewer each draw them.

All text in a block is plain text. None of it is read as markup.
"""

from collections.abc import Mapping, Sequence
from typing import Literal, TypeAlias

import attrs

from niceeval_core.analysis.selection import Attempt, EmptySlot

Tone: TypeAlias = Literal["plain", "good", "bad", "warning", "muted"]
Unit: TypeAlias = Literal["number", "percent", "usd", "seconds", "time"]
"""`percent` values lie in 0..1, and `time` values are Unix seconds."""


@attrs.frozen(kw_only=True)
class Block:
    title: str | None = None


@attrs.frozen
class Text(Block):
    """A paragraph. `verbatim` keeps its lines and spaces, as for a traceback."""

    text: str
    tone: Tone = attrs.field(default="plain", kw_only=True)
    verbatim: bool = attrs.field(default=False, kw_only=True)


@attrs.frozen
class Figure(Block):
    """One headline value. Figures that follow each other stand side by side."""

    label: str
    value: str
    note: str | None = attrs.field(default=None, kw_only=True)
    tone: Tone = attrs.field(default="plain", kw_only=True)


@attrs.frozen
class Cell:
    """`value` is what its column sorts by. `locator` makes it a link to that attempt."""

    text: str
    value: float | None = attrs.field(default=None, kw_only=True)
    tone: Tone = attrs.field(default="plain", kw_only=True)
    locator: str | None = attrs.field(default=None, kw_only=True)


@attrs.frozen
class Table(Block):
    """A column of numbers, or of cells with a value, is set to the right. None is unknown."""

    columns: Sequence[str]
    rows: Sequence[Sequence[Cell | str | float | None]]


@attrs.frozen
class Bar:
    label: str
    value: float | None
    interval: tuple[float, float] | None = attrs.field(default=None, kw_only=True)
    note: str | None = attrs.field(default=None, kw_only=True)


@attrs.frozen
class BarChart(Block):
    """Values may be negative."""

    bars: Sequence[Bar]
    unit: Unit = attrs.field(default="number", kw_only=True)


@attrs.frozen
class Point:
    """Points of one `series` share a colour. `interval` is along y."""

    x: float
    y: float
    label: str = ""
    series: str = attrs.field(default="", kw_only=True)
    interval: tuple[float, float] | None = attrs.field(default=None, kw_only=True)


@attrs.frozen
class Scatter(Block):
    """`connected` joins each series' points in the order of x."""

    points: Sequence[Point]
    x_label: str = attrs.field(default="", kw_only=True)
    y_label: str = attrs.field(default="", kw_only=True)
    x_unit: Unit = attrs.field(default="number", kw_only=True)
    y_unit: Unit = attrs.field(default="number", kw_only=True)
    connected: bool = attrs.field(default=False, kw_only=True)


@attrs.frozen
class Matrix(Block):
    """Evals down the side, and a column for each name, with a mark for each of its slots."""

    columns: Mapping[str, Sequence[Attempt | EmptySlot]]


@attrs.frozen
class AttemptList(Block):
    """A row for each: its verdict, eval, time, cost, locator, and why it did not pass."""

    attempts: Sequence[Attempt | EmptySlot]


@attrs.frozen
class Checks(Block):
    """An attempt's checks; with `in_source`, beside the lines that made them."""

    attempt: Attempt
    in_source: bool = attrs.field(default=True, kw_only=True)


@attrs.frozen
class Conversation(Block):
    """Prompts, replies and tool calls. Unless `expanded`, long items are folded."""

    attempt: Attempt
    expanded: bool = attrs.field(default=False, kw_only=True)


@attrs.frozen
class Diff(Block):
    """What the agent changed in its workspace."""

    attempt: Attempt


@attrs.frozen
class Timeline(Block):
    """An attempt's phases; with `full`, every command and the agent's own spans too."""

    attempt: Attempt
    full: bool = attrs.field(default=True, kw_only=True)
