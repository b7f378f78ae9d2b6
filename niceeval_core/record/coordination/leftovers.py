"""What killed invocations leave in the record that is of no more use."""

import json
import sqlite3

import attrs

from niceeval_core.record.coordination import owners


@attrs.frozen(kw_only=True)
class Leftovers:
    """Dead invocations with the number of their locks, and killed runs with their invocation."""

    owners: dict[str, int]
    runs: dict[str, str]

    def __bool__(self) -> bool:
        return bool(self.owners or self.runs)


def find(connection: sqlite3.Connection) -> Leftovers:
    known = dict(connection.execute("SELECT id, 0 FROM owners"))
    known.update(connection.execute("SELECT owner, count(*) FROM locks GROUP BY owner"))
    unfinished = connection.execute("SELECT id, info FROM runs WHERE completion IS NULL").fetchall()
    live = owners.live_owners(connection)
    invocations = {id: _invocation_id(info) for id, info in unfinished}
    return Leftovers(
        owners={owner: locks for owner, locks in known.items() if owner not in live},
        runs={id: owner for id, owner in invocations.items() if owner and owner not in live},
    )


def remove(connection: sqlite3.Connection, listed: Leftovers) -> Leftovers:
    """Remove what was listed and is a leftover still, and return what that was."""
    now = find(connection)
    removed = Leftovers(
        owners={id: locks for id, locks in now.owners.items() if id in listed.owners},
        runs={id: owner for id, owner in now.runs.items() if id in listed.runs},
    )
    for owner in removed.owners:
        owners.remove(connection, owner)
    for id in removed.runs:
        connection.execute("UPDATE runs SET completion='incomplete' WHERE id=?", (id,))
    return removed


def _invocation_id(info: bytes) -> str | None:
    try:
        return str(json.loads(info)["invocationId"])
    except (ValueError, TypeError, KeyError):
        return None  # a damaged run is left as it is
