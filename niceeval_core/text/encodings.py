"""Reading both sides of a changed file for display, where nobody can name their encoding."""

import re
from typing import NamedTuple

from niceeval_core.i18n import _

# Such a line tells nothing of the encoding, and many of them drown the few that do.
_PLAIN_LINE = re.compile(rb"^[^\0\n\x80-\xff]*(\n|\Z)", re.MULTILINE)


class Texts(NamedTuple):
    """`note` names the encodings unless they are plain UTF-8, and says if they are guessed."""

    old: str
    new: str
    note: str | None


def read_sides(old: bytes, new: bytes) -> Texts | None:
    """None if a side is binary. A byte that does not fit the encoding is shown as `\\xff`."""
    samples = [_PLAIN_LINE.sub(b"", side) for side in (old, new)]
    before, after = map(_encoding, samples)
    if before is None or after is None:
        return None
    if before != after and _decode(old, before) != _decode(new, after):
        # Bytes that did not change must not seem to, because two guesses fell differently.
        if _is_guess(before) and _is_guess(after):
            before = after = _encoding(b"\n".join(samples)) or before
        elif _is_guess(before) != _is_guess(after) and _share_a_line(*samples):
            before = after = after if _is_guess(before) else before
    used = [name for name, side in ((before, old), (after, new)) if side]
    return Texts(_decode(old, before), _decode(new, after), _note(used))


def _encoding(sample: bytes) -> str | None:
    if not sample:
        return "ASCII"
    # Slow to import, and most commands show no diff.
    import chardet

    name = chardet.detect(sample, encoding_era=chardet.EncodingEra.MODERN_WEB)["encoding"]
    return name and name.upper()


def _decode(content: bytes, encoding: str) -> str:
    return content.decode(encoding, errors="backslashreplace")


def _is_guess(encoding: str) -> bool:
    """The same bytes are valid in many legacy encodings."""
    return not encoding.startswith(("ASCII", "UTF"))


def _share_a_line(old: bytes, new: bytes) -> bool:
    return not set(old.splitlines()).isdisjoint(new.splitlines())


def _note(encodings: list[str]) -> str | None:
    if set(encodings) <= {"ASCII", "UTF-8"}:
        return None
    names = " -> ".join(dict.fromkeys(encodings))
    if any(map(_is_guess, encodings)):
        note = _("encoding: {names} (a guess, so letters beyond ASCII may be wrong)")
        return note.format(names=names)
    return _("encoding: {names}").format(names=names)
