"""A folder of exported results, read as if it were a record. No path in it can leave it."""

import json
import os
import sqlite3
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, NamedTuple, get_args

import attrs
import pydantic
from pydantic import AfterValidator, Field
from pydantic.alias_generators import to_camel

from niceeval_core.i18n import N_, _
from niceeval_core.model.attempts import AttemptResult, Evidence
from niceeval_core.model.checks import Verdict
from niceeval_core.model.durations import seconds_of
from niceeval_core.model.errors import ConfigError
from niceeval_core.model.identity import digest_of
from niceeval_core.model.runs import MOST_ATTEMPTS, Completion, RunInfo, SkippedRun
from niceeval_core.model.values import Json
from niceeval_core.record.codec import Decoder, Encoder
from niceeval_core.record.database import SUMMARY, insert, only_read, transaction
from niceeval_core.record.locators import locator_for, parse_locator
from niceeval_core.record.publishing import Member, insert_members, insert_run, result_columns
from niceeval_core.record.reader import SIGNS_OF_DAMAGE, Reader
from niceeval_core.record.tree import FORMAT, SCHEMA_VERSION, evidence as tree_evidence
from niceeval_core.text.files import decode_text
from niceeval_core.text.redaction import Redactor

_EVIDENCE_FILES = {f"{kind}.json" for kind in tree_evidence.KINDS}
_UNREADABLE = (*SIGNS_OF_DAMAGE, OSError, ConfigError, RecursionError, OverflowError)
Entry = Mapping[str, Any]
_STAMP = ("identity", "case", "inputs")


_Time = Annotated[str, AfterValidator(lambda text: text and seconds_of(text))]
_Usage = Annotated[
    dict[str, float | None],
    pydantic.BeforeValidator(lambda usage: _counts(usage) if isinstance(usage, dict) else usage),
]
_NUMBER = N_("a finite number, without quotes")


class _Place(NamedTuple):
    """Where an attempt's evidence lies, with the checks that its summary holds."""

    folders: list[str]
    checks: list[Json]
    is_whole: bool
    files: list[str]


class TreeReader(Reader):
    """A reader of exported trees.

    The summaries are indexed in memory, and evidence is read from its files on demand.
    """

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self._root = folder.resolve()
        self._places: dict[str, _Place] = {}
        self._inline = tree_evidence.inline_decoder()
        self._loader = SummaryLoader(self._connection)
        for run in self._runs():
            try:
                self._load(run)
            except _UNREADABLE as error:
                detail = _described(error)
                self.skipped.append(SkippedRun(where=str(run), reason="malformed", detail=detail))

    def _runs(self) -> Iterator[Path]:
        """Each folder with a summary, by name, which for other harnesses is by age."""
        unfinished: dict[Path, None] = {}
        for at, folders, files in os.walk(self._root):
            folders[:] = [] if SUMMARY in files else sorted(f for f in folders if f[0] != ".")
            if SUMMARY in files:
                yield Path(at)
            elif _EVIDENCE_FILES.intersection(files):
                unfinished[self._root.joinpath(*Path(at).relative_to(self._root).parts[:1])] = None
        detail = _("it has evidence but no {file}").format(file=SUMMARY)
        self.skipped += [
            SkippedRun(where=str(run), reason="incomplete", detail=detail) for run in unfinished
        ]

    def _load(self, run: Path) -> None:
        summary = self._read(run, SUMMARY)
        if not isinstance(summary, dict):
            return
        is_bare = "format" not in summary and {"results", "startedAt"} <= summary.keys()
        if summary.get("format") != FORMAT and not is_bare:
            return
        if (version := summary.get("schemaVersion", 1)) != SCHEMA_VERSION:
            producer = producer_of(summary)
            detail = _("its schema version is {found!r}, from {producer}; niceeval reads {ours}")
            detail = detail.format(found=version, producer=producer or "?", ours=SCHEMA_VERSION)
            skipped = SkippedRun(
                where=str(run),
                reason="incompatible-version",
                detail=detail,
                producer=producer,
                schema_version=version,
            )
            self.skipped.append(skipped)
            return
        is_whole = set(summary.get("artifacts", tree_evidence.KINDS)) >= set(tree_evidence.KINDS)
        with transaction(self._connection):
            places = {
                locator: _Place(
                    self._folders(run, entry),
                    entry.get("assertions", []),
                    is_whole and not entry.get("isEarlierTry"),
                    entry.get("evidenceFiles", []),
                )
                for locator, entry in self._loader.load(summary)
            }
        for locator, place in places.items():
            known = self._places.setdefault(locator, place)
            if place.is_whole and not known.is_whole:
                self._places[locator] = place

    def _folders(self, run: Path, entry: Entry) -> list[str]:
        named = ((run, entry.get("artifactsDir")), (self._root, entry.get("artifactBase")))
        return [self._inside(os.path.join(base, name)) for base, name in named if name]

    def _inside(self, path: str) -> str:
        if not f"{os.path.realpath(path)}/".startswith(os.path.join(self._root, "")):
            raise ValueError(_("{path} leads outside the folder").format(path=path))
        return path

    def _read(self, folder: str | Path, name: str) -> Json:
        """`folder` is known to be inside."""
        path = os.path.join(folder, name)
        if not os.path.isfile(self._inside(path) if os.path.islink(path) else path):
            return None
        with open(path, "rb") as file:
            return json.loads(decode_text(file.read(), where=name))

    def open_for_writing(self) -> sqlite3.Connection:
        if self._places or self.skipped:
            raise only_read(self.folder)
        return super().open_for_writing()

    def is_intact(self, locator: str) -> bool:
        return self.evidence(locator) is not None

    def evidence(self, locator: str) -> Evidence | None:
        if locator not in self._places:
            return super().evidence(locator)
        folders, checks, is_whole, files = self._places[locator]

        def load(name: str) -> Json:
            return next(filter(None, (self._read(at, f"{name}.json") for at in folders)), None)

        try:
            # A file that was lost on the way must not read as if nothing had happened.
            is_whole = is_whole and all(
                any(os.path.isfile(os.path.join(at, name)) for at in folders) for name in files
            )
            return tree_evidence.from_files(checks, load, self._inline, is_whole=is_whole)
        except _UNREADABLE as error:
            self.warn("damaged-attempt", locator, ValueError(_described(error)))
            return None


def _described(error: BaseException) -> str:
    if isinstance(error, json.JSONDecodeError):
        return _("invalid JSON at line {line}: {why}").format(line=error.lineno, why=error.msg)
    if isinstance(error, KeyError):
        return _("{key} is missing").format(key=error)
    return error.cause if isinstance(error, ConfigError) else str(error)


def _counts(usage: Entry) -> Entry:
    return {key: count for key, count in usage.items() if key.endswith("Tokens")}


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
