"""Reading the record. What is damaged spoils only itself, and leaves a warning."""

import contextlib
import functools
import hashlib
import itertools
import json
import operator
import re
import sqlite3
import time
import weakref
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from sqlite3 import DatabaseError
from typing import Any, NamedTuple, Self, TypeAlias

import attrs
from cattrs.errors import CattrsError

from niceeval_core.i18n import _
from niceeval_core.model.attempts import AttemptResult, Evidence
from niceeval_core.model.checks import Verdict
from niceeval_core.model.errors import ConfigError
from niceeval_core.model.failures import Diagnostic
from niceeval_core.model.identity import Identity, Input
from niceeval_core.model.runs import Completion, RunInfo, RunState, SkippedRun
from niceeval_core.record.codec import Decoder
from niceeval_core.record.coordination.locks import held_by_others
from niceeval_core.record.coordination.owners import state_of_unfinished
from niceeval_core.record.database import explained, open_for_reading, open_for_writing
from niceeval_core.record.locators import parse_locator
from niceeval_core.record.publishing import RESULT_COLUMNS, RESULT_KEYS, Member

_COLUMNS = operator.attrgetter(*RESULT_COLUMNS)
_WARNINGS = re.compile(rb'"warnings":(\[.*\])}$')
SIGNS_OF_DAMAGE = (ValueError, TypeError, LookupError, AttributeError, CattrsError, DatabaseError)


class Row(NamedTuple):
    """One row of the table of attempts, or of the adoptions that `accept` makes.

    `identity`, `case` and `inputs` are the attempt's own, or those that the run `adopted_by` gave
    it. `stamped_at` orders a slot's rows by age, also among those of other machines. `details` is
    the rest of the result, as JSON. One that `is_retired` was to be replaced by `--rerun all`.
    """

    stamped_at: float
    number: int
    locator: str
    run_id: str
    experiment_id: str
    eval_id: str
    attempt: int
    verdict: Verdict
    started_at: float
    duration_seconds: float
    details: bytes | None
    score: float | None
    cost_usd: float | None
    cost_is_partial: bool | None
    cost_source: str | None
    agent_seconds: float | None
    identity: str | None
    case: str | None
    inputs: str | None
    adopted_by: str | None
    is_retired: bool

    @property
    def stamped_by(self) -> str:
        return self.adopted_by or self.run_id

    @property
    def is_regraded(self) -> bool:
        return self.has(b'"regraded":{')

    @property
    def is_linked(self) -> bool:
        """Whether it ran as a link of a chain."""
        return self.has(b'"link":{')

    @property
    def warnings(self) -> Sequence[str]:
        """The codes of the attempt's warnings. A result of format 1 has them only as evidence."""
        found = _WARNINGS.search(self.details or b"")
        return _codes_in(found[1]) if found else ()

    def has(self, key: bytes) -> bool:
        """Whether `details` has this quoted key, without the cost of reading them."""
        # Inside a JSON string the quotes would be escaped, so only the key itself matches.
        # `in` takes twice as long as `find`, since for bytes it first tries the key as a number.
        return self.details is not None and self.details.find(key) >= 0


@functools.lru_cache(maxsize=256)
def _codes_in(text: bytes) -> Sequence[str]:
    try:
        return tuple(map(str, json.loads(text)))
    except ValueError:  # Reading the damaged result is what warns of it.
        return ()


BySlot: TypeAlias = dict[str, dict[int, list[Row]]]


def by_slot(rows: Iterable[Row]) -> BySlot:
    """The rows by eval and attempt number, newest first."""
    now = time.time()

    def recency(row: Row) -> tuple[float, int]:
        # If the clock has been set back, a retired result would hide its replacement.
        return 0 if row.is_retired and row.stamped_at > now else row.stamped_at, row.number

    evals: BySlot = {}
    repeated = []
    for row in rows:
        slot = evals.setdefault(row.eval_id, {}).setdefault(row.attempt, [])
        slot.append(row)
        if len(slot) == 2:
            repeated.append(slot)
    for slot in repeated:
        slot.sort(key=recency, reverse=True)
    return evals


