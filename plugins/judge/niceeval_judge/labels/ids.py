"""A row's id: digests that find its check again, so that the file needs nothing beside it."""

import hashlib
import json
import re
from collections.abc import Iterable
from typing import NamedTuple

# No spreadsheet takes a run of consonants for a number, a date or a formula.
_LETTERS = "bcdfghjklmnpqrstvwxz"
_WIDTHS = {"work": 9, "subject": 6, "question": 5, "name": 4, "company": 6}
_ID = re.compile("".join(f"([{_LETTERS}]{{{width}}})" for width in _WIDTHS.values()))


def digest(part: str, value: object) -> str:
    """The letters that stand for `value` in that part of an id."""
    hashed = hashlib.sha256(json.dumps([part, value]).encode()).digest()
    number, base = int.from_bytes(hashed), len(_LETTERS)
    return "".join(_LETTERS[number // base**place % base] for place in range(_WIDTHS[part]))


UNNAMED = digest("name", None)


class Key(NamedTuple):
    """What tells a check from the others of its attempt. `name` is from `label=`."""

    subject: str
    question: str
    name: str


def company_of(keys: Iterable[Key]) -> str:
    """It stands for all of an attempt's checks, and so shows which were there beside a row's."""
    return digest("company", sorted(keys))


class RowId(NamedTuple):
    """`work` stands for the attempt in which the agent ran."""

    work: str
    key: Key
    company: str

    def __str__(self) -> str:
        return "".join([self.work, *self.key, self.company])


def parse_id(text: str) -> RowId | None:
    if not (found := _ID.fullmatch(text.strip().lower())):
        return None
    work, subject, question, name, company = found.groups()
    return RowId(work, Key(subject, question, name), company)
