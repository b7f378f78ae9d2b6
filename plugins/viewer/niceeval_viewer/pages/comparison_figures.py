"""What a comparison's page shows in brief: each metric, each slice, and what differs."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import attrs

from niceeval_core.extend import translator
from niceeval_core.reports import Cell, Compared
from niceeval_viewer.pages.comparison_views import View

_ = translator(__name__).gettext

_WORDS = re.compile(r"\d+\.\d+|\w+|.", re.DOTALL)


@attrs.frozen
class Figures:
    """One comparison in a line, and the `view` that has it in full.

    The fields from `base` on are those of `Compared.figures`, in its order.
    """

    view: View
    label: str
    base: Cell
    candidate: Cell
    difference: Cell
    interval: str | None
    evals: int
    p: Cell
    verdict: Cell

    @property
    def share(self) -> str | None:
        """The difference as a share of the base, where that is not itself a rate."""
        base, difference = self.base.value or 0, self.difference.value or 0
        if self.view.metric == "pass" or base <= 0 or abs(difference) < base / 200:
            return None
        return f"{difference / base:+,.0%}"

    def has_values_of(self, other: "Figures") -> bool:
        return attrs.evolve(other, view=self.view, label=self.label) == self


def figures_of(compared: Compared, view: View, label: str) -> Figures | None:
    """A comparison's line, or None if no eval has a value on both sides."""
    row: Sequence[Any] = compared.figures()
    figures = Figures(view, label, *row)
    return figures if figures.evals else None


def without_direction(if_higher: Figures, if_lower: Figures | None) -> Figures:
    """The line with "higher" or "lower" as its verdict: only the reader knows which is better."""
    if if_higher.verdict.tone == "good":
        return attrs.evolve(if_higher, verdict=Cell(_("higher")))
    if if_lower and if_lower.verdict.tone == "good":
        return attrs.evolve(if_higher, verdict=Cell(_("lower")))
    return attrs.evolve(if_higher, verdict=Cell(_("inconclusive"), tone="muted"))


class Marked(NamedTuple):
    """A value in three parts, of which the `middle` is not in the other side's."""

    start: str
    middle: str
    end: str


def changes_of(
    compared: Compared, flags: Sequence[Mapping[str, Any]]
) -> Iterator[tuple[str, Marked | None, Marked | None]]:
    """Each part of the identity that differs, with both its values. `flags` are the two sides'."""
    for part, before, after in compared.changes():
        values = (before, after) if before or after else _long_flag(part, flags)
        old, new = _readable(*values)
        yield part, _marked(old, new), _marked(new, old)


def _long_flag(part: str, flags: Sequence[Mapping[str, Any]]) -> Sequence[str | None]:
    """Both values of a flag from its runs, since an identity has only a long value's digest."""
    name = part.removeprefix("flags.")
    if name == part or not all(name in each for each in flags):
        return None, None
    before, after = (json.dumps(each[name], ensure_ascii=False) for each in flags)
    return (before, after) if before != after else (None, None)


def _readable(*values: str | None) -> Sequence[str | None]:
    """A text of several lines is shown as such, and not as JSON with its escapes."""
    texts = [value for value in values if value is not None]
    if all(text.startswith('"') for text in texts) and any("\\n" in text for text in texts):
        return [value and json.loads(value) for value in values]
    return values


def _marked(value: str | None, other: str | None) -> Marked | None:
    if value is None:
        return None
    words, others = _WORDS.findall(value), _WORDS.findall(other or "")
    start = _count_alike(words, others)
    end = len(words) - _count_alike(words[start:][::-1], others[start:][::-1])
    return Marked(*("".join(each) for each in (words[:start], words[start:end], words[end:])))


def _count_alike(words: Sequence[str], others: Sequence[str]) -> int:
    """How many words both start with."""
    unlike = (at for at, pair in enumerate(zip(words, others, strict=False)) if pair[0] != pair[1])
    return next(unlike, min(len(words), len(others)))
