"""Writing results as a tree of JSON files, which `record/tree` reads back."""

import itertools
import json
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from importlib.metadata import version
from pathlib import Path

import attrs

from niceeval_core.i18n import _
from niceeval_core.model.attempts import Evidence
from niceeval_core.model.durations import timestamp
from niceeval_core.model.identity import digest_of
from niceeval_core.model.runs import RunInfo
from niceeval_core.model.usage import total_cost, total_usage
from niceeval_core.model.values import Json, json_text
from niceeval_core.planning.inputs import lengths_of
from niceeval_core.record.database import SUMMARY
from niceeval_core.record.reader import Row
from niceeval_core.record.tree import FORMAT, SCHEMA_VERSION
from niceeval_core.record.tree.evidence import InlineEncoder, to_files
from niceeval_core.results.runs import (
    Attempt,
    Run,
    Slot,
    row_of,
    stored_run,
    traits_of,
    with_slots,
)
from niceeval_core.results.samples import earlier_tries
from niceeval_core.results.selection import Selection, reader_of
from niceeval_core.results.warnings import SelectionWarning

_UNSAFE = re.compile(r"[^\w.@=+-]|^\.|\.$|\.(?=json)")
_LONGEST_NAME = 60
_DEEPEST = 8


class Places:
    """Names a folder for each attempt. No name can lead outside the export, or clash."""

    def __init__(self) -> None:
        self._taken: set[str] = set()

    def of(self, attempt: Attempt, info: RunInfo) -> str:
        names = (*attempt.eval_id.split("/", _DEEPEST), info.agent, info.model or "default")
        names += (attempt.experiment_id, f"a{attempt.attempt}")
        place = "/".join(_UNSAFE.sub("_", name[:_LONGEST_NAME]) or "_" for name in names)
        if place.casefold() in self._taken:
            place += f"-{attempt.locator[1:]}"
        self._taken.add(place.casefold())
        return place


