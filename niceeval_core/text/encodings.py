"""Reading a changed file for display, where nobody can name its encoding."""

import re
from typing import NamedTuple

# Such a line tells nothing of the encoding, and many of them drown the few that do.
_PLAIN_LINE = re.compile(rb"^[^\0\n\x80-\xff]*(\n|\Z)", re.MULTILINE)


class Decoded(NamedTuple):
    text: str
    encoding: str


def decoded(content: bytes) -> Decoded | None:
    """The content in its likeliest encoding, or None if it is binary."""
    # Slow to import, and most commands show no diff.
    import chardet

    sample, era = _PLAIN_LINE.sub(b"", content), chardet.EncodingEra.MODERN_WEB
    name = chardet.detect(sample, encoding_era=era, prefer_superset=True)["encoding"]
    return Decoded(content.decode(name, "backslashreplace"), name.upper()) if name else None
