"""Checking the entries that another harness, or a person, wrote in a `summary.json`."""

import math
from collections.abc import Callable
from datetime import datetime
from typing import Any, get_args

from niceeval_core.i18n import _
from niceeval_core.model.checks import Verdict


def _is_text(value: object) -> bool:
    return isinstance(value, str)


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)


def _is_count(value: object) -> bool:
    return type(value) is int and value >= 0


def _is_time(value: Any) -> bool:
    if value == "":  # as if it were absent
        return True
    try:
        datetime.fromisoformat(value)
    except (TypeError, ValueError):
        return False
    return True


def _is_usage(value: object) -> bool:
    return isinstance(value, dict) and all(
        count is None or _is_number(count) for key, count in value.items() if key.endswith("Tokens")
    )


_TEXT = _is_text, _("text")
_NUMBER = _is_number, _("a finite number, without quotes")
_REQUIRED = ("id", "outcome")
_FIELDS: dict[str, tuple[Callable[[object], bool], str]] = {
    "id": _TEXT,
    "outcome": (get_args(Verdict).__contains__, " | ".join(get_args(Verdict))),
    "experimentId": _TEXT,
    "attempt": (_is_count, _("a whole number from 0")),
    "startedAt": (_is_time, _("a time such as 2026-07-01T08:00:00Z")),
    "durationMs": _NUMBER,
    "score": _NUMBER,
    "estimatedCostUSD": _NUMBER,
    "usage": (_is_usage, _("an object with numbers of tokens")),
}


def check_entry(entry: object, position: int) -> None:
    """Raises ValueError with the place, the value and what belongs there."""
    if not isinstance(entry, dict):
        raise _wrong(f"results[{position}]", repr(entry), _("an object"))
    for key, (fits, wanted) in _FIELDS.items():
        value = entry.get(key)
        if (value is not None or key in _REQUIRED) and not fits(value):
            shown = _("missing") if value is None else repr(value)
            raise _wrong(f"results[{position}].{key}", shown, wanted)


def _wrong(place: str, value: str, wanted: str) -> ValueError:
    message = _("{place} is {value:.60}, and must be {wanted}")
    return ValueError(message.format(place=place, value=value, wanted=wanted))
