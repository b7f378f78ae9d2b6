"""Kinds of plain value that the other modules share."""

import json
import re
from typing import Annotated, Any, TypeAlias

Json: TypeAlias = Any
"""None, a bool, a finite number, a string, or a list or string-keyed dict of these."""

Id: TypeAlias = Annotated[str, "id"]
"""A string that things are looked up by. The record neither redacts nor cuts it."""
# Lone surrogates cannot be written as UTF-8, and some readers split lines at the others.
_NEEDS_ESCAPING = re.compile("[\x7f-\x9f\u2028\u2029\ud800-\udfff]")
_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False).encode


class CutText(str):
    """Text whose middle was dropped. Finding something in it is proof; not finding it is none."""

    __slots__ = ()


CUT_MARKER = r"\n\[\.\.\. [\d,]+ \w+ cut \.\.\.\]\n"


def cut_marker(missing: int, unit: str = "characters") -> str:
    return f"\n[... {missing:,} {unit} cut ...]\n"


def json_text(document: Json) -> str:
    """The document as one line that is safe in any UTF-8 stream."""
    return _NEEDS_ESCAPING.sub(lambda found: f"\\u{ord(found[0]):04x}", _encode(document))
