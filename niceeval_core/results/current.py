"""The selection that `show` makes by default: the results that hold for today's project."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

import attrs

from niceeval_core.i18n import _
from niceeval_core.model.checks import GRADED
from niceeval_core.model.errors import ConfigError
from niceeval_core.model.identity import Change
from niceeval_core.model.runs import RunInfo
from niceeval_core.planning.choosing import evals_of
from niceeval_core.planning.drift import Drift
from niceeval_core.planning.history import History
from niceeval_core.planning.plan import Job
from niceeval_core.planning.planner import plan_alone
from niceeval_core.project.project import Project, find_root
from niceeval_core.project.selectors import in_order_given, unmatched
from niceeval_core.record.codec import Decoder, Encoder
from niceeval_core.record.database import RecordError
from niceeval_core.record.reader import Reader, Row
from niceeval_core.results.runs import (
    Attempt,
    EmptySlot,
    Run,
    Slot,
    membership_of,
    spare,
    stored_run,
    whole_rounds,
)
from niceeval_core.results.selection import Record, Selection
from niceeval_core.results.tries import Tries
from niceeval_core.results.warnings import (
    SelectionWarning,
    damage_warnings,
    drift_warnings,
    run_warnings,
)
from niceeval_core.text.redaction import Redactor


def default_selection(
    reader: Reader,
    experiments: Sequence[str],
    open_project: Callable[[], AbstractContextManager[Project]],
    redactor: Redactor,
) -> Selection:
    """The current results; or the latest runs, outside a project and while it is broken."""
    if find_root(Path.cwd()) is None:
        return Record(reader).latest(experiments)
    try:
        with open_project() as project:
            return current_selection(project, reader, experiments)
    except ConfigError as error:
        # The project's error says more than that the record lacks an experiment too.
        if isinstance(error, RecordError) or unmatched(experiments, reader.experiment_ids()):
            raise
        latest = Record(reader).latest(experiments)
        message = _(
            "these are the latest runs, which may be stale: the project did not load. {why}"
        ).format(why=redactor.text(str(error)))
        warning = SelectionWarning(code="project-unreadable", message=message)
        return attrs.evolve(latest, warnings=[*latest.warnings, warning])


def current_selection(project: Project, reader: Reader, experiments: Sequence[str]) -> Selection:
    """For each slot, the newest attempt under today's identity, whatever its verdict."""
    loaded = {each.id: each for each in project.experiments(experiments)}
    plans = [
        plan_alone(project, loaded[id], evals_of(loaded[id], project.evals))
        for id in in_order_given(experiments or [""], list(loaded))
    ]
    runs, warnings = [], []
    for plan in plans:
        drift = Drift(plan.experiment.id)
        runs.append(run := _current_run(History(project, reader, plan), drift, project.redactor))
        warnings += [*run_warnings(run), *drift_warnings(run, drift)]
    warnings += damage_warnings(reader)
    return Selection(record=Record(reader), runs=runs, warnings=warnings)


def _current_run(history: History, drift: Drift, redactor: Redactor) -> Run:
    reader, plan, experiment_id = history.reader, history.plan, history.plan.experiment.id
    latest = next(filter(None, map(reader.run, reader.run_ids(experiment_id)[:1])), None)
    allowed_seconds = (latest and latest.info.timeout_seconds) or 0
    counted: int | None
    if latest and latest.info.paired_with:
        counted = latest.info.attempts
        slots = list(current_slots(history, drift, counted, allowed_seconds))
        slots = _spared_as_in(stored_run(reader, latest), slots)
    else:
        slots = list(current_slots(history, drift, plan.attempts, allowed_seconds))
        counted = _counted_attempts(history, slots)
        if plan.early_exit or (latest and latest.info.early_exit):
            slots = spare(slots)
    if not plan.jobs:
        return Run(experiment_id, latest, lambda: slots)
    # As it would be stored, which is without secrets.
    today = Decoder().value(Encoder(redactor).run(plan.run_info("")), RunInfo)
    if latest:
        # Labels, tags and metadata may have changed since, as they make no result stale.
        info = attrs.evolve(
            latest.info, labels=today.labels, traits=today.traits, counted_attempts=counted
        )
        latest = attrs.evolve(latest, info=info)
        if latest.completion == "incomplete" and _fill_its_gaps(slots, stored_run(reader, latest)):
            latest = attrs.evolve(latest, completion="complete", state="complete")
    return Run(experiment_id, latest, lambda: slots, planned=today)


