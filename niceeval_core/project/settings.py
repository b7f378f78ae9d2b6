"""The project's settings: niceeval.toml, or [tool.niceeval] in pyproject.toml."""

import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs

from niceeval_core.i18n import _
from niceeval_core.model.errors import ConfigError
from niceeval_core.model.usage import Price
from niceeval_core.model.values import Json
from niceeval_core.text.files import line_at, read_settings_text
from niceeval_core.usercode import arguments as valid
from niceeval_core.usercode.arguments import BadSettingError, require

_NAMES = ("name", "timeout", "max_concurrency", "report", "judge", "pricing")


@attrs.frozen(kw_only=True)
class Settings:
    """A project's settings, each None if not given. Times are seconds. `source` names the file."""

    name: str | None = None
    timeout: float | None = None
    max_concurrency: int | None = None
    report: str | None = None
    judge: Mapping[str, Json] = attrs.field(factory=dict)
    pricing: Mapping[str, Price] = attrs.field(factory=dict)
    source: str | None = None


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
        return _read(document, path.name)
    except BadSettingError as bad:
        bad.where = path.name + _line_of(f"tool.{bad.name}" if shared else bad.name, text)
        table, _dot, key = bad.name.rpartition(".")
        if table and key in _NAMES and bad.name != "judge.timeout":
            bad.fix = _("move it above the [{table}] table").format(table=table.split(".")[0])
        raise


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


def _line_of(name: str, text: str) -> str:
    """The suffix ":LINE" for a setting. tomllib keeps no positions, so its keys are looked for."""
    position = None
    for key in re.findall(r'(?<=")[^"]*(?=")|[^."]+', name):
        opening = r"\[tool\.niceeval" if key == "tool" else rf"(?<![\w-]){re.escape(key)}"
        written = re.compile(rf"""(?m)^[^#\n]*?({opening})["']?[ \t]*[=.\]]""")
        found = written.search(text, text.rfind("\n", 0, position or 0) + 1)
        position = found.start(1) if found else position
    return "" if position is None else f":{line_at(text, position)}"


def _read(document: object, source: str) -> Settings:
    given = valid.table("", document, _NAMES)
    for name in ("name", "report"):
        valid.text(name, given.get(name))
    most = given.get("max_concurrency", 1)
    wanted = _("a whole number of 1 or more, without quotes")
    require(valid.is_count(most) and most > 0, "max_concurrency", most, wanted)
    if "timeout" in given:
        given["timeout"] = valid.seconds("timeout", given["timeout"])
    given["judge"] = valid.judge_table(given.get("judge", {}), own_keys=["headers"])
    given["pricing"] = read_pricing(given.get("pricing", {}))
    return Settings(**given, source=source)


def read_pricing(value: Any) -> dict[str, Price]:
    wanted = _('a table for each model, as in [pricing."MODEL"]')
    require(isinstance(value, dict), "pricing", value, wanted)
    return {model: _price(model, rates) for model, rates in value.items()}


def _price(model: str, value: object) -> Price:
    name = f'pricing."{model}"'
    # TOML reads the unquoted [pricing.gpt-5.4] as a table "4" inside a table "gpt-5".
    if not isinstance(value, dict) or any(isinstance(item, dict) for item in value.values()):
        cause = _("{name} is not a table of prices").format(name=name)
        fix = _('put input and output under the model\'s name in quotes: [pricing."gpt-5.4"]')
        raise BadSettingError(name, cause, fix)
    if "*" in model.removesuffix("/*"):
        cause = _("{key!r} would match no model").format(key=model)
        raise BadSettingError(name, cause, _('use an exact name, or "PROVIDER/*"'))
    for key, usd in valid.table(name, value, attrs.fields_dict(Price)).items():
        wanted = _("USD per million tokens: 0 or more, without quotes")
        if key == "web_search":
            wanted = _("USD per search: 0 or more, without quotes")
        require(
            valid.is_number(usd) and 0 <= usd < sys.float_info.max, f"{name}.{key}", usd, wanted
        )
    for needed in ("input", "output"):
        if needed not in value:
            cause = _("{model!r} has no {needed} price").format(model=model, needed=needed)
            raise BadSettingError(name, cause, _("add it, in USD per million tokens"))
    return Price(**{key: float(usd) for key, usd in value.items()})
