"""Decoding a text file as people save it. No message here quotes the file, which may hold keys."""

import codecs
import re
from pathlib import Path

from niceeval_core.i18n import _
from niceeval_core.model.errors import ConfigError

# UTF-32 comes first: its little-endian mark starts with UTF-16's.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    b"\x84\x31\x95\x33": "gb18030",
}
_BINARY = {
    b"PK\x03\x04": "Excel/zip",
    b"\xd0\xcf\x11\xe0": "Excel",
    b"\x1f\x8b": "gzip",
    b"PAR1\x15": "Parquet",
    b"%PDF-": "PDF",
    b"{\\rtf": "RTF",
}


def read_settings_text(path: Path) -> str:
    """The text of a file with `#` comments, whose encoding does not matter inside those."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise unreadable(path.name, error) from None
    if _evident_encoding(data) in (None, "utf-8"):
        lines = data.removeprefix(codecs.BOM_UTF8).splitlines(keepends=True)
        data = b"".join(
            line.decode(errors="replace").encode() if line.lstrip().startswith(b"#") else line
            for line in lines
        )
    return decode_text(data, where=path.name)


def unreadable(where: str, error: OSError) -> ConfigError:
    return ConfigError(
        where=where,
        cause=_("the file cannot be read: {reason}").format(reason=error.strerror or error),
        fix=_("check the path and its permissions"),
    )


def decode_text(data: bytes, *, where: str, encoding: str | None = None, fix: str = "") -> str:
    """Text with no byte-order mark, whose lines end in "\\n".

    A mark decides the encoding, then `encoding`. A legacy encoding is never guessed, since the
    same bytes are valid in many: `fix` tells the user how to name one.
    """
    fix = fix or _("save it as UTF-8")
    for signature, kind in _BINARY.items():
        if data.startswith(signature):
            cause = _("this is not a text file: its format is {kind}").format(kind=kind)
            raise ConfigError(where=where, cause=cause, fix=_("export it as plain UTF-8 text"))
    chosen = _evident_encoding(data) or encoding or "utf-8"
    try:
        text = _tidy(data.decode(chosen))
    except UnicodeDecodeError as error:
        before = _tidy(data[: error.start].decode(chosen, errors="replace"))
        raise ConfigError(
            where=f"{where}:{line_at(before, len(before))}",
            cause=_("the text is not valid {encoding}: it was saved in another encoding").format(
                encoding=chosen.upper()
            ),
            fix=fix,
        ) from None
    except (LookupError, ValueError):
        cause = _("{encoding!r} is not a text encoding").format(encoding=chosen)
        raise ConfigError(where=where, cause=cause, fix=fix) from None
    if (zero := text.find("\0")) >= 0:
        raise ConfigError(
            where=f"{where}:{line_at(text, zero)}",
            cause=_("there is a NUL character: the file is binary or damaged, or mixes encodings"),
            fix=fix,
        )
    return text


def line_at(text: str, position: int) -> int:
    return text.count("\n", 0, position) + 1


def _evident_encoding(data: bytes) -> str | None:
    for mark, encoding in _MARKS.items():
        if data.startswith(mark):
            return encoding
    # With no mark, UTF-16 shows in the zero byte of each ASCII character, always on one side.
    sample = data[:4096]
    even, odd = sample[0::2].count(0), sample[1::2].count(0)
    if len(data) % 2 or even + odd < max(2, len(sample) // 20):
        return None
    if odd > 4 * even:
        return "utf-16-le"
    return "utf-16-be" if even > 4 * odd else None


def _tidy(text: str) -> str:
    if "\r" in text:
        # "\r\r\n" is what Windows makes of a "\r\n" that is written in text mode.
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    if "\ufeff" in text:
        # Joining files leaves a mark at the start of each part.
        text = re.sub("(?m)^\ufeff+", "", text)
    return text.removesuffix("\x1a")  # The end-of-file mark of Windows' `copy`.