_DETAILS = "CAST(details AS TEXT)"
_IS_WHOLE = f"""(
    verdict IN ('passed', 'failed', 'errored', 'skipped')
    AND typeof(attempts.attempt) = 'integer'
    AND typeof(started_at) = 'real' AND typeof(duration_seconds) = 'real'
    AND (details IS NULL OR json_valid({_DETAILS}))
)"""
_RESULT = f"""
    locator, attempts.run_id, attempts.experiment_id, eval_id, attempts.attempt, verdict,
    started_at, duration_seconds, details, json_extract({_DETAILS}, '$.score'),
    json_extract({_DETAILS}, '$.cost.usd'), json_extract({_DETAILS}, '$.cost.partial'),
    json_extract({_DETAILS}, '$.cost.source'), json_extract({_DETAILS}, '$.agentSeconds')
"""
# The index gives each eval's rows together. They then lie together in memory, and on a large record
# every later pass over them is quicker than if the table were read in the order of the disk.
_SELECT_OWN = f"""
SELECT started_at, number, {_RESULT}, identity, case_digest, inputs, NULL, FALSE
FROM attempts WHERE {_IS_WHOLE} AND {{where}}
"""
_SELECT_ADOPTED = f"""
SELECT coalesce((SELECT finished_at FROM runs WHERE id=adoptions.run_id), started_at),
    newest_attempt, {_RESULT},
    adoptions.identity, adoptions.case_digest, adoptions.inputs, adoptions.run_id, FALSE
FROM adoptions CROSS JOIN attempts ON number=adoptions.attempt WHERE {_IS_WHOLE} AND {{where}}
"""
_SELECT_DAMAGED = f"SELECT locator FROM attempts WHERE NOT {_IS_WHOLE} AND {{where}}"


@attrs.frozen(kw_only=True)
class StoredRun:
    """A run as the record has it: how it started, and how it ended.

    `completion` is None while the run goes on, and for ever if it was killed.
    """

    info: RunInfo
    completion: Completion | None
    finished_at: float | None
    state: RunState
    running_evals: tuple[str, ...] = ()


