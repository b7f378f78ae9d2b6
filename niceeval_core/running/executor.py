"""Making one experiment's paid calls, and counting and storing what comes of them."""

from typing import TYPE_CHECKING

import attrs
import trio

from niceeval_core.i18n import _
from niceeval_core.model.attempts import AttemptResult
from niceeval_core.model.failures import ErrorInfo
from niceeval_core.model.run_events import AttemptFinished
from niceeval_core.model.runs import RunInfo
from niceeval_core.model.usage import Cost, Share, Shares, total_share
from niceeval_core.planning.history import History
from niceeval_core.planning.regrading import Original
from niceeval_core.record.publishing import Member
from niceeval_core.running import machine
from niceeval_core.running.attempt.attempt import Attempt
from niceeval_core.running.attempt.outcome import inputs_of, outcome_of
from niceeval_core.running.context.contexts import RunContext, Sink
from niceeval_core.running.dispatch.budget import Budget
from niceeval_core.running.dispatch.scheduler import Permit
from niceeval_core.running.dispatch.slots import Slot
from niceeval_core.running.dispatch.tally import Tally
from niceeval_core.running.groups import Groups
from niceeval_core.running.judges import Judge
from niceeval_core.running.shared import Invocation

if TYPE_CHECKING:
    from niceeval_core.running.chains.handover import Handover
    from niceeval_core.running.sandboxes.supply import Supply


@attrs.define(eq=False)
class Executor:
    """Tries one experiment's judges and runs its attempts, each of which gets `setup_error`."""

    _invocation: Invocation
    _history: History
    _info: RunInfo
    _sink: Sink
    _tally: Tally
    _budget: Budget | None
    setup_error: ErrorInfo | None = None
    interrupted: list[Member] = attrs.field(factory=list)

    async def check_judge(self, judge: Judge, ctx: RunContext) -> None:
        """Try a judge. What it spent is stored at once, also if it fails or is interrupted."""
        spent: list[Share] = []
        try:
            await judge.check(ctx, self._invocation.project.prices, spent)
        finally:
            if share := total_share(spent):
                self._spend_aside(share.cost, {"judge_check": share})
                info = attrs.evolve(self._info, judge_check=self._tally.shares["judge_check"])
                with trio.CancelScope(shield=True):
                    await self._invocation.publisher.update_run(info)

    def write_off(self, attempt: Attempt) -> None:
        """Count the cost of an attempt that will not be stored."""
        self._spend_aside(attempt.cost, attempt.shares)

    def _spend_aside(self, cost: Cost, shares: Shares) -> None:
        self._tally.spend(cost, shares)
        if self._budget is not None:
            self._budget.spend_aside(cost, shares)

    async def run(
        self,
        groups: Groups,
        supply: "Supply | None",
        slot: Slot,
        permit: Permit,
        original: Original | None,
        handover: "Handover | None" = None,
    ) -> Attempt:
        shared = self._invocation
        attempt = Attempt(
            shared.project,
            self._history.plan,
            slot,
            permit,
            shared.broadcast,
            shared.cleanups,
            original,
            handover,
        )
        attempt.error = self.setup_error
        try:
            if attempt.error is None:
                await attempt.run(groups, supply)
        except BaseException:
            self.interrupted.append(Member(slot.job.eval.id, slot.attempt, "interrupted"))
            self.write_off(attempt)
            raise
        finally:
            self._sink.diagnostics += attempt.state.sink.failed_cleanups()
        return attempt

    async def publish(self, slot: Slot, attempt: Attempt) -> AttemptResult:
        """Fill the slot. The result is in the record before any reporter hears of it."""
        result = await self._store(slot, attempt)
        self._invocation.broadcast.emit(AttemptFinished(result=result))
        self._tally.add(result)
        return result

    async def store_aside(self, slot: Slot, attempt: Attempt) -> None:
        """Store the regrading of an earlier try, if it was graded. It fills no slot."""
        if attempt.is_graded:
            self._tally.spend(attempt.cost, attempt.shares)
            await self._store(slot, attempt)
        else:
            self.write_off(attempt)

    async def _store(self, slot: Slot, attempt: Attempt) -> AttemptResult:
        broadcast, job = self._invocation.broadcast, slot.job
        if attempt.has_unmet_checks and self._invocation.writer.missing_place():
            machine.doubt(attempt.state.ctx, _("its files were moved, and a check was not met"))
        rerun_for = self._history.rerun_for(job, slot.attempt)
        result, evidence = outcome_of(attempt, self._info.id, rerun_for)
        if machine.ran_out_of_files(result.error):
            self._invocation.scheduler.run_one_fewer()
            broadcast.diagnose_once(machine.too_few_files())
        stamp = self._history.stamps.of(job, inputs_of(attempt), result.started_at)
        if self._budget is not None:
            self._budget.spend(slot, result)
        files = None
        if handover := attempt.handover:
            result, evidence, files = await handover.linked(
                result, evidence, stamp, self._invocation.project.redactor, attempt.original
            )
        return await self._invocation.publisher.publish(result, evidence, stamp, files)
