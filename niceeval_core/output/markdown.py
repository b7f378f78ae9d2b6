"""Blocks as Markdown for a pull request, in which all their text stays text."""

import re
from collections.abc import Iterable, Iterator, Sequence

from niceeval_core.i18n import _
from niceeval_core.output.reports.blocks import Cell, Table, Text
from niceeval_core.text.wording import and_more, format_amount, one_line

_MOST_BYTES = 60_000  # GitHub refuses a comment of more than 65,536 characters.
_MOST_ROWS = 50
_PIECE = re.compile(r"[\w@#:/.+-]+|.")
# A forge finds mentions, references, links and emoji after escapes are undone, but not in code.
_LIVE = re.compile(r"@|#\d|:/|www\.|gh-\d|:[\w+-]+:|\b[0-9a-f]{7,40}\b", re.IGNORECASE)
_MARKUP = re.compile(r"[\\*\[\]~$#]|(?<![^\W_])_|_(?![^\W_])")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "|": "&#124;", "`": "&#96;"})


def markdown(blocks: Iterable[Text | Table]) -> str:
    """Text and tables. The first block is bold, and what would not fit is left out."""
    paragraphs: list[str] = []
    room = _MOST_BYTES
    for block in blocks:
        text = "\n".join(_lines(block, is_first=not paragraphs))
        if (room := room - len(text.encode()) - 2) < 0:
            paragraphs.append(_inline(_("… the rest is too long to show here")))
            break
        paragraphs.append(text)
    return "\n\n".join(paragraphs) + "\n"


def _lines(block: Text | Table, is_first: bool) -> Iterator[str]:
    if block.title:
        yield f"#### {_inline(block.title)}\n"
    if isinstance(block, Table):
        yield from _table(block)
    else:
        text = _inline(block.text, 2_000)
        # At the start of a line these would begin a list or a rule.
        yield f"**{text}**" if is_first else re.sub(r"^(\d*)([-+.)])", r"\1\\\2", text)


def _table(table: Table) -> Iterator[str]:
    rows = [[_cell(cell) for cell in row] for row in table.rows[:_MOST_ROWS]]
    numeric = {at for row in rows for at, cell in enumerate(row) if cell.value is not None}
    yield _row([_inline(column) for column in table.columns])
    yield _row(["--:" if at in numeric else "---" for at in range(len(table.columns))])
    yield from (_row([_inline(cell.text) for cell in row]) for row in rows)
    if more := len(table.rows) - len(rows):
        yield "\n" + and_more(more)


def _cell(cell: Cell | str | float | None) -> Cell:
    if isinstance(cell, int | float):
        return Cell(format_amount(cell), value=cell)
    return cell if isinstance(cell, Cell) else Cell("-" if cell is None else cell)


def _row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _inline(text: str, width: int = 200) -> str:
    return "".join(
        f"`{piece}`" if _LIVE.search(piece) else _MARKUP.sub(r"\\\g<0>", piece).translate(_ENTITIES)
        for piece in _PIECE.findall(one_line(text, width))
    )
