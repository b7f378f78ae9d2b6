"""Which slots of one experiment `--regrade` fills, and telling of those that it leaves."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from niceeval_core.i18n import _, ngettext
from niceeval_core.model.chains import Link
from niceeval_core.model.failures import Diagnostic
from niceeval_core.planning.history import History
from niceeval_core.planning.plan import Job
from niceeval_core.planning.regrading import Original, Refusal, Regrader
from niceeval_core.running.dispatch.slots import Slot

_MOST_NAMED = 5


class Regrades:
    """Finds each slot's attempt to regrade, and remembers why the other slots have none."""

    def __init__(self, history: History, say: Callable[[Diagnostic], None]) -> None:
        self._regrader = Regrader(history)
        self._reuses_sandbox = history.plan.experiment.definition.reuse_sandbox
        self._say = say
        self._left: defaultdict[Refusal, list[Slot]] = defaultdict(list)
        self._refused: set[tuple[Job, int]] = set()

    def screen(self, slots: Iterable[Slot]) -> bool:
        """Whether any can be regraded, so that nothing is set up in vain."""
        possible = [slot for slot in slots if self._foreseen(slot)]
        if any(slot.job.conditions.environment for slot in possible):
            message = _(
                "only the workdir is restored: not what the agent installed or changed elsewhere, "
                "nor its processes"
            )
            self._say(Diagnostic(code="regrade-workdir-only", message=message, level="info"))
        return bool(possible)

    def _foreseen(self, slot: Slot) -> Original | None:
        return self._or_leave(slot, self._regrader.original(slot.job, slot.attempt))

    def original(self, slot: Slot, link: Link | None) -> Original | None:
        """The stored attempt to regrade. In a chain, `link` is what the eval before it has left.

        It is read again each time, since all of them together might not fit in memory.
        """
        return self._or_leave(
            slot,
            self._regrader.original_after(slot.job, slot.attempt, link.turns if link else None),
        )

    def _or_leave(self, slot: Slot, found: Original | Refusal) -> Original | None:
        if isinstance(found, Original):
            return found
        self.leave(slot, found)
        return None

    def first_try(self, slot: Slot, original: Original) -> Original | None:
        """The earlier try to regrade too. In a shared sandbox its replay would spoil the next."""
        is_shared = slot.job.group or self._reuses_sandbox
        return None if is_shared else self._regrader.first_try(slot.job, slot.attempt, original)

    def leave(self, slot: Slot, refusal: Refusal) -> None:
        self._refused.add((slot.job, slot.attempt))
        self._left[refusal].append(slot)

    def has_left(self, slot: Slot) -> bool:
        return (slot.job, slot.attempt) in self._refused

    def warnings(self, is_settled: Callable[[Slot], bool]) -> Iterator[Diagnostic]:
        """One for each reason why slots were left, unless they have been settled otherwise."""
        for refusal, left in self._left.items():
            if not (slots := [slot for slot in left if not is_settled(slot)]):
                continue
            ids = list(dict.fromkeys(slot.job.eval.id for slot in slots))
            named = ids if len(ids) <= _MOST_NAMED else [*ids[:_MOST_NAMED], "…"]
            message = ngettext(
                "{count:,} attempt needs a plain `exp`, as {why} ({evals})",
                "{count:,} attempts need a plain `exp`, as {why} ({evals})",
                len(slots),
            ).format(count=len(slots), why=refusal.message, evals=", ".join(named))
            yield Diagnostic(code=f"regrade-{refusal.code}", message=message)
