"""Translation of text for people. JSON and codes never pass through here."""

import functools
import gettext
import os

_LANGUAGE_VARIABLES = ("NICEEVAL_LANG", "LC_ALL", "LC_MESSAGES", "LANG")


@functools.cache
def _catalogue() -> gettext.NullTranslations:
    chosen = next(filter(None, map(os.environ.get, _LANGUAGE_VARIABLES)), "en")
    if not chosen.lower().startswith("zh"):
        return gettext.NullTranslations()
    folder = os.path.join(os.path.dirname(__file__), "locale")
    return gettext.translation("niceeval", folder, languages=["zh_CN"], fallback=True)


def _(message: str) -> str:
    return _catalogue().gettext(message)


def ngettext(singular: str, plural: str, count: int) -> str:
    return _catalogue().ngettext(singular, plural, count)
