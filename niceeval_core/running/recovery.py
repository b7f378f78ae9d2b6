"""Running a teardown by hand, and recovering a lease with it."""

import shlex
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

import attrs
import trio

from niceeval_core.i18n import _
from niceeval_core.model.errors import ConfigError
from niceeval_core.model.failures import Diagnostic
from niceeval_core.planning.plan import ExperimentPlan
from niceeval_core.project.project import Project
from niceeval_core.record.coordination import leases, teardowns
from niceeval_core.record.coordination.leases import Lease
from niceeval_core.record.coordination.locks import open_ownership
from niceeval_core.record.locators import new_id
from niceeval_core.record.writer import Writer, open_writer
from niceeval_core.running.context.cleanup import Cleanups
from niceeval_core.running.context.contexts import RunContext, Sink
from niceeval_core.running.context.signals import on_signals
from niceeval_core.running.lifecycle import adopt
from niceeval_core.usercode.background import open_invocation_nursery
from niceeval_core.usercode.causes import innermost
from niceeval_core.usercode.stalls import watching_for_stalls

Say = Callable[[Diagnostic, str], None]
"""Is given a remark and the experiment that it is about, from any thread."""


@attrs.frozen(kw_only=True, eq=False)
class Recovery:
    """Does what `exp --teardown` asks. Its methods return whether all went well.

    `command` is how the user calls niceeval, for the fixes that are printed.
    """

    project: Project
    writer: Writer
    say: Say
    command: str
    owner: str = attrs.field(factory=new_id)
    cleanups: Cleanups = attrs.field(factory=Cleanups)

    async def tear_down(self, plan: ExperimentPlan) -> bool:
        experiment_id, key = plan.experiment.id, plan.experiment.definition.shared_state
        if key is None:
            return await self._perform(plan, experiment_id)
        token = leases.new_token()
        if other := await self.writer.run(leases.take, key, token, experiment_id, self.owner):
            fix = _wait_for_it() if other.in_use else other.recovery_command(self.command)
            message = f"{other.describe()}\n  {_('fix')}: {fix}"
            self._tell(plan, "shared-state-held", message, failed=True)
            return False
        return await self._perform_under_lease(plan, experiment_id, key, token)

    async def recover(
        self, plans: Sequence[ExperimentPlan], key: str, token: str | None, *, confirmed: bool
    ) -> bool:
        """Take a lease over and tear down. If it may not be, this raises and changes nothing."""
        lease = (await self.writer.run(leases.standing)).get(key)
        if lease is None:
            cause = _("the record has no lease on {key!r}").format(key=key)
            fix = _("`{command} clean` lists the leases to recover").format(command=self.command)
            raise _refusal("lease-not-found", cause, fix)
        plan = self._answerable(plans, lease)
        self._check(lease, plan, token, confirmed)
        ours = leases.new_token()
        if not await self.writer.run(leases.recover, lease, ours, self.owner):
            cause = _("another recovery took the lease on {key!r} first").format(key=key)
            raise _refusal("lease-changed", cause, _("let that one finish"))
        succeeded = await self._perform_under_lease(plan, lease.experiment_id, key, ours)
        if succeeded:
            self._tell(plan, "shared-state-recovered", _("{key!r} is free again").format(key=key))
        return succeeded

    def _answerable(self, plans: Sequence[ExperimentPlan], lease: Lease) -> ExperimentPlan:
        """The lease's own experiment or, if that was renamed or deleted, one with its key."""
        for plan in plans:
            if plan.experiment.id == lease.experiment_id:
                return plan
        if any(each.id == lease.experiment_id for each in self.project.experiments(())):
            fix = lease.recovery_command(self.command)
        else:
            for plan in plans:
                if plan.experiment.definition.shared_state == lease.key:
                    return plan
            fix = _("that experiment no longer exists: name one that has this `shared_state`")
        raise _refusal("lease-of-another-experiment", lease.describe(), fix)

    def _check(
        self, lease: Lease, plan: ExperimentPlan, token: str | None, confirmed: bool
    ) -> None:
        if lease.in_use:
            raise _refusal("lease-owner-alive", lease.describe(), _wait_for_it())
        if token == lease.token and confirmed:
            return
        if token in (None, lease.token):
            code, lack = "recovery-unconfirmed", _("it takes its token and both confirmations")
        else:
            code, lack = "lease-changed", _("the token that was given is not this lease's")
        start = attrs.evolve(lease, experiment_id=plan.experiment.id).recovery_command(self.command)
        fix = _("make sure that the owner has ended and that nothing still changes the state, then")
        flags = "--confirm-owner-terminated --confirm-remote-quiesced"
        whole = f"{start} --owner-token {shlex.quote(lease.token)} {flags}"
        raise _refusal(code, f"{lease.describe()}; {lack}", f"{fix}\n  {whole}")

    async def _perform_under_lease(
        self, plan: ExperimentPlan, owed_by: str, key: str, token: str
    ) -> bool:
        succeeded = await self._perform(plan, owed_by)
        await self.writer.run(leases.release if succeeded else leases.abandon, token)
        if not succeeded:
            message = _("the lease on {key!r} is kept, with a new token").format(key=key)
            self._tell(plan, "shared-state-kept", message, failed=True)
        return succeeded

    async def _perform(self, plan: ExperimentPlan, owed_by: str) -> bool:
        await adopt(self.writer, owed_by, self.owner)
        teardown = plan.experiment.definition.teardown
        problems: list[str] = []
        if teardown is not None:
            sink = Sink(
                self.project.redactor.add,
                self.project.prices,
                lambda it: self.say(it, plan.experiment.id),
            )
            ctx = RunContext(sink, plan)
            with watching_for_stalls(), self.cleanups.allow(problems.append):
                await ctx.call(teardown, ctx)
        await self.writer.run(teardowns.clear, owed_by, self.owner)
        if problems:
            message = _("the teardown failed: {problem}").format(problem=problems[0])
            self._tell(plan, "teardown-failed", message, failed=True)
        else:
            self._tell(plan, "torn-down", _("torn down") if teardown else _("it has no teardown"))
        return not problems

    def _tell(self, plan: ExperimentPlan, code: str, message: str, *, failed: bool = False) -> None:
        diagnostic = Diagnostic(code=code, message=message, level="error" if failed else "info")
        self.say(diagnostic, plan.experiment.id)


@asynccontextmanager
async def open_recovery(
    project: Project, record: Path, say: Say, command: str
) -> AsyncIterator[Recovery]:
    """A signal ends the body, after the teardown that is under way."""
    try:
        async with open_writer(record) as writer:
            recovery = Recovery(project=project, writer=writer, say=say, command=command)
            async with open_ownership(writer, recovery.owner), open_invocation_nursery():
                with trio.CancelScope() as scope, on_signals(scope.cancel, recovery.cleanups.hurry):
                    yield recovery
    except ExceptionGroup as group:
        raise innermost(group) from None
    if scope.cancel_called:
        raise KeyboardInterrupt


def _wait_for_it() -> str:
    return _("let it finish, or stop it; a paused process counts as running")


def _refusal(code: str, cause: str, fix: str) -> ConfigError:
    return ConfigError(where="", cause=cause, fix=fix, code=code)
