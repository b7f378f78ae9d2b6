"""The state of a slot, and the marks that stand for slots."""

import functools
from collections import Counter
from collections.abc import Iterable, Sequence

import attrs

from niceeval_core.extend import printable, translator, verdict_word
from niceeval_core.reports import Attempt, EmptySlot, Run
from niceeval_viewer.blocks.lists.listing import Piece
from niceeval_viewer.links import Links

_ = translator(__name__).gettext

_MOST_MARKS = 20
_STATES = ("failed", "errored", "running", "stale", "missing", "passed", "skipped", "spared")
URGENCY = {state: rank for rank, state in enumerate(_STATES)}

Slot = Attempt | EmptySlot


@attrs.frozen
class _RunningSlot(EmptySlot):
    """An empty slot whose attempt is in flight."""


class Running:
    """Knows the empty slots of some runs that are being filled."""

    def __init__(self, runs: Iterable[Run]) -> None:
        # By identity, since an empty slot does not say which experiment it belongs to.
        self._ids: set[int] = set()
        for run in runs:
            left = Counter(run.running_evals)
            for slot in run.empty_slots if left else ():
                if left[slot.eval_id] and slot.reason != "spared":
                    left[slot.eval_id] -= 1
                    self._ids.add(id(slot))

    def marked(self, slots: Sequence[Slot]) -> Sequence[Slot]:
        """These slots, of which those in flight have the state `running`."""
        if not self._ids:
            return slots
        return [_RunningSlot(s.eval_id, s.attempt) if id(s) in self._ids else s for s in slots]


def state(slot: Slot) -> str:
    if isinstance(slot, Attempt):
        return slot.verdict
    return "running" if isinstance(slot, _RunningSlot) else slot.reason


@functools.cache
def state_word(state: str) -> str:
    empty = {
        "running": _("running"),
        "missing": _("missing"),
        "stale": _("stale"),
        "spared": _("not needed"),
    }
    return empty.get(state) or verdict_word(state)


def _urgency(slot: Slot) -> int:
    return URGENCY[state(slot)]


def most_urgent_first(states: Iterable[str]) -> list[str]:
    return sorted(set(states), key=URGENCY.__getitem__)


def marks(slots: Sequence[Slot]) -> Sequence[Slot]:
    """The slots that get a mark. Of too many, those that did not pass."""
    return slots if len(slots) <= _MOST_MARKS else sorted(slots, key=_urgency)[:_MOST_MARKS]


def mark(slot: Slot, links: Links) -> Piece:
    own = state(slot)
    href = links.attempt(slot.locator) if isinstance(slot, Attempt) else ""
    label = f"{printable(slot.eval_id)} #{slot.attempt}: {state_word(own)}"
    return Piece("", f"mark {own}", href, label)
