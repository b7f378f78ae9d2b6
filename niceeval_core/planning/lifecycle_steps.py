"""What would happen, in order, in one attempt of one eval under one experiment."""

from collections.abc import Iterator

import attrs

from niceeval_core.interfaces.abilities import HasPreflight
from niceeval_core.model.failures import Phase
from niceeval_core.planning.environments import Environment
from niceeval_core.planning.plan import ExperimentPlan, Job

_Steps = Iterator[tuple[Phase, str]]


def lifecycle_steps(plan: ExperimentPlan, job: Job) -> _Steps:
    experiment, environment = plan.experiment, job.conditions.environment

    def wrappers(level: str) -> list[str]:
        plugins = experiment.definition.plugins if level == "experiment" else job.conditions.plugins
        return [type(each).__name__ for each in plugins if hasattr(each, f"niceeval_wrap_{level}")]

    if isinstance(experiment.agent, HasPreflight):
        yield "experiment.setup", f"{experiment.agent.name}.preflight()"
    yield from _each("experiment.setup", wrappers("experiment"))
    yield from _each("experiment.setup", _called(experiment.definition.setup))
    if environment is not None:
        yield "sandbox.create", _described(environment)
        yield from _each("sandbox.setup", [s.title for s in environment.steps_of("setup")])
        yield from _each("sandbox.setup", wrappers("sandbox"))
        yield from _each("sandbox.prepare", [s.title for s in environment.steps_of("prepare")])
    yield from _each("attempt.setup", wrappers("attempt"))
    yield "agent.setup", experiment.agent.name
    yield "eval.run", job.eval.where
    yield "agent.teardown", experiment.agent.name
    yield from _each("attempt.teardown", wrappers("attempt")[::-1])
    if environment is not None:
        yield from _each("sandbox.teardown", wrappers("sandbox")[::-1])
        yield from _each("sandbox.teardown", [s.title for s in environment.steps_of("teardown")])
        yield "sandbox.teardown", f"{environment.provider_name}.destroy()"
    yield from _each("experiment.teardown", _called(experiment.definition.teardown))
    yield from _each("experiment.teardown", wrappers("experiment")[::-1])


def _each(phase: Phase, details: list[str]) -> _Steps:
    return ((phase, detail) for detail in details)


def _called(function: object) -> list[str]:
    return [f"{getattr(function, '__name__', type(function).__name__)}()"] if function else []


def _described(environment: Environment) -> str:
    keys = attrs.asdict(environment.spec) | {"env": sorted(environment.spec.env) or None}
    given = (f"{key}={value}" for key, value in keys.items() if value is not None)
    return " ".join((environment.provider_name, *given))
