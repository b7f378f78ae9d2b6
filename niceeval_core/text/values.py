"""Any value as text, and how two values differ.

Nothing here raises, and no line is ever shortened: half a secret would escape redaction.
"""

import dataclasses
import difflib
import itertools
import shlex
from collections.abc import Iterator, Mapping, Set
from typing import Any

import attrs

from niceeval_core.i18n import _
from niceeval_core.model.sandboxes import CommandResult
from niceeval_core.model.transcript import Transcript
from niceeval_core.model.values import CutText

_SHORT_CHARACTERS = 200
_LABEL_CHARACTERS = 80
_MOST_DIFFERENCES = 20
_DEEPEST_DIFFERENCE = 20
# difflib is quadratic or worse, so it only sees this many lines from the first difference on.
_DIFF_WINDOW_LINES = 300
_CONTEXT_LINES = 2
_SIZED = (str, bytes, list, tuple, dict, set, frozenset)


def literal(value: object, depth: int = 2) -> str:
    """A repr that cannot fail."""
    try:
        return repr(value)
    except Exception as error:
        if depth and (type(value) is list or type(value) is tuple):
            return f"[{', '.join(literal(item, depth - 1) for item in value)}]"
        if depth and type(value) is dict:
            pairs = (f"{literal(key, 0)}: {literal(it, depth - 1)}" for key, it in value.items())
            return f"{{{', '.join(pairs)}}}"
        return _("<{kind} whose repr raised {error}>").format(
            kind=type(value).__name__, error=type(error).__name__
        )


def whole(value: object) -> str:
    """Text as it is, unless that would hide its ends; anything else as a literal."""
    if type(value) is str or type(value) is CutText:
        return str(value) if value and ("\n" in value or value == value.strip()) else repr(value)
    if isinstance(value, Transcript):
        return str(value)
    if isinstance(value, CommandResult):
        ending = _("timed out") if value.timed_out else _("exit code {code}")
        return f"{ending.format(code=value.exit_code)}: {shlex.join(value.argv)}"
    return literal(value)


def is_short(value: object) -> bool:
    """False for a value that is surely too long to write out in passing."""
    return not isinstance(value, _SIZED) or len(value) <= _SHORT_CHARACTERS


def brief(value: object) -> str:
    """The value if it is short, and otherwise its size."""
    if is_short(value) and len(text := whole(value)) <= _SHORT_CHARACTERS:
        return text
    if isinstance(value, _SIZED):
        return _("<{kind} of length {size:,}>").format(kind=type(value).__name__, size=len(value))
    return f"<{type(value).__name__}>"


def as_label(text: str, fallback: str) -> str:
    return text if len(text) <= _LABEL_CHARACTERS and "\n" not in text else fallback


def name_of(function: object) -> str:
    name = getattr(function, "__name__", None)
    return name if isinstance(name, str) else type(function).__name__


def error_text(error: BaseException) -> str:
    try:
        return f"{type(error).__name__}: {error}".removesuffix(": ")
    except Exception:
        return type(error).__name__


def last_lines(text: str, count: int) -> str:
    pieces = text.rstrip("\n").rsplit("\n", count)
    return "\n".join(["...", *pieces[1:]] if len(pieces) > count else pieces)


def fields_of(value: Any) -> dict[str, Any] | None:
    """The fields of a dataclass, attrs or pydantic instance."""
    kind = type(value)
    if attrs.has(kind):
        return {field.alias: getattr(value, field.name) for field in attrs.fields(kind)}
    if dataclasses.is_dataclass(kind):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(kind)}
    return dict(value) if hasattr(kind, "model_fields") else None


def difference(expected: object, actual: object) -> str | None:
    """Where two unequal values differ, if more can be said than that they do."""
    try:
        found = list(itertools.islice(_differences(expected, actual, "", 0), _MOST_DIFFERENCES + 1))
    except Exception:
        return None
    if len(found) > _MOST_DIFFERENCES:
        found[-1] = _("... and more")
    return "\n".join(found) or None


