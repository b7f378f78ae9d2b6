"""Telling a copy of a record from its original, whose owners and sandboxes it still lists."""

import json
import os
import sqlite3
from contextlib import suppress

from niceeval_core.usercode.reads import untracked_reads

_THE_ORIGINALS = ("owners", "locks", "leases", "duties", "sandboxes")


def is_fresh_copy(connection: sqlite3.Connection) -> bool:
    """Whether the file in which the last invocation ran is another one, and still in its place.

    A record that was moved or restored is no copy: nobody else would clean up after its runs.
    """
    for (text,) in connection.execute("SELECT value FROM meta WHERE key='file'").fetchall():
        with suppress(OSError, ValueError, TypeError), untracked_reads():
            path, inode = json.loads(text)
            return os.stat(path).st_ino == inode and not os.path.samefile(path, _path(connection))
    return False


def settle(connection: sqlite3.Connection) -> None:
    """Make this file the one that invocations run in. A copy drops what is its original's."""
    if is_fresh_copy(connection):
        for table in _THE_ORIGINALS:
            connection.execute(f"DELETE FROM {table}")
    path = _path(connection)
    with suppress(OSError), untracked_reads():  # it has been moved since it was opened
        place = json.dumps([path, os.stat(path).st_ino])
        connection.execute("INSERT OR REPLACE INTO meta VALUES ('file', ?)", (place,))


def _path(connection: sqlite3.Connection) -> str:
    # As bytes, since a path need not be UTF-8.
    statement = "SELECT CAST(file AS BLOB) FROM pragma_database_list WHERE name='main'"
    return os.fsdecode(connection.execute(statement).fetchone()[0])
