"""Filling one round of a chain: all of its evals in turn, under one lock and one permit."""

from collections.abc import Awaitable, Callable
from typing import TypeAlias

import attrs
import trio

from niceeval_core.i18n import _
from niceeval_core.model.attempts import AttemptResult
from niceeval_core.model.failures import Diagnostic
from niceeval_core.planning.history import History
from niceeval_core.planning.plan import Job
from niceeval_core.running.backlog import Backlog
from niceeval_core.running.chains.files import Tree
from niceeval_core.running.chains.handover import Handover, Inheritance
from niceeval_core.running.dispatch.budget import Budget
from niceeval_core.running.dispatch.scheduler import Scheduler
from niceeval_core.running.dispatch.slots import Slot
from niceeval_core.running.sandboxes.supply import Supply
from niceeval_core.usercode.reads import untracked_reads

Execute: TypeAlias = Callable[[Slot, Handover], Awaitable[AttemptResult | None]]
"""Runs one attempt and gives its result, or None if the slot was left unfilled."""
_BUDGET_POLL_SECONDS = 0.2


@attrs.frozen(kw_only=True, eq=False)
class Round:
    """One round of one chain, which `first` was dispatched for.

    The lock is held throughout, since another invocation could not take over this sandbox.
    """

    first: Slot
    history: History
    backlog: Backlog
    budget: Budget | None
    scheduler: Scheduler
    supply: Supply | None
    execute: Execute
    say: Callable[[Diagnostic], None]

    async def run(self) -> None:
        for job in self.history.plan.chains[self.first.job.group]:
            self.history.refresh(job)
        # The scheduler has counted `first` against the budget, where each attempt must count.
        if self.budget is not None:
            self.budget.leave(self.first)
        try:
            await self._fill_in_turn()
        finally:
            if self.budget is not None:
                self.budget.enter(self.first)

    async def _fill_in_turn(self) -> None:
        plan = self.history.plan
        chain = plan.chains[self.first.job.group]
        given: Inheritance | None = Inheritance()
        last_carried, may_carry = None, True
        for job in chain:
            slot = Slot(job, self.first.attempt)
            if may_carry and (carried := await self.backlog.carry_in_chain(slot)):
                last_carried = job, carried
                continue
            if last_carried:
                if self.supply is not None:
                    await self.supply.close_group(job.group or "")
                given, last_carried = self._stored(*last_carried), None
            if given is None or not await self._may_start(slot):
                return
            handover = Handover(plan, job, given)
            result = await self._execute(slot, handover)
            if result is None or job is chain[-1]:
                return
            if why := _why_not_followed(result, handover):
                self._stop_after(job, why)
                return
            given = handover.for_the_next(result.link)
            # Only a regrading can leave what the stored attempts after it were built on.
            if may_carry := plan.regrade:
                self.history.refresh(job)

    async def _execute(self, slot: Slot, handover: Handover) -> AttemptResult | None:
        if handover.given.link is None:
            with untracked_reads():
                restart = self.history.decide(slot.job, slot.attempt).restart
            if restart is not None:
                self.say(attrs.evolve(restart, code="chain-restart"))
        if self.budget is None:
            return await self.execute(slot, handover)
        self.budget.enter(slot)
        try:
            return await self.execute(slot, handover)
        finally:
            self.budget.leave(slot)
            self.scheduler.wake()

    async def _may_start(self, slot: Slot) -> bool:
        while self.backlog.is_wanted(slot) and not self.scheduler.is_stopped:
            if self.budget is None or self.budget.allows(slot):
                return True
            await trio.sleep(_BUDGET_POLL_SECONDS)
        return False

    def _stored(self, job: Job, result: AttemptResult) -> Inheritance | None:
        """What a carried result left, unless the record has changed since it was carried."""
        history = self.history
        if history.plan.regrade and job.conditions.environment is None:
            return Inheritance(link=result.link)
        with untracked_reads():
            current = history.chains.current(job, result.attempt)
        state = history.chains.state_after(result.locator)
        is_replaced = current is None or current.result.link != result.link
        if is_replaced or state.gap:
            self._stop_after(job, _("another invocation has changed the record; run again"))
            return None
        workdir, home = (
            Tree(some, {it.digest: history.reader.blob(it.digest) or b"" for it in some})
            for some in (state.workdir, state.home)
        )
        return Inheritance(link=result.link, home=home, workdir=workdir)

    def _stop_after(self, job: Job, why: str) -> None:
        message = _("the evals after {eval} #{attempt} in its chain are not started: {why}")
        message = message.format(eval=job.eval.id, attempt=self.first.attempt, why=why)
        self.say(Diagnostic(code="chain-broken", message=message, level="error"))


def _why_not_followed(result: AttemptResult, handover: Handover) -> str | None:
    """The next eval would be graded as if it had a memory that it lacks."""
    reasons = {"skipped": _("it was skipped"), "errored": _("it errored")}
    return reasons.get(result.verdict, handover.problem.message if handover.problem else None)
