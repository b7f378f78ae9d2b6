"""The results that hold for today's project."""

from collections.abc import Iterator, Sequence

from niceeval_core.analysis.sample import Arm, Row, Sample, spare, unfinished_warning
from niceeval_core.i18n import _, ngettext
from niceeval_core.model.failures import Diagnostic
from niceeval_core.planning.history import History
from niceeval_core.planning.plan import Job, Options, evals_of, plan_experiment
from niceeval_core.planning.secrets import secrets_of
from niceeval_core.project.project import Project
from niceeval_core.record.reader import Reader


def current_sample(project: Project, reader: Reader, experiments: Sequence[str]) -> Sample:
    """For each slot, the newest attempt whose identity matches, whatever its verdict."""
    plans = [
        plan_experiment(each, evals_of(each, project.evals), project.settings, Options())
        for each in project.experiments(experiments)
    ]
    project.redactor.add(*secrets_of(plans))
    arms, warnings = [], []
    for plan in plans:
        history, experiment_id = History(project, reader, plan), plan.experiment.id
        rows = [row for job in plan.jobs for row in _rows(history, job)]
        latest = next(filter(None, map(reader.run, reader.run_ids(experiment_id)[:1])), None)
        if plan.early_exit or (latest and latest.info.early_exit):
            rows = spare(rows)
        arms.append(arm := Arm(experiment_id=experiment_id, rows=rows, run=latest))
        if arm.stale:
            warnings.append(_stale_warning(arm))
        if latest and latest.completion != "complete":
            warnings.append(unfinished_warning(latest))
    return Sample(arms=arms, warnings=[*warnings, *reader.warnings])


def _rows(history: History, job: Job) -> Iterator[Row]:
    stored, eval_id, planned = history.stored(job), job.eval.id, history.plan.attempts
    # Attempts beyond the experiment's own number came from `--attempts`, and hold as well.
    for attempt in sorted({*range(planned), *stored}):
        candidates = stored.get(attempt, ())
        found = next((c for c in candidates if not history.changes_since(job, c)), None)
        if found and found.adopted_by:
            yield Row(found.adopted_by, eval_id, attempt, "accepted", found.result)
        elif found:
            yield Row(found.result.run_id, eval_id, attempt, "executed", found.result)
        elif attempt < planned:
            yield Row(None, eval_id, attempt, "not-dispatched", is_stale=bool(candidates))


def _stale_warning(arm: Arm) -> Diagnostic:
    message = ngettext(
        "{experiment}: {count:,} missing slot has a stale result",
        "{experiment}: {count:,} missing slots have a stale result",
        arm.stale,
    )
    advice = _("`niceeval exp --dry` says what changed")
    text = message.format(experiment=arm.experiment_id, count=arm.stale)
    return Diagnostic(code="stale-results", message=f"{text}; {advice}")
