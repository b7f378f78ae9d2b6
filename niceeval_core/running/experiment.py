"""One experiment's part of an invocation."""

import functools
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import AsyncExitStack

import trio

from niceeval_core.model.attempts import AttemptResult
from niceeval_core.model.failures import Diagnostic, ErrorInfo
from niceeval_core.model.identity import Stamp
from niceeval_core.model.run_events import AttemptFinished, AttemptStarted, RunSummary, SlotsDropped
from niceeval_core.model.runs import Completion, RunInfo
from niceeval_core.planning.forecast import Estimates
from niceeval_core.planning.history import History
from niceeval_core.planning.plan import Job
from niceeval_core.record.coordination.locks import Answer, Claim
from niceeval_core.record.database import RecordError
from niceeval_core.record.publishing import Member
from niceeval_core.running import lifecycle
from niceeval_core.running.attempt.attempt import Attempt
from niceeval_core.running.context.contexts import RunContext
from niceeval_core.running.context.errors import summary
from niceeval_core.running.context.journal import Journal
from niceeval_core.running.context.services import Services
from niceeval_core.running.dispatch.budget import Budget, Purse
from niceeval_core.running.dispatch.halting import StopLoss
from niceeval_core.running.dispatch.regrade_slots import Regrades
from niceeval_core.running.dispatch.scheduler import Refusal, Seat
from niceeval_core.running.dispatch.slots import Slot, SlotQueue
from niceeval_core.running.dispatch.tally import Tally
from niceeval_core.running.sandboxes.groups import Groups, in_running_order
from niceeval_core.usercode.reads import reading_for


