"""A case's key, which is the last part of its id. It never depends on the case's position."""

import hashlib
import json
import re
from collections.abc import Callable, Mapping
from enum import Enum
from typing import Any

import attrs

from niceeval_core.i18n import _
from niceeval_core.model.errors import ConfigError
from niceeval_core.usercode.arguments import suggestion
from niceeval_core.usercode.objects import ObjectWalk

# 48 bits: a million cases collide about one time in 500, and that is reported as a duplicate.
_HASH_CHARACTERS = 12
_encode = json.JSONEncoder(sort_keys=True).encode


def case_key(
    case: Any, key: str | Callable[[Any], object] | None, given: object, number: int
) -> str:
    """The key that the eval's `key=` picks; or else `given`, or else a hash of the case.

    `given` is the case's key in a mapping of cases, and `number` is for error messages.
    """
    if key is None and given is None:
        return hashlib.sha256(_stable_text(case).encode()).hexdigest()[:_HASH_CHARACTERS]
    value = given
    if key is not None:
        value = key(case) if callable(key) else _field(case, key, number)
    if type(value) is str and value.isalnum():
        return value
    text = str(value.value if isinstance(value, Enum) else value).strip()
    if not (isinstance(value, str | int | float | Enum) and text and text.isprintable()):
        raise ConfigError(
            where="",
            cause=_("case {number} has the key {value!r}").format(number=number, value=value),
            fix=_("give each case a key that is a number or one line of text"),
        )
    return text


def _field(case: Any, name: str, number: int) -> object:
    try:
        return case[name] if isinstance(case, (dict, Mapping)) else getattr(case, name)
    except (KeyError, AttributeError):
        names = [str(each) for each in (case if isinstance(case, Mapping) else _fields(case))]
        raise ConfigError(
            where="",
            cause=_("case {number} has no {name!r}").format(number=number, name=name),
            fix=suggestion(name, names)
            + _("`key=` must name one of: {names}").format(names=", ".join(names)),
        ) from None


def _stable_text(case: object) -> str:
    try:
        return _encode(case)
    except (TypeError, ValueError):
        return _encode(_StableJson().convert(case))


class _StableJson(ObjectWalk[object]):
    """Any value as JSON with no memory address and no set order in it."""

    def _cycle(self) -> object:
        return "..."

    def _object(self, value: Any) -> object:
        if isinstance(value, str | int | float | None):
            return value
        if isinstance(value, Mapping | set | frozenset):
            items = value.items() if isinstance(value, Mapping) else value
            return sorted(map(_encode, map(self.convert, items)))
        if isinstance(value, list | tuple):
            return list(map(self.convert, value))
        if hasattr(value, "__qualname__"):
            cells = getattr(value, "__closure__", None) or ()
            return [value.__qualname__, *(self.convert(cell.cell_contents) for cell in cells)]
        if not isinstance(value, Enum) and (fields := _fields(value)):
            return [type(value).__name__, self.convert(fields)]
        return re.sub(r" at 0x[0-9a-f]+", "", str(value))


def _fields(value: Any) -> Mapping[str, object]:
    if attrs.has(type(value)):
        return attrs.asdict(value, recurse=False)
    names = getattr(value, "__dataclass_fields__", None) or getattr(value, "__dict__", {})
    return {name: getattr(value, name) for name in names if not name.startswith("_")}
