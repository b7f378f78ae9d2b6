"""Kinds of plain value that the other modules share."""

from typing import Annotated, Any, TypeAlias

Json: TypeAlias = Any
"""None, a bool, a finite number, a string, or a list or string-keyed dict of these."""

Id: TypeAlias = Annotated[str, "id"]
"""A string that things are looked up by. The record neither redacts nor cuts it."""


class CutText(str):
    """Text whose middle was dropped. Finding something in it is proof; not finding it is none."""

    __slots__ = ()


CUT_MARKER = r"\n\[\.\.\. [\d,]+ \w+ cut \.\.\.\]\n"


def cut_marker(missing: int, unit: str = "characters") -> str:
    return f"\n[... {missing:,} {unit} cut ...]\n"
