"""Translation of text for people. JSON and codes never pass through here."""

import functools
import gettext
import importlib.util
import os
from typing import Literal

CLICK_MODULES = ("core", "decorators", "exceptions", "formatting", "parser", "types")
_LANGUAGE_VARIABLES = ("NICEEVAL_LANG", "LC_ALL", "LC_MESSAGES", "LANG")


@functools.cache
def language() -> Literal["en", "zh_CN"]:
    """The language of this process: that of `NICEEVAL_LANG`, or else of the locale."""
    chosen = next(filter(None, map(os.environ.get, _LANGUAGE_VARIABLES)), "en")
    return "zh_CN" if chosen.lower().startswith("zh") else "en"


@functools.cache
def translator(package: str) -> gettext.NullTranslations:
    """The catalogue of a module's top-level package: `_ = translator(__name__).gettext`.

    It is `locale/zh_CN/LC_MESSAGES/niceeval.mo` there. What it lacks stays in English.
    """
    if language() != "en" and (spec := importlib.util.find_spec(package.partition(".")[0])):
        for folder in spec.submodule_search_locations or ():
            locale = os.path.join(folder, "locale")
            if os.path.isdir(locale):
                return gettext.translation("niceeval", locale, [language()], fallback=True)
    return gettext.NullTranslations()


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
