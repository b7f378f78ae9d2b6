"""Highlighted code: an eval's source with its checks, and the agent's diff."""

import itertools
import re
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence

import attrs
import pygments
from markupsafe import Markup, escape
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_for_filename
from pygments.util import ClassNotFound

from niceeval_core import Check
from niceeval_core.extend import diff_lines, printable
from niceeval_core.reports import Attempt

# Some lexers take time that is quadratic in the length of a line.
_MOST_HIGHLIGHTED, _LONGEST_HIGHLIGHTED_LINE = 200_000, 1000
_LINES_AROUND_A_CHECK = 12
_MOST_LINES_A_FILE, _MOST_LINES_A_DIFF = 3000, 20_000
_HUNK = re.compile(r"@@ -(\d+)\S* \+(\d+)")


def highlighted(path: str, lines: Sequence[str]) -> list[Markup]:
    """One piece of HTML for each line."""
    lines = [printable(line) for line in lines]
    sizes = [0, *map(len, lines)]
    if sum(sizes) <= _MOST_HIGHLIGHTED and max(sizes) <= _LONGEST_HIGHLIGHTED_LINE:
        try:
            lexer = get_lexer_for_filename(path, stripnl=False)
        except ClassNotFound:
            pass
        else:
            html = pygments.highlight("\n".join(lines) + "\n", lexer, HtmlFormatter(nowrap=True))
            if len(pieces := html.split("\n")[:-1]) == len(lines):
                return [*map(Markup, pieces)]
    return [*map(escape, lines)]


def anchor(path: str, line: int = 0) -> str:
    return f"L{line}-{zlib.crc32(ascii(path).encode()):x}"


@attrs.frozen
class SourceLine:
    number: int
    html: Markup
    checks: Sequence[Check]


@attrs.frozen
class Listing:
    """Each stretch of lines comes with whether it is near a check."""

    path: str
    stretches: list[tuple[bool, list[SourceLine]]]


def listings(attempt: Attempt) -> tuple[list[Listing], list[Check]]:
    """The files that checks were made in, and the checks that are in none of them."""
    files = {path: text.splitlines() for path, text in (attempt.sources() or {}).items()}
    placed: defaultdict[str, defaultdict[int, list[Check]]] = defaultdict(lambda: defaultdict(list))
    unplaced = []
    for check in attempt.checks() or ():
        if check.source and 0 < check.source.line <= len(files.get(check.source.path, ())):
            placed[check.source.path][check.source.line].append(check)
        else:
            unplaced.append(check)
    return [_listing(path, files[path], checks) for path, checks in placed.items()], unplaced


def _listing(path: str, source: list[bytes], checks: dict[int, list[Check]]) -> Listing:
    html = highlighted(path, [line.decode("utf-8-sig", errors="replace") for line in source])
    lines = [SourceLine(n, each, checks.get(n, ())) for n, each in enumerate(html, 1)]
    around = range(-_LINES_AROUND_A_CHECK, _LINES_AROUND_A_CHECK // 2)
    near = {number + step for number in checks for step in around}
    groups = [(k, [*them]) for k, them in itertools.groupby(lines, lambda ln: ln.number in near)]
    return Listing(path, [(is_near or len(them) < 8, them) for is_near, them in groups])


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
