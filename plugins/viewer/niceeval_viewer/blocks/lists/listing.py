"""A list as the viewer shows it: rows, columns that sort, and facets that filter.

A page holds one part of the rows. The browser gets all of them as `data`, and filters and sorts
those, so a list answers the same when it is served and when it is opened from disk.
"""

import itertools
import json
import math
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import attrs

from niceeval_core.extend import printable
from niceeval_core.reports import Block
from niceeval_viewer.links import Links

ROWS_A_PART = 200
_ROWS_WITHOUT_FILTER = 5


class Piece(NamedTuple):
    """A text, a link or a mark in a cell. `label` says in full what it stands for."""

    text: str
    style: str = ""
    href: str = ""
    label: str = ""


class Shown(NamedTuple):
    """A cell as it is drawn. The filter looks in `words`. It sorts by `value`, or else by them."""

    pieces: Sequence[Piece] = ()
    style: str = ""
    words: str = ""
    value: float | None = None


@attrs.frozen(kw_only=True)
class Column:
    """One column of a list. `name` stands for it in the address.

    `pick` takes from a row what `draw` needs. Rows that pick the same share one drawn cell.
    """

    name: str
    heading: Piece
    pick: Callable[[Any], Hashable]
    draw: Callable[[Any, Links], Shown]
    style: str = ""


@attrs.frozen(kw_only=True)
class Facet:
    """A way to keep only some rows. `name` and the chosen values stand for it in the address.

    `values` gives each row's values. It is called only once the browser asks for all rows.
    """

    name: str
    title: str
    values: Callable[[], Iterable[tuple[str, ...]]]
    word: Callable[[str], str] = printable


@attrs.frozen
class Part:
    """The rows of a list that one page holds. `number` and `first` count from 1."""

    rows: Sequence[Sequence[Shown]]
    number: int
    first: int


@attrs.frozen(kw_only=True, eq=False)
class Listing(Block):
    """A table, a matrix or a list of attempts, ready to be drawn.

    `name` stands for it in the address. The list that a page is about has the empty name, and so
    the shortest address. `states` are the values of its facet `verdict`.
    """

    name: str
    style: str = ""
    rows: Sequence[Any]
    has_filter: bool = attrs.field(
        default=attrs.Factory(lambda self: len(self.rows) > _ROWS_WITHOUT_FILTER, takes_self=True)
    )
    columns: Sequence[Column]
    facets: Sequence[Facet] = ()
    states: Sequence[str] = ()

    @property
    def parts(self) -> int:
        return max(1, math.ceil(len(self.rows) / ROWS_A_PART))

    @property
    def rows_a_part(self) -> int:
        return ROWS_A_PART

    def part(self, number: int, links: Links) -> Part:
        start = (number - 1) * ROWS_A_PART
        rows = [
            [column.draw(column.pick(row), links) for column in self.columns]
            for row in self.rows[start : start + ROWS_A_PART]
        ]
        return Part(rows, number, start + 1)

    def data(self, links: Links) -> str:
        """All rows as JSON. A column or a facet has its distinct values once, and each row's."""
        columns, facets = {}, {}
        for column in self.columns:
            distinct, rows = _indexed(map(column.pick, self.rows))
            cells = [column.draw(each, links) for each in distinct]
            columns[column.name] = {"rows": rows, **_by_field(cells)}
        for facet in self.facets:
            distinct, rows = _indexed(facet.values())
            words = {value: facet.word(value) for values in distinct for value in values}
            facets[facet.name] = {"sets": distinct, "rows": rows, "words": list(words.items())}
        document = {"count": len(self.rows), "columns": columns, "facets": facets}
        return json.dumps(document, separators=(",", ":"), check_circular=False)

    def script(self, links: Links) -> bytes:
        """`data` as a script, since a page on disk may not fetch a file."""
        # In a string, because a browser reads JSON faster than the same values as code.
        quoted = self.data(links).replace("\\", "\\\\").replace("'", "\\'")
        return f"takeRows('{quoted}');\n".encode()


def _by_field(cells: Sequence[Shown]) -> dict[str, Any]:
    """A list for each field: far quicker to write and to read than a list for each cell.

    The pieces of the cell `n` are those from `starts[n]` up to `starts[n + 1]`.
    """
    pieces = [piece for cell in cells for piece in cell.pieces]
    return {
        "styles": [cell.style for cell in cells],
        "words": [cell.words for cell in cells],
        "values": [cell.value for cell in cells],
        "starts": [0, *itertools.accumulate([len(cell.pieces) for cell in cells])],
        "pieces": {
            "texts": [piece.text for piece in pieces],
            "styles": [piece.style for piece in pieces],
            "hrefs": [piece.href for piece in pieces],
            "labels": [piece.label for piece in pieces],
        },
    }


def _indexed(values: Iterable[Hashable]) -> tuple[list[Any], list[int]]:
    places: dict[Hashable, int] = {}
    rows = [places.setdefault(value, len(places)) for value in values]
    return list(places), rows


def text_cell(text: str, short: str | None = None, style: str = "") -> Shown:
    whole = printable(text)
    piece = Piece(printable(short), label=whole) if short and short != text else Piece(whole)
    return Shown([piece], style, whole)


def name_of(title: str | None, otherwise: str) -> str:
    """A list's name. It leaves out the counts in a title, which change as results arrive."""
    words = re.findall(r"[^\W\d_]\w*", (title or "").lower())
    return "-".join(words)[:60] or otherwise


def distinct_names(names: Iterable[str]) -> Iterator[str]:
    """The names, of which each that comes again gets a number."""
    seen = Counter[str]()
    for name in names:
        seen[name] += 1
        yield name if seen[name] == 1 else f"{name}~{seen[name]}"


def named_apart(blocks: Sequence[Block]) -> list[Block]:
    """The blocks of one page, where no two lists have one name."""
    names = distinct_names(block.name for block in blocks if isinstance(block, Listing))
    return [
        attrs.evolve(block, name=next(names)) if isinstance(block, Listing) else block
        for block in blocks
    ]
