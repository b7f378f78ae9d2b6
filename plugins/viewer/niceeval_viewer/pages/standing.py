"""How an attempt stands to the selection: whether it counts there, and what else is at its eval."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import attrs

from niceeval_core.extend import translated, translator
from niceeval_core.reports import Attempt, EmptySlot, Selection
from niceeval_viewer.names import named_runs, short_names

_ = translator(__name__).gettext

_MOST_MARKS = 20


@attrs.frozen
class Remark:
    """What a reader must know before trusting the page. `locator` is an attempt to go on to."""

    word: str
    text: str
    locator: str | None = None


@attrs.frozen
class Siblings:
    """One run's attempts at an eval. `partner` is the one that is most worth a look beside."""

    name: str
    short_name: str
    shown: Sequence[Attempt]
    left_out: int
    partner: Attempt | None


class Standings:
    """Answers for any attempt of the record. The selection is gone through once, for all."""

    def __init__(self, selection: Selection) -> None:
        self._selection = selection

    def remarks(self, attempt: Attempt) -> Iterator[Remark]:
        for warning in self._selection.warnings:
            if warning.code == "project-unreadable":
                yield Remark(_("May be stale"), translated(warning.message))
        slots = [
            slot
            for name, of_the_run in self._by_eval.get(attempt.eval_id, {}).items()
            if self._experiments[name] == attempt.experiment_id
            for slot in of_the_run
            if slot.attempt == attempt.attempt
        ]
        filled = [slot for slot in slots if isinstance(slot, Attempt)]
        if selected := [each for each in filled if each.locator == attempt.locator]:
            if any(each.is_rerolled for each in selected):
                text = _("Its slot was run again after a failure, an error or a skip.")
                yield Remark(_("Rerolled"), text)
        elif any(isinstance(slot, EmptySlot) and slot.reason == "stale" for slot in slots):
            text = _(
                "This result no longer holds for the project, and counts in no figure."
                " `niceeval exp --dry` says what changed."
            )
            yield Remark(_("Stale"), text)
        elif later := [each for each in filled if each.started_at > attempt.started_at]:
            text = _("It counts in no figure here. A later attempt has its slot:")
            yield Remark(_("Superseded"), text, later[0].locator)
        else:
            text = _("It is not among the results that were chosen, and counts in no figure here.")
            yield Remark(_("Not selected"), text)

    def siblings(self, attempt: Attempt) -> list[Siblings]:
        """Empty if the selection has no other attempt at its eval."""
        found = []
        for name, slots in self._by_eval.get(attempt.eval_id, {}).items():
            if attempts := [slot for slot in slots if isinstance(slot, Attempt)]:
                others = [each for each in attempts if each.locator != attempt.locator]
                partner = best_partner(attempt, others)
                shown = _worth_a_mark(attempts, attempt, partner)
                left_out = len(attempts) - len(shown)
                found.append(Siblings(name, self._short_names[name], shown, left_out, partner))
        return found if any(each.partner for each in found) else []

    @functools.cached_property
    def _experiments(self) -> dict[str, str]:
        return {name: run.experiment_id for name, run in named_runs(self._selection.runs).items()}

    @functools.cached_property
    def _short_names(self) -> dict[str, str]:
        return short_names(self._experiments)

    @functools.cached_property
    def _by_eval(self) -> dict[str, dict[str, list[Attempt | EmptySlot]]]:
        found: defaultdict[str, dict[str, list[Attempt | EmptySlot]]] = defaultdict(dict)
        for name, run in named_runs(self._selection.runs).items():
            for slot in run.slots:
                found[slot.eval_id].setdefault(name, []).append(slot)
        return found


def best_partner(attempt: Attempt, others: Iterable[Attempt]) -> Attempt | None:
    """The one to put beside it: a graded attempt with another verdict best shows what mattered."""

    def rank(other: Attempt) -> tuple[bool, bool]:
        return other.verdict not in ("passed", "failed"), other.verdict == attempt.verdict

    return min(others, key=rank, default=None)


def _worth_a_mark(
    attempts: Sequence[Attempt], attempt: Attempt, partner: Attempt | None
) -> list[Attempt]:
    def rank(each: Attempt) -> tuple[bool, bool]:
        return each.locator != attempt.locator and each is not partner, each.verdict == "passed"

    return sorted(sorted(attempts, key=rank)[:_MOST_MARKS], key=lambda each: each.attempt)
