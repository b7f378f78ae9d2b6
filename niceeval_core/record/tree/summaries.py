"""Checking the summary of an exported tree, and loading it into the tables of a record."""

import json
import sqlite3
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Annotated, Any, get_args

import attrs
import pydantic
from pydantic import AfterValidator, Field
from pydantic.alias_generators import to_camel

from niceeval_core.i18n import N_, _
from niceeval_core.model.attempts import AttemptResult
from niceeval_core.model.checks import Verdict
from niceeval_core.model.durations import seconds_of
from niceeval_core.model.identity import digest_of
from niceeval_core.model.runs import MOST_ATTEMPTS, Completion, RunInfo
from niceeval_core.record.codec import Decoder, Encoder
from niceeval_core.record.database import insert
from niceeval_core.record.locators import locator_for, parse_locator
from niceeval_core.record.publishing import Member, insert_members, insert_run, result_columns
from niceeval_core.text.redaction import Redactor

Entry = Mapping[str, Any]
_STAMP = ("identity", "case", "inputs")
_Time = Annotated[str, AfterValidator(lambda text: text and seconds_of(text))]
_NUMBER = N_("a finite number, without quotes")


def _token_counts(usage: object) -> object:
    if not isinstance(usage, dict):
        return usage
    return {key: count for key, count in usage.items() if key.endswith("Tokens")}


_Usage = Annotated[dict[str, float | None], pydantic.BeforeValidator(_token_counts)]


class _Rules(pydantic.BaseModel, strict=True, allow_inf_nan=False, alias_generator=to_camel):
    """What an entry that another harness or a person wrote must hold, and how to say so."""

    id: str = Field(description=N_("text"))
    outcome: Verdict = Field(description=" | ".join(get_args(Verdict)))
    experiment_id: str | None = Field(None, description=N_("text"))
    attempt: int | None = Field(None, ge=0, description=N_("a whole number from 0"))
    started_at: _Time | None = Field(None, description=N_("a time such as 2026-07-01T08:00:00Z"))
    duration_ms: float | None = Field(None, description=_NUMBER)
    score: float | bool | None = Field(None, description=_NUMBER)
    cost: float | None = Field(None, alias="estimatedCostUSD", description=_NUMBER)
    usage: _Usage | None = Field(None, description=N_("an object with numbers of tokens"))


def _check_entry(entry: Any, position: int) -> None:
    """Raises ValueError with the place, the value and what belongs there."""
    try:
        _Rules.model_validate(entry)
    except pydantic.ValidationError as error:
        place, value, wanted = f"results[{position}]", entry, N_("an object")
        if path := error.errors()[0]["loc"]:
            rule = next(each for each in _Rules.model_fields.values() if each.alias == path[0])
            place, value, wanted = f"{place}.{path[0]}", entry.get(path[0]), str(rule.description)
        shown = _("missing") if value is None else repr(value)
        message = _("{place} is {value:.60}, and must be {wanted}")
        raise ValueError(message.format(place=place, value=shown, wanted=_(wanted))) from None


def producer_of(summary: Entry) -> str | None:
    producer = summary.get("producer")
    if not isinstance(producer, dict):
        return None
    return " ".join(str(producer[key]) for key in ("name", "version") if producer.get(key))


