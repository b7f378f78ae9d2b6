"""What an invocation will do: which evals of which experiments, and with what settings."""

import itertools
import os
import re
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import attrs

from niceeval_core.authoring.evaluation import Evaluation
from niceeval_core.i18n import N_, _
from niceeval_core.interfaces.abilities import HasPreflight, HasSecrets, persisted_by
from niceeval_core.interfaces.agent import Agent
from niceeval_core.model.abilities import supports
from niceeval_core.model.errors import ConfigError
from niceeval_core.model.runs import MOST_ATTEMPTS, RunInfo, Traits
from niceeval_core.model.values import Json
from niceeval_core.planning.agents import agent_to_open
from niceeval_core.planning.environments import Environment, placed_at, resolve_environment
from niceeval_core.planning.named_values import named_settings
from niceeval_core.planning.refusals import RefusedEvalsError
from niceeval_core.project import selectors
from niceeval_core.project.evals import Eval, too_many_attempts
from niceeval_core.project.experiments import LoadedExperiment
from niceeval_core.project.importing import blamed_on
from niceeval_core.project.project import Project
from niceeval_core.project.settings import Settings
from niceeval_core.record.locators import new_id
from niceeval_core.text.redaction import Redactor, looks_secret, named_in_json, secret_values
from niceeval_core.usercode import arguments as valid
from niceeval_core.usercode.arguments import checked, suggestion

if TYPE_CHECKING:
    from niceeval_core.registry.hooks import Hooks

Which: TypeAlias = Literal["failed", "all"]
Rerun: TypeAlias = Literal["failed", "drifted", "all"]
DEFAULT_CONCURRENCY = 8
DEFAULT_BUILD_CONCURRENCY = 2
DEFAULT_TIMEOUT_SECONDS = 1800.0


@attrs.frozen(kw_only=True)
class RunOptions:
    """The options of one invocation, as from the command line. They override other settings."""

    evals: Sequence[str] = checked(valid.strings, default=())
    tags: Sequence[str] = checked(valid.strings, default=())
    attempts: int | None = checked(valid.positive_integer)
    max_concurrency: int | None = checked(valid.positive_integer)
    timeout: float | None = checked(valid.positive_number)
    early_exit: bool | None = checked(valid.boolean)
    budget: float | None = checked(valid.positive_number)
    max_build_concurrency: int | None = checked(valid.positive_integer)
    rerun: Rerun | None = attrs.field(default=None)
    keep_sandbox: Which | None = attrs.field(default=None)
    regrade: bool = checked(valid.boolean, default=False)
    until_decided: bool = checked(valid.boolean, default=False)

    @rerun.validator
    def _check_rerun(self, field: Any, value: object) -> None:
        if value not in (None, "failed", "drifted", "all"):
            raise valid.wrong_value(field.name, value, _('"failed", "drifted" or "all"'))

    @keep_sandbox.validator
    def _check_which(self, field: Any, value: object) -> None:
        if value not in (None, "failed", "all"):
            raise valid.wrong_value(field.name, value, _('"failed" or "all"'))


@attrs.frozen(kw_only=True)
class TimeLimit:
    """An attempt's time-out, and the place that set it."""

    seconds: float
    set_by: str


@attrs.frozen(kw_only=True, eq=False)
class Conditions:
    """The settings of an eval under an experiment. The cases of a function mostly share one.

    `agent` is the one to open: the environment's or the experiment's, inside the plugins' wrappers.
    """

    timeout: TimeLimit
    agent: Agent
    environment: Environment | None
    judge: Mapping[str, Json]
    plugins: tuple[object, ...]
    hooks: "Hooks | None"
    group_hooks: "Hooks | None"


@attrs.frozen(eq=False)
class Job:
    """One eval under one experiment."""

    eval: Eval
    conditions: Conditions

    @property
    def group(self) -> str | None:
        group = self.eval.definition.group
        return None if group is None else group.name


