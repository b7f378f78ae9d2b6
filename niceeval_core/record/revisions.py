"""A record's revision, for those who follow it from outside while anything may happen to it."""

import os
from contextlib import suppress
from pathlib import Path

from niceeval_core.model.identity import digest_of
from niceeval_core.record.coordination.owners import live_owners
from niceeval_core.record.database import FILE_NAME, SUMMARY, snapshot

# Counts alone are the same for another record of the same project, so ids are taken too.
_CONTENTS = (
    "SELECT count(*) FROM attempts",
    "SELECT locator FROM attempts ORDER BY number DESC LIMIT 1",
    "SELECT max(rowid) FROM members",
    "SELECT id, completion, length(info) FROM runs",
    "SELECT * FROM locks",
)


def revision_of(folder: Path) -> str:
    """A digest that changes whenever the record does, or a run that was going dies."""
    if not (folder / FILE_NAME).exists():
        return digest_of(repr(_summaries(folder)))
    with snapshot(folder) as connection:
        contents = [connection.execute(statement).fetchall() for statement in _CONTENTS]
        # A run that is killed changes no row.
        return digest_of(repr([contents, sorted(live_owners(connection))]))


def _summaries(folder: Path) -> list[tuple[str, int]]:
    """The summaries of the exported trees in a folder, each with the time of its last change."""
    found = []
    for at, folders, files in os.walk(folder):
        if SUMMARY in files:
            folders.clear()
            with suppress(OSError):
                found.append((at, Path(at, SUMMARY).stat().st_ctime_ns))
    return sorted(found)
