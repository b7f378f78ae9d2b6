"""Teardowns that are owed. One is recorded before set-up, so that a kill cannot lose it."""

import sqlite3

from niceeval_core.record.coordination.copies import is_fresh_copy
from niceeval_core.record.coordination.owners import live_owners


def owe(connection: sqlite3.Connection, experiment_id: str, owner: str) -> None:
    row = (_id(experiment_id, owner), experiment_id, owner)
    connection.execute("INSERT OR REPLACE INTO duties VALUES (?, ?, ?)", row)


def adopt(connection: sqlite3.Connection, experiment_id: str, owner: str) -> int | None:
    """Make the teardowns of dead owners this one's, and count them.

    None, and no change, while another owner performs those that it adopted: a set-up that
    began now would be undone by that teardown.
    """
    statement = "SELECT id, owner FROM duties WHERE experiment_id=? AND owner!=?"
    rows = connection.execute(statement, (experiment_id, owner)).fetchall()
    live = live_owners(connection) if rows else set()
    if any(other in live and id != _id(experiment_id, other) for id, other in rows):
        return None
    orphans = [(owner, id) for id, other in rows if other not in live]
    connection.executemany("UPDATE duties SET owner=? WHERE id=?", orphans)
    return len(orphans)


def clear(connection: sqlite3.Connection, experiment_id: str, owner: str) -> None:
    statement = "DELETE FROM duties WHERE experiment_id=? AND owner=?"
    connection.execute(statement, (experiment_id, owner))


def orphaned(connection: sqlite3.Connection) -> list[str]:
    """The experiments whose teardown a dead owner owes."""
    statement = "SELECT experiment_id, owner FROM duties"
    rows = [] if is_fresh_copy(connection) else connection.execute(statement).fetchall()
    live = live_owners(connection)
    return sorted({experiment_id for experiment_id, owner in rows if owner not in live})


def _id(experiment_id: str, first_owner: str) -> str:
    return f"{first_owner} {experiment_id}"
