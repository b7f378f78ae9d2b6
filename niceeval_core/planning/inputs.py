"""Finding which of the things that stored attempts used have changed since."""

import functools
import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from niceeval_core.fingerprint.collecting import variables_named
from niceeval_core.fingerprint.construction import effects_today
from niceeval_core.fingerprint.files import A_FOLDER, MISSING
from niceeval_core.fingerprint.libraries import version_today
from niceeval_core.interfaces.agent import RunsHostPrograms
from niceeval_core.model.abilities import supports
from niceeval_core.model.identity import (
    GRADING,
    MAYBE_OUTPUT,
    REWRITTEN,
    UNSET,
    Change,
    Input,
    InputLog,
    is_grading_log,
)
from niceeval_core.planning.environments import Environment
from niceeval_core.planning.identities import Identities
from niceeval_core.planning.plan import Job
from niceeval_core.project.project import Project
from niceeval_core.record.reader import Reader
from niceeval_core.sandbox.provider import KnowsImages

_MOST_NAMED = 100
_OF_THE_JOB = ("part", "program", "image")
_READABLE = ("library", "program", "image", "path", "link", "package")


class Differences(NamedTuple):
    """How today differs from what an attempt used: what makes it `stale`, and what is `drift`."""

    stale: Sequence[Change] = ()
    drift: Sequence[Change] = ()


class _CheckedLog(NamedTuple):
    """A log's length, and by position its changes and the entries that only a job can check."""

    length: int
    stale: list[tuple[int, Change]]
    drift: list[tuple[int, Change]]
    of_the_job: list[Input]


class InputChecker:
    """Compares stored inputs with today's. Each is hashed once, however many attempts name it."""

    def __init__(self, project: Project, reader: Reader, identities: Identities) -> None:
        self._project = project
        self._reader = reader
        self._identities = identities
        self._own_files = identities.imported_files
        self._digest_now = functools.cache(functools.partial(_digest_now, project, self._own_files))
        self._checked = functools.cache(self._check)
        self._rewritten = functools.cache(self._read_rewritten)
        self._has_handover = functools.cache(self._find_handover)
        self._compared = functools.lru_cache(maxsize=1024)(self._compare)

    def forget(self) -> None:
        """Forget what was read from the record, which may have grown."""
        for remembered in (self._checked, self._rewritten, self._has_handover, self._compared):
            remembered.cache_clear()

    def compare(self, job: Job, inputs: str | None, *, agents_only: bool = False) -> Differences:
        further = self._identities.further_parts(job)
        return self._compared(inputs, further, job.conditions.environment, agents_only)

    def has_handed_over(self, inputs: str | None) -> bool:
        """Whether the eval wrote a file that its agent then read."""
        logs = (id for id in lengths_of(inputs) if is_grading_log(id))
        return any(map(self._has_handover, logs))

    def as_of_today(self, job: Job, inputs: str | None) -> list[InputLog]:
        """The same inputs with today's digests, but for further parts, which a stamp adds."""
        entries: dict[str, list[Input]] = {"": [], GRADING: []}
        logs = []
        for id, length in lengths_of(inputs).items():
            if id.startswith(REWRITTEN):
                logs.append(InputLog(id, self._reader.inputs(id)))
            else:
                entries[GRADING if is_grading_log(id) else ""] += self._reader.inputs(id)[:length]
        for role, stored in entries.items():
            plain = (each for each in stored if each.kind not in _OF_THE_JOB)
            today = as_of_today(self._project, plain, self._own_files)
            for each in stored:
                if each.kind in ("program", "image"):
                    version = self._version(each, job.conditions.environment)
                    today.append(each._replace(digest=version))
            logs.append(InputLog.of(today, role))
        return logs

    def _compare(
        self,
        inputs: str | None,
        further: tuple[InputLog, ...],
        environment: Environment | None,
        agents_only: bool,
    ) -> Differences:
        lengths = lengths_of(inputs)
        rewritten = tuple(id for id in lengths if id.startswith(REWRITTEN))
        stale, drift, of_the_job = [], [], []
        for id, length in lengths.items():
            if id in rewritten or (agents_only and is_grading_log(id)):
                continue
            log = self._checked(id, rewritten)
            stale += [change for position, change in log.stale if position < length]
            drift += [change for position, change in log.drift if position < length]
            of_the_job += log.of_the_job
            if log.length < length:
                stale.append(Change("inputs"))  # the record lost some, so nothing can be proved
        wanted = (log for log in further if not (agents_only and is_grading_log(log.id)))
        parts = [entry for log in wanted for entry in log.entries if entry.kind == "part"]
        for entry, change in self._changes_of_the_job(of_the_job, parts, environment):
            (drift if entry.only_drifts else stale).append(change)
        return Differences(_one_for_each_part(stale), _one_for_each_part(drift))

    def _check(self, id: str, rewritten_logs: tuple[str, ...]) -> _CheckedLog:
        entries = self._reader.inputs(id)
        log = _CheckedLog(len(entries), [], [], [])
        rewritten = self._rewritten(rewritten_logs)
        for position, entry in enumerate(entries):
            if entry.kind in _OF_THE_JOB:
                log.of_the_job.append(entry)
            elif (today := self._digest_now(entry)) != entry.digest:
                is_rewritten = (entry.kind, entry.path) in rewritten
                if is_rewritten and _is_a_place_for_output(entry, today):
                    continue
                only_drifts = is_rewritten or entry.only_drifts
                if len(found := log.drift if only_drifts else log.stale) < _MOST_NAMED:
                    found.append((position, change_of(entry, today, in_full=only_drifts)))
        return log

    def _find_handover(self, log: str) -> bool:
        return any(entry.kind == "handover" for entry in self._reader.inputs(log))

    def _read_rewritten(self, logs: tuple[str, ...]) -> set[tuple[str, str]]:
        """All that a run rewrote, which it may have done after this attempt had ended."""
        return {(entry.kind, entry.path) for id in logs for entry in self._reader.inputs(id)}

    def _changes_of_the_job(
        self, stored: Sequence[Input], parts: Sequence[Input], environment: Environment | None
    ) -> Iterable[tuple[Input, Change]]:
        for entry in (each for each in stored if each.kind != "part"):
            if (today := self._version(entry, environment)) != entry.digest:
                yield entry, change_of(entry, today, in_full=True)
        # A part that an older result did not record is not compared.
        if recorded := [entry for entry in stored if entry.kind == "part"]:
            for entry in recorded:
                if entry not in parts:
                    today = next((p.digest for p in parts if p.path == entry.path), UNSET)
                    yield entry, change_of(entry, today, in_full=entry.only_drifts)
            for entry in parts:
                if entry not in recorded:
                    absent = entry._replace(digest=UNSET)
                    yield entry, change_of(absent, entry.digest, in_full=entry.only_drifts)

    def _version(self, entry: Input, environment: Environment | None) -> str:
        """Today's, or the stored one if it cannot be known without a sandbox."""
        if environment is None:
            return entry.digest
        if entry.kind == "program":
            return programs_of(self._project, environment).get(entry.path, entry.digest)
        environments = (environment, *environment.companions.values())
        found = (images_of(self._project, each).get(entry.path) for each in environments)
        return next(filter(None, found), entry.digest)


