"""The selection that `show` makes by default: the results that hold for today's project."""

from collections.abc import Iterator, Sequence

from niceeval_core.planning.history import History
from niceeval_core.planning.plan import (
    ExperimentPlan,
    Options,
    evals_of,
    plan_experiment,
    secrets_of,
)
from niceeval_core.project.project import Project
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
from niceeval_core.results.warnings import damage_warnings, run_warnings


def current_selection(project: Project, reader: Reader, experiments: Sequence[str]) -> Selection:
    """For each slot, the newest attempt whose identity matches, whatever its verdict."""
    plans = [
        plan_experiment(each, evals_of(each, project.evals), project.settings, Options())
        for each in project.experiments(experiments)
    ]
    project.redactor.add(*secrets_of(plans))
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
