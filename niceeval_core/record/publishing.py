"""Writing runs, and attempts with their stamps. An attempt goes in whole, and never changes."""

import functools
import json
import sqlite3
import time
import zlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

import attrs

from niceeval_core.model.attempts import AttemptResult, Evidence, Membership
from niceeval_core.model.identity import REWRITTEN, Identity, InputLog, Stamp
from niceeval_core.model.runs import Completion, RunInfo
from niceeval_core.model.values import Json
from niceeval_core.record.codec import Decoder, Encoder, camel_case, dump
from niceeval_core.record.database import insert, writing
from niceeval_core.record.writer import Writer
from niceeval_core.text.redaction import Redactor

RESULT_COLUMNS = (
    *("locator", "run_id", "experiment_id", "eval_id", "attempt"),
    *("verdict", "started_at", "duration_seconds"),
)
RESULT_KEYS = tuple(map(camel_case, RESULT_COLUMNS))
LogPart: TypeAlias = tuple[InputLog, int, int]
"""A log, with the positions at which its new entries start and end."""


@attrs.frozen
class StampRows:
    """A `Stamp` as it is stored: the attempt's columns, and the identity and inputs if new."""

    columns: tuple[str, str | None, str | None]
    identity: Identity | None
    new_inputs: Sequence[LogPart]


class StampWriter:
    """Turns stamps into rows. It remembers what is stored, since most attempts add nothing."""

    def __init__(self) -> None:
        self._identities: set[str] = set()
        self._lengths: dict[str, int] = {}

    def rows(self, stamp: Stamp) -> StampRows:
        lengths, new = [], []
        for log in stamp.logs:
            # The log of rewritten files is read whole, so it matters even while it is empty.
            if (end := len(log.entries)) or log.id.startswith(REWRITTEN):
                lengths.append((log.id, end))
                if (stored := self._lengths.setdefault(log.id, 0)) < end:
                    new.append((log, stored, end))
        return StampRows(
            (stamp.identity.digest, stamp.case, _inputs_column(*lengths)),
            None if stamp.identity.digest in self._identities else stamp.identity,
            new,
        )

    def rest_of(self, log: InputLog) -> list[LogPart]:
        """What a log has gained since the last stamp that names it, if there is one."""
        end = len(log.entries)
        stored = self._lengths.get(log.id, end)
        return [(log, stored, end)] if stored < end else []

    def committed(self, rows: StampRows) -> None:
        self._identities.add(rows.columns[0])
        self.committed_inputs(rows.new_inputs)

    def committed_inputs(self, parts: Iterable[LogPart]) -> None:
        for log, _start, end in parts:
            self._lengths[log.id] = max(end, self._lengths.get(log.id, 0))


@functools.lru_cache(maxsize=64)
def _inputs_column(*lengths: tuple[str, int]) -> str | None:
    return json.dumps(dict(lengths)) if lengths else None


def insert_stamps(connection: sqlite3.Connection, batch: Sequence[StampRows]) -> None:
    identities = {rows.identity.digest: rows.identity.text for rows in batch if rows.identity}
    # Replacing mends a damaged row, which would otherwise make every later attempt stale too.
    insert(connection, "identities", list(identities.items()), verb="OR REPLACE")
    _insert_inputs(connection, [part for rows in batch for part in rows.new_inputs])


def _insert_inputs(connection: sqlite3.Connection, parts: Iterable[LogPart]) -> None:
    entries = {
        (log.id, position): log.entries[position]
        for log, start, end in parts
        for position in range(start, end)
    }
    inputs = [(*place, json.dumps(entry)) for place, entry in entries.items()]
    insert(connection, "inputs", inputs, verb="OR REPLACE")


@attrs.frozen
class Member:
    """How a run filled a slot that it did not execute, or that it was interrupted in."""

    eval_id: str
    attempt: int
    outcome: Membership
    locator: str | None = None


@attrs.frozen
class EncodedAttempt:
    """An attempt that is ready to insert, so that the writing thread has little left to do."""

    attempt: tuple[object, ...]
    stamp: StampRows | None
    evidence: bytes
    blobs: Mapping[str, bytes]

    @classmethod
    def of(
        cls, result: Json, evidence: Evidence, stamp: StampRows | None, encoder: Encoder
    ) -> "EncodedAttempt":
        stand_ins, document = encoder.stand_ins, encoder.document(evidence)
        body = dump(
            document if encoder.stand_ins == stand_ins else document | {"hasStandIns": True}
        )
        if codes := {each.code for each in evidence.diagnostics if each.level != "info"}:
            # Beside the result, so that a selection can count them without reading evidence.
            result["warnings"] = sorted(codes)
        row = (*result_columns(result), *(stamp.columns if stamp else (None, None, None)))
        return cls(row, stamp, body, encoder.take_blobs())


def result_columns(document: Json) -> list[object]:
    """`RESULT_COLUMNS`, which are taken out of the document, and then the rest of it."""
    columns = [document.pop(key) for key in RESULT_KEYS]
    return [*columns, dump(document) if document else None]


