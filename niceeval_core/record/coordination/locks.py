"""One invocation's place among others: its heartbeat, and a lock for each attempt in flight."""

import itertools
import sqlite3
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Literal, TypeAlias

import attrs
import trio

from niceeval_core.record.coordination import owners
from niceeval_core.record.coordination.owners import live_owners
from niceeval_core.record.database import RecordError, insert
from niceeval_core.record.writer import Writer

ClaimResult: TypeAlias = Literal["granted", "has-newer-attempt", "locked", "full"]
"""With the second, the lock is granted too, but the slot may have been filled meanwhile."""
_MOST_AT_ONCE = 500


@attrs.frozen
class Claim:
    """A request for the lock on one eval, in order to fill one of its slots.

    `limit` caps the experiment's attempts in flight over all invocations. The claimant has seen
    the stored attempts up to the number `known_up_to`.
    """

    ticket: int
    experiment_id: str
    eval_id: str
    attempt: int
    limit: int | None
    known_up_to: int


class Locks:
    """One invocation's side of the locks. Claims that come together are settled in one batch."""

    def __init__(self, writer: Writer, owner: str) -> None:
        self._writer = writer
        self._owner = owner
        self.tickets = itertools.count()

    async def claim(self, claim: Claim) -> ClaimResult:
        """Ask for a lock, without waiting for it. Raises RecordError if the record has gone."""
        return await self._writer.write(self._settle, claim)

    def release(self, claim: Claim) -> None:
        """Give up a lock. Publish the attempt first, so that the next holder sees it."""
        self._writer.write_soon(self._settle, claim.ticket)

    def _settle(
        self, connection: sqlite3.Connection, items: list[Claim | int]
    ) -> list[ClaimResult]:
        """One batch for both, so that a release comes before the claim that takes its place."""
        if released := ",".join(str(item) for item in items if isinstance(item, int)):
            statement = f"DELETE FROM locks WHERE owner=? AND ticket IN ({released})"
            connection.execute(statement, (self._owner,))
        claims = [item for item in items if isinstance(item, Claim)]
        if claims:
            self._writer.check_places()
        refusals = self._refusals(connection, claims) if claims else {}
        granted = [claim for claim in claims if claim.ticket not in refusals]
        rows = [(self._owner, c.ticket, c.experiment_id, c.eval_id) for c in granted]
        insert(connection, "locks", rows)
        answers = dict(refusals)
        answers.update(
            (ticket, "has-newer-attempt") for ticket in _with_newer_attempts(connection, granted)
        )
        tickets = (item.ticket if isinstance(item, Claim) else item for item in items)
        return [answers.get(ticket, "granted") for ticket in tickets]

    def _refusals(
        self, connection: sqlite3.Connection, claims: list[Claim]
    ) -> dict[int, ClaimResult]:
        theirs = held_by_others(connection, self._owner)
        if not theirs:
            return {}
        statement = "SELECT experiment_id FROM locks WHERE owner=?"
        in_flight = Counter(id for (id,) in connection.execute(statement, (self._owner,)))
        in_flight.update(experiment_id for experiment_id, _eval_id in theirs)
        locked = set(theirs)
        refusals: dict[int, ClaimResult] = {}
        for claim in claims:
            if (claim.experiment_id, claim.eval_id) in locked:
                refusals[claim.ticket] = "locked"
            elif claim.limit is not None and in_flight[claim.experiment_id] >= claim.limit:
                refusals[claim.ticket] = "full"
            else:
                in_flight[claim.experiment_id] += 1
        return refusals


def held_by_others(connection: sqlite3.Connection, owner: str = "") -> list[tuple[str, str]]:
    """The experiment and eval of each attempt that another live invocation has in flight."""
    statement = "SELECT owner, experiment_id, eval_id FROM locks WHERE owner != ?"
    rows = connection.execute(statement, (owner,)).fetchall()
    live = live_owners(connection) if rows else set()
    return [(experiment_id, eval_id) for holder, experiment_id, eval_id in rows if holder in live]


def _with_newer_attempts(connection: sqlite3.Connection, claims: list[Claim]) -> list[int]:
    tickets: list[int] = []
    for start in range(0, len(claims), _MOST_AT_ONCE):
        chunk = claims[start : start + _MOST_AT_ONCE]
        statement = (
            f"SELECT column1 FROM (VALUES {','.join(['(?,?,?,?,?)'] * len(chunk))})"
            " CROSS JOIN attempts ON experiment_id=column2 AND eval_id=column3"
            " AND attempt=column4 AND number>column5"
        )
        slots = ((c.ticket, c.experiment_id, c.eval_id, c.attempt, c.known_up_to) for c in chunk)
        tickets += (row[0] for row in connection.execute(statement, [*itertools.chain(*slots)]))
    return tickets


@asynccontextmanager
async def open_ownership(writer: Writer, invocation_id: str) -> AsyncIterator[None]:
    """Register an invocation and keep up its heartbeat. Errors come out in an exception group."""
    await writer.run(owners.register, invocation_id)
    try:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(_beat_for_ever, writer, invocation_id)
            yield
            nursery.cancel_scope.cancel()
    finally:
        with suppress(RecordError):  # what stays behind is dead once this process ends
            await writer.run(owners.remove, invocation_id)


async def _beat_for_ever(writer: Writer, invocation_id: str) -> None:
    while True:
        await trio.sleep(owners.BEAT_SECONDS)
        with suppress(RecordError):  # the next attempt that cannot be stored reports it
            await writer.run(owners.register, invocation_id)