class Reader:
    """A read-only connection to a record. `warnings` and `skipped` grow as it meets damage."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.warnings: list[Diagnostic] = []
        self.skipped: list[SkippedRun] = []
        self._decoder = Decoder(self._blob)
        self._histories: dict[str, tuple[str, BySlot]] = {}
        self._connect()

    def _connect(self) -> None:
        self._connection = open_for_reading(self.folder)
        # A notebook opens a record and never closes it.
        self._close = weakref.finalize(self, self._connection.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self._close()

    def open_for_writing(self) -> sqlite3.Connection:
        """If that creates the record, this reads the new one from then on."""
        connection = open_for_writing(self.folder)
        self._close()
        self._connect()
        return connection

    def query(self, statement: str, *values: object) -> list[Any]:
        with explained(self.folder):
            return self._connection.execute(statement, values).fetchall()

    def experiment_ids(self) -> list[str]:
        return [id for (id,) in self.query("SELECT DISTINCT experiment_id FROM runs ORDER BY 1")]

    def eval_ids(self, experiment_id: str) -> set[str]:
        """The evals that have an attempt, here or where a run was imported from."""
        statement = """
            SELECT eval_id FROM attempts WHERE experiment_id=? UNION
            SELECT value FROM runs, json_each(CAST(info AS TEXT), '$.otherEvalIds')
            WHERE experiment_id=? AND json_valid(CAST(info AS TEXT))
        """
        return {id for (id,) in self.query(statement, experiment_id, experiment_id)}

    def run_ids(self, experiment_id: str | None = None) -> list[str]:
        """The runs, latest start first: an imported one may be older than those before it."""
        statement = (
            "SELECT id FROM (SELECT *, CAST(info AS TEXT) AS text FROM runs)"
            " WHERE experiment_id=coalesce(?, experiment_id) ORDER BY"
            " CASE WHEN json_valid(text) THEN json_extract(text, '$.startedAt') ELSE 1e99 END DESC,"
            " number DESC"
        )
        return [id for (id,) in self.query(statement, experiment_id)]

    def run(self, id: str) -> StoredRun | None:
        statement = "SELECT info, eval_ids, completion, finished_at FROM runs WHERE id=?"
        for info, eval_ids, completion, finished_at in self.query(statement, id):
            try:
                described = self._decoder.value(json.loads(info), RunInfo)
                described = attrs.evolve(described, eval_ids=tuple(json.loads(eval_ids)))
                if completion is None:
                    return self._unfinished(described)
                return StoredRun(
                    info=described, completion=completion, finished_at=finished_at, state=completion
                )
            except SIGNS_OF_DAMAGE as error:
                self.warn("damaged-run", id, error)
                if all(each.where != id for each in self.skipped):
                    self.skipped.append(SkippedRun(where=id, reason="malformed", detail=str(error)))
        return None

    def _unfinished(self, info: RunInfo) -> StoredRun:
        with explained(self.folder):
            state = state_of_unfinished(self._connection, info.invocation_id)
            locks = held_by_others(self._connection) if state == "going" else []
        # Asked again, since a run that has ended meanwhile has no live owner either.
        ended = self.query("SELECT completion, finished_at FROM runs WHERE id=?", info.id)
        completion, finished_at = ended[0] if ended else (None, None)
        running = [eval_id for id, eval_id in locks if id == info.experiment_id]
        return StoredRun(
            info=info,
            completion=completion,
            finished_at=finished_at,
            state=completion or state,
            running_evals=() if completion else tuple(running),
        )

    def members(self, run_id: str) -> list[Member]:
        statement = "SELECT eval_id, attempt, outcome, locator FROM members WHERE run_id=?"
        return [Member(*row) for row in self.query(statement, run_id)]

    def rows(self, experiment_id: str, eval_id: str | None = None) -> list[Row]:
        """Every attempt and every adoption of one, in no order."""
        if eval_id is None:
            return self._rows("experiment_id=?", experiment_id)
        return self._rows("experiment_id=? AND eval_id=?", experiment_id, eval_id)

    def history(self, experiment_id: str) -> BySlot:
        """The rows by eval and attempt number, newest first. Read once, for all of its runs."""
        revision = self.revision()
        if self._histories.get(experiment_id, ("",))[0] != revision:
            self._histories[experiment_id] = (revision, by_slot(self.rows(experiment_id)))
        return self._histories[experiment_id][1]

    def row(self, locator: str) -> Row:
        locator = parse_locator(locator)
        for row in self._rows("locator=?", locator):
            if self.result(row):
                return row
        is_there = self.query("SELECT 1 FROM attempts WHERE locator=?", locator)
        cause = (
            _("the attempt {locator} is damaged") if is_there else _("it has no attempt {locator}")
        )
        raise ConfigError(
            where=self.folder,
            cause=cause.format(locator=locator),
            fix=_("`niceeval show` lists the attempts; `--record DIR` names another record"),
            code="locator-not-found",
        )

    def _rows(self, where: str, *values: str) -> list[Row]:
        found = self.query(_SELECT_OWN.format(where=where), *values)
        if len(found) != self.query(f"SELECT count(*) FROM attempts WHERE {where}", *values)[0][0]:
            for (locator,) in self.query(_SELECT_DAMAGED.format(where=where), *values):
                self.warn("damaged-attempt", locator, ValueError(_("its result is unreadable")))
        found += self.query(_SELECT_ADOPTED.format(where=where), *values)
        rows = list(map(Row._make, found))
        if retired := set(self.retirements(where, *values)):
            return [
                row._replace(is_retired=(row.locator, row.stamped_by) in retired) for row in rows
            ]
        return rows

    def retirements(self, where: str = "TRUE", *values: str) -> list[tuple[str, str]]:
        """The locator and stamping run of each retired result. Format 1 has no such table."""
        if not self.query("SELECT 1 FROM sqlite_master WHERE name='retirements'"):
            return []
        # CROSS JOIN has SQLite start from the few retirements, and not from all the attempts.
        joined = "retirements CROSS JOIN attempts USING (locator)"
        return self.query(f"SELECT locator, stamped_by FROM {joined} WHERE {where}", *values)

    def newest_attempt(self) -> int:
        number: int = self.query("SELECT coalesce(max(number), 0) FROM attempts")[0][0]
        return number

    def identity(self, digest: str | None) -> Identity | None:
        for (body,) in self.query("SELECT body FROM identities WHERE digest=?", digest):
            with contextlib.suppress(*SIGNS_OF_DAMAGE):
                found = self._decoder.value(json.loads(body), Identity)
                return found if found.digest == digest else None
        return None

    def revision(self) -> str:
        statement = (
            "SELECT (SELECT max(number) FROM attempts), (SELECT max(rowid) FROM members),"
            " count(*), count(completion) FROM runs"
        )
        return "-".join(map(str, self.query(statement)[0]))

    def inputs(self, log: str) -> list[Input]:
        """The entries of a log of inputs, up to any damage."""
        entries: list[Input] = []
        rows = self.query("SELECT position, entry FROM inputs WHERE log=? ORDER BY 1", log)
        with contextlib.suppress(*SIGNS_OF_DAMAGE):
            for position, entry in rows:
                kind, path, detail, digest = json.loads(entry)
                if position != len(entries):
                    break
                entries.append(Input(kind, path, tuple(detail), digest))
        return entries

    def runs_since_complete(self, experiment_id: str) -> set[str]:
        statement = "SELECT id FROM runs WHERE experiment_id=? AND completion='complete'"
        complete = {id for (id,) in self.query(statement, experiment_id)}
        return set(itertools.takewhile(lambda id: id not in complete, self.run_ids(experiment_id)))

    def locked(self) -> set[tuple[str, str]]:
        with explained(self.folder):
            return set(held_by_others(self._connection))

    def is_intact(self, locator: str) -> bool:
        return self._evidence_text(locator) is not None

    def find(self, locator: str) -> AttemptResult:
        result = self.result(self.row(locator))
        assert result is not None
        return result

    def evidence(self, locator: str) -> Evidence | None:
        try:
            text = self._evidence_text(locator)
            return None if text is None else self._decoder.value(json.loads(text), Evidence)
        except SIGNS_OF_DAMAGE as error:
            self.warn("damaged-attempt", locator, error)
            return None

    def _evidence_text(self, locator: str) -> bytes | None:
        statement = (
            "SELECT checksum, body FROM evidence"
            " WHERE attempt=(SELECT number FROM attempts WHERE locator=?)"
        )
        try:
            checksum, body = self._connection.execute(statement, (locator,)).fetchone() or (-1, b"")
            if zlib.crc32(body) != checksum:
                raise ValueError(_("its checksum does not match"))
            return bytes(body)
        except SIGNS_OF_DAMAGE as error:
            self.warn("damaged-attempt", locator, error)
            return None

    def result(self, row: Row) -> AttemptResult | None:
        try:
            document = dict(zip(RESULT_KEYS, _COLUMNS(row), strict=True))
            if row.details is not None:
                document |= json.loads(row.details)
            return self._decoder.value(document, AttemptResult)
        except SIGNS_OF_DAMAGE as error:
            self.warn("damaged-attempt", row.locator, error)
            return None

    def blob(self, digest: str) -> bytes | None:
        """A stored file's content, or None if it is missing or damaged."""
        with contextlib.suppress(*SIGNS_OF_DAMAGE):
            statement = "SELECT data FROM blobs WHERE digest=?"
            data: bytes = (self._connection.execute(statement, (digest,)).fetchone() or [b""])[0]
            if hashlib.sha256(data).hexdigest() == digest:
                return data
        return None

    def _blob(self, digest: str) -> bytes:
        """Many attempts may share a file, so a damaged one spoils none of them."""
        if (data := self.blob(digest)) is None:
            error = ValueError(_("its checksum does not match"))
            self.warn("damaged-file", _("a stored file"), error)
            return b"[damaged in the record]\n"
        return data

    def warn(self, code: str, name: str, error: Exception) -> None:
        message = _("{name} is damaged in the record and is left out: {error}")
        warning = Diagnostic(code=code, message=message.format(name=name, error=error))
        if warning not in self.warnings:
            self.warnings.append(warning)
