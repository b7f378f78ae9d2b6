"""Writing lines and plain tables to a terminal, a pipe or a log."""

import contextlib
import os
from collections.abc import Collection, Iterable, Sequence
from typing import TextIO, TypeAlias

from rich.cells import cell_len, set_cell_size

from niceeval_core.text.wording import printable

Cell: TypeAlias = str | tuple[str, str | None]
_CODES = {"bold": "1", "dim": "2", "red": "31", "green": "32", "yellow": "33", "cyan": "36"}
STYLES = {
    "passed": "green",
    "failed": "red",
    "errored": "yellow",
    "unavailable": "yellow",
    "skipped": "dim",
}
MARKS = {"passed": "✓", "failed": "✗", "errored": "!", "unavailable": "?", "skipped": "-"}
_WIDTH_OF_A_LOG = 140
_NARROWEST_TEXT = 24
_LOCATOR_WIDTH = 14


class Screen:
    """A stream that people read. It gets colour only on a terminal, and not under `NO_COLOR`."""

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream
        self.is_terminal = stream.isatty() and os.environ.get("TERM") != "dumb"
        self._has_colour = self.is_terminal and not os.environ.get("NO_COLOR")

    @property
    def width(self) -> int:
        with contextlib.suppress(KeyError, ValueError):
            return max(40, int(os.environ["COLUMNS"]))
        with contextlib.suppress(OSError, ValueError):
            return max(40, os.get_terminal_size(self.stream.fileno()).columns or 80)
        return _WIDTH_OF_A_LOG

    def styled(self, text: str, style: str | None) -> str:
        return f"\x1b[{_CODES[style]}m{text}\x1b[0m" if style and self._has_colour else text

    def mark(self, outcome: str) -> str:
        return self.styled(MARKS[outcome], STYLES[outcome])

    def write(self, *lines: str) -> None:
        """The lines must be printable already."""
        self.stream.write("\n".join(lines) + "\n")
        self.stream.flush()

    def table(
        self,
        header: Sequence[str],
        rows: Iterable[Sequence[Cell]],
        *,
        numbers: Collection[int] = (),
        fit: bool = False,
    ) -> None:
        """A cell is text, or text and a style. Columns in `numbers` are set to the right.

        To `fit` the width, long text is cut, and then titled columns move to a further table.
        """
        grid = [[(title, "bold") for title in header], *rows] if header else rows
        shown = [[_printable_cell(cell) for cell in row] for row in grid]
        widths = [
            max(cell_len(text) for text, _style in column) for column in zip(*shown, strict=True)
        ]
        parts = _fitted(widths, self.width, bool(header)) if fit else [dict(enumerate(widths))]
        lines = []
        for part in parts:
            for row in shown:
                padded = []
                for index, width in part.items():
                    text = shortened(row[index][0], width, keep_end=index < len(row) - 1)
                    gap, cell = " " * (width - cell_len(text)), self.styled(text, row[index][1])
                    padded.append(gap + cell if index in numbers else cell + gap)
                lines.append("  ".join(padded).rstrip())
            lines.append("")
        if shown:
            self.write(*lines[:-1])


def shortened(text: str, width: int, *, keep_end: bool = False) -> str:
    """At most `width` columns. Ids often differ only at the end, so that can be kept.

    Of a name, a colon and a short finding, it is the name that is cut.
    """
    if cell_len(text) <= width:
        return text
    end = text[len(text) - width // 3 :] if keep_end else ""
    _name, colon, finding = text.rpartition(": ")
    if colon and not keep_end and cell_len(colon + finding) <= 2 * width // 3:
        end = colon + finding
    return f"{set_cell_size(text, width - 1 - cell_len(end)).rstrip()}…{end}"


def _fitted(widths: Sequence[int], room: int, may_split: bool) -> list[dict[int, int]]:
    """Tables that each fit and start with the first column, as a width for each column's index."""
    parts: list[dict[int, int]] = [{}]
    for index, width in enumerate(widths):
        least = sum(min(each, _NARROWEST_TEXT) + 2 for each in (*parts[-1].values(), width))
        if may_split and least - 2 > room and len(parts[-1]) > 1:
            parts.append({0: widths[0]})
        parts[-1][index] = min(width, room)
    for part in parts:
        for _step in range(sum(part.values()) + 2 * (len(part) - 1) - room):
            if part[widest := max(part, key=part.__getitem__)] > _LOCATOR_WIDTH:
                part[widest] -= 1
    return parts


def _printable_cell(cell: Cell) -> tuple[str, str | None]:
    text, style = (cell, None) if isinstance(cell, str) else cell
    return printable(text).replace("\n", "\\n").replace("\t", " "), style
