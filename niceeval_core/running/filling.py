"""Filling a slot that has been dispatched: its lock, its attempt or its round, and its group."""

import functools
from typing import TYPE_CHECKING

import attrs
import trio

from niceeval_core.model import run_events as events
from niceeval_core.model.attempts import AttemptResult
from niceeval_core.planning.history import History
from niceeval_core.planning.plan import ExperimentPlan
from niceeval_core.record.coordination.locks import Claim
from niceeval_core.record.database import RecordError
from niceeval_core.running.backlog import Backlog
from niceeval_core.running.dispatch.budget import Budget
from niceeval_core.running.dispatch.halting import HaltingRules
from niceeval_core.running.dispatch.regrade_slots import Regrades
from niceeval_core.running.dispatch.scheduler import Deferral, Permit
from niceeval_core.running.dispatch.slots import Slot, StartOrder
from niceeval_core.running.executor import Executor
from niceeval_core.running.groups import Groups
from niceeval_core.running.shared import Invocation
from niceeval_core.usercode.reads import untracked_reads

if TYPE_CHECKING:
    from niceeval_core.running.chains.handover import Handover
    from niceeval_core.running.sandboxes.supply import Supply


@attrs.frozen(kw_only=True, eq=False)
class Filler:
    """Does the scheduler's work on the slots of one experiment, while that is set up."""

    _invocation: Invocation
    _plan: ExperimentPlan
    _history: History
    _backlog: Backlog
    _executor: Executor
    _budget: Budget | None
    _halting: HaltingRules
    _regrades: Regrades | None
    _groups: Groups
    _supply: "Supply | None"
    _start_order: StartOrder = attrs.field(init=False, factory=StartOrder)

    async def fill(self, slot: Slot, permit: Permit) -> Deferral | None:
        """Lock the slot's eval, and execute an attempt unless that is no longer needed."""
        locks = self._invocation.locks
        claim = Claim(
            next(locks.tickets),
            self._plan.experiment.id,
            self._plan.locked_as(slot.job),
            slot.attempt,
            self._plan.experiment.definition.max_concurrency,
            self._history.known_up_to,
        )
        try:
            answer = await self._start_order.in_turn(slot, locks.claim(claim))
            if answer == "locked" or answer == "full":
                return answer
            try:
                if slot.job.group in self._plan.chains:
                    await self._fill_round(slot, permit)
                else:
                    if answer == "has-newer-attempt":
                        await self._backlog.carry_newer(slot.job)
                    await self._attempt(slot, permit)
            finally:
                locks.release(claim)
        except RecordError as error:
            self._invocation.stop_for(error)
        if slot.job.group is not None:
            await self._leave_group(slot.job.group, slot.attempt)
        return None

    async def _fill_round(self, first: Slot, permit: Permit) -> None:
        """Fill the slots of the chain's round that `first` is in, as far as they can be."""
        # Imported here so that a run with no chain starts sooner.
        from niceeval_core.running.chains.rounds import Round

        await Round(
            first=first,
            history=self._history,
            backlog=self._backlog,
            budget=self._budget,
            scheduler=self._invocation.scheduler,
            supply=self._supply,
            execute=lambda slot, handover: self._attempt(slot, permit, handover),
            say=lambda it: self._invocation.broadcast.diagnose(it, self._plan.experiment.id),
        ).run()
        self._backlog.end_round(first)

    async def _leave_group(self, group: str, attempt: int) -> None:
        """Close the group's sandbox at the end of a round, and its plugins at the end of all."""
        supply = self._supply
        if supply is not None and group in supply.lost_groups:
            members = [job.eval.id for job in self._plan.jobs if job.group == group]
            self._halting.halt_group(group, members)
        ahead = self._groups.next_slot(group, self._backlog.is_wanted)
        if supply is not None and (ahead is None or ahead.attempt != attempt):
            await supply.close_group(group)
        if ahead is None:
            await self._groups.close(group)

    async def _attempt(
        self, slot: Slot, permit: Permit, handover: "Handover | None" = None
    ) -> AttemptResult | None:
        """Run or regrade one attempt, and return the result that it has published, if any."""
        await trio.lowlevel.checkpoint_if_cancelled()
        emit, experiment_id = self._invocation.broadcast.emit, self._plan.experiment.id
        eval_id = slot.job.eval.id
        original = first_try = None
        if self._regrades and self._backlog.is_wanted(slot):
            with untracked_reads():
                original = self._regrades.original(slot, handover.given.link if handover else None)
                first_try = original and self._regrades.first_try(slot, original)
        if not self._backlog.is_wanted(slot):
            if handover is None:
                self._backlog.drop([slot])
            return None
        self._backlog.take(slot)
        emit(
            events.AttemptStarted(
                experiment_id=experiment_id, eval_id=eval_id, attempt=slot.attempt
            )
        )
        run = functools.partial(self._executor.run, self._groups, self._supply, slot, permit)
        if first_try is not None:
            # `compare` counts it, so it needs today's grade too.
            await self._executor.store_aside(slot, await run(first_try))
        attempt = await run(original, handover)
        if self._regrades and attempt.refusal:
            self._regrades.leave(slot, attempt.refusal)
            self._executor.write_off(attempt)
            started = (eval_id, slot.attempt)
            emit(events.SlotsDropped(experiment_id=experiment_id, count=1, started=started))
            return None
        result = await self._executor.publish(slot, attempt)
        if self._executor.setup_error is None:
            self._halting.observe(result, attempt.scope)
        else:
            self._invocation.abandon_lockstep(experiment_id)
        await self._invocation.broadcast.wait_for_room()
        return result
