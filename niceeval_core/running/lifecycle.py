"""What surrounds all the attempts of an experiment: its lease, preflight, set-up and teardown."""

from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack

import attrs
import trio

from niceeval_core.i18n import _
from niceeval_core.model.failures import Diagnostic, ErrorInfo
from niceeval_core.planning.plan import ExperimentPlan
from niceeval_core.record.coordination import leases, teardowns
from niceeval_core.record.coordination.leases import Lease
from niceeval_core.record.database import RecordError
from niceeval_core.record.writer import Writer
from niceeval_core.running import steps
from niceeval_core.running.context.contexts import RunContext, Sink
from niceeval_core.running.context.failures import describe_error, summary
from niceeval_core.running.context.step_runner import (
    LifecycleStep,
    SetUp,
    StepRunner,
    TearDown,
    Wrap,
)
from niceeval_core.usercode.background import invocation_nursery
from niceeval_core.usercode.causes import is_cancellation

_POLL_SECONDS = 0.1
_SLOW_STEP_SECONDS = 5.0


@attrs.frozen(kw_only=True, eq=False)
class Lifecycle:
    """Sets one experiment up, and puts all that must be undone afterwards on `stack`.

    `owner` is the invocation's id, under which the record lists its lease and the teardown owed.
    """

    _plan: ExperimentPlan
    _stack: AsyncExitStack
    _writer: Writer
    _owner: str
    _ctx: RunContext
    _sink: Sink
    _runner: StepRunner

    async def take_over(self, *, will_execute: bool) -> Diagnostic | None:
        """Take the experiment's lease, and do the teardown that a killed run owes.

        Returns why the experiment must not execute, if that is so.
        """
        experiment, teardown = self._plan.experiment, steps.experiment_teardown(self._plan)
        key = experiment.definition.shared_state
        try:
            if key is not None and will_execute:
                if stuck := await self._take_lease(key):
                    message = f"{stuck.describe()}\n  {_('fix')}: {stuck.recovery_command()}"
                    return Diagnostic(code="shared-state-held", message=message, level="error")
            elif key is not None and key in await self._writer.run(leases.standing):
                return None  # the state is another's, and a teardown would touch it
            if teardown and await adopt(self._writer, experiment.id, self._owner):
                message = _("running the teardown that a killed run left undone")
                self._note("orphaned-teardown", message)
                await self._tear_down(teardown)
        except RecordError as error:
            return Diagnostic(code=error.code, message=str(error), level="error")
        return None

    async def preflight(self, judge_checks: Sequence[SetUp]) -> str | None:
        """Run the checks before set-up. Returns why no attempt could work, if that is so."""
        try:
            for step in steps.preflight_steps(self._plan, judge_checks):
                await self._take(step)
        except (Exception, SystemExit) as error:
            return summary(error)
        return None

    async def set_up(self, judge_checks: Sequence[SetUp]) -> ErrorInfo | None:
        """Take the set-up steps. If one fails, returns the error that every attempt gets."""
        try:
            for step in steps.experiment_steps(self._plan, judge_checks):
                if isinstance(step, TearDown):
                    # It is owed in the record first, so that a kill cannot lose it.
                    await self._writer.run(teardowns.owe, self._plan.experiment.id, self._owner)
                    self._stack.push_async_callback(self._tear_down, step)
                else:
                    await self._take(step)
        except (Exception, SystemExit) as error:
            described = describe_error(error, "experiment.setup")
            return attrs.evolve(described, code="experiment-setup-failed")
        return None

    async def _take(self, step: LifecycleStep) -> None:
        """Take a step, and name it if it is slow: no attempt is running yet to show it."""
        waiting = trio.CancelScope()

        async def name_it() -> None:
            with waiting:
                await trio.sleep(_SLOW_STEP_SECONDS)
                message = _("still waiting for the experiment's setup, in {step}")
                title = ", ".join(step.titles) if isinstance(step, Wrap) else step.title
                self._note("setup-slow", message.format(step=title))

        # Not a nursery of our own, which a plugin's scopes would outlive.
        async with invocation_nursery() as nursery:
            nursery.start_soon(name_it)
            try:
                await self._runner.take([step], self._stack, None, self._ctx)
            finally:
                waiting.cancel()

    async def _tear_down(self, step: TearDown) -> None:
        """Run the teardown. Even one that fails is then reported, and not owed any more."""
        await self._runner.tear_down(step, None, self._ctx)
        await self._write_last(teardowns.clear, self._plan.experiment.id, self._owner)

    async def _take_lease(self, key: str) -> Lease | None:
        """Wait for the lease and take it. Returns the one in the way, if waiting cannot help."""
        token, has_waited = leases.new_token(), False
        wanted = (key, token, self._plan.experiment.id, self._owner)
        while other := await self._writer.run(leases.take, *wanted):
            if not other.in_use:
                return other
            if not has_waited:
                has_waited = True
                self._note("shared-state-waiting", _("waiting: {why}").format(why=other.describe()))
            await trio.sleep(_POLL_SECONDS)

        async def give_back(_kind: object, error: BaseException | None, _traceback: object) -> None:
            has_crashed = error is not None and not is_cancellation(error)
            if not has_crashed and not self._sink.failed_cleanups():
                await self._write_last(leases.release, token)
                return
            await self._write_last(leases.abandon, token)
            message = _(
                "the lease on {key!r} is kept, as not all clean-up succeeded; "
                "`niceeval clean` shows how to recover it"
            )
            self._ctx.diagnostic("shared-state-kept", message.format(key=key))

        self._stack.push_async_exit(give_back)
        return None

    async def _write_last(self, work: Callable[..., None], *args: str) -> None:
        """Write during clean-up. If that fails, what stays is dealt with as after a kill."""
        try:
            await self._writer.run(work, *args)
        except RecordError as error:
            self._ctx.diagnostic(error.code, str(error))

    def _note(self, code: str, message: str) -> None:
        self._sink.diagnose(Diagnostic(code=code, message=message, level="info"))


async def adopt(writer: Writer, experiment_id: str, owner: str) -> bool:
    """Whether `owner` now owes a killed run's teardown. Waits while another performs one."""
    while (adopted := await writer.run(teardowns.adopt, experiment_id, owner)) is None:
        await trio.sleep(_POLL_SECONDS)
    return adopted > 0