class SummaryLoader:
    """Loads summaries into the tables of a record that is held in memory.

    Raises ValueError, TypeError or LookupError for a summary that is malformed.
    """

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._encoder = Encoder(Redactor())
        self._decoder = Decoder()

    def load(self, summary: Entry) -> Iterator[tuple[str, Entry]]:
        """Yields the locator of each attempt, with its entry."""
        snapshots = summary.get("snapshots", {})
        groups: dict[str, list[Entry]] = defaultdict(list, {id: [] for id in snapshots})
        for position, entry in enumerate(summary["results"]):
            _check_entry(entry, position)
            synthetic = f"{entry.get('agent') or 'agent'}/{entry.get('model') or 'default'}"
            groups[entry.get("experimentId") or synthetic].append(entry)
        for experiment_id, entries in groups.items():
            snapshot = snapshots.get(experiment_id, {})
            if entries or "run" in snapshot:
                yield from self._run(summary, experiment_id, snapshot, entries)
        identities = [(id, json.dumps(each)) for id, each in summary.get("identities", {}).items()]
        insert(self._connection, "identities", identities, verb="OR IGNORE")
        inputs = [
            (log, position, json.dumps(entry))
            for log, entries in summary.get("inputs", {}).items()
            for position, entry in enumerate(entries)
        ]
        insert(self._connection, "inputs", inputs, verb="OR IGNORE")

    def _run(
        self, summary: Entry, experiment_id: str, snapshot: Entry, entries: Sequence[Entry]
    ) -> Iterator[tuple[str, Entry]]:
        run = snapshot.get("run") or _foreign_run(summary, experiment_id, snapshot, entries)
        info = self._decoder.value({**run, "experimentId": experiment_id}, RunInfo)
        others = set(map(str, snapshot.get("knownEvalIds", ()))).difference(info.eval_ids)
        info = attrs.evolve(info, other_eval_ids=tuple(sorted(others)))
        if not 0 <= len(info.eval_ids) * info.attempts <= MOST_ATTEMPTS:
            raise ValueError(_("a run has more than {most:,} slots").format(most=MOST_ATTEMPTS))
        members = [self._decoder.value(each, Member) for each in run.get("emptySlots", ())]
        for number, entry in enumerate(entries):
            for earlier in entry.get("earlierTries", ()):
                _check_entry(earlier, number)
                self._add(result := self._result(earlier, info, number), earlier)
                yield result.locator, {**earlier, "isEarlierTry": True}
            result = self._result(entry, info, number)
            is_new = self._add(result, entry)
            if "run" in snapshot or not is_new:
                outcome = entry.get("membership", "carried")
                member = {"evalId": result.eval_id, "attempt": result.attempt, "outcome": outcome}
                members.append(self._decoder.value(member | {"locator": result.locator}, Member))
            yield result.locator, entry
        if not self._connection.execute("SELECT 1 FROM runs WHERE id=?", (info.id,)).fetchone():
            completion: Completion | None = run.get("completion")
            if completion not in (None, "complete", "incomplete", "interrupted"):
                raise ValueError(f"completion: {completion!r}")
            finished_at = run.get("finishedAt") and float(run["finishedAt"])
            insert_run(self._connection, info, self._encoder, completion, finished_at)
            insert_members(self._connection, info.id, members)

    def _result(self, entry: Entry, info: RunInfo, number: int) -> AttemptResult:
        started_at = seconds_of(entry["startedAt"]) if entry.get("startedAt") else None
        eval_id, attempt, error = entry["id"], entry.get("attempt") or 0, entry.get("error")
        # With no start time, two entries cannot be told to be one attempt.
        key = (info.experiment_id, eval_id, attempt, started_at or (info.id, number))
        if isinstance(error, str):
            error = {"code": "error", "phase": "eval.run", "message": error}
        document = {
            **entry,
            "locator": parse_locator(entry["locator"]) if "locator" in entry else locator_for(key),
            "runId": entry.get("runId", info.id),
            "experimentId": info.experiment_id,
            "evalId": eval_id,
            "attempt": attempt,
            "verdict": entry["outcome"],
            "startedAt": started_at or info.started_at,
            "durationSeconds": (entry.get("durationMs") or 0) / 1000,
            "usage": entry.get("usage") or {},
            "cost": {
                "usd": entry.get("estimatedCostUSD"),
                "partial": entry.get("costIsPartial"),
                "source": entry.get("costSource"),
            },
            "error": error,
        }
        return self._decoder.value(document, AttemptResult)

    def _add(self, result: AttemptResult, entry: Entry) -> bool:
        row = (None, *result_columns(self._encoder.document(result)), *_stamp(entry.get("stamp")))
        before = self._connection.total_changes
        insert(self._connection, "attempts", [row], verb="OR IGNORE")
        is_new = self._connection.total_changes > before
        if accepted := entry.get("accepted"):
            self._connection.execute(
                "INSERT INTO adoptions SELECT number, ?, number, ?, ?, ? FROM attempts"
                " WHERE locator=?",
                (accepted["runId"], *_stamp(accepted), result.locator),
            )
        stamps = ((entry.get("stamp"), result.run_id), (accepted, accepted and accepted["runId"]))
        retired = [(result.locator, by) for stamp, by in stamps if stamp and stamp.get("retired")]
        insert(self._connection, "retirements", retired, verb="OR IGNORE")
        return is_new


def _stamp(stamp: Entry | None) -> tuple[object, ...]:
    identity, case, inputs = map((stamp or {}).get, _STAMP)
    return identity, case, json.dumps(inputs) if inputs else None


def _foreign_run(
    summary: Entry, experiment_id: str, snapshot: Entry, entries: Sequence[Entry]
) -> Entry:
    started_at = seconds_of(snapshot.get("startedAt") or summary["startedAt"])
    slots = [(each["id"], each.get("attempt"), each.get("startedAt")) for each in entries]
    name = digest_of(json.dumps([experiment_id, started_at, slots]))[:8]
    return {
        "id": f"{datetime.fromtimestamp(started_at, UTC):%Y%m%dT%H%M%S}-{name}",
        "invocationId": str(started_at),
        "startedAt": started_at,
        "agent": entries[0].get("agent") or "agent",
        "model": entries[0].get("model"),
        "evalIds": list(dict.fromkeys(each["id"] for each in entries)),
        "producer": producer_of(summary) or "unknown",
        "isSynthetic": not entries[0].get("experimentId"),
        "undated": sum(not each.get("startedAt") for each in entries),
        "completion": "complete",
        "finishedAt": seconds_of(summary["completedAt"]) if "completedAt" in summary else None,
    }
