"""Checking what `accept` is asked to adopt. Nothing is written here."""

from collections import defaultdict
from collections.abc import Sequence

import attrs

from niceeval_core.i18n import _
from niceeval_core.model.attempts import AttemptResult
from niceeval_core.model.durations import format_duration
from niceeval_core.model.errors import ConfigError
from niceeval_core.model.identity import Change, Stamp
from niceeval_core.planning.choosing import evals_of
from niceeval_core.planning.history import History
from niceeval_core.planning.plan import ExperimentPlan, Job
from niceeval_core.planning.planner import plan_alone
from niceeval_core.planning.reuse import PREDECESSOR, decide
from niceeval_core.project.project import Project
from niceeval_core.record.locators import parse_locator
from niceeval_core.record.reader import Reader


@attrs.frozen(kw_only=True)
class Adoption:
    """An old attempt with its new stamp, and the `changes` that the user vouches for."""

    result: AttemptResult
    stamp: Stamp
    changes: Sequence[Change]


def plan_acceptance(
    project: Project, reader: Reader, locators: Sequence[str]
) -> list[tuple[ExperimentPlan, list[Adoption]]]:
    by_experiment: defaultdict[str, dict[tuple[str, int], AttemptResult]] = defaultdict(dict)
    for result in map(reader.find, [parse_locator(text) for text in locators]):
        slots = by_experiment[result.experiment_id]
        if other := slots.get((result.eval_id, result.attempt)):
            cause = _("{first} and {second} are both for attempt {attempt} of {eval}")
            names = {"first": other.locator, "second": result.locator, "eval": result.eval_id}
            raise ConfigError(
                where="",
                cause=cause.format(attempt=result.attempt, **names),
                fix=_("name one locator for each slot; nothing was accepted"),
                code="duplicate-accept-member",
            )
        slots[result.eval_id, result.attempt] = result
    return [_adopt(project, reader, list(slots.values())) for slots in by_experiment.values()]


def _adopt(
    project: Project, reader: Reader, results: list[AttemptResult]
) -> tuple[ExperimentPlan, list[Adoption]]:
    wanted = results[0].experiment_id
    try:
        experiment = next((e for e in project.experiments([wanted]) if e.id == wanted), None)
    except ConfigError as error:
        if error.code != "nothing-selected":
            raise
        experiment = None
    if experiment is None:
        raise _ineligible(results[0], _("its experiment is no longer in the project"))
    attempts = max(experiment.definition.attempts or 1, *(each.attempt + 1 for each in results))
    plan = plan_alone(project, experiment, evals_of(experiment, project.evals), attempts)
    history = History(project, reader, plan)
    jobs = {job.eval.id: job for job in plan.jobs}
    adoptions = [_adoption(history, jobs.get(r.eval_id), r) for r in results]
    for result in history.chains.beyond_accepting(results):
        cause = _("it was not built on today's result of the eval before it, nor on one named here")
        raise _ineligible(result, cause)
    return plan, adoptions


def _adoption(history: History, job: Job | None, result: AttemptResult) -> Adoption:
    if job is None:
        raise _ineligible(result, _("its eval is no longer in the experiment"))
    stored = history.candidates(job, result.attempt)
    candidate = next(each for each in stored if each.result.locator == result.locator)
    limit, is_intact = job.conditions.timeout.seconds, history.reader.is_intact(result.locator)
    reason = decide(
        [candidate],
        timeout_seconds=limit,
        changes_since=lambda _candidate: (),
        objection=lambda _candidate: None if is_intact else "damaged",
    ).reason
    if reason == "over-timeout":
        cause = _("it took {took}, and today's time-out is {limit}")
        took = format_duration(result.duration_seconds)
        raise _ineligible(result, cause.format(took=took, limit=format_duration(limit)))
    if reason == "not-reusable":
        cause = _("it may not be reused: {reason}")
        raise _ineligible(result, cause.format(reason=result.no_reuse_reason))
    if reason not in ("unchanged", "accepted"):
        cause = _("only a whole attempt that passed or failed can be reused, and it is {state}")
        raise _ineligible(result, cause.format(state=reason))
    row = candidate.row
    changes = [each for each in history.changes_since(job, row) if each != PREDECESSOR]
    inputs = history.inputs.as_of_today(job, row.inputs)
    inputs += history.stamps.brought_in(job, changes)
    return Adoption(
        result=result,
        stamp=history.stamps.of(job, inputs),
        changes=[*changes, *history.drift_since(job, row)],
    )


def _ineligible(result: AttemptResult, cause: str) -> ConfigError:
    return ConfigError(
        where=f"{result.locator} ({result.experiment_id} {result.eval_id})",
        cause=cause,
        fix=_("leave it out, and run its eval again; nothing was accepted"),
        code="accept-ineligible",
    )
