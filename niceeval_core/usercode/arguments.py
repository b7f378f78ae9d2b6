"""Checks on what users pass to definitions and calls. Each error points at the user's own line."""

import difflib
import math
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, TypeGuard

import attrs

from niceeval_core.i18n import _
from niceeval_core.model.durations import parse_duration
from niceeval_core.model.errors import ConfigError
from niceeval_core.model.values import Json
from niceeval_core.text.values import literal
from niceeval_core.usercode.tracebacks import caller

_JUDGE_KEYS = ("model", "base_url", "api_key_env", "timeout")


def mistake(cause: str, fix: str) -> ConfigError:
    return ConfigError(where=str(caller() or ""), cause=cause, fix=fix)


class BadSettingError(ConfigError):
    """A wrong argument or setting. `name` is its dotted path, by which a file's line is found."""

    def __init__(self, name: str, cause: str, fix: str) -> None:
        super().__init__(where=str(caller() or ""), cause=cause, fix=fix)
        self.name = name


def wrong_value(name: str, value: object, wanted: str) -> ConfigError:
    shown = repr(value) if isinstance(value, str | int | float | None) else type(value).__name__
    return _refusal(name, shown, wanted)


def require(valid: object, name: str, value: object, wanted: str) -> None:
    if not valid:
        raise _refusal(name, literal(value), wanted)


def _refusal(name: str, shown: str, wanted: str) -> ConfigError:
    cause = _("`{name}` cannot be {value}").format(name=name, value=shown)
    return BadSettingError(name, cause, _("give {wanted}").format(wanted=wanted))


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence, with a space after it, that names the closest match; or nothing."""
    close = difflib.get_close_matches(name, list(known), n=1)
    return _("did you mean {name!r}? ").format(name=close[0]) if close else ""


def is_number(value: object) -> TypeGuard[float]:
    if isinstance(value, float):
        return math.isfinite(value)
    return isinstance(value, int) and not isinstance(value, bool)


def is_count(value: object) -> TypeGuard[int]:
    return isinstance(value, int) and not isinstance(value, bool) and value >= 0


def positive_number(name: str, value: object) -> None:
    if value is not None and not (is_number(value) and value > 0):
        raise wrong_value(name, value, _("a number above 0"))


def positive_integer(name: str, value: object) -> None:
    if value is not None and not (type(value) is int and value > 0):
        raise wrong_value(name, value, _("a whole number above 0"))


def rate(name: str, value: object) -> None:
    if value is not None and not (is_number(value) and 0 <= value <= 1):
        raise wrong_value(name, value, _("a number from 0 to 1"))


def text(name: str, value: object) -> None:
    if value is not None and not (isinstance(value, str) and value.strip()):
        raise wrong_value(name, value, _("a string that is not empty"))


def boolean(name: str, value: object) -> None:
    if value is not None and not isinstance(value, bool):
        raise wrong_value(name, value, _("True or False"))


def function(name: str, value: object) -> None:
    if value is not None and not callable(value):
        raise wrong_value(name, value, _("a function"))


def items(name: str, value: object) -> None:
    if not isinstance(value, list | tuple):
        raise wrong_value(name, value, _("a list"))


def strings(name: str, value: object) -> None:
    # A bare string is iterable too, and would quietly become a list of its letters.
    if not isinstance(value, list | tuple | set | frozenset):
        raise wrong_value(name, value, _("a list of strings"))
    for item in value:
        if not isinstance(item, str):
            raise wrong_value(f"{name}[...]", item, _("a string"))


def mapping_of(check: Callable[[str, Any], None]) -> Callable[[str, object], None]:
    def check_mapping(name: str, value: object) -> None:
        if not isinstance(value, Mapping):
            raise wrong_value(name, value, _("a dict"))
        for key, item in value.items():
            if not isinstance(key, str):
                raise wrong_value(_("a key of {name}").format(name=name), key, _("a string"))
            check(f"{name}.{key}", item)

    return check_mapping


def any_string(name: str, value: object) -> None:
    if not isinstance(value, str):
        raise wrong_value(name, value, _("a string"))


def label(name: str, value: object) -> None:
    if not (isinstance(value, str) or is_number(value)):
        raise wrong_value(name, value, _("a string or a finite number"))


def json_value(name: str, value: object) -> None:
    if name.count(".") > 100:
        raise mistake(_("a value contains itself, or is nested too deeply"), _("give plain JSON"))
    if isinstance(value, Mapping):
        json_object(name, value)
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            json_value(f"{name}.{index}", item)
    elif not (isinstance(value, str | bool | None) or is_number(value)):
        wanted = _("JSON: a string, a finite number, a bool, None, a list or a dict")
        raise wrong_value(name, value, wanted)


json_object = mapping_of(json_value)


def known_names(owner: str, given: Iterable[str], known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            cause = _("{owner} has no setting {name!r}").format(owner=owner, name=name)
            listing = _("It has: {names}").format(names=", ".join(known))
            raise mistake(cause, suggestion(name, known) + listing)


def table(name: str, value: object, known: Collection[str]) -> dict[str, Any]:
    """A copy of a mapping that has only known keys. The top of a settings file has no `name`."""
    names = ", ".join(known)
    if not isinstance(value, Mapping):
        raise wrong_value(name or "niceeval", value, _("a table of: {names}").format(names=names))
    for key in value:
        if key not in known:
            path = f"{name}.{key}" if name else key
            cause = _("there is no setting {name!r}").format(name=path)
            fix = suggestion(str(key).lower(), known).strip()
            raise BadSettingError(path, cause, fix or _("use one of: {names}").format(names=names))
    return dict(value)


def seconds(name: str, value: object) -> float:
    try:
        return parse_duration(str(value))
    except ValueError:
        raise wrong_value(name, value, _('seconds above 0, or a duration such as "5m"')) from None


def judge_table(value: Any, own_keys: Collection[str] = ()) -> dict[str, Json]:
    """A judge's settings, with its timeout in seconds. None or "" unsets a wider scope's."""
    settings = table("judge", value, (*_JUDGE_KEYS, *own_keys))
    for key, item in settings.items():
        if key in own_keys or item is None or item == "":
            json_value(f"judge.{key}", item)
        elif key != "timeout":
            text(f"judge.{key}", item)
        elif not (is_number(item) and item > 0):
            settings[key] = seconds("judge.timeout", item)
    return settings


def judge_settings(value: Any) -> dict[str, Json]:
    """`judge=`. It may have keys for the user's own graders, unless one looks like a slip."""
    given = [key for key in value if isinstance(key, str)] if isinstance(value, Mapping) else []
    absent = [key for key in _JUDGE_KEYS if key not in given]
    own_keys = [
        key
        for key in given
        if key not in _JUDGE_KEYS and not difflib.get_close_matches(key, absent, cutoff=0.8)
    ]
    return judge_table(value, own_keys)


def checked(check: Callable[[str, Any], None], **options: Any) -> Any:
    """An optional attrs field that one of the checks above validates. It is None by default."""
    if "factory" not in options:
        options.setdefault("default", None)
    return attrs.field(validator=validator(check), **options)


def validator(check: Callable[[str, Any], None]) -> Callable[[Any, Any, Any], None]:
    """Adapt one of the checks above to `attrs.field(validator=...)`."""
    return lambda _instance, field, value: check(field.name, value)
