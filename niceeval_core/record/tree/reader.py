"""A folder of exported results, read as if it were a record. No path in it can leave it."""

import json
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from niceeval_core.i18n import _
from niceeval_core.model.attempts import Evidence
from niceeval_core.model.errors import ConfigError
from niceeval_core.model.runs import SkippedRun
from niceeval_core.model.values import Json
from niceeval_core.record.database import SUMMARY, only_read, transaction
from niceeval_core.record.reader import SIGNS_OF_DAMAGE, Reader
from niceeval_core.record.tree import FORMAT, SCHEMA_VERSION, evidence as tree_evidence
from niceeval_core.record.tree.summaries import Entry, SummaryLoader, producer_of
from niceeval_core.text.files import decode_text

_EVIDENCE_FILES = {f"{kind}.json" for kind in tree_evidence.KINDS}
_UNREADABLE = (*SIGNS_OF_DAMAGE, OSError, ConfigError, RecursionError, OverflowError)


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
