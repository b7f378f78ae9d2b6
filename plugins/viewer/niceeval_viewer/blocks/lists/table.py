"""A report's `Table` as a list."""

import functools
import operator
from collections.abc import Mapping

from niceeval_core.extend import format_amount, printable
from niceeval_core.reports import Cell, Table
from niceeval_viewer.blocks.lists.listing import (
    Column,
    Listing,
    Shown,
    distinct_names,
    name_of,
    text_cell,
)
from niceeval_viewer.links import Links

_LONGEST_ON_ONE_LINE = 40
_UNKNOWN = "—"

_Value = Cell | str | float | None


def table(block: Table, short_names: Mapping[str, str]) -> Listing:
    names = list(distinct_names(block.columns))
    columns = []
    for at, (name, title) in enumerate(zip(names, block.columns, strict=True)):
        has_numbers = any(_is_a_number(row[at]) for row in block.rows)
        column = Column(
            name=name,
            heading=text_cell(title, short_names.get(title)).pieces[0],
            pick=operator.itemgetter(at),
            draw=functools.partial(_draw, short_names, has_numbers),
            style="number" if has_numbers else "",
        )
        columns.append(column)
    untitled = name_of(next(filter(None, block.columns), ""), "table")
    name = name_of(block.title, untitled)
    return Listing(name=name, title=block.title, style="plain", rows=block.rows, columns=columns)


def _is_a_number(value: _Value) -> bool:
    return value.value is not None if isinstance(value, Cell) else isinstance(value, int | float)


def _as_cell(value: _Value) -> Cell:
    if isinstance(value, Cell):
        return value
    if isinstance(value, str):
        return Cell(value)
    if value is None:
        return Cell(_UNKNOWN, tone="muted")
    return Cell(format_amount(value), value=value)


def _draw(short_names: Mapping[str, str], has_numbers: bool, value: _Value, links: Links) -> Shown:
    cell = _as_cell(value)
    [piece] = text_cell(cell.text, short_names.get(cell.text)).pieces
    if cell.locator:
        style = "locator" if cell.text == cell.locator else ""
        piece = piece._replace(style=style, href=links.attempt(cell.locator))
    elif cell.compares:
        piece = piece._replace(href=links.comparison(*cell.compares))
    styles: list[str] = [cell.tone]
    if has_numbers:
        styles.append("number")
    elif len(piece.text) > _LONGEST_ON_ONE_LINE:
        styles.append("long")
    return Shown([piece], " ".join(styles), _words(cell), cell.value)


def _words(cell: Cell) -> str:
    """A filter for the eval `06` must not find "$0.0061", nor a locator that has those digits."""
    is_a_figure = cell.value is not None and not cell.text[:1].isalpha()
    if is_a_figure or cell.text in (cell.locator, _UNKNOWN):
        return ""
    return printable(cell.text)
