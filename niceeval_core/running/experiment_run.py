"""One experiment's part of an invocation."""

import time
from collections.abc import Hashable
from contextlib import AsyncExitStack

import trio

from niceeval_core.model.failures import Diagnostic, ErrorInfo
from niceeval_core.model.run_events import AttemptFinished, AttemptStarted, RunSummary
from niceeval_core.model.runs import Completion, RunInfo
from niceeval_core.planning.plan import ExperimentPlan
from niceeval_core.record.database import RecordError
from niceeval_core.record.locators import new_id
from niceeval_core.record.publishing import Member
from niceeval_core.running import lifecycle
from niceeval_core.running.attempt import Attempt
from niceeval_core.running.contexts import RunContext
from niceeval_core.running.errors import summary
from niceeval_core.running.journal import Journal
from niceeval_core.running.services import Services
from niceeval_core.running.slots import Slot, SlotQueue
from niceeval_core.running.tally import Tally


class ExperimentRun:
    def __init__(self, services: Services, plan: ExperimentPlan) -> None:
        self.id = new_id()
        self._services = services
        self._plan = plan
        self._experiment_id = plan.experiment.id
        self._tally = Tally(plan)
        self._members: list[Member] = []
        self._setup_error: ErrorInfo | None = None
        self._is_halted = False

    async def start(self, invocation_id: str) -> RunInfo:
        plan, definition = self._plan, self._plan.experiment.definition
        environment = plan.jobs[0].conditions.environment
        return await self._services.publisher.start_run(
            RunInfo(
                id=self.id,
                invocation_id=invocation_id,
                experiment_id=self._experiment_id,
                started_at=time.time(),
                agent=plan.experiment.agent.name,
                eval_ids=tuple(job.eval.id for job in plan.jobs),
                attempts=plan.attempts,
                early_exit=plan.early_exit,
                model=definition.model,
                reasoning_effort=definition.reasoning_effort,
                sandbox=environment.provider_name if environment else None,
                description=definition.description,
                flags=definition.flags,
                labels=definition.labels,
            )
        )

    async def execute(self) -> None:
        plan = self._plan
        ctx = RunContext(Journal(self._services, self._experiment_id), plan)
        if problem := await lifecycle.preflight(ctx):
            self._halt(problem)
            return
        slots = (Slot(job, attempt) for attempt in range(plan.attempts) for job in plan.jobs)
        queue = SlotQueue(slots, turn_key=self._turn_key, wanted=self._is_wanted)
        crash = None
        try:
            async with AsyncExitStack() as stack:
                self._setup_error = await lifecycle.set_up(stack, ctx)
                try:
                    await self._services.scheduler.serve(queue, plan.max_concurrency, self._fill)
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
            await self._services.publisher.add_members(self.id, self._members)
            await self._services.publisher.finish_run(self.id, completion)
        except RecordError as error:
            self._stop_for(error)
            completion = "interrupted" if interrupted else "incomplete"
        return RunSummary(
            run_id=self.id,
            experiment_id=self._experiment_id,
            completion=completion,
            counts=counts,
            cost=self._tally.cost,
            all_passed=self._tally.all_passed,
        )

    def _turn_key(self, slot: Slot) -> Hashable | None:
        # A second attempt beside the first would be paid for even when the first one passes.
        return slot.job if self._plan.early_exit else None

    def _is_wanted(self, slot: Slot) -> bool:
        return not (self._is_halted or self._tally.exits_early(slot.job.eval.id))

    async def _fill(self, slot: Slot) -> None:
        broadcast, eval_id = self._services.broadcast, slot.job.eval.id
        broadcast.emit(
            AttemptStarted(experiment_id=self._experiment_id, eval_id=eval_id, attempt=slot.attempt)
        )
        attempt = Attempt(self._services, self._plan, slot)
        attempt.error = self._setup_error
        try:
            if attempt.error is None:
                await attempt.run()
        except* trio.Cancelled:
            self._members.append(Member(eval_id, slot.attempt, "interrupted"))
            raise
        try:
            result = await self._services.publisher.publish(*attempt.outcome(self.id))
        except RecordError as error:
            self._stop_for(error)
            return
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
