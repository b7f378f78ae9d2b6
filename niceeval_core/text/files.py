"""Turning a file's bytes into text. No message here quotes the file, which may hold keys."""

import json
import re
from pathlib import Path

from niceeval_core.i18n import _
from niceeval_core.model.errors import ConfigError


def decode_text(
    data: bytes, *, where: str, encoding: str | None = None, errors: str = "strict", fix: str = ""
) -> str:
    """The text of a UTF-8, UTF-16 or UTF-32 file, with no byte-order mark and "\\n" line ends.

    `encoding` is for a file with no byte-order mark. A legacy encoding is never guessed, since
    the same bytes are valid in many: `fix` tells the user how to name one.

    Raises:
        ConfigError: The bytes are not text in that encoding. It is placed at `where` and the line.
    """
    chosen: str = json.detect_encoding(data)
    if encoding and chosen not in ("utf-8-sig", "utf-16", "utf-32"):
        chosen = encoding
    try:
        text = _tidy(data.decode(chosen, errors))
    except UnicodeDecodeError as error:
        before = _tidy(error.object[: error.start].decode(chosen, errors="replace"))
        raise _not_text(f"{where}:{line_at(before, len(before))}", chosen, fix) from None
    except (LookupError, ValueError):
        cause = _("{encoding!r} is not a text encoding").format(encoding=chosen)
        raise ConfigError(where=where, cause=cause, fix=fix or _("save it as UTF-8")) from None
    if (zero := text.find("\0")) >= 0:
        raise _not_text(f"{where}:{line_at(text, zero)}", chosen, fix)
    return text


def read_settings_text(path: Path) -> str:
    """The text of a file with `#` comments, whose encoding does not matter inside those."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise unreadable(path.name, error) from None
    # Not "replace", whose character a sound file may hold too.
    text = decode_text(data, where=path.name, errors="surrogateescape")
    if damage := re.search(r"(?m)^(?![ \t]*#).*[\udc80-\udcff]", text):
        raise _not_text(f"{path.name}:{line_at(text, damage.start())}", "utf-8", "")
    return text.encode(errors="replace").decode()


def unreadable(where: str, error: OSError) -> ConfigError:
    cause = _("the file cannot be read: {reason}").format(reason=error.strerror or error)
    return ConfigError(where=where, cause=cause, fix=_("check the path and its permissions"))


def line_at(text: str, position: int) -> int:
    return text.count("\n", 0, position) + 1


def _not_text(where: str, encoding: str, fix: str) -> ConfigError:
    cause = _(
        "the text is not valid {encoding}, or holds a NUL: it was saved in another encoding, or is"
        " a binary file such as an Excel workbook or a gzip archive"
    ).format(encoding=encoding.upper().removesuffix("-SIG"))
    return ConfigError(where=where, cause=cause, fix=fix or _("save it as UTF-8"))


def _tidy(text: str) -> str:
    # "\r\r\n" is what Windows makes of a "\r\n" that is written in text mode.
    text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    # Joining files leaves a mark at the start of each part, and Windows' `copy` one at the end.
    return text.replace("\n\ufeff", "\n").lstrip("\ufeff").removesuffix("\x1a")