class Publisher:
    """Writes one invocation's runs and attempts to the record, without their secrets."""

    def __init__(self, writer: Writer, redactor: Redactor) -> None:
        self._writer = writer
        self._encoder = Encoder(redactor)
        self._decoder = Decoder()
        self._stamps = StampWriter()

    async def start_run(self, info: RunInfo, retired: Sequence[tuple[str, str]] = ()) -> RunInfo:
        """Returns the run as it is stored, without secrets. `retired` are rows of `retirements`."""
        document = self._encoder.run(info)

        def write(connection: sqlite3.Connection) -> None:
            insert(connection, "runs", [_run_row(info, document, None, None)])
            insert(connection, "retirements", retired, verb="OR IGNORE")

        await self._writer.run(write)
        return attrs.evolve(self._decoder.value(document, RunInfo), eval_ids=info.eval_ids)

    async def update_run(self, info: RunInfo) -> None:
        statement = "UPDATE runs SET info=? WHERE id=?"
        values = (dump(self._encoder.run(info)), info.id)
        await self._writer.run(lambda connection: connection.execute(statement, values).rowcount)

    async def add_members(self, run_id: str, members: Sequence[Member]) -> None:
        if members:
            await self._writer.run(insert_members, run_id, members)

    async def complete_log(self, log: InputLog) -> None:
        if rest := self._stamps.rest_of(log):
            await self._writer.run(_insert_inputs, rest)
            self._stamps.committed_inputs(rest)

    async def finish_run(self, run_id: str, completion: Completion) -> None:
        statement = "UPDATE runs SET completion=?, finished_at=? WHERE id=?"
        values = (completion, time.time(), run_id)
        await self._writer.run(lambda connection: connection.execute(statement, values).rowcount)

    async def publish(
        self,
        result: AttemptResult,
        evidence: Evidence,
        stamp: Stamp,
        files: Mapping[str, bytes] | None = None,
    ) -> AttemptResult:
        """Returns the result as it is stored: that is the one to report.

        `files` are the contents of `evidence.state`. They are not redacted, so must hold no secret.
        """
        details = self._encoder.document(result)
        if result.error or result.unmet or result.skip_reason or result.no_reuse_reason:
            result = self._decoder.value(details, AttemptResult)
        stamped = self._stamps.rows(stamp)
        rows = EncodedAttempt.of(details, evidence, stamped, self._encoder)
        if files:
            rows = attrs.evolve(rows, blobs={**rows.blobs, **files})
        await self._writer.write(insert_attempts, rows)
        self._stamps.committed(stamped)
        return result


def publish_adoptions(
    folder: Path,
    runs: Sequence[tuple[RunInfo, Sequence[tuple[AttemptResult, Stamp]]]],
    redactor: Redactor,
) -> None:
    """Write runs that refer to old attempts under new stamps: all of them, or nothing."""
    encoder, stamps = Encoder(redactor), StampWriter()
    adopt = (
        "INSERT INTO adoptions SELECT number, ?, (SELECT max(number) FROM attempts), ?, ?, ?"
        " FROM attempts WHERE locator=?"
    )
    with writing(folder) as connection:
        for info, adopted in runs:
            insert_run(connection, info, encoder, "complete", time.time())
            members = [Member(r.eval_id, r.attempt, "accepted", r.locator) for r, _stamp in adopted]
            insert_members(connection, info.id, members)
            for result, stamp in adopted:
                rows = stamps.rows(stamp)
                insert_stamps(connection, [rows])
                stamps.committed(rows)
                connection.execute(adopt, (info.id, *rows.columns, result.locator))


def insert_run(
    connection: sqlite3.Connection,
    info: RunInfo,
    encoder: Encoder,
    completion: Completion | None,
    finished_at: float | None,
) -> None:
    insert(connection, "runs", [_run_row(info, encoder.run(info), completion, finished_at)])


def _run_row(info: RunInfo, document: Json, *ending: object) -> tuple[object, ...]:
    return (None, info.id, info.experiment_id, *ending, dump(document), dump(info.eval_ids))


def insert_members(connection: sqlite3.Connection, run_id: str, members: Sequence[Member]) -> None:
    rows = [(run_id, m.eval_id, m.attempt, m.outcome, m.locator) for m in members]
    insert(connection, "members", rows)


def insert_attempts(connection: sqlite3.Connection, batch: list[EncodedAttempt]) -> None:
    (last,) = connection.execute("SELECT coalesce(max(number), 0) FROM attempts").fetchone()
    numbered = list(enumerate(batch, last + 1))
    insert(connection, "attempts", [(number, *rows.attempt) for number, rows in numbered])
    evidence = [(number, zlib.crc32(rows.evidence), rows.evidence) for number, rows in numbered]
    insert(connection, "evidence", evidence, verb="OR REPLACE")
    insert_blobs(connection, {id: data for rows in batch for id, data in rows.blobs.items()})
    insert_stamps(connection, [rows.stamp for rows in batch if rows.stamp])


def insert_blobs(connection: sqlite3.Connection, blobs: Mapping[str, bytes]) -> None:
    connection.executemany("DELETE FROM blobs WHERE digest=? AND data!=?", blobs.items())  # damaged
    insert(connection, "blobs", list(blobs.items()), verb="OR IGNORE")
