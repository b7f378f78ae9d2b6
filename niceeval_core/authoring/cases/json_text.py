"""JSON and JSON Lines, without what Python's parser lets by: repeated keys, NaN and infinity."""

import bisect
import json
import re
from collections import Counter
from typing import Any

from niceeval_core.authoring.cases.rows import MAX_DEPTH, check_depth, finite, repeated_key
from niceeval_core.i18n import _
from niceeval_core.model.errors import ConfigError
from niceeval_core.text.files import line_at

_NOT_SPACE = re.compile(r"\S")


def parse_json(text: str, where: str) -> list[Any]:
    """Each top-level value: one in JSON, one a line in JSON Lines."""
    documents, end = [], 0
    while first := _NOT_SPACE.search(text, end):
        try:
            value, end = _DECODER.raw_decode(text, first.start())
        except ConfigError as error:
            error.where = f"{where}:{line_at(text, _refused_at(text, first.start()))}"
            raise
        except ValueError as error:
            fix = _(
                "look there for a missing or extra comma, bracket or straight double quote, or an"
                " unescaped backslash or line break; remove the comment if there is one"
            )
            cause = _("this is not valid JSON: {reason}").format(reason=error)
            place = f"{where}:{error.lineno}" if isinstance(error, json.JSONDecodeError) else where
            raise ConfigError(where=place, cause=cause, fix=fix) from None
        if end - first.start() > 2 * MAX_DEPTH:
            check_depth(value, where)
        documents.append(value)
    return documents


def _refused_at(text: str, start: int) -> int:
    """Where a hook refused the text. It is not told, so find the shortest text that it refuses."""

    def is_refused(last: int) -> bool:
        try:
            _DECODER.raw_decode(text[start : last + 1])
        except (ConfigError, ValueError) as error:
            return isinstance(error, ConfigError)
        return False

    return bisect.bisect_left(range(len(text)), True, lo=start, key=is_refused)


def _mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        raise repeated_key("", Counter(key for key, _value in pairs).most_common(1)[0][0])
    return mapping


_DECODER = json.JSONDecoder(object_pairs_hook=_mapping, parse_float=finite, parse_constant=finite)
