"""Matchers that look for something in text."""

import re
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Set, ValuesView
from typing import Any

from niceeval_core.authoring.matchers.base import Matcher, keywords, yes_or_no
from niceeval_core.authoring.matchers.logic import MET, NOT_MET, Match, any_of, misfit, negation
from niceeval_core.i18n import _
from niceeval_core.model.events import ToolCall
from niceeval_core.model.sandboxes import CommandResult
from niceeval_core.model.transcript import Transcript
from niceeval_core.model.values import CUT_MARKER, CutText
from niceeval_core.text.values import fields_of, literal
from niceeval_core.usercode.arguments import is_count, mistake, require
from niceeval_core.usercode.objects import reachable

_URL = r"(?i)\bhttps?://[^\s<>\"'`()\[\]，。；）]+"
_LARGEST_EDIT_TABLE = 10**10
_ITEMS = (list, tuple, deque, Set, ValuesView)


class HoldsText:
    """A base class for results, such as a turn, that a user may mistake for the text in them."""

    __slots__ = ()


def unknown_in_cut_text() -> Match:
    return Match(None, _("the middle of the text was cut, and the answer may lie there"))


def kept_parts(text: str) -> list[str]:
    """The text itself, without the note that stands for a part that was cut."""
    return re.split(CUT_MARKER, text) if isinstance(text, CutText) else [text]


def search_text(value: object, finds: Callable[[str], object]) -> Match:
    """Look in text, in a transcript, or in the names of a tool call."""
    if isinstance(value, Transcript):
        value = value.text
    if isinstance(value, CutText):
        return MET if finds(value) else unknown_in_cut_text()
    if isinstance(value, str):
        return MET if finds(value) else NOT_MET
    if isinstance(value, ToolCall):
        return MET if any(map(finds, filter(None, (value.name, value.common_name)))) else NOT_MET
    return _not_text(value)


def _not_text(value: object) -> Match:
    if isinstance(value, CommandResult | HoldsText):
        raise mistake(
            _("this matcher reads text, and was given a {kind}").format(kind=type(value).__name__),
            _("check its .stdout or .stderr, or a turn's .message"),
        )
    return misfit(value, "str")


def includes(item: object, *, ignore_case: bool = False) -> Matcher:
    """Text holds this text, or a collection holds this item or one that meets this matcher."""
    shown = (item, *keywords(ignore_case=True)) if ignore_case else (item,)
    return Matcher("includes", shown, _looking_for(item, ignore_case))


def excludes(item: object, *, ignore_case: bool = False) -> Matcher:
    """The opposite of `includes`."""
    test = _looking_for(item, ignore_case)
    shown = (item, *keywords(ignore_case=True)) if ignore_case else (item,)
    return Matcher("excludes", shown, lambda value: negation(test(value)))


def _looking_for(item: Any, ignore_case: bool) -> Callable[[Any], Match]:
    if isinstance(item, Matcher):
        yes_or_no(item)

    def fold(value: Any) -> Any:
        return value.casefold() if ignore_case and isinstance(value, str) else value

    def finds(text: str) -> bool:
        if not (isinstance(item, str) and item):
            raise mistake(
                _("cannot look for {item} in text").format(item=literal(item)),
                _("give a string that is not empty, or use pattern(...)"),
            )
        return any(fold(item) in fold(part) for part in kept_parts(text))

    def test(value: Any) -> Match:
        if type(value) is str and type(item) is str and item and not ignore_case:
            return MET if item in value else NOT_MET
        if isinstance(value, bytes):
            return Match(item in value) if isinstance(item, bytes) else misfit(value, "str")
        is_text = isinstance(value, Transcript) and isinstance(item, str)
        if is_text or isinstance(value, str) or not isinstance(value, Collection):
            return search_text(value, finds)
        if isinstance(item, Matcher):
            match = any_of(map(item.match, value))
        else:
            match = Match(fold(item) in map(fold, value))
        is_cut = isinstance(value, Transcript) and isinstance(value.text, CutText)
        return unknown_in_cut_text() if is_cut and not match.score else match

    return test


def compile_regex(regex: str | re.Pattern[str], flags: int = 0) -> re.Pattern[str]:
    if isinstance(regex, re.Pattern):
        flags, regex = flags | regex.flags, regex.pattern
    require(isinstance(regex, str), _("a regular expression"), regex, _("a string"))
    try:
        return re.compile(regex, flags)
    except re.error as error:
        raise mistake(
            _("{regex!r} is not a regular expression: {error}").format(regex=regex, error=error),
            _("correct it, or use re.escape for plain text"),
        ) from None