class ExperimentRun:
    def __init__(self, services: Services, history: History, shared_purse: Purse | None) -> None:
        self._services = services
        self._history = history
        self._plan = plan = history.plan
        self._experiment_id = plan.experiment.id
        self._info = plan.run_info(services.invocation_id)
        self._tally = Tally(plan)
        self._journal = Journal(services, self._experiment_id)
        self._taken: defaultdict[int, set[Job]] = defaultdict(set)
        self._claiming: Counter[int] = Counter()
        self._interrupted: list[Member] = []
        self._setup_error: ErrorInfo | None = None
        self.estimates = Estimates(history)
        own_budget = plan.experiment.definition.budget
        own_purse = None if own_budget is None else Purse(own_budget, plan.experiment.where)
        purses = [purse for purse in (own_purse, shared_purse) if purse is not None]
        self._budget = Budget(purses, self.estimates, self._say) if purses else None
        self._stop_loss = StopLoss(self._say, self._budget)
        self.carried: Sequence[AttemptResult] = ()
        self._regrades: Regrades | None = Regrades(history, self._say) if plan.regrade else None

    async def start(self) -> RunInfo:
        """Record the run, with what it carries from the start."""
        info = await self._services.publisher.start_run(self._info)
        self.carried = await self._carry(self._plan.jobs)
        return info

    def work_left(self) -> list[tuple[Job, int]]:
        """Each job with attempts to execute, and how many at most."""
        taken = Counter(job for jobs in self._taken.values() for job in jobs)
        jobs = (job for job in self._plan.jobs if not self._tally.exits_early(job.eval.id))
        return [(job, left) for job in jobs if (left := self._plan.attempts - taken[job])]

    async def announce(self, carried: Iterable[AttemptResult]) -> None:
        for result in carried:
            self._services.broadcast.emit(AttemptFinished(result=result, carried=True))
            await self._services.broadcast.wait_for_room()

    async def execute(self) -> None:
        ctx = RunContext(self._journal, self._plan)
        crash = None
        try:
            with reading_for(self._services.project.reads.log_of(self._plan.experiment.agent)):
                async with AsyncExitStack() as stack:
                    try:
                        if await self._get_ready(stack, ctx):
                            await self._serve()
                        else:
                            self._count_dropped(
                                self._tally.counts.unstarted + self._tally.counts.early_exit
                            )
                    except RecordError as error:
                        self._stop_for(error)
                    except Exception as error:
                        crash = error
        except* Exception as errors:  # a task that one of its plugins keeps running has failed
            self._stop_loss.halt(summary(errors))
        if crash is not None:
            raise crash

    async def finish(self, *, interrupted: bool) -> RunSummary:
        if self._regrades:
            self._regrades.tell(self._tally.exits_early)
        counts = self._tally.counts
        completion: Completion = (
            "incomplete" if counts.unstarted or self._stop_loss.has_halted else "complete"
        )
        if interrupted:
            completion = "interrupted"
        try:
            await self._services.publisher.add_members(self._info.id, self._interrupted)
            await self._services.publisher.finish_run(self._info.id, completion)
        except RecordError as error:
            self._stop_for(error)
            completion = "interrupted" if interrupted else "incomplete"
        return RunSummary(
            run_id=self._info.id,
            experiment_id=self._experiment_id,
            completion=completion,
            counts=counts,
            cost=self._tally.cost,
            all_passed=self._tally.all_passed,
        )

    async def _get_ready(self, stack: AsyncExitStack, ctx: RunContext) -> bool:
        """Whether there is anything to dispatch."""
        if self._services.scheduler.is_stopped:
            return False
        has_work = self._tally.counts.unstarted > 0
        if problem := await lifecycle.take_over(stack, ctx, will_execute=has_work):
            self._stop_loss.halt(problem)
            return False
        if has_work and self._plan.experiment.definition.shared_state:
            # Whoever held the lease before may have done the work.
            self._history.refresh()
            await self.announce(await self._carry(self._plan.jobs))
        if not self._tally.counts.unstarted:
            return False
        if self._regrades:
            with reading_for(None):
                if not self._regrades.screen(filter(self._is_wanted, self._slots(self._plan.jobs))):
                    return False
        if reason := await lifecycle.preflight(ctx):
            self._stop_loss.halt(reason)
            return False
        self._setup_error = await lifecycle.set_up(stack, ctx)
        return True

    async def _serve(self) -> None:
        plan, jobs = self._plan, in_running_order(self._plan.jobs)
        queue = SlotQueue(
            self._slots(jobs),
            round_length=len(jobs),
            turn_key=self._turn_key,
            wanted=self._is_wanted,
            on_drop=self._drop,
        )
        async with trio.open_nursery() as nursery:
            groups = Groups(plan, self._journal, nursery)
            work = functools.partial(self._fill, groups)
            try:
                await self._services.scheduler.serve(
                    queue, plan.max_concurrency, self._budget, work
                )
            finally:
                await groups.close()

    def _slots(self, jobs: Sequence[Job]) -> Iterator[Slot]:
        return (Slot(job, attempt) for attempt in range(self._plan.attempts) for job in jobs)

    def _turn_key(self, slot: Slot) -> Hashable | None:
        # A second attempt beside the first would be paid for even when the first one passes.
        return slot.job.group or (slot.job if self._plan.early_exit else None)

    def _is_wanted(self, slot: Slot) -> bool:
        eval_id = slot.job.eval.id
        is_taken = slot.job in self._taken[slot.attempt]
        if self._regrades and self._regrades.has_left(slot):
            return False
        return not (is_taken or self._tally.exits_early(eval_id) or self._stop_loss.stops(eval_id))

    def _drop(self, slots: list[Slot]) -> None:
        unfilled = [slot.job.eval.id for slot in slots if slot.job not in self._taken[slot.attempt]]
        self._stop_loss.explain(id for id in unfilled if not self._tally.exits_early(id))
        self._count_dropped(len(unfilled))

    def _count_dropped(self, count: int) -> None:
        if count:
            dropped = SlotsDropped(experiment_id=self._experiment_id, count=count)
            self._services.broadcast.emit(dropped)

    async def _carry(self, jobs: Iterable[Job]) -> list[AttemptResult]:
        with reading_for(None):
            reusable = [(job, found.result) for job, found in self._history.reusable(jobs)]
        carried = []
        for job, result in reusable:
            if job not in self._taken[result.attempt]:
                self._taken[result.attempt].add(job)
                self._tally.add(result, carried=True)
                carried.append(result)
        members = [Member(each.eval_id, each.attempt, "carried", each.locator) for each in carried]
        await self._services.publisher.add_members(self._info.id, members)
        return carried

    async def _fill(self, groups: Groups, slot: Slot, seat: Seat) -> Refusal | None:
        locks = self._services.locks
        claim = Claim(
            next(locks.tickets),
            self._experiment_id,
            slot.job.eval.id,
            slot.attempt,
            self._plan.experiment.definition.max_concurrency,
            self._history.known_up_to,
        )
        try:
            answer = await self._claim_in_order(claim)
            if answer == "locked" or answer == "full":
                return answer
            try:
                if answer == "granted-with-news":
                    self._history.refresh(slot.job)
                    await self.announce(await self._carry([slot.job]))
                await trio.lowlevel.checkpoint_if_cancelled()
                original = None
                if self._regrades and self._is_wanted(slot):
                    with reading_for(None):
                        original = self._regrades.original(slot)
                if self._is_wanted(slot):
                    await self._attempt(
                        slot, Attempt(self._services, self._plan, slot, seat, groups, original)
                    )
                else:
                    self._drop([slot])
            finally:
                locks.release(claim)
        except RecordError as error:
            self._stop_for(error)
        if (group := slot.job.group) is not None:
            if group in groups.supply.lost_groups:
                members = [job.eval.id for job in self._plan.jobs if job.group == group]
                self._stop_loss.halt_group(group, members)
            await groups.leave_if_done(slot, self._is_wanted)
        return None

    async def _claim_in_order(self, claim: Claim) -> Answer:
        """trio shuffles the tasks that wake together, and attempt i must still start first."""
        self._claiming[claim.attempt] += 1
        try:
            answer = await self._services.locks.claim(claim)
            while self._claiming[claim.attempt - 1]:
                await trio.lowlevel.cancel_shielded_checkpoint()
            return answer
        finally:
            self._claiming[claim.attempt] -= 1

    async def _attempt(self, slot: Slot, attempt: Attempt) -> None:
        broadcast, job = self._services.broadcast, slot.job
        self._taken[slot.attempt].add(job)
        broadcast.emit(
            AttemptStarted(
                experiment_id=self._experiment_id, eval_id=job.eval.id, attempt=slot.attempt
            )
        )
        attempt.error = self._setup_error
        try:
            if attempt.error is None:
                await attempt.run()
        except BaseException:
            self._interrupted.append(Member(job.eval.id, slot.attempt, "interrupted"))
            self._tally.spend(attempt.cost)
            raise
        finally:
            self._journal.diagnostics += lifecycle.failed_cleanups(attempt.journal)
        if self._regrades and attempt.refusal:
            self._regrades.leave(slot, attempt.refusal)
            self._tally.spend(attempt.cost)
            started = (job.eval.id, slot.attempt)
            broadcast.emit(
                SlotsDropped(experiment_id=self._experiment_id, count=1, started=started)
            )
            return
        identities = self._history.identities
        stamp = Stamp(identities.of(job), identities.case_of(job), attempt.inputs())
        result, evidence = attempt.outcome(self._info.id)
        if self._budget is not None:
            self._budget.spend(slot, result)
        result = await self._services.publisher.publish(result, evidence, stamp)
        self._tally.add(result)
        broadcast.emit(AttemptFinished(result=result))
        if self._setup_error is None:
            self._stop_loss.observe(result, attempt.scope)
        await broadcast.wait_for_room()

    def _say(self, diagnostic: Diagnostic, eval_id: str | None = None) -> None:
        self._services.broadcast.diagnose(diagnostic, self._experiment_id, eval_id)

    def _stop_for(self, error: RecordError) -> None:
        self._services.scheduler.stop()
        diagnostic = Diagnostic(code=error.code, message=str(error), level="error")
        self._services.broadcast.diagnose_once(diagnostic)
