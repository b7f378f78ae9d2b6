"""Long or untrusted text, made ready for a page: its start, its end, and the code in it."""

import itertools
import json
import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

_MOST_LETTERS = 200_000
_LETTERS_A_LINE = 100
# The record keeps this much of each end of a text that it cuts, with a marker between them.
# Inside a large structure, which it stores as JSON text, the marker's newlines are escaped.
_KEPT_BY_THE_RECORD = 128 * 1024
_CUT_MARKER = re.compile(r"(\n|\\n)\[\.\.\. (\d[\d,]{0,20}) (?:characters|bytes) cut \.\.\.\]\1")
# A command's output past 64 MiB is cut before it is stored, and the record cuts that marker away.
_FEWEST_LETTERS_IF_CUT_TWICE = 64 * 2**20 // 4

_INVISIBLE = re.compile("[\u00ad\u061c\u200b\u200e\u200f\u2060-\u2064\ufeff\U000e0000-\U000e007f]")
_OPENING_FENCE = re.compile(r"[ \t]*(`{3,}(?=[^`]*$)|~{3,})")
_INLINE_CODE = re.compile(r"(?<!`)(`{1,3})(?!`)([^\n]{1,500}?)(?<!`)\1(?!`)")


class Bounded(NamedTuple):
    """A text's start and end, and how many characters were between them: so many, or more."""

    start: str
    left_out: int = 0
    may_be_more: bool = False
    end: str = ""


class Piece(NamedTuple):
    """A stretch of a reply. `syntax` is the backticks or the fence around some code."""

    kind: Literal["words", "inline", "block", "syntax"]
    text: str


def as_text(value: object) -> str:
    if isinstance(value, str | None):
        return value or ""
    return json.dumps(value, ensure_ascii=False, indent=2, default=repr)


def visible(text: str) -> str:
    """With escapes for the characters that a browser draws as nothing, and a model still reads."""
    return _INVISIBLE.sub(lambda found: ascii(found[0])[1:-1], text)


def gist(text: str) -> str:
    return visible(" ".join(text[:600].split())[:200])


def opening(text: str, lines: int) -> str:
    """What stays in view when a text is folded."""
    return "\n".join(text[: lines * _LETTERS_A_LINE].split("\n")[:lines])


def ending(text: str, lines: int) -> str:
    """What stays in view of a program's output, which says last what went wrong."""
    return "\n".join(text.rstrip()[-lines * _LETTERS_A_LINE :].split("\n")[-lines:])


def bounded(text: str) -> Bounded:
    """As much as a page shows. The count includes what the record had already cut."""
    if len(text) <= _MOST_LETTERS:
        return Bounded(text)
    half = _MOST_LETTERS // 2
    left_out, may_be_more = len(text) - _MOST_LETTERS, False
    for marker in _CUT_MARKER.finditer(text, _KEPT_BY_THE_RECORD, len(text) - _KEPT_BY_THE_RECORD):
        cut = int(marker[2].replace(",", ""))
        left_out += cut - len(marker[0])
        may_be_more |= cut + 2 * _KEPT_BY_THE_RECORD >= _FEWEST_LETTERS_IF_CUT_TWICE
    return Bounded(text[:half], left_out, may_be_more, text[-half:])


def pieces(reply: str) -> Iterator[Piece]:
    """A reply split into words and code. Joined again, the pieces are the whole reply.

    A Markdown parser would drop characters, and keeps no positions inside a paragraph.
    """
    for kind, lines in itertools.groupby(_lines_by_kind(reply), lambda line: line.kind):
        text = "".join(line.text for line in lines)
        if kind == "words":
            yield from _with_inline_code(text)
        else:
            yield Piece(kind, text)


def _lines_by_kind(reply: str) -> Iterator[Piece]:
    """A table's rows count as code, since its columns line up only in a fixed-width font."""
    fence = ""
    for line in re.findall(r"[^\n]*\n|[^\n]+", reply):
        bare = line.strip()
        if fence and bare.startswith(fence) and not bare.strip(fence[0]):
            fence = ""
            yield Piece("syntax", line)
        elif fence:
            yield Piece("block", line)
        elif found := _OPENING_FENCE.match(line):
            fence = found[1]
            yield Piece("syntax", line)
        elif len(bare) > 1 and bare.startswith("|") and bare.endswith("|"):
            yield Piece("block", line)
        else:
            yield Piece("words", line)


def _with_inline_code(text: str) -> Iterator[Piece]:
    done = 0
    for found in _INLINE_CODE.finditer(text):
        yield Piece("words", text[done : found.start()])
        yield from (Piece("syntax", found[1]), Piece("inline", found[2]), Piece("syntax", found[1]))
        done = found.end()
    yield Piece("words", text[done:])
