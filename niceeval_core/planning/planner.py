"""Making a plan from a project's experiments and evals. A mistake in them is found here."""

from collections.abc import Sequence

import attrs

from niceeval_core.authoring.evaluation import Evaluation
from niceeval_core.i18n import _
from niceeval_core.model.errors import ConfigError
from niceeval_core.model.runs import MOST_ATTEMPTS
from niceeval_core.planning.choosing import (
    before_in_chains,
    chains_in,
    evals_of,
    narrow,
    nothing_selected,
)
from niceeval_core.planning.conditions import conditions_for_case, conditions_of, hooks_of
from niceeval_core.planning.plan import Conditions, ExperimentPlan, Job, Plan, RunOptions
from niceeval_core.planning.refusals import RefusedEvalsError
from niceeval_core.planning.secrets import add_secrets
from niceeval_core.project.evals import Eval, too_many_attempts
from niceeval_core.project.experiments import LoadedExperiment
from niceeval_core.project.project import Project
from niceeval_core.project.settings import Settings

DEFAULT_CONCURRENCY = 8
DEFAULT_BUILD_CONCURRENCY = 2


def make_plan(
    experiments: Sequence[LoadedExperiment],
    evals: Sequence[Eval],
    settings: Settings,
    options: RunOptions,
) -> Plan:
    """The plan of one invocation. Experiments that have none of the selected evals are left out."""
    wanted = narrow(evals, options.evals, options.tags)
    planned = []
    refused: dict[str, ConfigError] = {}
    total = 0
    for experiment in experiments:
        own = evals_of(experiment, evals)
        earlier: set[Eval] = set()
        if len(wanted) < len(evals):
            earlier = before_in_chains(experiment, own, set(wanted))
            own = list(filter({*wanted, *earlier}.__contains__, own))
        total += len(own) * (options.attempts or experiment.definition.attempts or 1)
        if total > MOST_ATTEMPTS:
            raise too_many_attempts(experiment.where)
        try:
            if own:
                plan = _plan_experiment(experiment, own, settings, options)
                _refuse_early_exit_in_chains(plan)
                brought_in = {job for job in plan.jobs if job.eval in earlier}
                planned.append(attrs.evolve(plan, brought_in=brought_in))
        except RefusedEvalsError as error:
            refused |= error.by_eval
    if refused:
        raise RefusedEvalsError(refused)
    if not planned:
        raise nothing_selected(_("the selected experiments have none of the selected evals"), "")
    widest = max(each.max_concurrency for each in planned)
    usual = settings.max_concurrency or DEFAULT_CONCURRENCY
    return Plan(
        experiments=planned,
        max_concurrency=options.max_concurrency or max(usual, widest),
        budget_usd=options.budget,
        max_build_concurrency=options.max_build_concurrency or DEFAULT_BUILD_CONCURRENCY,
    )


def _plan_experiment(
    experiment: LoadedExperiment, evals: Sequence[Eval], settings: Settings, options: RunOptions
) -> ExperimentPlan:
    definition = experiment.definition
    jobs = _jobs(experiment, evals, settings, options)
    _check_groups(jobs)
    chains, job_of = chains_in(experiment, evals), {job.eval: job for job in jobs if job.group}
    # An experiment's own limit often guards something that its attempts share, so the flag can
    # lower it and never raise it.
    limits = [limit for limit in (options.max_concurrency, definition.max_concurrency) if limit]
    return ExperimentPlan(
        experiment=experiment,
        jobs=jobs,
        attempts=options.attempts or definition.attempts or 1,
        early_exit=definition.early_exit if options.early_exit is None else options.early_exit,
        rerun=options.rerun,
        keep_sandbox=options.keep_sandbox,
        regrade=options.regrade,
        timeout_option=options.timeout,
        max_concurrency=min(limits, default=settings.max_concurrency or DEFAULT_CONCURRENCY),
        judge={**settings.judge, **definition.judge},
        hooks=hooks_of(definition.plugins, experiment.where),
        chains={name: [job_of[each] for each in members] for name, members in chains.items()},
    )


def plan_alone(
    project: Project,
    experiment: LoadedExperiment,
    evals: Sequence[Eval],
    attempts: int | None = None,
) -> ExperimentPlan:
    """Plan one experiment outside a run. From then on its secrets are kept out of all output."""
    plan = _plan_experiment(experiment, evals, project.settings, RunOptions(attempts=attempts))
    add_secrets(project.redactor, [plan])
    return plan


def _jobs(
    experiment: LoadedExperiment, evals: Sequence[Eval], settings: Settings, options: RunOptions
) -> list[Job]:
    """A job for each eval. Raises one error for all those that cannot run."""
    shared: dict[Evaluation, Conditions] = {}
    jobs = []
    refused: dict[str, ConfigError] = {}
    for each in evals:
        try:
            if conditions := shared.get(each.definition):
                conditions = conditions_for_case(conditions, experiment, each)
            else:
                conditions = conditions_of(experiment, each, settings, options)
                shared[each.definition] = conditions
            jobs.append(Job(each, conditions))
        except ConfigError as error:
            if error.where == experiment.where:  # Leaving evals out is not the fix for this.
                raise
            refused[each.id] = error
    if refused:
        raise RefusedEvalsError(refused)
    return jobs


def _refuse_early_exit_in_chains(plan: ExperimentPlan) -> None:
    if plan.chains and plan.early_exit and plan.attempts > 1:
        cause = _("early exit would stop an eval of the chain {group!r} that later ones still need")
        raise ConfigError(
            where=plan.experiment.where,
            cause=cause.format(group=next(iter(plan.chains))),
            fix=_("add --no-early-exit, or leave out `early_exit=True`"),
        )


def _check_groups(jobs: Sequence[Job]) -> None:
    def key(job: Job) -> object:
        return job.conditions.environment and job.conditions.environment.sharing_key

    first: dict[str, Job] = {}
    for job in jobs:
        if job.group is not None and key(first.setdefault(job.group, job)) != key(job):
            cause = _("{one} and {other} share a sandbox in the group {group!r}, but differ on it")
            raise ConfigError(
                where=job.eval.where,
                cause=cause.format(
                    one=first[job.group].eval.id, other=job.eval.id, group=job.group
                ),
                fix=_("describe it once, on the `ne.Group`; an eval may add `.prepare` steps"),
            )