@attrs.frozen(kw_only=True, eq=False)
class ExperimentPlan:
    """One experiment with its selected evals, and the settings that finally apply to it.

    `chains` has the jobs of each chained group, in order. Those that are `brought_in` were not
    selected, but come before one that was.
    """

    experiment: LoadedExperiment
    jobs: Sequence[Job]
    attempts: int
    early_exit: bool
    rerun: Rerun | None
    keep_sandbox: Which | None
    regrade: bool
    timeout_option: float | None
    max_concurrency: int
    judge: Mapping[str, Json]
    hooks: "Hooks | None"
    chains: Mapping[str | None, Sequence[Job]]
    brought_in: Collection[Job] = ()
    paired_with: str | None = None

    @property
    def total(self) -> int:
        return len(self.jobs) * self.attempts

    @property
    def agent_to_check(self) -> Agent:
        """Whose `preflight` to call: a plugin's wrapper that has one, or else the agent itself."""
        own = self.experiment.agent
        wrappers = (it for job in self.jobs if type(it := job.conditions.agent) is not type(own))
        return next((each for each in wrappers if supports(each, HasPreflight)), own)

    def locked_as(self, job: Job) -> str:
        """The eval whose lock covers the job. A chain is locked whole, by its first."""
        return self.chains.get(job.group, [job])[0].eval.id

    def traits(self) -> tuple[Traits, ...]:
        """The tags and metadata of the evals that have any."""
        groups: defaultdict[tuple[Evaluation, tuple[str, ...]], list[str]] = defaultdict(list)
        for each in (job.eval for job in self.jobs):
            if each.tags or each.definition.metadata:
                groups[each.definition, each.tags].append(each.id)
        return tuple(
            Traits(eval_ids=tuple(ids), tags=tags, metadata=definition.metadata)
            for (definition, tags), ids in groups.items()
        )

    def run_info(self, invocation_id: str) -> RunInfo:
        """A new run of this plan, starting now."""
        definition, environment = self.experiment.definition, self.jobs[0].conditions.environment
        return RunInfo(
            id=new_id(),
            invocation_id=invocation_id,
            experiment_id=self.experiment.id,
            started_at=time.time(),
            agent=self.experiment.agent.name,
            eval_ids=tuple(job.eval.id for job in self.jobs),
            attempts=self.attempts,
            early_exit=self.early_exit,
            model=definition.model,
            reasoning_effort=definition.reasoning_effort,
            sandbox=environment.provider_name if environment else None,
            description=definition.description,
            flags=definition.flags,
            labels=definition.labels,
            timeout_seconds=self.timeout_option,
            traits=self.traits(),
            paired_with=self.paired_with,
        )


@attrs.frozen(kw_only=True, eq=False)
class Plan:
    """The experiments of one invocation, and the limits that they share."""

    experiments: Sequence[ExperimentPlan]
    max_concurrency: int
    budget_usd: float | None = None
    max_build_concurrency: int = DEFAULT_BUILD_CONCURRENCY

    @property
    def total(self) -> int:
        return sum(each.total for each in self.experiments)

    @property
    def has_bars(self) -> bool:
        """Whether any experiment or eval has a `min_pass_rate`."""
        return any(
            owner.definition.min_pass_rate is not None
            for each in self.experiments
            for job in each.jobs
            for owner in (job.eval, each.experiment)
        )


