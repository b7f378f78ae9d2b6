"""Making any Python value fit to store: plain JSON, with no secret and nothing huge."""

import json
import math
from collections.abc import Callable, Mapping
from typing import Any

from niceeval_core.model.values import Json, cut_marker
from niceeval_core.text.redaction import Redactor
from niceeval_core.usercode.objects import ObjectWalk

WHOLE_UP_TO = 1024 * 1024
_KEPT_AT_EACH_END = 128 * 1024
_DEEPEST = 100
_MOST_ITEMS = 2_000_000
_LARGEST_INTEGER = 10**300


def storable_text(text: str, redactor: Redactor) -> str:
    # Redacting comes first, since a cut through a secret would leave a half that nothing matches.
    text = redactor.text(text)
    if len(text) <= WHOLE_UP_TO:
        return text
    marker = cut_marker(len(text) - 2 * _KEPT_AT_EACH_END)
    return text[:_KEPT_AT_EACH_END] + marker + text[-_KEPT_AT_EACH_END:]


def storable_bytes(data: bytes, redactor: Redactor) -> bytes:
    data = redactor.data(data)
    if len(data) <= WHOLE_UP_TO:
        return data
    marker = cut_marker(len(data) - 2 * _KEPT_AT_EACH_END, "bytes").encode()
    return data[:_KEPT_AT_EACH_END] + marker + data[-_KEPT_AT_EACH_END:]


def storable(
    value: object, redactor: Redactor, on_stand_in: Callable[[], None] = lambda: None
) -> Json:
    """Any value as JSON, with stand-ins for what is none. A huge one becomes its cut JSON text."""
    if isinstance(value, str):
        return storable_text(value, redactor)
    walk = _PlainJson(redactor, on_stand_in)
    try:
        plain = walk.convert(value)
    except Exception:  # too many items, or a container that changed or failed under us
        on_stand_in()
        return f"<{type(value).__name__} that could not be stored>"
    if walk.size <= WHOLE_UP_TO:
        return plain
    return storable_text(json.dumps(plain, ensure_ascii=False), redactor)


class _PlainJson(ObjectWalk[Json]):
    """Any value as redacted JSON. `size` is about as long as that is when written out."""

    def __init__(self, redactor: Redactor, on_stand_in: Callable[[], None]) -> None:
        super().__init__()
        self.size = 0
        self._redactor = redactor
        self._on_stand_in = on_stand_in
        self._items = 0

    def convert(self, value: Any) -> Json:
        self._items += 1
        self.size += 2
        if self._items > _MOST_ITEMS:
            raise OverflowError
        if isinstance(value, str):
            return self._text(value)
        if value is None or (isinstance(value, int) and abs(value) < _LARGEST_INTEGER):
            return value
        if isinstance(value, float) and math.isfinite(value):
            return value
        return self._cycle() if len(self._met) > _DEEPEST else super().convert(value)

    def _cycle(self) -> Json:
        self._on_stand_in()
        return "..."

    def _object(self, value: Any) -> Json:
        if isinstance(value, dict | Mapping):
            return {self._text(key): self.convert(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.convert(item) for item in value]
        return self._text(value)

    def _text(self, value: object) -> str:
        if not isinstance(value, str):
            self._on_stand_in()
            value = _stand_in(value)
        text = storable_text(value, self._redactor)
        self.size += len(text)
        return text


def _stand_in(value: object) -> str:
    try:
        return repr(value)
    except Exception:
        return f"<{type(value).__name__}>"
