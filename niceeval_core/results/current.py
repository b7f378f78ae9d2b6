"""The selection that `show` makes by default: the results that hold for today's project."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

import attrs

from niceeval_core.i18n import _
from niceeval_core.model.errors import ConfigError
from niceeval_core.planning.history import History
from niceeval_core.planning.plan import ExperimentPlan, evals_of, plan_alone
from niceeval_core.project.project import Project, find_root
from niceeval_core.project.selectors import unmatched
from niceeval_core.record.database import RecordError
from niceeval_core.record.reader import Reader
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
from niceeval_core.results.warnings import SelectionWarning, damage_warnings, run_warnings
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
    """For each slot, the newest attempt whose identity matches, whatever its verdict."""
    plans = [
        plan_alone(project, each, evals_of(each, project.evals))
        for each in project.experiments(experiments)
    ]
    runs = [_current_run(project, reader, plan) for plan in plans]
    warnings = [each for run in runs for each in run_warnings(run)]
    warnings += damage_warnings(reader)
    return Selection(record=Record(reader), runs=runs, warnings=warnings)


def _current_run(project: Project, reader: Reader, plan: ExperimentPlan) -> Run:
    history, experiment_id = History(project, reader, plan), plan.experiment.id
    slots = list(_slots(reader, history))
    latest = next(filter(None, map(reader.run, reader.run_ids(experiment_id)[:1])), None)
    if plan.early_exit or (latest and latest.info.early_exit):
        slots = spare(slots)
    return Run(experiment_id, latest, lambda: slots)


def _slots(reader: Reader, history: History) -> Iterator[Slot]:
    planned = range(history.plan.attempts)
    for job in history.plan.jobs:
        stored = history.stored(job)
        # Attempts beyond the experiment's own number came from `--attempts`, and hold as well.
        for attempt in sorted({*planned, *stored}):
            rows = stored.get(attempt, ())
            for row in rows:
                if not history.changes_since(job, row):
                    is_rerolled = len(rows) > 1 and any(
                        not history.changes_since(job, each) for each in earlier_failures(row, rows)
                    )
                    run_id = row.adopted_by or row.run_id
                    yield Attempt(row, reader, run_id, membership_of(row), is_rerolled)
                    break
            else:
                if attempt in planned:
                    yield EmptySlot(job.eval.id, attempt, "stale" if rows else "missing")
