"""Settling what applies to one eval under one experiment: time-out, sandbox, plugins and agent."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import attrs

from niceeval_core.i18n import N_
from niceeval_core.interfaces.agent import Agent
from niceeval_core.planning.environments import Environment, resolve_environment
from niceeval_core.planning.plan import Conditions, RunOptions, TimeLimit
from niceeval_core.project.evals import Eval
from niceeval_core.project.experiments import LoadedExperiment
from niceeval_core.project.importing import blamed_on
from niceeval_core.project.settings import Settings

if TYPE_CHECKING:
    from niceeval_core.registry.hooks import Hooks

DEFAULT_TIMEOUT_SECONDS = 1800.0


def conditions_of(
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
    hooks = hooks_of(plugins, plugins_at)
    return Conditions(
        timeout=next(TimeLimit(seconds=limit, set_by=by) for limit, by in timeouts if limit),
        agent=_agent_to_open(experiment, environment, hooks, plugins_at),
        environment=environment,
        judge={**settings.judge, **experiment.definition.judge, **own.judge},
        plugins=plugins,
        hooks=hooks,
        group_hooks=hooks_of(outer, each.where) if group else None,
    )


def conditions_for_case(shared: Conditions, experiment: LoadedExperiment, each: Eval) -> Conditions:
    """Those that a function's cases share, unless each case chooses its own sandbox."""
    if not callable(each.definition.sandbox):
        return shared
    environment = resolve_environment(experiment, each)
    agent = _agent_to_open(experiment, environment, shared.hooks, each.where)
    return attrs.evolve(shared, environment=environment, agent=agent)


def hooks_of(plugins: Sequence[object], where: str) -> "Hooks | None":
    if not plugins:
        return None
    from niceeval_core.registry.hooks import experiment_hooks

    with blamed_on(where):
        return experiment_hooks(plugins)


def _agent_to_open(
    experiment: LoadedExperiment, environment: Environment | None, hooks: "Hooks | None", where: str
) -> Agent:
    """The agent inside its plugins' wrappers. `where` is blamed if a plugin refuses."""
    agent: Any = environment.agent if environment else experiment.agent
    # Not a plain call of the hook, since each plugin wraps what the one before it returned.
    for wrapper in reversed(hooks.hook.niceeval_wrap_agent.get_hookimpls() if hooks else []):
        offered = {"agent": agent, "spec": environment and environment.spec}
        with blamed_on(where):
            agent = wrapper.function(*(offered[name] for name in wrapper.argnames)) or agent
    wrapped: Agent = agent
    return wrapped