def make_plan(
    experiments: Sequence[LoadedExperiment],
    evals: Sequence[Eval],
    settings: Settings,
    options: RunOptions,
) -> Plan:
    """Experiments that have none of the selected evals are left out."""
    wanted = narrow(evals, options.evals, options.tags)
    planned = []
    refused: dict[str, ConfigError] = {}
    total = 0
    for experiment in experiments:
        own = evals_of(experiment, evals)
        earlier: set[Eval] = set()
        if len(wanted) < len(evals):
            earlier = _before_in_chains(experiment, own, set(wanted))
            own = list(filter({*wanted, *earlier}.__contains__, own))
        total += len(own) * (options.attempts or experiment.definition.attempts or 1)
        if total > MOST_ATTEMPTS:
            raise too_many_attempts(experiment.where)
        try:
            if own:
                plan = plan_experiment(experiment, own, settings, options)
                _refuse_early_exit_in_chains(plan)
                brought_in = {job for job in plan.jobs if job.eval in earlier}
                planned.append(attrs.evolve(plan, brought_in=brought_in))
        except RefusedEvalsError as error:
            refused |= error.by_eval
    if refused:
        raise RefusedEvalsError(refused)
    if not planned:
        raise _nothing_selected(_("the selected experiments have none of the selected evals"), "")
    widest = max(each.max_concurrency for each in planned)
    usual = settings.max_concurrency or DEFAULT_CONCURRENCY
    return Plan(
        experiments=planned,
        max_concurrency=options.max_concurrency or max(usual, widest),
        budget_usd=options.budget,
        max_build_concurrency=options.max_build_concurrency or DEFAULT_BUILD_CONCURRENCY,
    )


def narrow(evals: Sequence[Eval], wanted: Sequence[str], tags: Sequence[str]) -> Sequence[Eval]:
    """The evals that match any selector and have any tag. Each must match something."""
    if not evals:
        raise _nothing_selected(_("no file named eval_*.py or eval.py defines an eval"), "")
    chosen = evals
    if wanted:
        ids = {each.id for each in evals}
        for selector in selectors.unmatched(wanted, ids):
            cause = _("no eval matches {selector!r}").format(selector=selector)
            raise _nothing_selected(cause, suggestion(selector, sorted(ids)[:2000]))
        matches = selectors.matcher(wanted, ids)
        chosen = [each for each in chosen if matches(each.id)]
    if tags:
        require_tags(tags, {tag for each in evals for tag in each.tags})
        chosen = [each for each in chosen if any(tag in each.tags for tag in tags)]
    return chosen


def require_tags(wanted: Iterable[str], known: set[str]) -> None:
    for tag in sorted(set(wanted) - known):
        cause = _("no eval has the tag {tag!r}").format(tag=tag)
        raise _nothing_selected(cause, suggestion(tag, known))


def evals_of(experiment: LoadedExperiment, evals: Sequence[Eval]) -> Sequence[Eval]:
    choice = experiment.definition.evals
    if choice is None:
        return evals
    if callable(choice):
        with blamed_on(experiment.where):
            return [each for each in evals if choice(each)]
    with placed_at(experiment.where):
        return narrow(evals, list(choice), ()) if choice else []


def plan_experiment(
    experiment: LoadedExperiment, evals: Sequence[Eval], settings: Settings, options: RunOptions
) -> ExperimentPlan:
    definition = experiment.definition
    shared: dict[Evaluation, Conditions] = {}
    jobs = []
    refused: dict[str, ConfigError] = {}
    for each in evals:
        conditions = shared.get(each.definition)
        try:
            if conditions is None:
                conditions = _conditions(experiment, each, settings, options)
                shared[each.definition] = conditions
            elif callable(each.definition.sandbox):
                environment = resolve_environment(experiment, each)
                agent = agent_to_open(experiment, environment, conditions.hooks, each.where)
                conditions = attrs.evolve(conditions, environment=environment, agent=agent)
            jobs.append(Job(each, conditions))
        except ConfigError as error:
            if error.where == experiment.where:  # Leaving evals out is not the fix for this.
                raise
            refused[each.id] = error
    if refused:
        raise RefusedEvalsError(refused)
    _check_groups(jobs)
    chains, job_of = _chains(experiment, evals), {job.eval: job for job in jobs if job.group}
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
        hooks=_hooks(definition.plugins, experiment.where),
        chains={name: [job_of[each] for each in members] for name, members in chains.items()},
    )


def plan_alone(
    project: Project,
    experiment: LoadedExperiment,
    evals: Sequence[Eval],
    attempts: int | None = None,
) -> ExperimentPlan:
    """Plan one experiment outside a run. From then on its secrets are kept out of all output."""
    plan = plan_experiment(experiment, evals, project.settings, RunOptions(attempts=attempts))
    add_secrets(project.redactor, [plan])
    return plan


