"""One experiment's part of an invocation: which slots it carries over, and filling the others."""

import functools
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING

import trio

from niceeval_core.model import run_events as events
from niceeval_core.model.attempts import AttemptResult
from niceeval_core.model.failures import Diagnostic
from niceeval_core.model.runs import Completion, RunInfo
from niceeval_core.planning.drift import Drift
from niceeval_core.planning.forecast import Estimates
from niceeval_core.planning.history import History
from niceeval_core.planning.plan import Job
from niceeval_core.planning.regrading import held_up
from niceeval_core.planning.reuse import Candidate
from niceeval_core.record.coordination.locks import Claim
from niceeval_core.record.database import RecordError
from niceeval_core.record.publishing import Member
from niceeval_core.running import steps
from niceeval_core.running.attempt.attempt import Attempt
from niceeval_core.running.context.contexts import RunContext
from niceeval_core.running.context.failures import summary
from niceeval_core.running.context.step_runner import StepRunner
from niceeval_core.running.context.timeline import Timeline
from niceeval_core.running.dispatch.budget import Budget, SpendingLimit
from niceeval_core.running.dispatch.halting import HaltingRules
from niceeval_core.running.dispatch.regrade_slots import Regrades
from niceeval_core.running.dispatch.scheduler import Deferral, Permit
from niceeval_core.running.dispatch.slots import Slot, SlotQueue, StartOrder
from niceeval_core.running.dispatch.tally import Tally
from niceeval_core.running.executor import Executor
from niceeval_core.running.groups import Groups, in_running_order
from niceeval_core.running.lifecycle import Lifecycle
from niceeval_core.running.shared import Invocation
from niceeval_core.text.wording import lost_grades_words
from niceeval_core.usercode.reads import reading_for, untracked_reads

if TYPE_CHECKING:
    from niceeval_core.running.chains.handover import Handover
    from niceeval_core.running.sandboxes.supply import Supply