def _differences(expected: Any, actual: Any, path: str, depth: int) -> Iterator[str]:
    if depth > _DEEPEST_DIFFERENCE:
        yield _("{path}: differs").format(path=path)
    elif isinstance(expected, str) and isinstance(actual, str) and "\n" in expected + actual:
        yield (f"{path}:\n" if path else "") + _text_diff(expected, actual)
    elif isinstance(expected, Set) and isinstance(actual, Set):
        yield from sorted(missing_at(path, item) for item in expected - actual)
        yield from sorted(_unexpected(path, item) for item in actual - expected)
    elif parts := _parts(expected, actual):
        step, wanted, found = parts
        for key in {**wanted, **found}:
            place = path + step.format(key=key, literal=literal(key))
            if key not in found:
                yield missing_at(place, wanted[key])
            elif key not in wanted:
                yield _unexpected(place, found[key])
            elif wanted[key] is not found[key] and wanted[key] != found[key]:
                yield from _differences(wanted[key], found[key], place, depth + 1)
    elif path:
        yield mismatch_at(path, expected, actual)
    elif isinstance(expected, str | bytes) and type(expected) is type(actual):
        yield _("first difference at index {index}").format(index=_shared(expected, actual))
    elif type(expected) is not type(actual):
        yield _("expected {expected}, got {actual}").format(
            expected=type(expected).__name__, actual=type(actual).__name__
        )


def _parts(expected: Any, actual: Any) -> tuple[str, Mapping[Any, Any], Mapping[Any, Any]] | None:
    """How to write a step into two containers of one kind, and their parts by key."""
    if isinstance(expected, Mapping) and isinstance(actual, Mapping):
        return "[{literal}]", expected, actual
    if type(expected) is not type(actual):
        return None
    if isinstance(expected, list | tuple):
        # Leaving out a shared end shows one inserted item as one difference.
        start = _shared(expected, actual)
        end = _shared(expected[start:][::-1], actual[start:][::-1])
        wanted, found = (side[start : len(side) - end] for side in (expected, actual))
        return "[{literal}]", dict(enumerate(wanted, start)), dict(enumerate(found, start))
    fields = fields_of(expected)
    return None if fields is None else (".{key}", fields, fields_of(actual) or {})


def mismatch_at(path: str, expected: object, actual: object) -> str:
    message = _("expected {expected}, got {actual}")
    return _at(path, message.format(expected=literal(expected), actual=literal(actual)))


def missing_at(path: str, value: object) -> str:
    return _at(path, _("missing {value}").format(value=literal(value)))


def _unexpected(path: str, value: object) -> str:
    return _at(path, _("unexpected {value}").format(value=literal(value)))


def _at(path: str, message: str) -> str:
    return f"{path}: {message}" if path else message


def _shared(left: Any, right: Any) -> int:
    """How many items two sequences start with in common."""
    pairs = enumerate(zip(left, right, strict=False))
    unequal = (index for index, (one, other) in pairs if one is not other and one != other)
    return next(unequal, min(len(left), len(right)))


def _text_diff(expected: str, actual: str) -> str:
    wanted, found = expected.split("\n"), actual.split("\n")
    first = _shared(wanted, found)
    if (spare := _shared(wanted[first:][::-1], found[first:][::-1]) - _CONTEXT_LINES) > 0:
        del wanted[-spare:], found[-spare:]
    start = max(0, first - _CONTEXT_LINES)
    end = start + _DIFF_WINDOW_LINES
    lines = [_("- expected, + actual")]
    show = repr if expected.split() == actual.split() else str
    matcher = difflib.SequenceMatcher(None, wanted[start:end], found[start:end], autojunk=False)
    for group in matcher.get_grouped_opcodes(_CONTEXT_LINES):
        lines.append(_("@@ line {line}").format(line=start + group[0][3] + 1))
        for tag, old_from, old_to, new_from, new_to in group:
            mark = "  " if tag == "equal" else "- "
            lines += (mark + show(line) for line in wanted[start + old_from : start + old_to])
            if tag != "equal":
                lines += ("+ " + show(line) for line in found[start + new_from : start + new_to])
    if wanted[end:] != found[end:]:
        lines.append(_("... not compared past line {line}").format(line=end))
    return "\n".join(lines)
