"""The earlier tries of a slot that was run again, found through regrading and `accept`."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from niceeval_core.model.checks import GRADED
from niceeval_core.record.reader import BySlot, Reader, Row
from niceeval_core.results.differences import Differences


class Try(NamedTuple):
    """One attempt at a slot.

    The other rows differ from `row` only through regrading. `turns` is the attempt in which its
    agent ran. `draw` is the one that gave the slot this chance: the agent's, or else one that asked
    the same graders again. `outcome` is the one whose verdict stands for it today.
    """

    row: Row
    turns: Row
    draw: Row
    outcome: Row


class Tries:
    """Finds the tries of one experiment's slots."""

    def __init__(self, reader: Reader, history: BySlot) -> None:
        self._reader, self._history = reader, history
        self._differences = Differences(reader)

    def of(self, row: Row, holds: Callable[[Row], bool] | None = None) -> Sequence[Try]:
        """Oldest first and ending with `row`, or none if that is the only one.

        `holds` says whether another row has its identity, where today's project knows better.
        """
        slot = self._history[row.eval_id][row.attempt]
        tries = self._up_to(row, slot, holds) if len(slot) > 1 else ()
        return tries if len(tries) > 1 else ()

    def _up_to(
        self, row: Row, slot: Sequence[Row], holds: Callable[[Row], bool] | None = None
    ) -> list[Try]:
        is_alike = holds or functools.partial(self._differences.are_alike, row)
        alike = [*filter(is_alike, reversed(slot[slot.index(row) + 1 :])), row]
        tries = self._inherited(alike[0], [each for each in slot if each != alike[0]])
        for each in alike:
            turns = draw = each
            if original := self._original(each, slot):
                tries = [old for old in tries if not _is_made_good(old, each, original)]
                is_asked_again = any(old.turns.locator == original.locator for old in tries)
                turns, draw = original, each if is_asked_again else original
            tries.append(Try(each, turns, draw, each))
            if each.locator == row.locator:  # `accept` may have brought it back later
                break
        return tries

    def _inherited(self, first: Row, others: Sequence[Row]) -> list[Try]:
        """The tries under older identities that came before the first under this one."""
        if first.adopted_by:
            own = (row for row in others if row.locator == first.locator and not row.adopted_by)
            return self._up_to(source, others)[:-1] if (source := next(own, None)) else []
        if original := self._original(first, others):
            # They were not graded again. One that did as well as the original is taken to now too.
            return [
                each._replace(outcome=first) if did_alike(each.outcome, original) else each
                for each in self._up_to(original, others)[:-1]
            ]
        older = next((row for row in others if row.stamped_at < first.stamped_at), None)
        if older and older.run_id in self._runs_with_passes_kept:
            found = self._differences.between(older, first)
            is_vouched_for = (older.identity, first.identity) in self._accepted_changes
            is_same_test = not any(each.is_in_the_test for each in found)
            if is_same_test or (is_vouched_for and older.case == first.case):
                return self._up_to(older, others)
        return []

    def _original(self, row: Row, slot: Sequence[Row]) -> Row | None:
        result = self._reader.result(row) if row.is_regraded else None
        if result is None or result.regraded is None:
            return None
        wanted = result.regraded.original
        return next((r for r in slot if r.locator == wanted and not r.adopted_by), None)

    @functools.cached_property
    def _successions(self) -> list[tuple[Row, Row]]:
        """Each row that has a newer one in its slot, with that one."""
        slots = (rows for by_attempt in self._history.values() for rows in by_attempt.values())
        return [(older, newer) for rows in slots for newer, older in itertools.pairwise(rows)]

    @functools.cached_property
    def _accepted_changes(self) -> set[tuple[str | None, str | None]]:
        """The pairs of different identities that `accept` has declared to be as good as one."""
        accepted = (pair for pair in self._successions if pair[0].locator == pair[1].locator)
        return {
            (old.identity, new.identity) for old, new in accepted if old.identity != new.identity
        }

    @functools.cached_property
    def _runs_with_passes_kept(self) -> set[str]:
        """Those of which `accept` took most passes, and a smaller share of the failures."""
        kept: defaultdict[tuple[str, str], list[bool]] = defaultdict(list)
        for older, newer in self._successions:
            kept[older.run_id, older.verdict].append(newer.locator == older.locator)
        shares = {key: sum(each) / len(each) for key, each in kept.items()}
        return {
            run_id
            for (run_id, verdict), share in shares.items()
            if verdict == "passed" and share > max(0.5, shares.get((run_id, "failed"), 1.0))
        }


def did_alike(one: Row, other: Row) -> bool:
    return (one.verdict, one.score) == (other.verdict, other.score)


def _is_made_good(old: Try, new: Row, turns: Row) -> bool:
    """Whether `new`, by regrading these turns, gives them a grade that `old` lacked."""
    has_gained_a_score = old.row.score is None and new.score is not None
    lacked_one = old.row.verdict not in GRADED or has_gained_a_score
    return lacked_one and old.turns.locator == turns.locator


def is_rerolled(tries: Sequence[Try]) -> bool:
    """Whether a miss was tried again. Grading its turns again, to the same end, is no new try."""
    last = tries[-1]
    return any(
        each.turns.locator != last.turns.locator or not did_alike(each.row, last.row)
        for each in filter(is_a_miss, tries[:-1])
    )


def is_a_miss(one: Try) -> bool:
    """Whether it failed, errored, or was skipped once the eval had seen what the agent did."""
    row = one.row
    return row.verdict in ("failed", "errored") or (
        row.verdict == "skipped" and bool(row.agent_seconds)
    )
