"""A row, and finding the rows in a parsed file."""

import copy
import functools
import re
from collections.abc import Iterable
from typing import Any

from niceeval_core.i18n import _
from niceeval_core.model.errors import ConfigError

MAX_BYTES = 512 * 1024 * 1024
MAX_DEPTH = 200


class MissingColumnError(KeyError):
    def __str__(self) -> str:
        return str(self.args[0])


class Row(dict[str, Any]):
    """A dict in which "expected_answer" also finds "Expected Answer". `file` is for messages."""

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
        from difflib import get_close_matches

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


def too_deep(where: str) -> ConfigError:
    cause = _("the nesting is over the limit of {limit} levels").format(limit=MAX_DEPTH)
    return ConfigError(where=where, cause=cause, fix=_("flatten the value, or store it as text"))


def repeated_key(where: str, key: str) -> ConfigError:
    cause = _("the key {key!r:.60} appears twice in one mapping").format(key=key)
    return ConfigError(where=where, cause=cause, fix=_("remove or rename one of them"))


def bad_number(where: str, text: str) -> ConfigError:
    cause = _("{text:.30} is not a finite number of a usable size").format(text=text)
    return ConfigError(where=where, cause=cause, fix=_("write null, or put it in quotes"))


def as_rows(
    documents: list[Any], where: str, under: str | None, *, one_a_line: bool = False
) -> list[Any] | dict[str, Row]:
    """The rows in a file's top-level values. Where there are several, each is a row."""
    top = documents[0] if len(documents) == 1 else documents
    if under is not None:
        if not isinstance(top, dict) or not isinstance(top.get(under), list | dict):
            cause = _("there are no rows under a top-level key {key!r}").format(key=under)
            raise ConfigError(where=where, cause=cause, fix=_("correct or remove under="))
        top = top[under]
    elif one_a_line and not (isinstance(top, list) and top and isinstance(top[0], dict)):
        top = documents
    if isinstance(top, list):
        return _listed(top, where)
    if isinstance(top, dict) and all(isinstance(row, dict) for row in top.values()):
        return {key: make_row(row, where) for key, row in top.items()}
    fix = _("make it a list, even for one case")
    if isinstance(top, dict):
        lists = [key for key, value in top.items() if isinstance(value, list)]
        if lists and under is None:
            key = max(lists, key=lambda key: len(top[key]))
            fix = _("if the rows are in {key!r}, pass under={key!r}; if not, {fix}").format(
                key=key, fix=fix
            )
    cause = _("this is neither a list of rows nor a mapping from ids to rows")
    raise ConfigError(where=where, cause=cause, fix=fix)


def _listed(items: list[Any], where: str) -> list[Any]:
    if not any(isinstance(item, dict) for item in items) and None not in items:
        return items
    for number, item in enumerate(items, 1):
        if not isinstance(item, dict):
            cause = _("row {number} is not a mapping: {item}")
            raise ConfigError(
                where=where,
                cause=cause.format(number=number, item=_brief(item)),
                fix=_("write it as names and values, or remove it"),
            )
    return [make_row(item, where) for item in items]


def _brief(item: object) -> str:
    # The repr() of a list would expand its YAML aliases.
    return "[...]" if isinstance(item, list) else "null" if item is None else f"{item!r:.60}"
