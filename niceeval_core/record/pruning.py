"""Taking attempts out of the record, with all that only they refer to."""

import json
import re
import sqlite3
from collections.abc import Collection
from contextlib import closing
from pathlib import Path

from niceeval_core.i18n import _
from niceeval_core.record import database
from niceeval_core.record.coordination.owners import live_owners
from niceeval_core.record.database import RecordError
from niceeval_core.record.reader import Reader

# About what the other columns of a row and its index entries take.
_ROW_BYTES = 150
_DIGEST = re.compile(rb'"([0-9a-f]{64})"')
_LISTED = "(SELECT value FROM json_each(:listed))"
_NUMBERS = f"(SELECT number FROM attempts WHERE locator IN {_LISTED})"
_DOCUMENTS = """
SELECT locator, CAST(coalesce(details, '') AS BLOB), CAST(coalesce(body, '') AS BLOB)
FROM attempts LEFT JOIN evidence ON evidence.attempt=number
"""
_STAMPS = """(
SELECT locator, identity, inputs FROM attempts UNION ALL
SELECT locator, a.identity, a.inputs FROM adoptions a JOIN attempts ON number=a.attempt
)"""
# A log that is named with the length 0 is referred to like any other.
_LOGS = f"SELECT key FROM {_STAMPS}, json_each(inputs) WHERE json_valid(inputs) AND locator"
_IDENTITIES = f"SELECT identity FROM {_STAMPS} WHERE locator"
_ONLY_THEIR_LOGS = f"({_LOGS} IN {_LISTED} EXCEPT {_LOGS} NOT IN {_LISTED})"
_ONLY_THEIR_IDENTITIES = f"({_IDENTITIES} IN {_LISTED} EXCEPT {_IDENTITIES} NOT IN {_LISTED})"
# What goes with the listed locators, and the column that holds most of it. Attempts go last.
_THEIR_ROWS = {
    f"inputs WHERE log IN {_ONLY_THEIR_LOGS}": "entry",
    f"identities WHERE digest IN {_ONLY_THEIR_IDENTITIES}": "body",
    f"evidence WHERE attempt IN {_NUMBERS}": "body",
    f"adoptions WHERE attempt IN {_NUMBERS}": "inputs",
    f"members WHERE locator IN {_LISTED}": "eval_id",
    f"attempts WHERE locator IN {_LISTED}": "details",
}
_LISTED_BLOBS = f"blobs WHERE digest IN {_LISTED}"
# Each run that has a listed attempt, and whether it has no other.
_TOUCHED_RUNS = f"""
SELECT run_id, min(locator IN {_LISTED}) FROM (
    SELECT run_id, locator FROM attempts UNION ALL
    SELECT run_id, locator FROM members WHERE locator IS NOT NULL UNION ALL
    SELECT a.run_id, locator FROM adoptions a JOIN attempts ON number=a.attempt
) GROUP BY run_id HAVING max(locator IN {_LISTED})"""


class Pruning:
    """The removal of some attempts, worked out from one `revision` of the record.

    `emptied_runs` have no other attempt, and go too. `thinned_runs` stay, as incomplete ones.
    """

    def __init__(self, folder: Path, revision: str, locators: Collection[str]) -> None:
        self.folder, self._revision = folder, revision
        self._locators = _listed(locators)
        with database.snapshot(self.folder) as connection:
            loses_all = dict(connection.execute(_TOUCHED_RUNS, self._locators))
            self._blobs = _listed(_only_their_blobs(connection, set(locators)) if locators else ())
        self.emptied_runs = {id for id in loses_all if loses_all[id]}
        self.thinned_runs = loses_all.keys() - self.emptied_runs

    def expected_bytes(self) -> int:
        with database.snapshot(self.folder) as connection:

            def size(rows: str, column: str, listed: dict[str, str]) -> int:
                statement = f"SELECT total(length({column})) + count(*) * {_ROW_BYTES} FROM {rows}"
                return int(connection.execute(statement, listed).fetchone()[0])

            own = sum(size(rows, column, self._locators) for rows, column in _THEIR_ROWS.items())
            return own + size(_LISTED_BLOBS, "data", self._blobs)

    def carry_out(self) -> int:
        """Remove all of it or nothing, shrink the file, and return the bytes that this freed."""
        before = _size_of(self.folder)
        if not before:
            return 0
        with (
            database.explained(self.folder),
            closing(database.open_for_writing(self.folder)) as connection,
        ):
            with database.transaction(connection), Reader(self.folder) as reader:
                # A run remembers what is stored, and would refer to what had gone.
                if live_owners(connection) or reader.revision() != self._revision:
                    raise RecordError(
                        where=self.folder,
                        cause=_("a run is using the record, or has just changed it"),
                        fix=_("clean again when it has ended; nothing was removed"),
                        code="record-in-use",
                    )
                self._delete(connection)
            # Even with nothing to delete, since the last clean may have been killed at this point.
            connection.execute("VACUUM")
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        return max(0, before - _size_of(self.folder))

    def _delete(self, connection: sqlite3.Connection) -> None:
        for rows in _THEIR_ROWS:
            connection.execute(f"DELETE FROM {rows}", self._locators)
        connection.execute(f"DELETE FROM {_LISTED_BLOBS}", self._blobs)
        emptied, thinned = _listed(self.emptied_runs), _listed(self.thinned_runs)
        connection.execute(f"DELETE FROM runs WHERE id IN {_LISTED}", emptied)
        connection.execute(f"DELETE FROM members WHERE run_id IN {_LISTED}", emptied)
        # What is left of a run may be only its passes, so reading it must bring a warning.
        mark = "UPDATE runs SET completion='incomplete' WHERE completion='complete' AND id IN"
        connection.execute(f"{mark} {_LISTED}", thinned)


def _listed(names: Collection[str]) -> dict[str, str]:
    """The parameter of a statement that has `_LISTED`."""
    return {"listed": json.dumps(list(names))}


def _only_their_blobs(connection: sqlite3.Connection, locators: Collection[str]) -> list[str]:
    theirs: set[bytes] = set()
    others: set[bytes] = set()
    for locator, details, evidence in connection.execute(_DOCUMENTS):
        (theirs if locator in locators else others).update(_DIGEST.findall(details + evidence))
    return [digest.decode() for digest in theirs - others]


def _size_of(folder: Path) -> int:
    files = (folder / f"{database.FILE_NAME}{suffix}" for suffix in ("", "-wal"))
    return sum(file.stat().st_size for file in files if file.exists())
