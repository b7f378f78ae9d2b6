"""The life of one sandbox: recorded, created, set up, used, torn down, and destroyed or kept."""

import uuid
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager

import attrs

from niceeval_core.authoring.layers import Step
from niceeval_core.i18n import _
from niceeval_core.model.failures import Diagnostic, Phase
from niceeval_core.model.identity import Input
from niceeval_core.model.run_events import KeptSandbox
from niceeval_core.model.sandboxes import SandboxSpec
from niceeval_core.planning.environments import Environment
from niceeval_core.record.coordination import sandboxes
from niceeval_core.running.context.contexts import RunContext
from niceeval_core.running.context.plugins import enter_plugins
from niceeval_core.sandbox.handle import Sandbox
from niceeval_core.sandbox.provider import ProvidedSandbox, SharesHost, Suspends

WantsKeeping = Callable[[BaseException | None], bool]
"""Asked when a sandbox is no longer needed, with what was raised, if anything was."""


@attrs.frozen(kw_only=True)
class Start:
    """What to create a sandbox from, the set-up that it still needs, and what went into it."""

    spec: SandboxSpec
    steps: Sequence[Step]
    inputs: Sequence[Input] = ()


@asynccontextmanager
async def open_sandbox(
    environment: Environment, start: Start, ctx: RunContext, wants_keeping: WantsKeeping
) -> AsyncIterator[Sandbox]:
    journal = ctx.journal
    async with (
        created(environment, start.spec, ctx, wants_keeping) as sandbox,
        AsyncExitStack() as stack,
    ):
        if ctx.plan.experiment.agent.capabilities.needs_sandbox and isinstance(
            sandbox.provided, SharesHost
        ):
            journal.services.broadcast.diagnose_once(_not_isolated(environment))
        stack.push_async_callback(tear_down, environment, sandbox, ctx)
        for step in start.steps:
            await run_step(step, "sandbox.setup", sandbox, ctx)
        if ctx.job is not None and (hooks := ctx.job.conditions.hooks):
            with journal.phase("sandbox.setup", _("plugins")):
                wrappers = hooks.hook.niceeval_wrap_sandbox(sandbox=sandbox, ctx=ctx)
                await enter_plugins(stack, wrappers, journal)
        yield sandbox


@asynccontextmanager
async def created(
    environment: Environment, spec: SandboxSpec, ctx: RunContext, wants_keeping: WantsKeeping
) -> AsyncIterator[Sandbox]:
    with ctx.journal.phase("sandbox.create", environment.provider_name):
        name, provided = await ctx.journal.retrying(lambda: _create(environment, spec, ctx))
    raised = None
    try:
        yield Sandbox(provided, ctx.journal)
    except BaseException as error:
        raised = error
        raise
    finally:
        if not (wants_keeping(raised) and await _keep(environment, name, provided.id, ctx)):
            await _destroy(environment, name, ctx)


async def run_step(step: Step, phase: Phase, sandbox: Sandbox, ctx: RunContext) -> None:
    with ctx.journal.phase(phase, step.title):
        if isinstance(step.action, str):
            await sandbox.shell(step.action, check=True)
        else:
            await step.action(sandbox, ctx)


async def _create(
    environment: Environment, spec: SandboxSpec, ctx: RunContext
) -> tuple[str, ProvidedSandbox]:
    # We pick the name, so that a sandbox that is only half made can still be destroyed.
    name = f"niceeval-{uuid.uuid4().hex[:20]}"
    journal, services = ctx.journal, ctx.journal.services
    origin = sandboxes.Origin(
        provider=environment.provider_name,
        settings=environment.public_settings(services.project.redactor),
        experiment_id=journal.experiment_id,
        eval_id=journal.eval_id or "",
        attempt=journal.attempt or 0,
    )
    labels = await services.writer.run(sandboxes.register, name, origin, services.invocation_id)
    try:
        return name, await environment.provider.create(name, spec, labels)
    except BaseException:
        await _destroy(environment, name, ctx)
        raise


async def tear_down(environment: Environment, sandbox: Sandbox, ctx: RunContext) -> None:
    for step in environment.steps_of("teardown"):
        warn = ctx.journal.cleanup_warning(_("the step `{step}`").format(step=step.title))
        with ctx.journal.services.cleanups.allow(warn):
            await run_step(step, "sandbox.teardown", sandbox, ctx)


async def _destroy(environment: Environment, name: str, ctx: RunContext) -> None:
    """If this fails, the row stays, and `sandbox prune` finds the sandbox."""
    journal = ctx.journal
    warn = journal.cleanup_warning(_("destroying {name}").format(name=name), "sandbox-leaked")
    with (
        journal.services.cleanups.allow(warn, essential=True),
        journal.phase("sandbox.teardown", _("destroy")),
    ):
        await environment.provider.destroy(name)
        journal.services.writer.write_soon(sandboxes.forget, name)


async def _keep(environment: Environment, name: str, id: str, ctx: RunContext) -> bool:
    journal, services = ctx.journal, ctx.journal.services
    warn = journal.cleanup_warning(_("keeping {name}").format(name=name), "sandbox-not-kept")
    with services.cleanups.allow(warn), journal.phase("sandbox.teardown", _("keep")):
        if isinstance(environment.provider, Suspends):
            id = await environment.provider.suspend(id)
        await services.writer.run(sandboxes.keep, name, id)
        subject = ctx.group or journal.eval_id or ""
        services.kept.append(
            KeptSandbox(name, journal.experiment_id, subject, journal.attempt or 0)
        )
        return True
    return False


def _not_isolated(environment: Environment) -> Diagnostic:
    message = _(
        "the `{name}` sandbox is a temporary folder, not isolation: "
        "the agent can read and change whatever you can"
    )
    return Diagnostic(
        code="sandbox-not-isolated", message=message.format(name=environment.provider_name)
    )
