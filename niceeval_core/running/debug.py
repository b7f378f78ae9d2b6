"""What `niceeval debug` prints: the runner's own lists of steps, one inside another."""

from collections.abc import Iterable, Iterator

import attrs

from niceeval_core.model.abilities import supports
from niceeval_core.model.failures import Phase
from niceeval_core.planning.environments import Environment
from niceeval_core.planning.plan import ExperimentPlan, Job
from niceeval_core.running import steps
from niceeval_core.running.context.step_runner import LifecycleStep, SetUp, TearDown
from niceeval_core.sandbox.provider import PreparesImages

Line = tuple[Phase, str]


def describe_steps(plan: ExperimentPlan, job: Job, owns: steps.Owns) -> list[Line]:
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
    add(steps.preflight_steps(plan, owns))
    add(steps.experiment_steps(plan, owns))
    add(steps.group_steps(job))
    if environment := job.conditions.environment:
        way_in += _creation(environment)
        way_out.append(("sandbox.teardown", f"{environment.provider_name}.destroy()"))
        setup = environment.steps_of("setup")[len(environment.cached_steps) :]
        add(steps.sandbox_steps(environment, setup, job.conditions.hooks))
        add(steps.prepare_steps(environment))
    add(steps.attempt_steps(job))
    way_in.append(("agent.setup", plan.experiment.agent.name))
    way_out.append(("agent.teardown", plan.experiment.agent.name))
    return [*way_in, ("eval.run", job.eval.where), *reversed(way_out)]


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
