"""Highlighted code, and an eval's source with its checks."""

import functools
import itertools
import zlib
from collections import defaultdict
from collections.abc import Sequence

import attrs
import pygments
from markupsafe import Markup, escape
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_for_filename
from pygments.util import ClassNotFound

from niceeval_core import Check
from niceeval_core.extend import printable
from niceeval_core.reports import Attempt

# Some lexers take time that is quadratic in the length of a line.
_MOST_HIGHLIGHTED, _LONGEST_HIGHLIGHTED_LINE = 200_000, 1000
_LINES_AROUND_A_CHECK = 12


# An export meets the same source, and the same files before their change, in attempt after attempt.
@functools.lru_cache(maxsize=32)
def highlighted(path: str, source: tuple[str, ...]) -> Sequence[Markup]:
    """One piece of HTML for each line."""
    lines = [printable(line) for line in source]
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
    html = highlighted(path, tuple(line.decode("utf-8-sig", errors="replace") for line in source))
    lines = [SourceLine(n, each, checks.get(n, ())) for n, each in enumerate(html, 1)]
    around = range(-_LINES_AROUND_A_CHECK, _LINES_AROUND_A_CHECK // 2)
    near = {number + step for number in checks for step in around}
    groups = [(k, [*them]) for k, them in itertools.groupby(lines, lambda ln: ln.number in near)]
    return Listing(path, [(is_near or len(them) < 8, them) for is_near, them in groups])
