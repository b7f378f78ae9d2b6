"""One experiment's part of an invocation."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from contextlib import AsyncExitStack

import trio

from niceeval_core.model.attempts import AttemptResult
from niceeval_core.model.failures import Diagnostic, ErrorInfo
from niceeval_core.model.identity import Stamp
from niceeval_core.model.run_events import AttemptFinished, AttemptStarted, RunSummary
from niceeval_core.model.runs import Completion, RunInfo
from niceeval_core.planning.history import History
from niceeval_core.planning.plan import Job
from niceeval_core.record.database import RecordError
from niceeval_core.record.locks import Claim
from niceeval_core.record.publishing import Member
from niceeval_core.running import lifecycle
from niceeval_core.running.attempt import Attempt
from niceeval_core.running.contexts import RunContext
from niceeval_core.running.errors import summary
from niceeval_core.running.journal import Journal
from niceeval_core.running.scheduler import Refusal
from niceeval_core.running.services import Services
from niceeval_core.running.slots import Slot, SlotQueue
from niceeval_core.running.tally import Tally
from niceeval_core.toolkit.reads import reading_for


class ExperimentRun:
    def __init__(self, services: Services, history: History) -> None:
        self._services = services
        self._history = history
        self._plan = plan = history.plan
        self._experiment_id = plan.experiment.id
        self._info = plan.run_info(services.invocation_id)
        self._tally = Tally(plan)
        self._journal = Journal(services, self._experiment_id)
        self._taken: defaultdict[int, set[Job]] = defaultdict(set)
        self._interrupted: list[Member] = []
        self._setup_error: ErrorInfo | None = None
        self._is_halted = False
        self.carried: Sequence[AttemptResult] = ()

    async def start(self) -> RunInfo:
        """Record the run, with what it carries from the start."""
        info = await self._services.publisher.start_run(self._info)
        self.carried = await self._carry(self._plan.jobs)
        return info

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
                    except RecordError as error:
                        self._stop_for(error)
                    except Exception as error:
                        crash = error
        except* Exception as errors:  # a task that one of its plugins keeps running has failed
            self._halt(summary(errors))
        if crash is not None:
            raise crash

    async def finish(self, *, interrupted: bool) -> RunSummary:
        counts = self._tally.counts
        completion: Completion = "incomplete" if counts.unstarted else "complete"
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
        has_work = self._tally.counts.unstarted > 0
        if problem := await lifecycle.take_over(stack, ctx, will_execute=has_work):
            self._is_halted = True
            self._services.broadcast.diagnose(problem, self._experiment_id)
            return False
        if has_work and self._plan.experiment.definition.shared_state:
            # Whoever held the lease before may have done the work.
            self._history.refresh()
            await self.announce(await self._carry(self._plan.jobs))
        if not self._tally.counts.unstarted:
            return False
        if reason := await lifecycle.preflight(ctx):
            self._halt(reason)
            return False
        self._setup_error = await lifecycle.set_up(stack, ctx)
        return True

    async def _serve(self) -> None:
        plan = self._plan
        slots = (Slot(job, attempt) for attempt in range(plan.attempts) for job in plan.jobs)
        queue = SlotQueue(slots, turn_key=self._turn_key, wanted=self._is_wanted)
        await self._services.scheduler.serve(queue, plan.max_concurrency, self._fill)

    def _turn_key(self, slot: Slot) -> Hashable | None:
        # A second attempt beside the first would be paid for even when the first one passes.
        return slot.job if self._plan.early_exit else None

    def _is_wanted(self, slot: Slot) -> bool:
        is_taken = slot.job in self._taken[slot.attempt]
        return not (is_taken or self._is_halted or self._tally.exits_early(slot.job.eval.id))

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

    async def _fill(self, slot: Slot) -> Refusal | None:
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
            answer = await locks.claim(claim)
            if answer == "locked" or answer == "full":
                return answer
            try:
                if answer == "granted-with-news":
                    self._history.refresh(slot.job)
                    await self.announce(await self._carry([slot.job]))
                await trio.lowlevel.checkpoint_if_cancelled()
                if self._is_wanted(slot):
                    await self._attempt(slot)
            finally:
                locks.release(claim)
        except RecordError as error:
            self._stop_for(error)
        return None

    async def _attempt(self, slot: Slot) -> None:
        broadcast, job = self._services.broadcast, slot.job
        self._taken[slot.attempt].add(job)
        broadcast.emit(
            AttemptStarted(
                experiment_id=self._experiment_id, eval_id=job.eval.id, attempt=slot.attempt
            )
        )
        attempt = Attempt(self._services, self._plan, slot)
        attempt.error = self._setup_error
        try:
            if attempt.error is None:
                await attempt.run()
        except BaseException:
            self._interrupted.append(Member(job.eval.id, slot.attempt, "interrupted"))
            raise
        finally:
            self._journal.diagnostics += lifecycle.failed_cleanups(attempt.journal)
        identities = self._history.identities
        stamp = Stamp(identities.of(job), identities.case_of(job), attempt.inputs())
        result = await self._services.publisher.publish(*attempt.outcome(self._info.id), stamp)
        self._tally.add(result)
        broadcast.emit(AttemptFinished(result=result))
        await broadcast.wait_for_room()

    def _halt(self, reason: str) -> None:
        self._is_halted = True
        diagnostic = Diagnostic(code="dispatch-halted", message=reason, level="error")
        self._services.broadcast.diagnose(diagnostic, self._experiment_id)

    def _stop_for(self, error: RecordError) -> None:
        self._services.scheduler.stop()
        diagnostic = Diagnostic(code=error.code, message=str(error), level="error")
        self._services.broadcast.diagnose_once(diagnostic)
