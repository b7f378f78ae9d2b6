"""The steps that surround an eval, level by level: the runner takes them, `debug` prints them.

Each function lists one level from the outside in, so its clean-up happens in reverse.
"""

import functools
import math
import os
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import attrs
import trio

from niceeval_core.authoring.layers import Step
from niceeval_core.i18n import _
from niceeval_core.interfaces.abilities import HasPreflight
from niceeval_core.interfaces.agent import SpansInvocation
from niceeval_core.model.abilities import supports
from niceeval_core.model.durations import format_duration
from niceeval_core.model.errors import ConfigError
from niceeval_core.model.failures import ExperimentFatalError, Phase
from niceeval_core.planning.environments import Environment
from niceeval_core.planning.plan import ExperimentPlan, Job
from niceeval_core.running.context.contexts import RunContext
from niceeval_core.running.context.step_runner import LifecycleStep, SetUp, TearDown, Wrap
from niceeval_core.running.judges import Judge, may_start_a_judge, needed_judges
from niceeval_core.sandbox.handle import Sandbox
from niceeval_core.sandbox.provider import PreparesImages, SharesHost
from niceeval_core.text.values import name_of
from niceeval_core.usercode.reads import note_host_command
from niceeval_core.usercode.stalls import FairLimit

if TYPE_CHECKING:
    from niceeval_core.registry.hooks import Hooks

Steps = Iterator[LifecycleStep]
Owns = Callable[[str], bool]
"""Whether a source file is the project's own."""
CheckJudge = Callable[[Judge, RunContext], Awaitable[None]]
Line = tuple[Phase, str]


def preflight_steps(plan: ExperimentPlan, judge_checks: Sequence[SetUp]) -> Steps:
    """The checks that come before anything is set up. If one fails, no attempt could work."""
    for variable in filter(None, {job.conditions.judge.get("api_key_env") for job in plan.jobs}):
        yield SetUp("experiment.setup", f"${variable}", functools.partial(_require_key, variable))
    if not plan.regrade:
        yield from _preflight(plan.experiment.agent.name, plan.agent_to_check)
    environments = filter(None, {job.conditions.environment for job in plan.jobs})
    by_provider = {(it.provider_name, repr(it.provider_settings)): it for it in environments}
    for each in by_provider.values():
        yield from _preflight(each.provider_name, each.provider)
    if not may_start_a_judge(plan):
        yield from judge_checks


def experiment_steps(plan: ExperimentPlan, judge_checks: Sequence[SetUp]) -> Steps:
    agent, setup = plan.experiment.agent, plan.experiment.definition.setup
    yield from _plugins(plan.hooks, "experiment", "experiment.setup", "experiment.teardown")
    if teardown := experiment_teardown(plan):
        yield teardown
    if setup is not None:
        yield SetUp(
            "experiment.setup", f"{name_of(setup)}()", functools.partial(_set_up, plan, setup)
        )
    if supports(agent, SpansInvocation) and not plan.regrade:
        yield Wrap(
            "experiment.setup",
            "experiment.teardown",
            [f"{agent.name}.open_invocation()"],
            lambda _sandbox, _ctx: [agent.open_invocation()],
        )
    if may_start_a_judge(plan):
        yield from judge_checks


def judge_steps(plan: ExperimentPlan, owns: Owns, check: CheckJudge) -> list[SetUp]:
    def step(judge: Judge) -> SetUp:
        return SetUp("experiment.setup", "check_judge()", lambda _sandbox, ctx: check(judge, ctx))

    return [step(judge) for judge in needed_judges(plan, owns)]


def experiment_teardown(plan: ExperimentPlan) -> TearDown | None:
    if (teardown := plan.experiment.definition.teardown) is None:
        return None
    title, action = f"{name_of(teardown)}()", functools.partial(_call, teardown)
    return TearDown("experiment.teardown", title, action, _("the experiment's teardown"))


def group_steps(job: Job) -> Steps:
    return _plugins(job.conditions.group_hooks, "group", "attempt.setup", "attempt.teardown")


def sandbox_steps(environment: Environment, setup: Iterable[Step], hooks: "Hooks | None") -> Steps:
    """What is done once in a new sandbox. `setup` is the set-up that no snapshot has done."""
    for step in reversed(environment.steps_of("teardown")):
        called = _("the step `{step}`").format(step=step.title)
        yield TearDown("sandbox.teardown", step.title, functools.partial(_run, step), called)
    yield from layer_steps(setup, "sandbox.setup")
    yield from _plugins(hooks, "sandbox", "sandbox.setup", "sandbox.teardown")


def layer_steps(steps: Iterable[Step], phase: Phase) -> Steps:
    return (SetUp(phase, step.title, functools.partial(_run, step)) for step in steps)


