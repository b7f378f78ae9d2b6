"""One experiment's part of an invocation: its run in the record, its set-up and its dispatch."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import AsyncExitStack

import trio

from niceeval_core.model import run_events as events
from niceeval_core.model.attempts import AttemptResult
from niceeval_core.model.failures import Diagnostic
from niceeval_core.model.runs import Completion, RunInfo
from niceeval_core.planning.forecast import Estimates
from niceeval_core.planning.history import History
from niceeval_core.planning.plan import Job
from niceeval_core.record.database import RecordError
from niceeval_core.running import steps
from niceeval_core.running.backlog import Backlog
from niceeval_core.running.context.contexts import RunContext
from niceeval_core.running.context.failures import summary
from niceeval_core.running.context.step_runner import StepRunner
from niceeval_core.running.context.timeline import Timeline
from niceeval_core.running.dispatch.budget import Budget, SpendingLimit
from niceeval_core.running.dispatch.halting import HaltingRules
from niceeval_core.running.dispatch.regrade_slots import Regrades
from niceeval_core.running.dispatch.slots import Slot, SlotQueue
from niceeval_core.running.dispatch.tally import Tally
from niceeval_core.running.executor import Executor
from niceeval_core.running.filling import Filler
from niceeval_core.running.groups import Groups, in_running_order
from niceeval_core.running.lifecycle import Lifecycle
from niceeval_core.running.shared import Invocation
from niceeval_core.usercode.reads import reading_for, untracked_reads


class ExperimentRun:
    """The run of one experiment, whose methods are called in order: start, execute, finish."""

    def __init__(self, invocation: Invocation, history: History) -> None:
        self._invocation = invocation
        self._history = history
        self._plan = plan = history.plan
        self._experiment_id = plan.experiment.id
        self._info = plan.run_info(invocation.id)
        self._tally = Tally(plan, invocation.lockstep)
        self._sink = invocation.broadcast.sink(self._experiment_id)
        self._runner = StepRunner(self._sink, Timeline(), invocation.cleanups)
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
        self._regrades = Regrades(history, self._say) if plan.regrade else None
        self.backlog = Backlog(
            invocation, history, self._info.id, self._tally, self._halting, self._regrades
        )

    async def start(self) -> RunInfo:
        """Record the run, with what it retires and what it carries from the start."""
        retired = [(row.locator, row.stamped_by) for row in self._history.to_retire()]
        info = await self._invocation.publisher.start_run(self._info, retired)
        self.carried = await self.backlog.carry(self._plan.jobs)
        return info

    async def execute(self) -> None:
        """Set the experiment up, fill its slots and tear it down."""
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
                            self.backlog.drop_all()
                    except RecordError as error:
                        self._invocation.stop_for(error)
                    except Exception as error:
                        crash = error
        except* Exception as errors:  # a task that one of its plugins keeps running has failed
            self._halting.halt(summary(errors))
        if self._tally.counts.unstarted:
            self._invocation.abandon_lockstep(self._experiment_id)
        if crash is not None:
            raise crash

    async def finish(self, *, interrupted: bool) -> events.RunSummary:
        """Say the last warnings, and record how the run ended."""
        for warning in self.backlog.warnings():
            self._say(warning)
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
            self._invocation.stop_for(error)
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
            await self.backlog.carry_newer()
        if not self._tally.counts.unstarted:
            return False
        if self._regrades:
            wanted = filter(self.backlog.is_wanted, self._slots(self._plan.jobs))
            with untracked_reads():
                if not self._regrades.screen(wanted):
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
            wanted=self.backlog.is_wanted,
            on_drop=self.backlog.drop,
        )
        async with trio.open_nursery() as nursery:
            groups = Groups(plan, self._sink, self._runner, nursery)
            supply = self._invocation.supply(plan, self._sink, nursery)
            filler = Filler(
                invocation=self._invocation,
                plan=plan,
                history=self._history,
                backlog=self.backlog,
                executor=self._executor,
                budget=self._budget,
                halting=self._halting,
                regrades=self._regrades,
                groups=groups,
                supply=supply,
            )
            try:
                scheduler = self._invocation.scheduler
                await scheduler.serve(queue, plan.max_concurrency, gates, filler.fill)
            finally:
                if supply is not None:
                    await supply.close()
                await groups.close_all()

    def _slots(self, jobs: Sequence[Job]) -> Iterator[Slot]:
        return (Slot(job, attempt) for attempt in range(self._plan.attempts) for job in jobs)

    def _turn_key(self, slot: Slot) -> Hashable | None:
        # A second attempt beside the first would be paid for even when the first one passes.
        return slot.job.group or (slot.job if self._plan.early_exit else None)

    def _say(self, diagnostic: Diagnostic, eval_id: str | None = None) -> None:
        self._invocation.broadcast.diagnose(diagnostic, self._experiment_id, eval_id)
