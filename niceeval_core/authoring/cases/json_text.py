"""JSON and JSON Lines, without what Python's parser lets by: repeated keys, NaN and infinity."""

import json
import math
import re
from typing import Any

from niceeval_core.authoring.cases.rows import MAX_DEPTH, bad_number, repeated_key, too_deep
from niceeval_core.i18n import _
from niceeval_core.model.errors import ConfigError
from niceeval_core.text.files import line_at

_SPACE = re.compile(r"\s*")
_TOKEN = re.compile(
    r'(?P<string>"(?:[^"\\]++|\\.)*+")(?P<colon>\s*:)?|[\[\]{}]'
    r"|(?P<number>NaN|-?Infinity|-?[0-9]+(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?)"
)


def parse_json(text: str, where: str) -> list[Any]:
    """Each top-level value: one in JSON, one a line in JSON Lines."""
    decoder = json.JSONDecoder(
        object_pairs_hook=_mapping, parse_float=_finite, parse_constant=_finite
    )
    documents = []
    start = _skip_space(text, 0)
    while start < len(text):
        try:
            value, end = decoder.raw_decode(text, start)
            if end - start > 2 * MAX_DEPTH:
                _check_depth(value)
        except json.JSONDecodeError as error:
            raise _malformed(error, where) from None
        except (ValueError, RecursionError):
            raise _locate_fault(text, start, where) from None
        documents.append(value)
        start = _skip_space(text, end)
    return documents


def _skip_space(text: str, position: int) -> int:
    space = _SPACE.match(text, position)
    return space.end() if space else position


def _mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        raise ValueError
    return mapping


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError
    return number


def _check_depth(value: object) -> None:
    level = [value] if isinstance(value, dict | list) else []
    for _depth in range(MAX_DEPTH):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if type(child) is dict or type(child) is list
        ]
        if not level:
            return
    raise ValueError


def _malformed(error: json.JSONDecodeError, where: str) -> ConfigError:
    rest = error.doc[error.pos : error.pos + 2]
    fix = _("look there for a missing or extra comma, quote or bracket")
    if rest.startswith(("//", "/*", "#")):
        fix = _("remove the comment, or use YAML")
    elif rest.startswith(("]", "}")) and error.doc[: error.pos].rstrip().endswith(","):
        fix = _("remove the comma after the last item")
    elif rest.startswith(("'", "“", "”", "‘")):
        fix = _("use straight double quotes")
    elif "escape" in error.msg or "control" in error.msg:
        fix = _(r"in a string, write a backslash as \\, a line break as \n and a tab as \t")
    cause = _("this is not valid JSON: {reason} at column {column}").format(
        reason=error.msg.removesuffix(" at"), column=error.colno
    )
    return ConfigError(where=f"{where}:{error.lineno}", cause=cause, fix=fix)


def _locate_fault(text: str, start: int, where: str) -> ConfigError:
    """The parser's hooks are not told their position, so a refused value is scanned again."""
    keys: list[set[str]] = []
    for token in _TOKEN.finditer(text, start):
        if token[0] in ("[", "{"):
            keys.append(set())
            if len(keys) > MAX_DEPTH:
                return too_deep(f"{where}:{line_at(text, token.start())}")
        elif token[0] in ("]", "}"):
            keys.pop()
        elif token["colon"]:
            if (key := json.loads(token["string"])) in keys[-1]:
                return repeated_key(f"{where}:{line_at(text, token.start())}", key)
            keys[-1].add(key)
        elif token["number"] and not math.isfinite(float(token[0])):
            return bad_number(f"{where}:{line_at(text, token.start())}", token[0])
    return too_deep(where)
