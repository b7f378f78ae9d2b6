"""Finding which of the files that stored attempts used have changed since."""

import functools
import json
from collections.abc import Iterable

from niceeval_core.model.identity import GRADING, Change, Input, InputLog, is_grading_log
from niceeval_core.project.project import Project
from niceeval_core.record.reader import Reader

_MOST_NAMED = 100


class InputChecker:
    """Compares stored inputs with today's. Each is hashed once, however many attempts name it."""

    def __init__(self, project: Project, reader: Reader) -> None:
        self._project = project
        self._reader = reader
        self._changed: dict[str, tuple[int, list[tuple[int, str]]]] = {}
        self._digest_now = functools.cache(functools.partial(_digest_now, project))
        self.changes = functools.lru_cache(maxsize=1024)(self._changes)

    def as_of_today(self, inputs: str | None) -> list[InputLog]:
        entries: dict[str, list[Input]] = {"": [], GRADING: []}
        for id, length in lengths_of(inputs).items():
            entries[GRADING if is_grading_log(id) else ""] += self._reader.inputs(id)[:length]
        return [InputLog.of(as_of_today(self._project, it), role) for role, it in entries.items()]

    def _changes(self, inputs: str | None) -> list[Change]:
        names: dict[str, None] = {}
        for log, length in lengths_of(inputs).items():
            if self._changed.get(log, (0,))[0] < length:
                entries = self._reader.inputs(log)
                stale = [(at, e) for at, e in enumerate(entries) if self._digest_now(e) != e.digest]
                self._changed[log] = (len(entries), [(at, _name(entry)) for at, entry in stale])
            known, changed = self._changed[log]
            names |= dict.fromkeys(name for at, name in changed[:_MOST_NAMED] if at < length)
            if known < length:
                names["inputs"] = None  # the record lost some, so nothing can be proved
        return [Change(name) for name in names]


def as_of_today(project: Project, entries: Iterable[Input]) -> list[Input]:
    """The same inputs with today's digests, and with what has been added to their folders."""
    today: list[Input] = []
    for entry in entries:
        if entry.kind == "folder":
            today += project.files.upload(entry.path, entry.detail)
        else:
            today.append(entry._replace(digest=_digest_now(project, entry)))
    return list(dict.fromkeys(today))


def _digest_now(project: Project, entry: Input) -> str:
    files = project.files
    match entry.kind:
        case "module":
            return project.fingerprints.module(entry.path)
        case "installed":
            return project.fingerprints.installed(entry.path)
        case "listing":
            return files.listing(entry.path)
        case "upload":
            return files.as_uploaded(entry.path)
        case "folder":
            return files.upload(entry.path, entry.detail)[0].digest
        case "checkout":
            from niceeval_core.sandbox.git.checkout import resolve_now

            return resolve_now(entry.path, entry.detail[0], entry.digest) or "unknown"
    return files.content(entry.path)


def lengths_of(inputs: str | None) -> dict[str, int]:
    try:
        return {str(log): int(length) for log, length in json.loads(inputs or "{}").items()}
    except (ValueError, TypeError, AttributeError):
        return {"damaged": 1}


def _name(entry: Input) -> str:
    if entry.kind == "checkout":
        return f"checkout {entry.path} {entry.detail[0]}"
    return entry.path
