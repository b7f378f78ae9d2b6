"""Writing a value as one line of JSON."""

import json
import re

from niceeval_core.model.values import Json

# Lone surrogates cannot be written as UTF-8, and some readers split lines at the others.
_NEEDS_ESCAPING = re.compile("[\x7f-\x9f\u2028\u2029\ud800-\udfff]")
_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False).encode


def json_text(document: Json) -> str:
    """The document as one line that is safe in any UTF-8 stream."""
    return _NEEDS_ESCAPING.sub(lambda found: f"\\u{ord(found[0]):04x}", _encode(document))