class ExperimentRun:
    """The run of one experiment, whose methods are called in order: start, execute, finish."""

    def __init__(self, invocation: Invocation, history: History) -> None:
        self._invocation = invocation
        self._broadcast = invocation.broadcast
        self._history = history
        self._plan = plan = history.plan
        self._experiment_id = plan.experiment.id
        self._info = plan.run_info(invocation.id)
        self._tally = Tally(plan, invocation.lockstep)
        self._sink = invocation.broadcast.sink(self._experiment_id)
        self._runner = StepRunner(self._sink, Timeline(), invocation.cleanups)
        self._drift = Drift(self._experiment_id)
        self._taken: defaultdict[int, set[Job]] = defaultdict(set)
        self._carried_in_chains: dict[tuple[Job, int], AttemptResult] = {}
        self._ended_rounds: set[tuple[str | None, int]] = set()
        self._start_order = StartOrder()
        self._lost_grades = 0
        self.estimates = Estimates(history)
        own_usd = plan.experiment.definition.budget
        own_limit = None if own_usd is None else SpendingLimit(own_usd, plan.experiment.where)
        limits = [limit for limit in (own_limit, invocation.budget) if limit is not None]
        self._budget = Budget(limits, self.estimates, self._say) if limits else None
        self._halting = HaltingRules(self._say, self._budget)
        self._executor = Executor(
            invocation, history, self._info, self._sink, self._tally, self._budget
        )
        self.carried: Sequence[AttemptResult] = ()
        self._regrades: Regrades | None = Regrades(history, self._say) if plan.regrade else None

    async def start(self) -> RunInfo:
        """Record the run, with what it retires and what it carries from the start."""
        retired = [(row.locator, row.stamped_by) for row in self._history.to_retire()]
        info = await self._invocation.publisher.start_run(self._info, retired)
        self.carried = await self._carry(self._history.reusable(self._plan.jobs))
        return info

    def work_left(self) -> list[tuple[Job, int]]:
        """Each job with attempts to execute, and how many at most."""
        taken = Counter(job for jobs in self._taken.values() for job in jobs)
        jobs = (job for job in self._plan.jobs if not self._tally.exits_early(job.eval.id))
        return [(job, left) for job in jobs if (left := self._plan.attempts - taken[job])]

    async def announce(self, carried: Iterable[AttemptResult]) -> None:
        for result in carried:
            self._broadcast.emit(events.AttemptFinished(result=result, carried=True))
            await self._broadcast.wait_for_room()

    async def execute(self) -> None:
        crash = None
        with untracked_reads():
            warnings = self._history.warnings()
        for warning in warnings:
            self._say(warning)
        try:
            with reading_for(self._plan.experiment.agent):
                async with AsyncExitStack() as stack:
                    try:
                        if await self._get_ready(stack):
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
            self._halting.halt(summary(errors))
        if self._tally.counts.unstarted:
            self._abandon_lockstep()
        if crash is not None:
            raise crash

    async def finish(self, *, interrupted: bool) -> events.RunSummary:
        if self._regrades:
            self._regrades.tell(self._is_settled)
        if warning := self._drift.warning():
            self._say(warning)
        if self._lost_grades:
            self._say(Diagnostic(code="grade-lost", message=lost_grades_words(self._lost_grades)))
        is_cut_short = self._tally.counts.unstarted or self._halting.has_halted
        completion: Completion = "incomplete" if is_cut_short else "complete"
        if interrupted:
            completion = "interrupted"
        try:
            await self._invocation.publisher.add_members(self._info.id, self._executor.interrupted)
            await self._invocation.publisher.complete_log(self._history.stamps.rewritten())
            self._invocation.writer.check_places()
            await self._invocation.publisher.finish_run(self._info.id, completion)
        except RecordError as error:
            self._stop_for(error)
            completion = "interrupted" if interrupted else "incomplete"
        return self._tally.summary(self._info.id, completion)

    async def _get_ready(self, stack: AsyncExitStack) -> bool:
        """Set the experiment up, if there is anything to dispatch. Returns whether there is."""
        if self._invocation.scheduler.is_stopped:
            return False
        lifecycle = Lifecycle(
            plan=self._plan,
            stack=stack,
            writer=self._invocation.writer,
            owner=self._invocation.id,
            ctx=RunContext(self._sink, self._plan),
            sink=self._sink,
            runner=self._runner,
        )
        has_work = self._tally.counts.unstarted > 0
        if problem := await lifecycle.take_over(will_execute=has_work):
            self._halting.halt(problem)
            return False
        if has_work and self._plan.experiment.definition.shared_state:
            # Whoever held the lease before may have done the work.
            self._history.refresh()
            await self.announce(await self._carry(self._history.reusable(self._plan.jobs)))
        if not self._tally.counts.unstarted:
            return False
        if self._regrades:
            with untracked_reads():
                if not self._regrades.screen(filter(self._is_wanted, self._slots(self._plan.jobs))):
                    return False
        owns = self._invocation.project.importer.owns
        judge_checks = steps.judge_steps(self._plan, owns, self._executor.check_judge)
        if reason := await lifecycle.preflight(judge_checks):
            self._halting.halt(reason)
            return False
        self._executor.setup_error = await lifecycle.set_up(judge_checks)
        return True

    async def _serve(self) -> None:
        plan, jobs = self._plan, in_running_order(self._plan.jobs)
        lockstep = self._invocation.lockstep
        gates = [gate for gate in (self._budget, lockstep) if gate is not None]
        queue = SlotQueue(
            lockstep.slots(jobs) if lockstep else self._slots(jobs),
            round_length=len(jobs),
            turn_key=self._turn_key,
            wanted=self._is_wanted,
            on_drop=self._drop,
        )
        async with trio.open_nursery() as nursery:
            groups = Groups(plan, self._sink, self._runner, nursery)
            supply = self._invocation.supply(plan, self._sink, nursery)
            fill = functools.partial(self._fill, groups, supply)
            try:
                scheduler = self._invocation.scheduler
                await scheduler.serve(queue, plan.max_concurrency, gates, fill)
            finally:
                if supply is not None:
                    await supply.close()
                await groups.close_all()

    def _slots(self, jobs: Sequence[Job]) -> Iterator[Slot]:
        return (Slot(job, attempt) for attempt in range(self._plan.attempts) for job in jobs)

    def _turn_key(self, slot: Slot) -> Hashable | None:
        # A second attempt beside the first would be paid for even when the first one passes.
        return slot.job.group or (slot.job if self._plan.early_exit else None)

    def _is_settled(self, slot: Slot) -> bool:
        is_carried = (slot.job, slot.attempt) in self._carried_in_chains
        return is_carried or self._tally.exits_early(slot.job.eval.id)

    def _is_wanted(self, slot: Slot) -> bool:
        eval_id = slot.job.eval.id
        is_taken = slot.job in self._taken[slot.attempt]
        if (slot.job.group, slot.attempt) in self._ended_rounds:
            return False
        if self._regrades and self._regrades.has_left(slot):
            return False
        if self._invocation.lockstep and self._invocation.lockstep.has_ended:
            return False
        return not (is_taken or self._tally.exits_early(eval_id) or self._halting.stops(eval_id))

    def _drop(self, slots: list[Slot]) -> None:
        unfilled = [slot.job.eval.id for slot in slots if slot.job not in self._taken[slot.attempt]]
        self._halting.explain(id for id in unfilled if not self._tally.exits_early(id))
        self._count_dropped(len(unfilled))
        if unfilled:
            self._abandon_lockstep()

    def _abandon_lockstep(self) -> None:
        if self._invocation.lockstep is not None:
            self._invocation.lockstep.abandon(self._experiment_id)

    def _count_dropped(self, count: int) -> None:
        if count:
            dropped = events.SlotsDropped(experiment_id=self._experiment_id, count=count)
            self._broadcast.emit(dropped)

    async def _carry(self, reusable: Iterable[tuple[Job, Candidate]]) -> list[AttemptResult]:
        carried = []
        with untracked_reads():
            for job, found in reusable:
                if job not in self._taken[found.result.attempt]:
                    self._taken[found.result.attempt].add(job)
                    self._tally.add(found.result, carried=True)
                    self._drift.add(self._history.drift_since(job, found.row))
                    self._lost_grades += found.result.has_lost_grade
                    carried.append(found.result)
                    if job.group in self._plan.chains:
                        self._carried_in_chains[job, found.result.attempt] = found.result
        members = [Member(each.eval_id, each.attempt, "carried", each.locator) for each in carried]
        await self._invocation.publisher.add_members(self._info.id, members)
        return carried

    async def _fill(
        self, groups: Groups, supply: "Supply | None", slot: Slot, permit: Permit
    ) -> Deferral | None:
        """Lock the slot's eval, and execute an attempt unless that is no longer needed."""
        locks = self._invocation.locks
        claim = Claim(
            next(locks.tickets),
            self._experiment_id,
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
                    await self._fill_round(groups, supply, slot, permit)
                else:
                    if answer == "has-newer-attempt":
                        self._history.refresh(slot.job)
                        await self.announce(await self._carry(self._history.reusable([slot.job])))
                    await self._attempt(groups, supply, slot, permit)
            finally:
                locks.release(claim)
        except RecordError as error:
            self._stop_for(error)
        if slot.job.group is not None:
            await self._leave_group(groups, supply, slot.job.group, slot.attempt)
        return None

    async def _fill_round(
        self, groups: Groups, supply: "Supply | None", first: Slot, permit: Permit
    ) -> None:
        """Fill the slots of the chain's round that `first` is in, as far as they can be."""
        # Imported here so that a run with no chain starts sooner.
        from niceeval_core.running.chains.rounds import Round

        group = first.job.group or ""

        async def carry(slot: Slot) -> AttemptResult | None:
            await self.announce(await self._carry(self._history.reusable([slot.job], slot.attempt)))
            return self._carried_in_chains.get((slot.job, slot.attempt))

        async def close_sandbox() -> None:
            if supply is not None:
                await supply.close_group(group)

        await Round(
            first=first,
            history=self._history,
            budget=self._budget,
            scheduler=self._invocation.scheduler,
            carry=carry,
            is_wanted=self._is_wanted,
            execute=lambda slot, handover: self._attempt(groups, supply, slot, permit, handover),
            close_sandbox=close_sandbox,
            say=self._say,
        ).run()
        slots = (Slot(job, first.attempt) for job in self._plan.chains[group])
        if self._regrades:
            for slot in filter(self._is_wanted, slots):
                self._regrades.leave(slot, held_up())
        self._ended_rounds.add((group, first.attempt))
        self._drop([first])  # The queue drops the others.

    async def _leave_group(
        self, groups: Groups, supply: "Supply | None", group: str, attempt: int
    ) -> None:
        """Close the group's sandbox at the end of a round, and its plugins at the end of all."""
        if supply is not None and group in supply.lost_groups:
            members = [job.eval.id for job in self._plan.jobs if job.group == group]
            self._halting.halt_group(group, members)
        ahead = groups.next_slot(group, self._is_wanted)
        if supply is not None and (ahead is None or ahead.attempt != attempt):
            await supply.close_group(group)
        if ahead is None:
            await groups.close(group)

    async def _attempt(
        self,
        groups: Groups,
        supply: "Supply | None",
        slot: Slot,
        permit: Permit,
        handover: "Handover | None" = None,
    ) -> AttemptResult | None:
        """Returns the result that it has published, if any."""
        await trio.lowlevel.checkpoint_if_cancelled()
        broadcast, job = self._broadcast, slot.job
        original = first_try = None
        if self._regrades and self._is_wanted(slot):
            with untracked_reads():
                original = self._regrades.original(slot, handover.given.link if handover else None)
                first_try = original and self._regrades.first_try(slot, original)
        if not self._is_wanted(slot):
            if handover is None:
                self._drop([slot])
            return None
        self._taken[slot.attempt].add(job)
        broadcast.emit(
            events.AttemptStarted(
                experiment_id=self._experiment_id, eval_id=job.eval.id, attempt=slot.attempt
            )
        )
        if first_try is not None:
            # `compare` counts it, so it needs today's grade too. It fills no slot.
            earlier = await self._executor.run(groups, supply, slot, permit, first_try)
            if earlier.is_graded:
                self._tally.spend(earlier.cost, earlier.shares)
                await self._executor.store(slot, earlier)
            else:
                self._executor.write_off(earlier)
        attempt = await self._executor.run(groups, supply, slot, permit, original, handover)
        if self._regrades and attempt.refusal:
            self._regrades.leave(slot, attempt.refusal)
            self._executor.write_off(attempt)
            started = (job.eval.id, slot.attempt)
            broadcast.emit(
                events.SlotsDropped(experiment_id=self._experiment_id, count=1, started=started)
            )
            return None
        return await self._publish(slot, attempt)

    async def _publish(self, slot: Slot, attempt: Attempt) -> AttemptResult:
        """The result is in the record before any reporter hears of it."""
        broadcast, result = self._broadcast, await self._executor.store(slot, attempt)
        broadcast.emit(events.AttemptFinished(result=result))
        self._tally.add(result)
        if self._executor.setup_error is None:
            self._halting.observe(result, attempt.scope)
        else:
            self._abandon_lockstep()
        await broadcast.wait_for_room()
        return result

    def _say(self, diagnostic: Diagnostic, eval_id: str | None = None) -> None:
        self._broadcast.diagnose(diagnostic, self._experiment_id, eval_id)

    def _stop_for(self, error: RecordError) -> None:
        self._invocation.scheduler.stop()
        diagnostic = Diagnostic(code=error.code, message=str(error), level="error")
        self._broadcast.diagnose_once(diagnostic)