def prepare_steps(environment: Environment) -> Steps:
    return layer_steps(environment.steps_of("prepare"), "sandbox.prepare")


def attempt_steps(job: Job) -> Steps:
    return _plugins(job.conditions.hooks, "attempt", "attempt.setup", "attempt.teardown")


def copy_steps(job: Job) -> Steps:
    return _plugins(job.conditions.hooks, "copy", "sandbox.prepare", "sandbox.teardown")


def describe_steps(plan: ExperimentPlan, job: Job, owns: Owns) -> list[Line]:
    """The phase and title of each step of one attempt, in the order in which they are taken."""
    way_in: list[Line] = []
    way_out: list[Line] = []

    def add(some: Iterable[LifecycleStep]) -> None:
        for step in some:
            if isinstance(step, SetUp):
                way_in.append((step.phase, step.title))
            elif isinstance(step, TearDown):
                way_out.append((step.phase, step.title))
            else:
                way_in.extend((step.phase, title) for title in step.titles)
                way_out.extend((step.exit_phase, title) for title in step.titles)

    if key := plan.experiment.definition.shared_state:
        way_in.append(("experiment.setup", f"lease {key}"))
        way_out.append(("experiment.teardown", f"release {key}"))
    judge_checks = judge_steps(plan, owns, lambda _judge, _ctx: trio.lowlevel.checkpoint())
    add(preflight_steps(plan, judge_checks))
    add(experiment_steps(plan, judge_checks))
    add(group_steps(job))
    if environment := job.conditions.environment:
        way_in += _creation(environment)
        way_out.append(("sandbox.teardown", f"{environment.provider_name}.destroy()"))
        setup = environment.steps_of("setup")[len(environment.cached_steps) :]
        add(sandbox_steps(environment, setup, job.conditions.hooks))
        add(prepare_steps(environment))
    add(attempt_steps(job))
    way_in.append(("agent.setup", plan.experiment.agent.name))
    way_out.append(("agent.teardown", plan.experiment.agent.name))
    return [*way_in, ("eval.run", job.eval.where), *reversed(way_out)]


def _plugins(hooks: "Hooks | None", level: str, phase: Phase, exit_phase: Phase) -> Steps:
    """The plugins that wrap one level. pluggy lists them in the reverse of the order it calls."""
    hook = hooks and getattr(hooks.hook, f"niceeval_wrap_{level}")
    if hook and (implementations := hook.get_hookimpls()):
        names = [type(each.plugin).__name__ for each in reversed(implementations)]
        yield Wrap(phase, exit_phase, names, lambda sandbox, ctx: hook(sandbox=sandbox, ctx=ctx))


def _preflight(name: str, plugin: object) -> Steps:
    if supports(plugin, HasPreflight):
        yield SetUp(
            "experiment.setup", f"{name}.preflight()", lambda _sandbox, ctx: plugin.preflight(ctx)
        )


async def _require_key(variable: str, _sandbox: None, _ctx: RunContext) -> None:
    if not os.environ.get(variable):
        message = _("the judge has no key: set {variable} in the environment or in .env")
        raise ExperimentFatalError(message.format(variable=variable))


async def _call(function: Callable[..., Any], _sandbox: None, ctx: RunContext) -> None:
    await ctx.call(function, ctx)


async def _set_up(
    plan: ExperimentPlan, setup: Callable[..., Any], _sandbox: None, ctx: RunContext
) -> None:
    seconds = plan.experiment.definition.setup_timeout or math.inf
    with FairLimit(trio.move_on_after(seconds)):
        await ctx.call(setup, ctx)
        return
    cause = _("`setup` timed out after {limit}: the experiment's `setup_timeout`")
    raise ConfigError(
        where=plan.experiment.where,
        cause=cause.format(limit=format_duration(seconds)),
        fix=_("find what it waits for, or raise `setup_timeout`"),
    )


async def _run(step: Step, sandbox: Sandbox, ctx: RunContext) -> None:
    if isinstance(step.action, str):
        if supports(sandbox.provided, SharesHost):
            note_host_command(["sh", "-c", step.action], is_the_users=True)
        await sandbox.shell(step.action, check=True)
    else:
        await step.action(sandbox, ctx)


def _creation(environment: Environment) -> Iterator[Line]:
    name = environment.provider_name
    if supports(environment.provider, PreparesImages):
        yield "sandbox.create", f"{name}.prepare()"
    keys = attrs.asdict(environment.spec) | {"env": sorted(environment.spec.env) or None}
    given = (f"{key}={value}" for key, value in keys.items() if value is not None)
    yield "sandbox.create", " ".join((name, *given))
    if cached := environment.cached_steps:
        yield from (("sandbox.setup", step.title) for step in cached)
        yield "sandbox.setup", f"{name}.snapshot()"
