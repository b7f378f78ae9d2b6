"""Results from elsewhere: importing another record, and the writer for other harnesses."""

import contextlib
import math
import sqlite3
import threading
import time
import zlib
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, get_args

import attrs

from niceeval_core.i18n import _
from niceeval_core.model.attempts import AttemptResult, Evidence
from niceeval_core.model.checks import Check, Verdict
from niceeval_core.model.durations import seconds_of
from niceeval_core.model.events import Event, Message
from niceeval_core.model.failures import ErrorInfo
from niceeval_core.model.runs import RunInfo
from niceeval_core.model.turns import Exchange, Request
from niceeval_core.model.usage import UNKNOWN_USAGE, Cost, Usage
from niceeval_core.record.codec import Encoder, dump
from niceeval_core.record.database import explained, insert, transaction, writing
from niceeval_core.record.locators import new_id, new_locator
from niceeval_core.record.publishing import (
    RESULT_COLUMNS,
    EncodedAttempt,
    insert_attempts,
    insert_blobs,
    insert_run,
)
from niceeval_core.record.reader import Reader
from niceeval_core.record.tree.evidence import LEFT_OUT
from niceeval_core.text.redaction import Redactor

Time = float | str | datetime
_ATTEMPT = ", ".join((*RESULT_COLUMNS, "details", "identity", "case_digest", "inputs"))
_STORED = """
SELECT number, (SELECT instr(CAST(body AS TEXT), ?) FROM evidence WHERE evidence.attempt=number)
FROM attempts WHERE locator=?
"""
# The values are a locator, the run that adopted it, and the stamp.
_ADOPT = """
INSERT INTO adoptions SELECT number, column2, (SELECT max(number) FROM attempts),
    column3, column4, column5
FROM (VALUES (?, ?, ?, ?, ?)) CROSS JOIN attempts ON locator=column1
WHERE number NOT IN (SELECT attempt FROM adoptions WHERE run_id=column2)
"""


def _seconds(name: str, value: Time) -> float:
    try:
        seconds = seconds_of(value) if isinstance(value, str | datetime) else float(value)
        datetime.fromtimestamp(seconds)
    except (ValueError, TypeError, OverflowError):
        message = _("{name} must be a datetime, an ISO 8601 string or Unix seconds, not {value!r}")
        raise ValueError(message.format(name=name, value=value)) from None
    return seconds


class RecordWriter:
    """Publishes another harness's runs into a record. Threads may share it.

    Each attempt is committed when written. The runs are complete if the block raises nothing.
    """

    def __init__(self, reader: Reader, producer: str) -> None:
        self._reader, self._producer, self._id = reader, producer, new_id()
        self._encoder = Encoder(Redactor())
        self._lock = threading.Lock()
        self._runs: list[RunWriter] = []

    def __enter__(self) -> "RecordWriter":
        self._connection = self._reader.open_for_writing()
        return self

    def __exit__(self, kind: object, *_exception: object) -> None:
        statement = "UPDATE runs SET completion=?, finished_at=?, eval_ids=? WHERE id=?"
        ending = ("incomplete" if kind else "complete", time.time())
        with contextlib.closing(self._connection), self._writing() as connection:
            for run in self._runs:
                eval_ids = list(dict.fromkeys(id for id, _attempt in run._slots))
                connection.execute(statement, (*ending, dump(eval_ids), run.id))

    def run(
        self,
        *,
        experiment_id: str,
        agent: str,
        started_at: Time,
        model: str | None = None,
        known_eval_ids: Sequence[str] = (),
        flags: Mapping[str, Any] | None = None,
        labels: Mapping[str, Any] | None = None,
    ) -> "RunWriter":
        """`known_eval_ids` are all that a full run would have, so that a partial one is noticed."""
        info = RunInfo(
            id=new_id(),
            invocation_id=self._id,
            experiment_id=experiment_id,
            started_at=_seconds("started_at", started_at),
            agent=agent,
            eval_ids=(),
            model=model,
            flags=flags or {},
            labels=labels or {},
            producer=self._producer,
            other_eval_ids=tuple(known_eval_ids),
        )
        with self._writing() as connection:
            insert_run(connection, info, self._encoder, None, None)
            self._runs.append(run := RunWriter(self, info))
        return run

    @contextlib.contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        with self._lock, explained(self._reader.folder), transaction(self._connection):
            yield self._connection


