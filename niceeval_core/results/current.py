"""The selection that `show` makes by default: the results that hold for today's project."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

import attrs

from niceeval_core.i18n import _
from niceeval_core.model.errors import ConfigError
from niceeval_core.planning.drift import Drift
from niceeval_core.planning.history import History
from niceeval_core.planning.plan import evals_of, plan_alone
from niceeval_core.project.project import Project, find_root
from niceeval_core.project.selectors import unmatched
from niceeval_core.record.database import RecordError
from niceeval_core.record.reader import Reader, Row
from niceeval_core.results.runs import (
    Attempt,
    EmptySlot,
    Run,
    Slot,
    earlier_failures,
    membership_of,
    spare,
)
from niceeval_core.results.selection import Record, Selection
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
    plans = [
        plan_alone(project, each, evals_of(each, project.evals))
        for each in project.experiments(experiments)
    ]
    runs, warnings = [], []
    for plan in plans:
        drift = Drift(plan.experiment.id)
        runs.append(run := _current_run(reader, History(project, reader, plan), drift))
        warnings += [*run_warnings(run), *drift_warnings(run, drift)]
    warnings += damage_warnings(reader)
    return Selection(record=Record(reader), runs=runs, warnings=warnings)


def _current_run(reader: Reader, history: History, drift: Drift) -> Run:
    plan, experiment_id = history.plan, history.plan.experiment.id
    latest = next(filter(None, map(reader.run, reader.run_ids(experiment_id)[:1])), None)
    allowed_seconds = (latest and latest.info.timeout_seconds) or 0
    slots = list(_slots(reader, history, drift, allowed_seconds))
    if plan.early_exit or (latest and latest.info.early_exit):
        slots = spare(slots)
    return Run(experiment_id, latest, lambda: slots)


def _slots(
    reader: Reader, history: History, drift: Drift, allowed_seconds: float
) -> Iterator[Slot]:
    """`allowed_seconds` is the newest run's `--timeout`, which holds beside the project's."""
    planned = range(history.plan.attempts)
    for job in history.plan.jobs:
        stored = history.stored(job)
        limit = max(job.conditions.timeout.seconds, allowed_seconds)
        # Attempts beyond the experiment's own number came from `--attempts`, and hold as well.
        for attempt in sorted({*planned, *stored}):
            rows = stored.get(attempt, ())
            row = next((each for each in rows if not history.changes_since(job, each)), None)
            if row is None or row.is_retired or _took_too_long(row, limit):
                if attempt in planned:
                    yield EmptySlot(job.eval.id, attempt, "stale" if rows else "missing")
                continue
            is_rerolled = len(rows) > 1 and any(
                not history.changes_since(job, each) for each in earlier_failures(row, rows)
            )
            if row.verdict in ("passed", "failed"):
                drift.add(history.drift_since(job, row))
            yield Attempt(
                row, reader, row.adopted_by or row.run_id, membership_of(row), is_rerolled
            )


def _took_too_long(row: Row, limit_seconds: float) -> bool:
    return row.duration_seconds > limit_seconds and row.verdict in ("passed", "failed")