def pattern(regex: str | re.Pattern[str], flags: int = 0) -> Matcher:
    """The regular expression is found somewhere in the text."""
    compiled = compile_regex(regex, flags)

    def finds(text: str) -> object:
        marker = re.search(CUT_MARKER, text) if isinstance(text, CutText) else None
        if marker is None:
            return compiled.search(text)
        spans = (found.span() for found in compiled.finditer(text))
        return any(end < marker.start() or start > marker.end() for start, end in spans)

    shown = (compiled if flags else regex,)
    return Matcher("pattern", shown, lambda value: search_text(value, finds))


def similarity(expected: str) -> Matcher:
    """Measures 1 minus the Levenshtein distance over the longer length."""
    require(isinstance(expected, str), _("the expected text"), expected, _("a string"))

    def test(value: object) -> Match:
        from rapidfuzz.distance import Levenshtein

        if isinstance(value, CutText):
            return unknown_in_cut_text()
        if not isinstance(value, str):
            return _not_text(value)
        if len(value) * len(expected) > _LARGEST_EDIT_TABLE:
            reason = _("too long to compare: the two lengths multiplied are over {limit:,}")
            return Match(None, reason.format(limit=_LARGEST_EDIT_TABLE))
        return Match(Levenshtein.normalized_similarity(expected, value))

    return Matcher("similarity", (expected,), test, measures=True)


def mentions_path(*paths: str) -> Matcher:
    """Text, a transcript, a string in a JSON value or a call's input names one of these paths."""
    valid = paths and all(isinstance(path, str) and path.strip("./") for path in paths)
    require(valid, _("the paths"), paths, _("one or more paths, as strings"))
    names = "|".join(re.escape(path.removeprefix("./").rstrip("/")) for path in paths)
    # ASCII, because Chinese prose puts no space around a path.
    named = pattern(rf"(?<![\w.-])(?:{names})(?![\w-]|\.\w)", re.ASCII)

    def test(value: object) -> Match:
        if isinstance(value, ToolCall):
            value = [value.input, value.command]
        elif not isinstance(value, (str, Transcript, Mapping, *_ITEMS)) and not fields_of(value):
            return _not_text(value)
        strings = (part for part in reachable([value], _parts_of) if isinstance(part, str))
        return any_of(map(named.match, strings))

    return Matcher("mentions_path", paths, test)


def _parts_of(value: object) -> Iterable[object]:
    if isinstance(value, Mapping):
        return (*value, *value.values())
    if isinstance(value, Transcript):
        # Only its text tells whether anything is missing, but that has the calls' inputs escaped.
        return (value.text, *value)
    if isinstance(value, _ITEMS):
        return value
    return (fields_of(value) or {}).values()


def includes_url(wanted: int | str = 1) -> Matcher:
    """The text has this many different web addresses, or one at this domain or under this URL."""
    valid = wanted and (is_count(wanted) or isinstance(wanted, str))
    require(valid, _("what to look for"), wanted, _("a number of URLs, a domain or a URL"))

    def finds(text: str) -> bool:
        urls = {url.rstrip(".,;:!?*") for url in re.findall(_URL, text)}
        if isinstance(wanted, int):
            return len(urls) >= wanted
        start = "" if "://" in wanted else r"https?://(?:[\w.-]+\.)?"
        under = re.compile(rf"(?i){start}{re.escape(wanted.rstrip('/'))}(?::\d+)?(?:[/?#]|$)")
        return any(map(under.match, urls))

    return Matcher("includes_url", (wanted,), lambda value: search_text(value, finds))


def has_sections(*wanted: str | int) -> Matcher:
    """Markdown has headings with these titles, or this many headings (by default, two)."""
    titles = [title for title in wanted if isinstance(title, str)]
    count: str | int = 0
    if not titles:
        count = wanted[0] if wanted else 2
    valid = len(titles) == len(wanted) or (len(wanted) == 1 and is_count(count))
    require(valid, _("the sections"), wanted, _("titles, or one number"))

    def test(value: object) -> Match:
        if not isinstance(value, str):
            return _not_text(value)
        found = list(_headings(value))
        present = {heading.casefold() for heading in found}
        if len(found) >= int(count) and all(title.casefold() in present for title in titles):
            return MET
        if isinstance(value, CutText):
            return unknown_in_cut_text()
        return Match(False, _("its headings are {headings}").format(headings=found))

    return Matcher("has_sections", wanted, test)


def _headings(text: str) -> Iterator[str]:
    """The titles of the lines that start with `#`, outside code blocks."""
    fence = ""
    for line in map(str.strip, text.split("\n")):
        if fence:
            fence = "" if line.startswith(fence) else fence
        elif opening := re.match(r"`{3,}(?=[^`]*$)|~{3,}", line):
            fence = opening[0]
        elif heading := re.match(r"#{1,6}\s(.*)", line):
            yield heading[1].removesuffix(":").strip(" \t*_").rstrip(" :")