class RunWriter:
    """Publishes the attempts of one run of a `RecordWriter`."""

    def __init__(self, writer: RecordWriter, info: RunInfo) -> None:
        self.id = info.id
        self._writer, self._info = writer, info
        self._slots: dict[tuple[str, int], None] = {}

    def write_attempt(
        self,
        *,
        eval_id: str,
        verdict: Verdict,
        attempt: int = 0,
        started_at: Time | None = None,
        duration_seconds: float = 0.0,
        score: float | None = None,
        usage: Usage = UNKNOWN_USAGE,
        cost_usd: float | None = None,
        error: str | None = None,
        checks: Sequence[Check] = (),
        prompt: str = "",
        events: Sequence[Event] = (),
    ) -> str:
        """Returns its locator. `started_at` defaults to the run's."""
        if verdict not in get_args(Verdict):
            message = _("verdict must be one of {choices}, not {value!r}")
            raise ValueError(message.format(choices=", ".join(get_args(Verdict)), value=verdict))
        if not isinstance(eval_id, str) or type(attempt) is not int or attempt < 0:
            raise ValueError(_("eval_id must be text, and attempt a whole number from 0"))
        if not math.isfinite(duration_seconds + (score or 0) + (cost_usd or 0)):
            raise ValueError(_("a number is not finite"))
        replies = [e.text for e in events if isinstance(e, Message) and e.role == "assistant"]
        turn = Exchange(
            request=Request(prompt=prompt), message="".join(replies[-1:]), events=tuple(events)
        )
        evidence = Evidence(checks=tuple(checks), exchanges=(turn,) if prompt or events else ())
        writer, info = self._writer, self._info
        with writer._writing() as connection:
            if (eval_id, attempt) in self._slots:
                message = _("this run has attempt {attempt} of {eval_id} already")
                raise ValueError(message.format(attempt=attempt, eval_id=eval_id))
            result = AttemptResult(
                locator=new_locator(),
                run_id=info.id,
                experiment_id=info.experiment_id,
                eval_id=eval_id,
                attempt=attempt,
                verdict=verdict,
                started_at=_seconds("started_at", started_at or info.started_at),
                duration_seconds=duration_seconds,
                score=score,
                usage=usage,
                cost=Cost(usd=cost_usd),
                error=ErrorInfo(code="error", phase="eval.run", message=error) if error else None,
                unmet=tuple(check for check in checks if check.decides and not check)[:3],
            )
            details = writer._encoder.document(result)
            insert_attempts(
                connection, [EncodedAttempt.of(details, evidence, None, writer._encoder)]
            )
            self._slots[eval_id, attempt] = None
        return result.locator


@attrs.define
class Imported:
    """What an import did: its runs, and how many attempts were added or were there already."""

    run_ids: list[str] = attrs.field(factory=list)
    added: int = 0
    present: int = 0


def import_results(source: Reader, folder: Path) -> Imported:
    """Add another record's results to this one: all or nothing. Doing so again adds nothing.

    An attempt whose evidence is damaged is left out, with a reader's warning.
    """
    done, encoder = Imported(), Encoder(Redactor())
    with writing(folder) as target:
        for row in source.query(f"SELECT {_ATTEMPT} FROM attempts ORDER BY number"):
            stored = target.execute(_STORED, (f'"code":"{LEFT_OUT}"', row[0])).fetchone()
            done.present += stored is not None
            # A fuller export may fill in what an earlier one left out.
            if (stored is None or stored[1]) and (evidence := source.evidence(row[0])):
                if stored and any(each.code == LEFT_OUT for each in evidence.diagnostics):
                    continue
                if stored is None:
                    insert(target, "attempts", [(None, *row)])
                    done.added += 1
                number = (stored or target.execute("SELECT last_insert_rowid()").fetchone())[0]
                body = dump(encoder.document(evidence))
                insert(target, "evidence", [(number, zlib.crc32(body), body)], verb="OR REPLACE")
                insert_blobs(target, encoder.take_blobs())
        for table in ("identities", "inputs"):
            insert(target, table, source.query(f"SELECT * FROM {table}"), verb="OR IGNORE")
        adoptions = source.query(
            "SELECT locator, a.run_id, a.identity, a.case_digest, a.inputs"
            " FROM adoptions a JOIN attempts ON number=a.attempt"
        )
        target.executemany(_ADOPT, adoptions)
        insert(target, "retirements", source.retirements(), verb="OR IGNORE")
        done.run_ids = [id for id in reversed(source.run_ids()) if _add_run(source, target, id)]
    return done


def _add_run(source: Reader, target: sqlite3.Connection, id: str) -> bool:
    if source.run(id) is None:
        return False
    (run,) = source.query("SELECT * FROM runs WHERE id=?", id)
    known = target.execute("SELECT completion FROM runs WHERE id=?", (id,)).fetchone()
    # A run that was still going when it was first imported may have ended since.
    if known is None or known[0] is None:
        insert(target, "runs", [(None, *run[1:])], verb="OR REPLACE")
        listed = set(target.execute("SELECT * FROM members WHERE run_id=?", (id,)))
        members = source.query("SELECT * FROM members WHERE run_id=?", id)
        insert(target, "members", [each for each in members if each not in listed])
    return True