def _chains(experiment: LoadedExperiment, evals: Sequence[Eval]) -> dict[str, list[Eval]]:
    groups: defaultdict[str, list[Eval]] = defaultdict(list)
    chained = set()
    for each in evals:
        if group := each.definition.group:
            groups[group.name].append(each)
            if group.chain:
                chained.add(group.name)
    if (plain := sorted(groups.keys() - chained)) and persisted_by(experiment.agent):
        cause = _("`persist=` carries files only along a chain, and the group {group!r} is none")
        fix = _("write `ne.Group({group!r}, chain=True)`, or leave its evals out with `evals=`")
        raise ConfigError(
            where=experiment.where,
            cause=cause.format(group=plain[0]),
            fix=fix.format(group=plain[0]),
        )
    return {name: sorted(groups[name], key=lambda each: each.id) for name in sorted(chained)}


def _before_in_chains(
    experiment: LoadedExperiment, evals: Sequence[Eval], wanted: set[Eval]
) -> set[Eval]:
    needed: set[Eval] = set()
    for members in _chains(experiment, evals).values():
        needed.update(itertools.dropwhile(lambda each: each not in wanted, reversed(members)))
    return needed - wanted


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


def _conditions(
    experiment: LoadedExperiment, each: Eval, settings: Settings, options: RunOptions
) -> Conditions:
    own, group = each.definition, each.definition.group
    timeouts = (
        (options.timeout, "--timeout"),
        (experiment.definition.timeout, experiment.where),
        (own.timeout, each.where),
        (settings.timeout, settings.source or ""),
        (DEFAULT_TIMEOUT_SECONDS, N_("the default")),
    )
    outer = (*experiment.definition.plugins, *(group.plugins if group else ()))
    plugins = (*outer, *own.plugins)
    environment = resolve_environment(experiment, each)
    plugins_at = each.where if own.plugins or group else experiment.where
    hooks = _hooks(plugins, plugins_at)
    return Conditions(
        timeout=next(TimeLimit(seconds=limit, set_by=by) for limit, by in timeouts if limit),
        agent=agent_to_open(experiment, environment, hooks, plugins_at),
        environment=environment,
        judge={**settings.judge, **experiment.definition.judge, **own.judge},
        plugins=plugins,
        hooks=hooks,
        group_hooks=_hooks(outer, each.where) if group else None,
    )


def _hooks(plugins: Sequence[object], where: str) -> "Hooks | None":
    if not plugins:
        return None
    from niceeval_core.registry.hooks import experiment_hooks

    with blamed_on(where):
        return experiment_hooks(plugins)


def _nothing_selected(cause: str, hint: str) -> ConfigError:
    return ConfigError(
        where="evals/",
        cause=cause,
        fix=hint + _("`niceeval list` shows the evals, and `niceeval exp list` the experiments"),
        code="nothing-selected",
    )


def add_secrets(redactor: Redactor, plans: Iterable[ExperimentPlan]) -> None:
    for planned in plans:
        experiment = planned.experiment
        holders: list[object] = [experiment.agent]
        named = set(named_in_json("", experiment.definition.flags))
        for conditions in {job.conditions for job in planned.jobs}:
            holders += conditions.plugins
            if key := os.environ.get(str(conditions.judge.get("api_key_env"))):
                redactor.add(key)
            for name, value in named_in_json("", conditions.judge.get("headers")):
                variables = re.findall(r"\$\{(\w+)\}", value) if looks_secret(name) else []
                redactor.add(*(os.environ.get(each, "").strip() for each in variables))
                if not variables:
                    named.add((name, value))
            if environment := conditions.environment:
                for each in (environment, *environment.companions.values()):
                    holders += [each.provider, each.agent]
                    named.update(each.spec.env.items())
        guesses = (secret for name, value in named for secret in secret_values({name: value}))
        redactor.add_guesses(guesses, named)
        with blamed_on(experiment.where):
            for holder in {id(holder): holder for holder in holders}.values():
                if supports(holder, HasSecrets):
                    redactor.add_guesses(holder.secrets(), named_settings(holder))
