"""The life of one sandbox: created, set up, used, torn down and destroyed."""

import uuid
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

import attrs

from niceeval_core.authoring.layers import Step
from niceeval_core.i18n import _
from niceeval_core.interfaces.sandbox import ProvidedSandbox, SharesHost
from niceeval_core.model.failures import Diagnostic, Phase
from niceeval_core.model.sandboxes import SandboxSpec
from niceeval_core.planning.environments import Environment
from niceeval_core.planning.plan import Conditions
from niceeval_core.running.contexts import RunContext
from niceeval_core.running.plugins import enter_plugins
from niceeval_core.toolkit.sandbox import Sandbox

# Room for the clean-up that follows an attempt's time-out.
_SPARE_LIFETIME_SECONDS = 300.0


@asynccontextmanager
async def open_sandbox(
    environment: Environment, conditions: Conditions, ctx: RunContext
) -> AsyncIterator[Sandbox]:
    journal = ctx.journal
    lifetime = conditions.timeout.seconds + _SPARE_LIFETIME_SECONDS
    spec = attrs.evolve(environment.spec, lifetime_seconds=lifetime)
    async with AsyncExitStack() as stack:
        with journal.phase("sandbox.create", environment.provider_name):
            name, provided = await journal.retrying(lambda: _create(environment, spec, ctx))
        stack.push_async_callback(_destroy, environment, name, ctx)
        if (
            isinstance(provided, SharesHost)
            and ctx.plan.experiment.agent.capabilities.needs_sandbox
        ):
            journal.services.broadcast.diagnose_once(_not_isolated(environment))
        sandbox = Sandbox(provided, journal)
        stack.push_async_callback(_tear_down, environment, sandbox, ctx)
        for step in environment.steps_of("setup"):
            await run_step(step, "sandbox.setup", sandbox, ctx)
        if conditions.hooks:
            with journal.phase("sandbox.setup", _("plugins")):
                wrappers = conditions.hooks.hook.niceeval_wrap_sandbox(sandbox=sandbox, ctx=ctx)
                await enter_plugins(stack, wrappers, journal)
        yield sandbox


async def _create(
    environment: Environment, spec: SandboxSpec, ctx: RunContext
) -> tuple[str, ProvidedSandbox]:
    # We pick the name, so that a sandbox cancelled half-made can still be destroyed.
    name = f"niceeval-{uuid.uuid4().hex[:20]}"
    try:
        return name, await environment.provider.create(name, spec, {})
    except BaseException:
        await _destroy(environment, name, ctx)
        raise


async def run_step(step: Step, phase: Phase, sandbox: Sandbox, ctx: RunContext) -> None:
    with ctx.journal.phase(phase, step.title):
        if isinstance(step.action, str):
            await sandbox.shell(step.action, check=True)
        else:
            await step.action(sandbox, ctx)


async def _tear_down(environment: Environment, sandbox: Sandbox, ctx: RunContext) -> None:
    for step in environment.steps_of("teardown"):
        warn = ctx.journal.cleanup_warning(_("the step `{step}`").format(step=step.title))
        with ctx.journal.services.cleanups.allow(warn):
            await run_step(step, "sandbox.teardown", sandbox, ctx)


async def _destroy(environment: Environment, name: str, ctx: RunContext) -> None:
    journal = ctx.journal
    warn = journal.cleanup_warning(_("destroying {name}").format(name=name), "sandbox-leaked")
    with (
        journal.services.cleanups.allow(warn, essential=True),
        journal.phase("sandbox.teardown", _("destroy")),
    ):
        await environment.provider.destroy(name)


def _not_isolated(environment: Environment) -> Diagnostic:
    message = _(
        "the `{name}` sandbox is a temporary folder, not isolation: "
        "the agent can read and change whatever you can"
    )
    return Diagnostic(
        code="sandbox-not-isolated", message=message.format(name=environment.provider_name)
    )
