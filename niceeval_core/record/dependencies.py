"""Storing what attempts depend on."""

import json
import sqlite3
from collections.abc import Sequence

import attrs

from niceeval_core.model.identity import Identity, InputLog, Stamp
from niceeval_core.record.database import insert


@attrs.frozen
class StampRows:
    """A `Stamp` as it is stored: the attempt's columns, and the identity and inputs if new."""

    columns: tuple[str, str | None, str | None]
    identity: Identity | None
    new_inputs: Sequence[tuple[InputLog, int, int]]


class StampWriter:
    """Turns stamps into rows. It remembers what is stored, since most attempts add nothing."""

    def __init__(self) -> None:
        self._identities: set[str] = set()
        self._lengths: dict[str, int] = {}

    def rows(self, stamp: Stamp) -> StampRows:
        lengths = [(log, len(log.entries)) for log in stamp.logs if log.entries]
        inputs = json.dumps({log.id: length for log, length in lengths}) if lengths else None
        return StampRows(
            (stamp.identity.digest, stamp.case, inputs),
            None if stamp.identity.digest in self._identities else stamp.identity,
            [(log, at, end) for log, end in lengths if (at := self._lengths.get(log.id, 0)) < end],
        )

    def committed(self, rows: StampRows) -> None:
        self._identities.add(rows.columns[0])
        for log, _start, end in rows.new_inputs:
            self._lengths[log.id] = max(end, self._lengths.get(log.id, 0))


def insert_stamps(connection: sqlite3.Connection, batch: Sequence[StampRows]) -> None:
    identities = {rows.identity.digest: rows.identity.text for rows in batch if rows.identity}
    # Replacing mends a damaged row, which would otherwise make every later attempt stale too.
    insert(connection, "identities", list(identities.items()), verb="OR REPLACE")
    entries = {
        (log.id, position): log.entries[position]
        for rows in batch
        for log, start, end in rows.new_inputs
        for position in range(start, end)
    }
    inputs = [(*place, json.dumps(entry)) for place, entry in entries.items()]
    insert(connection, "inputs", inputs, verb="OR REPLACE")