class TreeExport:
    """Writes one summary and a folder for each attempt. `warnings` then says what was left out."""

    def __init__(self, selection: Selection, folder: Path, kinds: Collection[str]) -> None:
        self.warnings: list[SelectionWarning] = []
        self._selection, self._folder, self._kinds = selection, folder, kinds
        self._reader = reader_of(selection)
        self._encoder = InlineEncoder()
        self._places = Places()
        self._identities: set[str] = set()
        self._logs: set[str] = set()

    def write(self) -> int:
        """The summary goes last, so that a tree that was cut short reads as incomplete."""
        by_experiment: dict[str, list[Run]] = {}
        for run in self._selection.runs:
            if run.info:
                by_experiment.setdefault(run.experiment_id, []).append(run)
        runs = [self._as_one_run(each) for each in by_experiment.values()]
        attempts = [attempt for _info, run in runs for attempt in run.attempts]
        results = [entry for info, run in runs for entry in self._entries(run, info)]
        verdicts = Counter(attempt.verdict for attempt in attempts)
        identities = {each: self._reader.identity(each) for each in sorted(self._identities)}
        summary = {
            "format": FORMAT,
            "schemaVersion": SCHEMA_VERSION,
            "producer": {"name": "niceeval", "version": version("niceeval-core")},
            "startedAt": timestamp(min(info.started_at for info, _run in runs)),
            "completedAt": timestamp(max(a.started_at + a.duration_seconds for a in attempts)),
            **{each: verdicts[each] for each in ("passed", "failed", "skipped", "errored")},
            "durationMs": round(sum(attempt.duration_seconds for attempt in attempts) * 1000),
            "usage": self._encoder.document(total_usage(attempt.usage for attempt in attempts)),
            "estimatedCostUSD": (cost := total_cost(attempt.cost for attempt in attempts)).usd,
            "costIsPartial": cost.partial,
            "fullCostUSD": total_cost(attempt.full_cost for attempt in attempts).usd,
            "artifacts": sorted(self._kinds),
            "snapshots": {info.experiment_id: self._snapshot(info, run) for info, run in runs},
            "results": results,
            "identities": {id: json.loads(each.text) for id, each in identities.items() if each},
            "inputs": {log: self._reader.inputs(log) for log in sorted(self._logs)},
        }
        (self._folder / SUMMARY).write_text(json_text(summary) + "\n", encoding="utf-8")
        return len(attempts)

    def _as_one_run(self, runs: Sequence[Run]) -> tuple[RunInfo, Run]:
        """The newest of one experiment's runs, or a new one if the selection has other slots."""
        runs = sorted(runs, key=lambda run: run.info.started_at if run.info else 0, reverse=True)
        newest = runs[0]
        assert newest.info is not None
        stored = self._reader.run(newest.info.id)
        assert stored is not None
        slots: dict[tuple[str, int], Slot] = {}
        for slot in itertools.chain(*(run.slots for run in runs)):
            if not isinstance(slots.get((slot.eval_id, slot.attempt)), Attempt):
                slots[slot.eval_id, slot.attempt] = slot
        merged = with_slots(newest, list(slots.values()))
        original = stored_run(self._reader, stored)
        all_of_them = {attempt.locator for run in runs for attempt in run.attempts}
        if left_out := len(all_of_them) - len(merged.attempts):
            message = _("{experiment}: older attempts that share a slot were left out: {count:,}")
            message = message.format(experiment=newest.experiment_id, count=left_out)
            self.warnings.append(SelectionWarning(code="slot-collision", message=message))
        if _listed(merged) == _listed(original):
            return newest.info, original
        eval_ids = dict.fromkeys(id for id, _attempt in slots)
        traits = (each for run in reversed(runs) for each in traits_of(run))
        info = attrs.evolve(
            newest.info,
            id=f"{stored.info.id}-{digest_of(json.dumps(_listed(merged)))[:6]}",
            eval_ids=tuple(eval_ids),
            traits=tuple(
                attrs.evolve(each, eval_ids=own)
                for each in traits
                if (own := tuple(filter(eval_ids.__contains__, each.eval_ids)))
            ),
            paired_with=stored.info.paired_with
            if eval_ids.keys() == set(stored.info.eval_ids)
            else None,
            attempts=1 + max((attempt for _id, attempt in slots), default=0),
        )
        return info, merged

    def _snapshot(self, info: RunInfo, run: Run) -> Json:
        interrupted = [
            {"evalId": slot.eval_id, "attempt": slot.attempt, "outcome": slot.membership}
            for slot in run.empty_slots
            if slot.membership != "not-dispatched"
        ]
        known = {*self._reader.eval_ids(info.experiment_id), *info.eval_ids}
        described = self._encoder.document(attrs.evolve(info, other_eval_ids=()))
        ending = {"completion": run.completion, "finishedAt": run.finished_at}
        return {
            "startedAt": timestamp(info.started_at),
            "knownEvalIds": sorted(known),
            "run": described | ending | {"emptySlots": interrupted},
        }

    def _entries(self, run: Run, info: RunInfo) -> Iterator[Json]:
        """A slot that was run again brings the earlier tries that count, with only their checks."""
        earlier = earlier_tries(run)
        for attempt in run.attempts:
            entry = self._entry(attempt, info, self._kinds)
            if rows := earlier.get(attempt.locator):
                tries = (Attempt(row, self._reader, row.run_id) for row in rows)
                entry["earlierTries"] = [self._entry(each, info, ()) for each in tries]
            yield entry

    def _entry(self, attempt: Attempt, info: RunInfo, kinds: Collection[str]) -> Json:
        result, row = self._encoder.document(attempt.result), row_of(attempt)
        # Not through the attempt, which would keep every one's evidence in memory.
        evidence = self._reader.evidence(attempt.locator) or Evidence()
        checks, files = to_files(evidence, kinds, self._encoder)
        folder = self._places.of(attempt, info)
        for name, document in files.items():
            (self._folder / folder).mkdir(parents=True, exist_ok=True)
            (self._folder / folder / f"{name}.json").write_text(json_text(document), "utf-8")
        is_carried = attempt.membership in ("executed", "regraded") and row.run_id != info.id
        for key in ("evalId", "verdict", "startedAt", "durationSeconds", "cost"):
            result.pop(key, None)
        return {
            "id": attempt.eval_id,
            "agent": info.agent,
            "model": info.model,
            "outcome": attempt.verdict,
            "startedAt": timestamp(attempt.started_at),
            "durationMs": round(attempt.duration_seconds * 1000, 3),
            "estimatedCostUSD": attempt.cost.usd,
            "costIsPartial": attempt.cost.partial,
            "costSource": attempt.cost.source,
            "fullCostUSD": attempt.full_cost.usd,
            **result,
            "membership": "carried" if is_carried else attempt.membership,
            "assertions": checks,
            "artifactsDir": folder,
            "evidenceFiles": [f"{name}.json" for name in files],
            **{f"has{kind.title()}": kind in files for kind in ("events", "trace", "sources")},
            **dict(self._stamps(row)),
        }

    def _stamps(self, row: Row) -> Iterator[tuple[str, Json]]:
        if row.adopted_by:
            yield "accepted", self._stamp(row) | {"runId": row.adopted_by}
            row = self._reader.row(row.locator)
        if row.identity:
            yield "stamp", self._stamp(row)

    def _stamp(self, row: Row) -> dict[str, Json]:
        self._identities.update(filter(None, [row.identity]))
        self._logs.update(logs := lengths_of(row.inputs))
        stamp = {"identity": row.identity, "case": row.case, "inputs": logs}
        return stamp | {"retired": True} if row.is_retired else stamp


def _listed(run: Run) -> list[tuple[str, int, str]]:
    filled = [(each.eval_id, each.attempt, each.locator) for each in run.attempts]
    return sorted(filled + [(each.eval_id, each.attempt, "") for each in run.empty_slots])