def programs_of(project: Project, environment: Environment) -> Mapping[str, str]:
    """The versions of what its agent runs on this machine. They are asked for once. This blocks."""
    if not supports(agent := environment.agent, RunsHostPrograms):
        return {}
    if id(agent) not in project.versions:
        project.versions[id(agent)] = agent.programs_on_host()
    return project.versions[id(agent)]


def images_of(project: Project, environment: Environment) -> Mapping[str, str]:
    if not supports(provider := environment.provider, KnowsImages):
        return {}
    if (key := (id(provider), repr(environment.spec))) not in project.versions:
        project.versions[key] = provider.image_ids(environment.spec)
    return project.versions[key]


def as_of_today(
    project: Project, entries: Iterable[Input], own_files: Collection[str] = ()
) -> list[Input]:
    """The same inputs with today's digests, and with what has been added to their folders."""
    today: list[Input] = []
    for entry in entries:
        if entry.kind == "folder":
            today += project.files.upload(entry.path, entry.detail)
        else:
            fresh = entry.without_checksum()
            today.append(fresh._replace(digest=_digest_now(project, own_files, fresh)))
    return list(dict.fromkeys(today))


def _digest_now(project: Project, own_files: Collection[str], entry: Input) -> str:
    prints = project.fingerprints
    match entry.kind:
        case "module":
            is_untouched = entry.detail and entry.detail[0] == prints.modules.checksum(entry.path)
            return entry.digest if is_untouched else prints.module(entry.path)
        case "package":
            # With none, the attempt itself or another experiment made it importable.
            return prints.modules.place_of(entry.path) or entry.digest
        case "effects":
            return effects_today(prints, entry.path, entry.detail)
        case "chain":
            return entry.digest  # Whether a chain still holds is for its links to say.
        case "installed":
            return prints.installed(entry.path)
        case "library":
            return version_today(entry)
        case "variable":
            return project.variables.today(entry, own_files)
        case "variables":
            return variables_named(entry.detail, prints, project.variables)
        case "folder":
            return project.files.upload(entry.path, entry.detail)[0].digest
        case "checkout":
            from niceeval_core.sandbox.git.checkout import resolve_now

            return resolve_now(entry.path, entry.detail[0], entry.digest) or "unknown"
    return project.files.digest(entry.kind, project.files.path_today(entry))


def lengths_of(inputs: str | None) -> dict[str, int]:
    try:
        return {str(log): int(length) for log, length in json.loads(inputs or "{}").items()}
    except (ValueError, TypeError, AttributeError):
        return {"damaged": 1}


def _is_a_place_for_output(entry: Input, today: str) -> bool:
    """Of a path that the run made or wrote in: whether it only matters that it is there."""
    is_folder = {entry.digest, today} == {MISSING, A_FOLDER}
    return entry.kind == "path" and (is_folder or MAYBE_OUTPUT in entry.detail)


def change_of(entry: Input, today: str, *, in_full: bool) -> Change:
    name = {
        "checkout": f"checkout {entry.path} {''.join(entry.detail)}",
        "variable": f"${entry.path}",
        "variables": "the environment",
        "image": f"image {entry.path}",
    }.get(entry.kind, entry.path)
    if not (in_full or entry.kind in _READABLE):
        return Change(name)
    return Change(name, json.dumps(_abridged(entry.digest)), json.dumps(_abridged(today)))


def _abridged(value: str) -> str:
    digits = value.removeprefix("sha256:")
    is_digest = len(digits) >= 32 and not digits.strip("0123456789abcdef")
    return digits[:12] if is_digest else value


def _one_for_each_part(changes: Iterable[Change]) -> list[Change]:
    first: dict[str, Change] = {}
    for change in changes:
        first.setdefault(change.part, change)
    return list(first.values())
