"""Text for people."""

import os

import click

import niceeval_core as ne
from niceeval_core import extend

_ = extend.translator(__name__).gettext

_MOST_LISTED = 8
_MOST_LINES = 20
_MOST_CHARACTERS = 2000


def mistake(
    where: str | os.PathLike[str], cause: str, fix: str, code: str = "definition-error"
) -> ne.ConfigError:
    return ne.ConfigError(where=where, cause=cause, fix=fix, code=code)


def warn(error: ne.ConfigError) -> None:
    lines = (_("warning") + f": {error}").splitlines()
    click.echo("\n".join(map(extend.printable, lines)), err=True)


def listed(names: list[str]) -> str:
    """The first few names, and how many more there are."""
    shown = ", ".join(names[:_MOST_LISTED])
    if len(names) <= _MOST_LISTED:
        return shown
    return _("{names} and {count} more").format(names=shown, count=len(names) - _MOST_LISTED)


def both_ends(text: str, most: int) -> str:
    """The text, without its middle if it has over `most` characters."""
    return text if len(text) <= most else f"{text[: most // 2]}\n…\n{text[-most // 2 :]}"


def last_lines(output: str) -> str:
    """The end of a program's output, which is where it says what went wrong."""
    return "\n".join(output.strip()[-_MOST_CHARACTERS:].splitlines()[-_MOST_LINES:])
