"""The agent that an attempt opens, once its plugins have wrapped it."""

from typing import TYPE_CHECKING, Any

from niceeval_core.interfaces.agent import Agent
from niceeval_core.planning.environments import Environment
from niceeval_core.project.experiments import LoadedExperiment
from niceeval_core.project.importing import blamed_on

if TYPE_CHECKING:
    from niceeval_core.registry.hooks import Hooks


def agent_to_open(
    experiment: LoadedExperiment, environment: Environment | None, hooks: "Hooks | None", where: str
) -> Agent:
    """`where` is the definition that is blamed if a plugin refuses."""
    agent: Any = environment.agent if environment else experiment.agent
    # Not a plain call of the hook, since each plugin wraps what the one before it returned.
    for wrapper in reversed(hooks.hook.niceeval_wrap_agent.get_hookimpls() if hooks else []):
        offered = {"agent": agent, "spec": environment and environment.spec}
        with blamed_on(where):
            agent = wrapper.function(*(offered[name] for name in wrapper.argnames)) or agent
    wrapped: Agent = agent
    return wrapped
