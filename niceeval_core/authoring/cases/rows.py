"""A row of cases, the limits on a file of them, and finding the rows in parsed JSON or YAML."""

import copy
import functools
import math
import re
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any

from niceeval_core.i18n import _
from niceeval_core.model.errors import ConfigError

MAX_BYTES = 512 * 1024 * 1024
MAX_DEPTH = 200


class MissingColumnError(KeyError):
    """A look-up of a column that a row lacks. Unlike KeyError's, its message has no quotes."""

    def __str__(self) -> str:
        return str(self.args[0])


class Row(dict[str, Any]):
    """One case from a file: a dict in which "expected_answer" also finds "Expected Answer"."""

    __slots__ = ("file",)
    file: str

    def _spelling(self, key: object) -> str | None:
        if not isinstance(key, str):
            return None
        matches = [name for name in self if isinstance(name, str) and _fold(name) == _fold(key)]
        return matches[0] if len(matches) == 1 else None

    def __missing__(self, key: str) -> Any:
        if (name := self._spelling(key)) is not None:
            return self[name]
        names = list(map(str, self))
        message = _("{file}: this case has no {key!r}, only {names:.400}").format(
            file=getattr(self, "file", "cases"), key=key, names=", ".join(map(repr, names))
        )
        if close := get_close_matches(str(key), names, n=1):
            message += "; " + _("did you mean {name!r}?").format(name=close[0])
        raise MissingColumnError(message)

    def __contains__(self, key: object) -> bool:
        return super().__contains__(key) or self._spelling(key) is not None

    def get(self, key: str, default: Any = None, /) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def __deepcopy__(self, memo: dict[int, Any]) -> "Row":
        # Every attempt gets a copy, and the generic way is several times slower.
        twin = memo[id(self)] = make_row(self, getattr(self, "file", "cases"))
        for name, value in self.items():
            if type(value) is not str:
                twin[name] = copy.deepcopy(value, memo)
        return twin


@functools.lru_cache(maxsize=4096)
def _fold(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def make_row(items: dict[str, Any] | Iterable[tuple[str, Any]], file: str) -> Row:
    row = Row(items)
    row.file = file
    return row


def too_large(where: str) -> ConfigError:
    cause = _("the file, unpacked and with any aliases expanded, is over the limit of 512 MiB")
    return ConfigError(where=where, cause=cause, fix=_("split it into several files"))


def too_deep(where: str) -> ConfigError:
    cause = _("the nesting is over the limit of {limit} levels").format(limit=MAX_DEPTH)
    return ConfigError(where=where, cause=cause, fix=_("flatten the value, or store it as text"))


def repeated_key(where: str, key: str) -> ConfigError:
    cause = _("the key {key!r:.60} appears twice in one mapping").format(key=key)
    return ConfigError(where=where, cause=cause, fix=_("remove or rename one of them"))


def finite(text: str, where: str = "") -> float:
    """The number that is written. NaN and infinity are refused, as the record cannot hold them."""
    if math.isfinite(number := float(text)):
        return number
    cause = _("{text:.30} is not a finite number of a usable size").format(text=text)
    raise ConfigError(where=where, cause=cause, fix=_("write null, or put it in quotes"))


def check_depth(value: object, where: str) -> None:
    level = [value] if isinstance(value, dict | list) else []
    for _depth in range(MAX_DEPTH):
        # By identity, so that a YAML alias is visited once in a level however often it is used.
        children = {
            id(child): child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if type(child) is dict or type(child) is list
        }
        if not (level := list(children.values())):
            return
    raise too_deep(where)


def as_rows(
    documents: list[Any], where: str, under: str | None, orient: str | None, *, one_a_line: bool
) -> list[Any] | dict[str, Row]:
    """The rows in a file's top-level values. Where there are several, each is a row."""
    top = documents[0] if len(documents) == 1 else documents
    if under is not None:
        if not isinstance(top, dict) or not isinstance(top.get(under), list | dict):
            cause = _("there are no rows under a top-level key {key!r}").format(key=under)
            raise ConfigError(where=where, cause=cause, fix=_("correct or remove under="))
        top = top[under]
    if orient is None and _has_numbered_columns(top):
        cause = _("the outer keys could be ids or, as pandas writes them, columns")
        raise ConfigError(
            where=where, cause=cause, fix=_('pass orient="columns" or orient="index"')
        )
    if orient == "columns":
        top = _transposed(top, where)
    elif one_a_line and under is None:
        is_one_list = isinstance(top, list) and top and isinstance(top[0], dict)
        top = top if is_one_list else documents
    if isinstance(top, list):
        return _listed(top, where)
    if isinstance(top, dict) and all(isinstance(row, dict) for row in top.values()):
        return {key: make_row(row, where) for key, row in top.items()}
    cause = _("this is neither a list of rows nor a mapping from ids to rows")
    raise ConfigError(where=where, cause=cause, fix=_how_to_find_rows(top))


def _how_to_find_rows(top: object) -> str:
    fix = _("make it a list, even for one case")
    if not isinstance(top, dict):
        return fix
    if lists := [key for key, value in top.items() if isinstance(value, list)]:
        key = max(lists, key=lambda key: len(top[key]))
        fix = _("if the rows are in {key!r}, pass under={key!r}; if not, {fix}").format(
            key=key, fix=fix
        )
    if len(lists) == len(top) > 1:
        fix = _('if each key is a column, pass orient="columns"; {fix}').format(fix=fix)
    return fix


def _has_numbered_columns(top: object) -> bool:
    """Whether this looks like pandas' default: {"prompt": {"0": "Hi", "1": "Bye"}, ...}."""
    if not isinstance(top, dict) or not top:
        return False
    return all(
        isinstance(column, dict) and column and all(map(str.isdecimal, column))
        for column in top.values()
    )


def _transposed(top: object, where: str) -> list[Any] | dict[str, Any]:
    """The rows of a mapping from names to columns. Labels become ids, unless they are numbers."""
    if isinstance(top, dict):
        columns = list(top.values())
        if all(isinstance(it, list) and len(it) == len(columns[0]) for it in columns):
            return [dict(zip(top, cells, strict=True)) for cells in zip(*columns, strict=True)]
        if all(isinstance(it, dict) for it in columns) and len(set(map(frozenset, columns))) == 1:
            rows = {label: {name: top[name][label] for name in top} for label in columns[0]}
            return list(rows.values()) if _has_numbered_columns(top) else rows
    cause = _("this is not a mapping from names to columns that have the same rows")
    raise ConfigError(where=where, cause=cause, fix=_("fill the gaps, or remove orient="))


def _listed(items: list[Any], where: str) -> list[Any]:
    if not any(isinstance(item, dict) for item in items) and None not in items:
        return items
    for number, item in enumerate(items, 1):
        if not isinstance(item, dict):
            # The repr() of a list would expand its YAML aliases.
            shown = "[...]" if isinstance(item, list) else f"{item!r:.60}"
            cause = _("row {number} is not a mapping: {item}").format(number=number, item=shown)
            fix = _("write it as names and values, or remove it")
            raise ConfigError(where=where, cause=cause, fix=fix)
    return [make_row(item, where) for item in items]
