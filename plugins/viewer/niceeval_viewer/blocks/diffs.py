"""What the agent changed in its workspace, as numbered and highlighted lines."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Sequence

import attrs
from markupsafe import Markup, escape

from niceeval_core.extend import FileDiff, file_diffs, printable
from niceeval_core.reports import Attempt
from niceeval_viewer.blocks.code import highlighted

_MOST_LINES_A_FILE, _MOST_LINES_A_GENERATED_FILE, _MOST_LINES_A_DIFF = 3000, 200, 20_000
_LONGEST_LINE = 2000
_HUNK = re.compile(r"@@ -(\d+)\S* \+(\d+)")


@attrs.frozen
class DiffLine:
    """`left_out` counts the characters that were cut from its end."""

    kind: str
    old: int | None
    new: int | None
    html: Markup
    left_out: int = 0


@attrs.frozen
class ShownDiff:
    """A file's diff, and as many of its lines as there is room for."""

    diff: FileDiff
    lines: list[DiffLine]

    @property
    def left_out(self) -> int:
        return len(self.diff.lines) - len(self.lines)


def diffs(attempt: Attempt) -> list[ShownDiff]:
    files = file_diffs(attempt.changes() or ())
    room = room_by_path(files)
    return [ShownDiff(file, list(_numbered(file, room[file.path]))) for file in files]


def room_by_path(files: Sequence[FileDiff]) -> dict[str, int]:
    """How many lines each file may show. Small changes are served first, generated files last.

    Not all generated files are known by name. So the files of one sort queue behind each other,
    and a thousand small ones cannot crowd out a change of another sort.
    """
    queues = Counter[tuple[str, ...]]()
    turns = []
    for file in sorted(files, key=_wanted):
        top_folder = posixpath.dirname(file.path).partition("/")[0]
        sort = (top_folder, posixpath.splitext(file.path)[1], file.status)
        queues[sort] += _wanted(file)
        turns.append((file.is_generated, queues[sort], file.path, _wanted(file)))
    room, left = {}, _MOST_LINES_A_DIFF
    for _is_generated, _turn, path, wanted in sorted(turns):
        room[path] = min(wanted, left)
        left -= room[path]
    return room


def _wanted(file: FileDiff) -> int:
    most = _MOST_LINES_A_GENERATED_FILE if file.is_generated else _MOST_LINES_A_FILE
    return min(len(file.lines), most)


def _numbered(file: FileDiff, count: int) -> Iterator[DiffLine]:
    if not count:
        return
    old, new = _html_lines(file.old_path, file.old), _html_lines(file.path, file.new)
    before = after = 0
    for line in file.lines[:count]:
        cut = max(0, len(line) - 1 - _LONGEST_LINE)
        if line[0] == "-":
            yield DiffLine("removed", before, None, old[before - 1], cut)
        elif line[0] == "+":
            yield DiffLine("added", None, after, new[after - 1], cut)
        elif line[0] == " ":
            yield DiffLine("same", before, after, old[before - 1], cut)
        else:
            yield DiffLine("hunk", None, None, escape(printable(line)))
            if hunk := _HUNK.match(line):
                before, after = int(hunk[1]), int(hunk[2])
        before += line[0] in "- "
        after += line[0] in "+ "


def _html_lines(path: str, text: str) -> Sequence[Markup]:
    return highlighted(path, tuple(line[:_LONGEST_LINE] for line in text.split("\n")))
