"""What an invocation will do: which evals of which experiments, and with what settings."""

import time
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import attrs

from niceeval_core.authoring.evaluation import Evaluation
from niceeval_core.i18n import _
from niceeval_core.interfaces.abilities import HasPreflight
from niceeval_core.interfaces.agent import Agent
from niceeval_core.model.abilities import supports
from niceeval_core.model.runs import RunInfo, Traits
from niceeval_core.model.values import Json
from niceeval_core.planning.environments import Environment
from niceeval_core.project.evals import Eval
from niceeval_core.project.experiments import LoadedExperiment
from niceeval_core.record.locators import new_id
from niceeval_core.usercode import arguments as valid
from niceeval_core.usercode.arguments import checked

if TYPE_CHECKING:
    from niceeval_core.registry.hooks import Hooks

Which: TypeAlias = Literal["failed", "all"]
Rerun: TypeAlias = Literal["failed", "drifted", "all"]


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

    @property
    def judge_that_counts(self) -> dict[str, Json]:
        """The judge's settings that can change a grade."""
        plumbing = ("api_key_env", "timeout")
        return {name: value for name, value in self.judge.items() if name not in plumbing}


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
    budget_usd: float | None
    max_build_concurrency: int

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
