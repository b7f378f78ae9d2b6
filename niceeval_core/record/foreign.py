"""The writer with which another harness publishes its runs into a record."""

import contextlib
import math
import sqlite3
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, get_args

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
from niceeval_core.record.database import explained, transaction
from niceeval_core.record.locators import new_id, new_locator
from niceeval_core.record.publishing import (
    EncodedAttempt,
    insert_attempts,
    insert_run,
)
from niceeval_core.record.reader import Reader
from niceeval_core.text.redaction import Redactor

Time = float | str | datetime


def _seconds(name: str, value: Time) -> float:
    try:
        seconds = seconds_of(value) if isinstance(value, str | datetime) else float(value)
        datetime.fromtimestamp(seconds)
    except (ValueError, TypeError, OverflowError):
        message = _("{name} must be a datetime, an ISO 8601 string or Unix seconds, not {value!r}")
        raise ValueError(message.format(name=name, value=value)) from None
    return seconds


def _check(eval_id: str, attempt: int, verdict: Verdict, numbers: Sequence[float | None]) -> None:
    if verdict not in get_args(Verdict):
        message = _("verdict must be one of {choices}, not {value!r}")
        raise ValueError(message.format(choices=", ".join(get_args(Verdict)), value=verdict))
    if not isinstance(eval_id, str) or type(attempt) is not int or attempt < 0:
        raise ValueError(_("eval_id must be text, and attempt a whole number from 0"))
    if not all(math.isfinite(number or 0) for number in numbers):
        raise ValueError(_("a number is not finite"))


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
        """Start a run. `known_eval_ids` are those of a full one, so that a part is noticed."""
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
        """Store one attempt, and return its locator. `started_at` defaults to the run's."""
        _check(eval_id, attempt, verdict, numbers=(duration_seconds, score, cost_usd))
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