def _fill_its_gaps(slots: Sequence[Slot], run: Run) -> bool:
    """Whether earlier results hold for all that a run left unstarted, as `--regrade` may."""
    gaps = {(each.eval_id, each.attempt) for each in run.empty_slots if each.reason == "missing"}
    attempts = (each for each in slots if isinstance(each, Attempt) and each.verdict != "errored")
    return bool(gaps) and gaps <= {(each.eval_id, each.attempt) for each in attempts}


def current_slots(
    history: History, drift: Drift, attempts: int, allowed_seconds: float
) -> Iterator[Slot]:
    """Today's slots. `allowed_seconds` is the newest run's `--timeout`, which holds too."""
    planned, reader = range(attempts), history.reader
    tries = Tries(reader, history.rows)
    for job in history.plan.jobs:
        stored = history.stored(job)
        limit = max(job.conditions.timeout.seconds, allowed_seconds)
        # Attempts beyond the experiment's own number came from `--attempts`, and hold as well.
        for attempt in sorted({*planned, *stored}):
            rows = stored.get(attempt, ())
            row, drifted = _newest_that_holds(history, job, rows)
            if row is None or row.is_retired or _took_too_long(row, limit):
                if attempt in planned:
                    yield EmptySlot(job.eval.id, attempt, "stale" if rows else "missing")
                continue
            if drifted and row.verdict in GRADED:
                drift.add(drifted)
            own = tries.of(row, functools.partial(_holds, history, job)) if len(rows) > 1 else ()
            yield Attempt(row, reader, row.stamped_by, membership_of(row), own)


def _newest_that_holds(
    history: History, job: Job, rows: Sequence[Row]
) -> tuple[Row | None, Sequence[Change]]:
    """The first of the rows that is not stale, with its drift."""
    for row in rows:
        changes, drifted = history.changes_and_drift(job, row)
        if not changes:
            return row, drifted
    return None, ()


def _holds(history: History, job: Job, row: Row) -> bool:
    return not history.changes_since(job, row)


def _took_too_long(row: Row, limit_seconds: float) -> bool:
    return row.duration_seconds > limit_seconds and row.verdict in GRADED


def _spared_as_in(paired: Run, slots: Sequence[Slot]) -> list[Slot]:
    """What `--until-decided` did not need is not missing, and has no result that it would reuse."""
    spared = {(s.eval_id, s.attempt) for s in paired.empty_slots if s.reason == "spared"}
    return [
        EmptySlot(slot.eval_id, slot.attempt, "spared")
        if (slot.eval_id, slot.attempt) in spared
        else slot
        for slot in slots
    ]


def _counted_attempts(history: History, slots: Sequence[Slot]) -> int | None:
    """How many attempts of each eval a rate may count, or None if that is all of them.

    An attempt that exists because the one before it failed would flatter the rate. So further ones
    count only where every eval has them, and a run without early exit asked for them.
    """
    attempts = [slot for slot in slots if isinstance(slot, Attempt)]
    most = 1 + max((attempt.attempt for attempt in attempts), default=0)
    if most == 1:
        return None
    planned, whole = history.plan.attempts, whole_rounds(attempts)
    if most <= min(planned, whole):
        return None
    stored = map(history.reader.run, history.reader.run_ids(history.plan.experiment.id))
    infos = [run.info for run in stored if run]
    asked = (info.counted_attempts or info.attempts for info in infos if not info.early_exit)
    counted = min(whole, max(planned, *asked, 1))
    stopped_at_a_pass = {info.id for info in infos if info.early_exit}
    if not any(attempt.attempt and attempt.run_id in stopped_at_a_pass for attempt in attempts):
        counted = max(counted, planned)
    return counted if counted < most else None
