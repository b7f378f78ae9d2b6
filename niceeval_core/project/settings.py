"""The project's settings: niceeval.toml, or [tool.niceeval] in pyproject.toml."""

import math
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import attrs

from niceeval_core.i18n import _
from niceeval_core.model.durations import parse_duration
from niceeval_core.model.errors import ConfigError
from niceeval_core.model.usage import Price
from niceeval_core.model.values import Json
from niceeval_core.text.files import line_at, read_settings_text

_Keys: TypeAlias = tuple[str, ...]
_Reader: TypeAlias = Callable[[Any, _Keys], Any]


@attrs.frozen(kw_only=True)
class Settings:
    """None is a setting that was not given. Times are seconds. `source` is the file's name."""

    name: str | None = None
    timeout: float | None = None
    max_concurrency: int | None = None
    report: str | None = None
    judge: Mapping[str, Json] = attrs.field(factory=dict)
    pricing: Mapping[str, Price] = attrs.field(factory=dict)
    source: str | None = None


class BadSettingError(Exception):
    def __init__(self, keys: _Keys, cause: str, fix: str) -> None:
        self.keys, self.cause, self.fix = keys, cause, fix


def load_settings(root: Path) -> Settings:
    own, shared = _load(root / "niceeval.toml"), _load(root / "pyproject.toml")
    if own and shared:
        raise ConfigError(
            where="niceeval.toml",
            cause=_("pyproject.toml has settings too, under [tool.niceeval]"),
            fix=_("keep the settings in one of the two files"),
        )
    return own or shared or Settings()


def _load(path: Path) -> Settings | None:
    if not path.exists():
        return None
    text = read_settings_text(path)
    shared = path.name == "pyproject.toml"
    if shared and "niceeval" not in text:
        return None
    document = _parse(text, path.name)
    tool = document.get("tool")
    if isinstance(tool, dict) and "niceeval" in tool and (shared or len(document) == 1):
        document = tool["niceeval"]
    elif shared:
        return None
    try:
        return Settings(**_table(document, (), _SETTINGS), source=path.name)
    except BadSettingError as bad:
        where = path.name + _line_of(("tool", *bad.keys) if shared else bad.keys, text)
        raise ConfigError(where=where, cause=bad.cause, fix=bad.fix) from None


def _parse(text: str, name: str) -> dict[str, Any]:
    import tomllib

    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        line = re.search(r"\(at line (\d+)", str(error))
        raise ConfigError(
            where=f"{name}:{line[1]}" if line else name,
            cause=_("this is not valid TOML: {reason}").format(reason=error),
            fix=_('write each setting once, with text in straight quotes, as in timeout = "5m"'),
        ) from None


def _line_of(keys: _Keys, text: str) -> str:
    """The suffix ":LINE" for a setting. tomllib keeps no positions, so its keys are looked for."""
    position = None
    for key in keys:
        opening = r"\[tool\.niceeval" if key == "tool" else rf"(?<![\w-]){re.escape(key)}"
        written = re.compile(rf"""(?m)^[^#\n]*?({opening})["']?[ \t]*[=.\]]""")
        found = written.search(text, text.rfind("\n", 0, position or 0) + 1)
        position = found.start(1) if found else position
    return "" if position is None else f":{line_at(text, position)}"


def _wrong(value: object, keys: _Keys, wanted: str) -> BadSettingError:
    name = ".".join(keys) or "tool.niceeval"
    return BadSettingError(
        keys,
        _("{name} cannot be {value!r:.60}").format(name=name, value=value),
        _("give it {wanted}").format(wanted=wanted),
    )


def _table(value: object, keys: _Keys, readers: Mapping[str, _Reader]) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise _wrong(value, keys, _("a table of: {names}").format(names=", ".join(readers)))
    for key in value:
        if key not in readers:
            raise _unknown(key, keys, list(readers))
    return {key: readers[key](item, (*keys, key)) for key, item in value.items()}


def _unknown(key: str, keys: _Keys, known: list[str]) -> BadSettingError:
    from difflib import get_close_matches

    fix = _("use one of: {names}").format(names=", ".join(known))
    if keys and key in _SETTINGS:
        fix = _("move it above the [{table}] table").format(table=keys[0])
    elif close := get_close_matches(key.lower(), known, n=1):
        fix = _("did you mean {name!r}?").format(name=close[0])
    cause = _("there is no setting {name!r}").format(name=".".join((*keys, key)))
    return BadSettingError((*keys, key), cause, fix)


def _text(value: object, keys: _Keys) -> str:
    if not isinstance(value, str) or not value.strip():
        raise _wrong(value, keys, _("some text, in quotes"))
    return value


def _seconds(value: object, keys: _Keys) -> float:
    try:
        return parse_duration(str(value))
    except ValueError:
        raise _wrong(value, keys, _('seconds above 0, or a duration such as "5m"')) from None


def _count(value: object, keys: _Keys) -> int:
    if type(value) is not int or value < 1:
        raise _wrong(value, keys, _("a whole number of 1 or more, without quotes"))
    return value


def _usd(value: Any, keys: _Keys) -> float:
    if type(value) not in (int, float) or not 0 <= value < math.inf:
        raise _wrong(value, keys, _("USD per million tokens: 0 or more, without quotes"))
    return float(value)


def _judge(value: object, keys: _Keys) -> dict[str, Json]:
    return _table(value, keys, _JUDGE)


def read_pricing(value: object, keys: _Keys) -> dict[str, Price]:
    if not isinstance(value, dict):
        raise _wrong(value, keys, _('a table for each model, as in [pricing."MODEL"]'))
    return {model: _price(rates, (*keys, model)) for model, rates in value.items()}


def _price(value: object, keys: _Keys) -> Price:
    # TOML reads the unquoted [pricing.gpt-5.4] as a table "4" inside a table "gpt-5".
    if not isinstance(value, dict) or any(isinstance(item, dict) for item in value.values()):
        raise BadSettingError(
            keys,
            _("{name} is not a table of prices").format(name=".".join(keys)),
            _('put input and output under the model\'s name in quotes: [pricing."gpt-5.4"]'),
        )
    if "*" in keys[-1].removesuffix("/*"):
        cause = _("{key!r} would match no model").format(key=keys[-1])
        raise BadSettingError(keys, cause, _('use an exact name, or "PROVIDER/*"'))
    rates = _table(value, keys, dict.fromkeys(attrs.fields_dict(Price), _usd))
    for needed in ("input", "output"):
        if needed not in rates:
            cause = _("{model!r} has no {needed} price").format(model=keys[-1], needed=needed)
            raise BadSettingError(keys, cause, _("add it, in USD per million tokens"))
    return Price(**rates)


_JUDGE: dict[str, _Reader] = {
    "model": _text,
    "base_url": _text,
    "api_key_env": _text,
    "timeout": _seconds,
}
_SETTINGS: dict[str, _Reader] = {
    "name": _text,
    "timeout": _seconds,
    "max_concurrency": _count,
    "report": _text,
    "judge": _judge,
    "pricing": read_pricing,
}
