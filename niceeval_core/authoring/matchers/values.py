"""Matchers of whole values."""

import inspect
import json
import re
from collections.abc import Callable, Mapping
from typing import Any

from niceeval_core.authoring.ledger import recording_in, refuse_coroutine
from niceeval_core.authoring.matchers.base import Matcher, yes_or_no
from niceeval_core.authoring.matchers.logic import MET, NOT_MET, Match, all_of, measured, misfit
from niceeval_core.authoring.matchers.text import (
    kept_parts,
    pattern,
    search_text,
    unknown_in_cut_text,
)
from niceeval_core.authoring.schemas import load_schema
from niceeval_core.i18n import _
from niceeval_core.model.checks import Check
from niceeval_core.model.events import ToolCall
from niceeval_core.model.values import CutText
from niceeval_core.text.values import difference, error_text, literal, mismatch_at, missing_at
from niceeval_core.usercode.arguments import mistake, require

_ABSENT = object()


def equals(expected: object) -> Matcher:
    """The value is equal to this one, as by `==`."""

    def test(value: object) -> Match:
        if isinstance(value, ToolCall) and isinstance(expected, str):
            return search_text(value, expected.__eq__)
        if isinstance(value, CutText):
            return _equals_cut_text(expected, value)
        if value is expected or value == expected:
            return MET
        return Match(False, difference(expected, value))

    return Matcher("equals", (expected,), test)


def _equals_cut_text(expected: object, text: CutText) -> Match:
    parts = kept_parts(text)
    possible = isinstance(expected, str) and (
        len(parts) == 1 or (expected.startswith(parts[0]) and expected.endswith(parts[-1]))
    )
    return unknown_in_cut_text() if possible else NOT_MET


def has(subset: object) -> Matcher:
    """The value has these keys with these values, at any depth. Other keys are ignored."""
    return Matcher("has", (subset,), lambda value: _contains(subset, value, ""))


def as_matcher(expected: object) -> Matcher:
    """A matcher for an argument that takes a JSON subset or a matcher."""
    return yes_or_no(expected) if isinstance(expected, Matcher) else has(expected)


def _contains(expected: Any, value: Any, path: str) -> Match:
    if isinstance(expected, re.Pattern):
        expected = pattern(expected)
    if isinstance(expected, Matcher):
        match = yes_or_no(expected).match(value)
        return match if match.score != 0 else _mismatch(expected, value, path)
    if callable(expected):
        raise mistake(
            _("{function} is not a JSON value or a matcher").format(function=literal(expected)),
            _("wrap a function in satisfies(...), or a type in conforms(...)"),
        )
    if isinstance(value, CutText):
        is_container = isinstance(expected, Mapping | list | tuple)
        return unknown_in_cut_text() if is_container else _equals_cut_text(expected, value)
    if isinstance(expected, Mapping):
        return _contains_keys(expected, from_json_text(value), path)
    if isinstance(expected, list | tuple):
        value = from_json_text(value)
        if not isinstance(value, list | tuple) or len(value) != len(expected):
            return _mismatch(expected, value, path)
        pairs = enumerate(zip(expected, value, strict=True))
        return all_of(_contains(want, item, f"{path}[{index}]") for index, (want, item) in pairs)
    if value == expected and isinstance(value, bool) == isinstance(expected, bool):
        return MET
    return _mismatch(expected, value, path)


def _contains_keys(expected: Mapping[Any, Any], value: Any, path: str) -> Match:
    if value is None or isinstance(value, str | bytes | int | float | list):
        return _mismatch(expected, value, path) if path else misfit(value, "dict")

    def at(key: Any) -> Match:
        place = f"{path}[{literal(key)}]"
        if isinstance(value, Mapping):
            found = value.get(key, _ABSENT)
        else:
            found = getattr(value, str(key), _ABSENT)
        if found is _ABSENT:
            return Match(False, missing_at(place, expected[key]))
        return _contains(expected[key], found, place)

    return all_of(map(at, expected))


def _mismatch(expected: object, value: object, path: str) -> Match:
    return Match(False, mismatch_at(path, expected, value))


def from_json_text(value: object) -> Any:
    """The object or array that a text spells out; any other value as it is."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        try:
            return json.loads(value)
        except (ValueError, RecursionError):
            pass
    return value


def conforms(schema: Any) -> Matcher:
    """The value, or the JSON object or array in a text, fits a JSON Schema or a type."""
    loaded = load_schema(schema)

    def test(value: object) -> Match:
        if isinstance(value, CutText):
            return unknown_in_cut_text()
        problem = None if type(value) is schema else loaded.read(value).problem
        if problem and (parsed := from_json_text(value)) is not value:
            problem = loaded.read(parsed).problem
        return Match(problem is None, problem)

    return Matcher("conforms", (schema,), test)


def satisfies(predicate: Callable[[Any], object]) -> Matcher:
    """The function returns something true. A failed assert inside it counts as false."""

    def answer(result: object) -> Match:
        if isinstance(result, Check) and result.outcome == "unavailable":
            return Match(None, result.detail)
        if result is None:
            return Match(False, _("it returned None"))
        return MET if result else NOT_MET

    return Matcher("satisfies", (predicate,), _calling(predicate, answer))


def measure(function: Callable[[Any], float]) -> Matcher:
    """Measures with a function that returns a number from 0 to 1."""
    return Matcher("measure", (function,), _calling(function, measured), measures=True)


def _calling(
    function: Callable[[Any], Any], answer: Callable[[Any], Match]
) -> Callable[[Any], Match]:
    require(
        callable(function) and not inspect.iscoroutinefunction(function),
        _("the function"),
        function,
        _("a plain function of one value; for an async one, use `await t.judge(...)`"),
    )

    def test(value: object) -> Match:
        if isinstance(value, CutText):
            return unknown_in_cut_text()
        try:
            # Its asserts are its way of answering, and not checks of their own.
            with recording_in(None):
                result = function(value)
        except AssertionError as error:
            return Match(False, "\n".join([error_text(error), *getattr(error, "__notes__", ())]))
        refuse_coroutine(result)
        return answer(result)

    return test
