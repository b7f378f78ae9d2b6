"""What surrounds all the attempts of an experiment: preflight, plugins, set-up and teardown."""

from contextlib import AsyncExitStack

import attrs

from niceeval_core.i18n import _
from niceeval_core.interfaces.agent import HasPreflight, SpansInvocation
from niceeval_core.model.failures import ErrorInfo
from niceeval_core.running.contexts import RunContext
from niceeval_core.running.errors import describe_error, summary
from niceeval_core.running.plugins import enter_plugins


async def preflight(ctx: RunContext) -> str | None:
    """Why no attempt could work, if that is so."""
    agent = ctx.plan.experiment.agent
    try:
        if isinstance(agent, HasPreflight):
            await agent.preflight(ctx)
    except (Exception, SystemExit) as error:
        return summary(error)
    return None


async def set_up(stack: AsyncExitStack, ctx: RunContext) -> ErrorInfo | None:
    """Put the matching clean-up on `stack`. Returns the error for every attempt, if it failed."""
    experiment = ctx.plan.experiment
    try:
        if ctx.plan.hooks:
            wrappers = ctx.plan.hooks.hook.niceeval_wrap_experiment(ctx=ctx)
            await enter_plugins(stack, wrappers, ctx.journal)
        stack.push_async_callback(tear_down, ctx)
        if experiment.definition.setup is not None:
            await ctx.call(experiment.definition.setup, ctx)
        if isinstance(experiment.agent, SpansInvocation):
            await enter_plugins(stack, [experiment.agent.open_invocation()], ctx.journal)
    except (Exception, SystemExit) as error:
        described = describe_error(error, "experiment.setup")
        return attrs.evolve(described, code="experiment-setup-failed")
    return None


async def tear_down(ctx: RunContext) -> None:
    teardown = ctx.plan.experiment.definition.teardown
    if teardown is not None:
        warn = ctx.journal.cleanup_warning(_("the experiment's teardown"))
        with ctx.journal.services.cleanups.allow(warn):
            await ctx.call(teardown, ctx)
