"""What surrounds all the attempts of an experiment: lease, preflight, set-up and teardown."""

import os
import shlex
import time
from collections.abc import Callable
from contextlib import AsyncExitStack

import attrs
import trio

from niceeval_core.i18n import _
from niceeval_core.interfaces.abilities import HasPreflight
from niceeval_core.interfaces.agent import SpansInvocation
from niceeval_core.model.failures import Diagnostic, ErrorInfo
from niceeval_core.record.coordination import leases, teardowns
from niceeval_core.record.coordination.leases import Lease
from niceeval_core.record.database import RecordError
from niceeval_core.record.writer import Writer
from niceeval_core.running.context.contexts import RunContext
from niceeval_core.running.context.errors import describe_error, summary
from niceeval_core.running.context.journal import Journal
from niceeval_core.running.context.plugins import enter_plugins
from niceeval_core.running.judge_preflight import check_judges
from niceeval_core.usercode.causes import innermost

_POLL_SECONDS = 0.1


async def take_over(
    stack: AsyncExitStack, ctx: RunContext, *, will_execute: bool
) -> Diagnostic | None:
    """Take the experiment's lease, and do the teardown that a killed run owes.

    Returns why the experiment must not execute, if that is so.
    """
    services, definition = ctx.journal.services, ctx.plan.experiment.definition
    writer, key = services.writer, definition.shared_state
    try:
        if key is not None and will_execute:
            if stuck := await _take_lease(stack, ctx, key):
                message = f"{describe(stuck)}\n  {_('fix')}: {recovery_command(stuck)}"
                return Diagnostic(code="shared-state-held", message=message, level="error")
        elif key is not None and key in await writer.run(leases.standing):
            return None  # the state is another's, and a teardown would touch it
        if definition.teardown and await adopt(writer, ctx.experiment_id, services.invocation_id):
            _note(ctx, "orphaned-teardown", _("running the teardown that a killed run left undone"))
            await tear_down(ctx)
    except RecordError as error:
        return Diagnostic(code=error.code, message=str(error), level="error")
    return None


async def preflight(ctx: RunContext) -> str | None:
    """Why no attempt could work, if that is so."""
    agent = ctx.plan.experiment.agent
    for variable in {job.conditions.judge.get("api_key_env") for job in ctx.plan.jobs}:
        if variable and not os.environ.get(variable):
            message = _("the judge has no key: set {variable} in the environment or in .env")
            return message.format(variable=variable)
    environments = filter(None, {job.conditions.environment for job in ctx.plan.jobs})
    providers = {(e.provider_name, repr(e.provider_settings)): e.provider for e in environments}
    try:
        for each in (None if ctx.plan.regrade else agent, *providers.values()):
            if isinstance(each, HasPreflight):
                await each.preflight(ctx)
        if not _may_start_a_judge(ctx):
            await check_judges(ctx)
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
        if experiment.definition.teardown is not None:
            services = ctx.journal.services
            await services.writer.run(teardowns.owe, experiment.id, services.invocation_id)
            stack.push_async_callback(tear_down, ctx)
        if experiment.definition.setup is not None:
            await ctx.call(experiment.definition.setup, ctx)
        if isinstance(experiment.agent, SpansInvocation) and not ctx.plan.regrade:
            await enter_plugins(stack, [experiment.agent.open_invocation()], ctx.journal)
        if _may_start_a_judge(ctx):
            await check_judges(ctx)
    except (Exception, SystemExit) as error:
        described = describe_error(error, "experiment.setup")
        return attrs.evolve(described, code="experiment-setup-failed")
    return None


def _may_start_a_judge(ctx: RunContext) -> bool:
    return bool(ctx.plan.hooks or ctx.plan.experiment.definition.setup)


async def tear_down(ctx: RunContext) -> None:
    """A teardown that fails is reported, and is no longer owed."""
    services, teardown = ctx.journal.services, ctx.plan.experiment.definition.teardown
    if teardown is not None:
        with services.cleanups.allow(ctx.journal.cleanup_warning(_("the experiment's teardown"))):
            await ctx.call(teardown, ctx)
        await _write_last(ctx, teardowns.clear, ctx.experiment_id, services.invocation_id)


def failed_cleanups(journal: Journal) -> list[Diagnostic]:
    """Any of these in the journal of an experiment keeps its lease from being released."""
    codes = ("teardown-failed", "sandbox-leaked")
    return [each for each in journal.diagnostics if each.code in codes]


async def adopt(writer: Writer, experiment_id: str, owner: str) -> bool:
    """Whether `owner` now owes a killed run's teardown. Waits while another performs one."""
    while (adopted := await writer.run(teardowns.adopt, experiment_id, owner)) is None:
        await trio.sleep(_POLL_SECONDS)
    return adopted > 0


def describe(lease: Lease) -> str:
    if lease.in_use:
        state = _("which is still running")
    else:
        state = _("whose clean-up failed") if lease.is_abandoned else _("which is gone")
    return _(
        "the shared state {key!r} is leased to {experiment} "
        "(pid {pid} on {host}, since {time}), {state}"
    ).format(
        key=lease.key,
        experiment=lease.experiment_id,
        pid=lease.process.pid,
        host=lease.process.host,
        time=time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(lease.taken_at)),
        state=state,
    )


def recovery_command(lease: Lease, command: str = "niceeval") -> str:
    words = ["exp", lease.experiment_id, "--teardown", "--recover-shared-state", lease.key]
    return f"{command} {shlex.join(words)}"


async def _take_lease(stack: AsyncExitStack, ctx: RunContext, key: str) -> Lease | None:
    """Returns the lease in the way, if waiting cannot help."""
    services, token, has_waited = ctx.journal.services, leases.new_token(), False
    wanted = (key, token, ctx.experiment_id, services.invocation_id)
    while other := await services.writer.run(leases.take, *wanted):
        if not other.in_use:
            return other
        if not has_waited:
            has_waited = True
            _note(ctx, "shared-state-waiting", _("waiting: {why}").format(why=describe(other)))
        await trio.sleep(_POLL_SECONDS)

    async def give_back(_kind: object, error: BaseException | None, _traceback: object) -> None:
        has_crashed = error is not None and not isinstance(innermost(error), trio.Cancelled)
        if not has_crashed and not failed_cleanups(ctx.journal):
            await _write_last(ctx, leases.release, token)
            return
        await _write_last(ctx, leases.abandon, token)
        message = _(
            "the lease on {key!r} is kept, as not all clean-up succeeded; "
            "`niceeval clean` shows how to recover it"
        )
        ctx.journal.diagnose("shared-state-kept", message.format(key=key))

    stack.push_async_exit(give_back)
    return None


async def _write_last(ctx: RunContext, work: Callable[..., None], *args: str) -> None:
    """If this fails, what stays in the record is dealt with as after a kill."""
    try:
        await ctx.journal.services.writer.run(work, *args)
    except RecordError as error:
        ctx.journal.diagnose(error.code, str(error))


def _note(ctx: RunContext, code: str, message: str) -> None:
    diagnostic = Diagnostic(code=code, message=message, level="info")
    ctx.journal.services.broadcast.diagnose(diagnostic, ctx.experiment_id)
