"""Translation of text for people. Data, which is JSON and the record, is always English.

Most messages are worded where nobody knows whether they will be printed or stored. So while the
process makes data, `_` translates nothing (`in_english`), and what shows a stored message to a
person translates it then (`translated`).
"""

import contextlib
import functools
import gettext
import importlib.util
import os
import re
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Literal

CLICK_MODULES = ("core", "decorators", "exceptions", "formatting", "parser", "types")
_LANGUAGE_VARIABLES = ("NICEEVAL_LANG", "LC_ALL", "LC_MESSAGES", "LANG")
_FIELD = re.compile(r"\{(\w+)(?:![rsa])?(?::[^{}]*)?\}")
# With fewer letters of its own, as in "{low} to {high}", a message could fit anybody's text.
_FEWEST_LETTERS = 10
_LONGEST_MESSAGE = 1000

_catalogues: dict[str, "_Catalogue"] = {}
_makes_data = False
_is_for_people = ContextVar("is_for_people", default=False)


@functools.cache
def language() -> Literal["en", "zh_CN"]:
    """The language of this process: that of `NICEEVAL_LANG`, or else of the locale."""
    chosen = next(filter(None, map(os.environ.get, _LANGUAGE_VARIABLES)), "en")
    return "zh_CN" if chosen.lower().startswith("zh") else "en"


@contextlib.contextmanager
def in_english() -> Iterator[None]:
    """Translate nothing, in any thread or plugin: for a run, and for a command with `--json`."""
    global _makes_data
    before, _makes_data = _makes_data, True
    try:
        yield
    finally:
        _makes_data = before


@contextlib.contextmanager
def for_people() -> Iterator[None]:
    """Let this task translate in spite of `in_english`, since what it words is only shown."""
    token = _is_for_people.set(True)
    try:
        yield
    finally:
        _is_for_people.reset(token)


def _is_translating() -> bool:
    return not _makes_data or _is_for_people.get()


class _Catalogue(gettext.GNUTranslations):
    """One package's translations, which `in_english` switches off."""

    _catalog: dict[object, str]

    def gettext(self, message: str) -> str:
        return super().gettext(message) if _is_translating() else message

    def ngettext(self, msgid1: str, msgid2: str, n: int) -> str:
        if _is_translating():
            return super().ngettext(msgid1, msgid2, n)
        return msgid1 if n == 1 else msgid2

    @functools.cached_property
    def _templates(self) -> list[tuple[list[str], str]]:
        """Each message as its words and its fields' names in turn, the most specific first."""
        letters = {key: len(_FIELD.sub("", key)) for key in self._catalog if isinstance(key, str)}
        return [
            (_FIELD.split(key), self._catalog[key])
            for key in sorted(letters, key=letters.__getitem__, reverse=True)
            if letters[key] >= _FEWEST_LETTERS
        ]

    def recognise(self, text: str) -> str | None:
        """The translation of a message whose fields are already filled in."""
        for parts, translation in self._templates:
            words, names = parts[::2], parts[1::2]
            if all(each in text for each in words) and (
                found := re.fullmatch("(.*?)".join(map(re.escape, words)), text)
            ):
                values = dict(zip(names, map(_translated_line, found.groups()), strict=True))
                return _FIELD.sub(lambda field: values[field[1]], translation)  # noqa: B023
        return None


@functools.cache
def translator(package: str) -> gettext.NullTranslations:
    """The catalogue of a module's top-level package: `_ = translator(__name__).gettext`.

    It is `locale/zh_CN/LC_MESSAGES/niceeval.mo` there. What it lacks stays in English, and so does
    all that is worded during a run or under `--json`: see `translated`.
    """
    if language() != "en" and (spec := importlib.util.find_spec(package.partition(".")[0])):
        for folder in spec.submodule_search_locations or ():
            if file := gettext.find("niceeval", os.path.join(folder, "locale"), [language()]):
                with open(file, "rb") as opened:
                    return _catalogues.setdefault(file, _Catalogue(opened))
    return gettext.NullTranslations()


def translated(message: str) -> str:
    """A message from a run or the record, such as an error's, in the reader's language.

    Only the words of niceeval and of its plugins are translated. Any other text stays as it is.
    """
    if language() == "en" or not _is_translating():
        return message
    translator(__name__)  # The core's catalogue may not be loaded yet.
    return "\n".join(map(_translated_line, message.split("\n")))


def _translated_line(line: str) -> str:
    if len(line) > _LONGEST_MESSAGE:
        return line
    # A place, a name or both may stand before the message, each with a colon.
    for rest in (line.split(": ", colons)[-1] for colons in range(3)):
        for catalogue in list(_catalogues.values()):
            if found := catalogue.recognise(rest):
                return line.removesuffix(rest) + found
    return line


def N_(message: str) -> str:
    """Mark a message that is stored in English, for `translated` to find when it is shown."""
    return message


def _(message: str) -> str:
    return translator(__name__).gettext(message)


def ngettext(singular: str, plural: str, count: int) -> str:
    return translator(__name__).ngettext(singular, plural, count)


def translate_click() -> None:
    """Have click's own words looked up in the core's catalogue.

    click asks gettext's default domain, which only the environment can steer, and agents
    would inherit that.
    """
    if language() != "en":
        for name in CLICK_MODULES:
            vars(importlib.import_module(f"click.{name}")).update(_=_, ngettext=ngettext)
