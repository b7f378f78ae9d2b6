"""The earlier tries of a slot that was run again, and which of them a comparison counts.

Whoever may choose what to run again can buy any rate. So a slot's first graded try counts, unless
every slot has been run again since, which is a new sample and no choice.
"""

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from niceeval_core.model.attempts import RerunFor
from niceeval_core.record.reader import BySlot, Reader, Row
from niceeval_core.results.differences import Differences

_GRADED = ("passed", "failed")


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
    """Finds the tries of one experiment's slots, through regrading and `accept`."""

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
            turns = self._original(each, slot) or each
            tries = [old for old in tries if not _is_made_good(old, each, turns)]
            is_asked_again = any(old.turns.locator == turns.locator for old in tries)
            tries.append(Try(each, turns, each if is_asked_again else turns, each))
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
                each._replace(outcome=first) if _did_alike(each.outcome, original) else each
                for each in self._up_to(original, others)[:-1]
            ]
        older = next((row for row in others if row.stamped_at < first.stamped_at), None)
        if older and older.run_id in self._runs_with_passes_kept:
            found = self._differences.between(older, first)
            if not any(each.is_in_the_test for each in found):
                return self._up_to(older, others)
        return []

    def _original(self, row: Row, slot: Sequence[Row]) -> Row | None:
        result = self._reader.result(row) if row.is_regraded else None
        wanted = result and result.regraded and result.regraded.original
        return next((r for r in slot if r.locator == wanted and not r.adopted_by), None)

    @functools.cached_property
    def _runs_with_passes_kept(self) -> set[str]:
        """Those of which `accept` took most passes and no failure: its failures got a new try."""
        balance: defaultdict[str, float] = defaultdict(float)
        slots = (rows for by_attempt in self._history.values() for rows in by_attempt.values())
        for newer, older in (pair for rows in slots for pair in itertools.pairwise(rows)):
            is_accepted = newer.locator == older.locator
            if older.verdict == "passed":
                balance[older.run_id] += 1 if is_accepted else -1
            elif is_accepted:
                balance[older.run_id] = -math.inf
        return {run_id for run_id, surplus in balance.items() if surplus > 0}


def _did_alike(one: Row, other: Row) -> bool:
    return (one.verdict, one.score) == (other.verdict, other.score)


def _is_made_good(old: Try, new: Row, turns: Row) -> bool:
    """Whether `new`, by regrading these turns, gives them a grade that `old` lacked."""
    has_gained_a_score = old.row.score is None and new.score is not None
    lacked_one = old.row.verdict not in _GRADED or has_gained_a_score
    return lacked_one and old.turns.locator == turns.locator


def is_rerolled(tries: Sequence[Try]) -> bool:
    return any(each.row.verdict in ("failed", "errored") for each in tries[:-1])


def rerun_for(row: Row) -> RerunFor | None:
    if row.has(b'"rerunFor":"failure"'):
        return "failure"
    return "unversioned-agent" if row.has(b'"rerunFor":"unversioned-agent"') else None


def sample_start(slots: Collection[Sequence[Try]]) -> float:
    """When the latest run began since which every slot has been tried, and not for failing."""

    def latest_unchosen(tries: Sequence[Try]) -> Row:
        unchosen = (each.draw for each in reversed(tries) if rerun_for(each.draw) != "failure")
        return next(unchosen, tries[0].draw)

    run_id = min(map(latest_unchosen, slots), key=lambda row: row.started_at).run_id
    draws = (each.draw for tries in slots for each in tries)
    return min(row.started_at for row in draws if row.run_id == run_id)


def first_graded(tries: Sequence[Try], since: float) -> Try:
    """The first from that time on that passed or failed through no fault of the machine's."""
    for each in tries[:-1]:
        is_fair = each.row.verdict in _GRADED and not each.row.has(b'"noReuseReason":"')
        if is_fair and each.draw.started_at >= since:
            return each
    return tries[-1]


def telling_tries(tries: Sequence[Try], start: float) -> list[Row]:
    """The earlier rows on which a comparison or a `rerolled` warning rests."""
    *earlier, last = tries
    telling = [first_graded(tries, start)]
    if rerun_for(last.turns) != "unversioned-agent":
        first = first_graded(tries, -math.inf)
        telling += [] if _did_alike(first.row, last.row) else [first]
    telling += [each for each in earlier if each.row.verdict in ("failed", "errored")][:1]
    if all(each == last for each in telling):
        return []
    rows = (row for each in (*telling, last) for row in (each.row, each.turns))
    return [row for row in dict.fromkeys(rows) if row.locator != last.row.locator]
