"""Writing lines and plain tables to a terminal, a pipe or a log."""

import os
from collections.abc import Collection, Iterable, Sequence
from typing import TextIO, TypeAlias

from niceeval_core.analysis.wording import cells, printable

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


class Screen:
    """Colour is used only on a terminal, and never under `NO_COLOR`."""

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream
        self.is_terminal = stream.isatty() and os.environ.get("TERM") != "dumb"
        self._has_colour = self.is_terminal and not os.environ.get("NO_COLOR")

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
    ) -> None:
        """A cell is text, or text and a style. Columns in `numbers` are set to the right."""
        grid = [[(title, "bold") for title in header], *rows] if header else rows
        shown = [[_printable_cell(cell) for cell in row] for row in grid]
        widths = [
            max(cells(text) for text, _style in column) for column in zip(*shown, strict=True)
        ]
        lines = []
        for row in shown:
            padded = []
            for index, (text, style) in enumerate(row):
                gap, cell = " " * (widths[index] - cells(text)), self.styled(text, style)
                padded.append(gap + cell if index in numbers else cell + gap)
            lines.append("  ".join(padded).rstrip())
        if lines:
            self.write(*lines)


def _printable_cell(cell: Cell) -> tuple[str, str | None]:
    text, style = (cell, None) if isinstance(cell, str) else cell
    return printable(text).replace("\n", "\\n").replace("\t", " "), style
