"""What the agent changed in its workspace, as numbered and highlighted lines."""

import itertools
import re
from collections.abc import Iterator

import attrs
from markupsafe import Markup, escape

from niceeval_core.extend import diff_lines
from niceeval_core.reports import Attempt
from niceeval_viewer.blocks.code import highlighted

_MOST_LINES_A_FILE, _MOST_LINES_A_DIFF = 3000, 20_000
_HUNK = re.compile(r"@@ -(\d+)\S* \+(\d+)")


@attrs.frozen
class DiffLine:
    kind: str
    old: int | None
    new: int | None
    html: Markup


@attrs.frozen
class FileDiff:
    """`notes` tell of a mode, a link or binary content. `left_out` counts lines."""

    path: str
    status: str
    notes: list[str]
    lines: list[DiffLine]
    added: int
    removed: int
    left_out: int


def diffs(attempt: Attempt) -> Iterator[FileDiff]:
    room = _MOST_LINES_A_DIFF
    for change in attempt.changes() or ():
        _old_name, _new_name, *lines = diff_lines(change)
        notes = list(itertools.takewhile(lambda line: not _HUNK.match(line), lines))
        hunks = lines[len(notes) :]
        shown = hunks[: min(room, _MOST_LINES_A_FILE)]
        room -= len(shown)
        texts = [(shown and side and side.text) or "" for side in (change.before, change.after)]
        # Line ends are shown only where they differ, since they may then be the change.
        end = "\r\n" if all(text.count("\r\n") == text.count("\n") for text in texts) else "\n"
        old, new = (highlighted(change.path, text.split(end)) for text in texts)
        added, removed = (sum(line[0] == sign for line in hunks) for sign in "+-")
        numbered = list(_numbered(shown, old, new))
        left_out = len(hunks) - len(shown)
        yield FileDiff(change.path, change.status, notes, numbered, added, removed, left_out)


def _numbered(hunks: list[str], old: list[Markup], new: list[Markup]) -> Iterator[DiffLine]:
    before = after = 0
    for line in hunks:
        if line[0] == "-":
            yield DiffLine("removed", before, None, old[before - 1])
        elif line[0] == "+":
            yield DiffLine("added", None, after, new[after - 1])
        elif line[0] == " ":
            yield DiffLine("same", before, after, new[after - 1])
        else:
            yield DiffLine("hunk", None, None, escape(line))
            if hunk := _HUNK.match(line):
                before, after = int(hunk[1]), int(hunk[2])
        before += line[0] in "- "
        after += line[0] in "+ "
