"""Which try of each slot a comparison counts.

Whoever may choose what to run again can buy any rate. So a slot's first graded try counts, unless
every slot has been run again since, which is a new sample and no choice.
"""

import math
from collections.abc import Sequence

from niceeval_core.model.checks import GRADED
from niceeval_core.record.reader import Row
from niceeval_core.results.runs import (
    Attempt,
    Run,
    is_named,
    membership_of,
    reader_of_attempt,
    row_of,
    tries_of,
)
from niceeval_core.results.tries import Try, did_alike, is_a_miss


def sample_start(run: Run) -> float:
    """The time from which the tries of its slots count. Infinity stands for the newest alone."""
    return math.inf if _may_have_changed_unseen(run) else _last_whole_run(run)


def first_sample_start(run: Run, other: Run) -> float:
    """The time from which its first sample counts. A verdict against `other` must hold on that."""
    if _may_have_changed_unseen(run):  # Any before that may be another agent's.
        return _last_whole_run(run)
    if is_named(run) and is_named(other):
        return math.inf
    # Against its own past, the other side's attempts and those before them are not its tries.
    own = {each.row.locator for attempt in run.attempts for each in tries_of(attempt)}
    theirs = [attempt.started_at for attempt in other.attempts if attempt.locator in own]
    return math.nextafter(max(theirs), math.inf) if theirs else 0.0


def counted_for(attempt: Attempt, since: float) -> Attempt:
    """The first graded try at its slot from that time on. Mostly that is the attempt itself."""
    if not (tries := tries_of(attempt)):
        return attempt
    row = _first_graded(tries, since).outcome
    if row.locator == attempt.locator:
        return attempt
    return Attempt(row, reader_of_attempt(attempt), row.stamped_by, membership_of(row))


def earlier_tries(run: Run) -> dict[str, list[Row]]:
    """By locator, the rows on which a comparison or a `rerolled` warning rests."""
    start = _last_whole_run(run)
    return {a.locator: _telling_rows(tries_of(a), start) for a in run.attempts if tries_of(a)}


def _last_whole_run(run: Run) -> float:
    """When the latest run began since which every slot has been tried, and not for failing."""
    if not any(map(tries_of, run.attempts)):
        return 0.0
    slots = [[each.draw for each in tries_of(a)] or [row_of(a)] for a in run.attempts]
    unchosen = (
        next((row for row in reversed(draws) if not row.has(b'"rerunFor":"failure"')), draws[0])
        for draws in slots
    )
    run_id = min(unchosen, key=lambda row: row.started_at).run_id
    return min(row.started_at for draws in slots for row in draws if row.run_id == run_id)


def _may_have_changed_unseen(run: Run) -> bool:
    """Whether its agent has no version and was run again, so that it may be another by now."""
    return any(_is_unversioned(tries[-1]) for tries in map(tries_of, run.attempts) if tries)


def _is_unversioned(one: Try) -> bool:
    return one.turns.has(b'"rerunFor":"unversioned-agent"')


def _first_graded(tries: Sequence[Try], since: float) -> Try:
    """The first from that time on that passed or failed through no fault of the machine's."""
    for each in tries[:-1]:
        is_fair = each.row.verdict in GRADED and not each.row.has(b'"noReuseReason":"')
        if is_fair and each.draw.started_at >= since:
            return each
    return tries[-1]


def _telling_rows(tries: Sequence[Try], start: float) -> list[Row]:
    *earlier, last = tries
    telling = [_first_graded(tries, start), *list(filter(is_a_miss, earlier))[:1]]
    first = _first_graded(tries, 0.0)
    if not (_is_unversioned(last) or did_alike(first.row, last.row)):
        telling.append(first)
    if all(each == last for each in telling):
        return []
    rows = (row for each in (*telling, last) for row in (each.row, each.turns))
    return [row for row in dict.fromkeys(rows) if row.locator != last.row.locator]
