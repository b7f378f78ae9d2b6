"""Running one attempt, from its sandbox to its last check."""

import functools
import time
import traceback
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING

import trio

from niceeval_core.authoring.ledger import EvalEnded, Ledger, recording_in
from niceeval_core.authoring.reference_agents import Oracle, current_solution
from niceeval_core.authoring.trial import Trial
from niceeval_core.fingerprint.recording import AttemptReader
from niceeval_core.i18n import _
from niceeval_core.model.checks import GRADED
from niceeval_core.model.errors import RelayError
from niceeval_core.model.failures import ErrorInfo, Scope
from niceeval_core.model.usage import NOTHING, Cost, Shares, total_cost
from niceeval_core.planning.plan import ExperimentPlan
from niceeval_core.project.project import Project
from niceeval_core.running import machine
from niceeval_core.running.attempt.host import Host
from niceeval_core.running.attempt.live import LiveHost
from niceeval_core.running.attempt.verdict import conclude
from niceeval_core.running.context.broadcast import Broadcast
from niceeval_core.running.context.cleanup import Cleanups
from niceeval_core.running.context.contexts import ChainContext, RunContext
from niceeval_core.running.context.failures import classify, describe_error, timed_out
from niceeval_core.running.context.retry import Retries
from niceeval_core.running.context.state import AttemptState, SandboxLog
from niceeval_core.running.context.step_runner import StepRunner
from niceeval_core.running.context.timeline import Stopwatch, Timeline
from niceeval_core.running.dispatch.scheduler import Permit
from niceeval_core.running.dispatch.slots import Slot
from niceeval_core.running.groups import Groups
from niceeval_core.running.steps import attempt_steps
from niceeval_core.usercode.causes import innermost, is_cancellation
from niceeval_core.usercode.reads import current_reader, reading_for, untracked_reads
from niceeval_core.usercode.stalls import FairLimit
from niceeval_core.usercode.waiting import pause_clock

if TYPE_CHECKING:
    from niceeval_core.planning.regrading import Original, Refusal
    from niceeval_core.running.chains.handover import Handover
    from niceeval_core.running.sandboxes.supply import Supply

# Enough to set off a timer in the agent's own code.
_LONG_BLOCK_SECONDS = 1.0


class Attempt:
    """One try at one eval: it opens the sandbox and the agent, and runs the eval.

    Its clock starts when it is made, so make it only once it may run. `scope` is how much of the
    run its `error` dooms. With an `original` it is a regrading, which replays that one's turns.
    In a chain it has a `handover`.
    """

    def __init__(
        self,
        project: Project,
        plan: ExperimentPlan,
        slot: Slot,
        permit: Permit,
        broadcast: Broadcast,
        cleanups: Cleanups,
        original: "Original | None" = None,
        handover: "Handover | None" = None,
    ) -> None:
        self.error: ErrorInfo | None = None
        self.scope: Scope = "attempt"
        self.project = project
        self._experiment = experiment = plan.experiment
        self._job = job = slot.job
        self.original, self.handover = original, handover
        definition = job.eval.definition
        with untracked_reads():
            self.reader = AttemptReader(definition, project.fingerprints.own_code(definition))
        self.ledger = Ledger()
        self.host: Host | None = None
        self.started_at = time.time()
        self._stopwatch = Stopwatch(job.conditions.timeout.seconds)
        on_progress = functools.partial(broadcast.progress, experiment.id, slot)
        timeline = Timeline(on_progress if broadcast.wants_progress else None)
        sink = broadcast.sink(experiment.id, job.eval.id, timeline.show)
        on_retry = functools.partial(broadcast.retrying, experiment.id, slot)
        retries = Retries(experiment, timeline, self._stopwatch, permit, on_retry)
        if handover is None:
            ctx = RunContext(sink, plan, job, slot.attempt)
        else:
            ctx = ChainContext(sink, plan, job, slot.attempt)
            ctx.carry_home = handover.carry_home
        self.state = AttemptState(
            plan=plan,
            job=job,
            attempt=slot.attempt,
            ctx=ctx,
            sink=sink,
            timeline=timeline,
            stopwatch=self._stopwatch,
            log=SandboxLog(project, sink, retries, timeline),
            retries=retries,
            steps=StepRunner(sink, timeline, cleanups),
        )

    async def run(self, groups: Groups, supply: "Supply | None") -> None:
        """Run it. Only an interruption raises: whatever else goes wrong is its `error`."""
        # Each slot is a task with a context of its own, so these need no undoing.
        current_reader.set(self.reader)
        pause_clock.set(self._stopwatch.paused)
        clock = self._stopwatch.scope
        try:
            with FairLimit(clock) as limit:
                async with AsyncExitStack() as stack:
                    try:
                        self.host = await self._set_up(stack, groups, supply)
                        await self._evaluate(self.host)
                        # The work is paid for, so from here an interruption must not lose it.
                        clock.shield = True
                    finally:
                        self._stopwatch.stop()
                        if stall := _stall_in(limit):
                            # It may be why a stricter check is not met, when this is regraded.
                            self.state.ctx.forbid_reuse(stall, unless_passed=True)
                    if self.has_unmet_checks:
                        await self._rule_out_the_machine(self.host, limit)
                # A provider may tell of a relay's death only when the relay is asked to exit.
                if failure := self.state.sink.relay_failure:
                    self.state.ctx.forbid_reuse(failure, unless_passed=not self.has_unmet_checks)
                    if self.has_unmet_checks:
                        raise RelayError(failure)
        except BaseException as raised:
            if isinstance(innermost(raised), trio.Cancelled | GeneratorExit):
                raise
            phase = self.state.timeline.phase_of(raised)
            self.scope = classify(raised, phase, self._experiment, can_retry=False).scope
            self.error = self._error_from(raised)
        else:
            self.error = self._error_from(None)
        finally:
            self.state.log.stop_retrying()

    async def _set_up(self, stack: AsyncExitStack, groups: Groups, supply: "Supply | None") -> Host:
        state, environment = self.state, self._job.conditions.environment
        if self._job.group is not None:
            with state.timeline.phase("attempt.setup", _("group")):
                await groups.join(self._job)
        own = sandbox = None
        if supply and environment:
            # Imported here so that a run with no sandbox starts sooner.
            from niceeval_core.running.attempt.sandbox import AttemptSandbox

            restore = self.handover.enter if self.handover else None
            opening = supply.use(state, environment, self._wants_sandbox_kept, restore)
            sandbox = await stack.enter_async_context(opening)
            own = AttemptSandbox(sandbox, environment, supply, state, self.project)
            stack.callback(own.workspace.close)
            if self.handover:
                stack.push_async_callback(self.handover.leave, sandbox, own.workspace, state)
        await state.steps.take(attempt_steps(self._job), stack, sandbox, state.ctx)
        if self.original is not None:
            from niceeval_core.running.attempt.replay import ReplayHost

            return ReplayHost(self.project, state, own, self.original)
        agent = self._job.conditions.agent
        stack.callback(self._count_late_usage)  # once the agent is closed
        with state.timeline.phase("agent.setup"), reading_for(self._experiment.agent):
            opened = agent.open(own.for_agent if own else None, state.ctx)
            send = await stack.enter_async_context(
                state.steps.guard(opened, _("the agent's clean-up"))
            )
            if own and environment:
                await own.note_programs(environment)
        return LiveHost(self.project, state, own, send)

    def _count_late_usage(self) -> None:
        if isinstance(self.host, LiveHost):
            self.host.count_late_usage()

    async def _evaluate(self, host: Host) -> None:
        each = self._job.eval
        case = () if each.definition.cases is None else (each.fresh_case(),)
        if isinstance(self._experiment.agent, Oracle):
            current_solution.set(each.definition.solution_for(each.fresh_case()))
        try:
            with recording_in(self.ledger), self.state.timeline.phase("eval.run"):
                await each.definition.function(Trial(host, self.ledger), *case)
        except BaseException as raised:
            error = innermost(raised)
            if isinstance(error, AssertionError) and self._is_the_projects(error):
                self.ledger.record_assertion(error)
            elif not isinstance(error, EvalEnded):
                raise
        host.finish()

    @property
    def has_unmet_checks(self) -> bool:
        """Whether it has failed or may have lost points. `t.score` expects nothing that tells."""
        return any(
            it.outcome == "failed"
            or (it.points is not None and (it.earned != it.points or it.expected is None))
            for it in self.ledger.checks
            if not it.optional
        )

    async def _rule_out_the_machine(self, host: Host, limit: FairLimit) -> None:
        """Raise if the machine is short of something. Mere doubt only forbids reuse."""
        ctx = self.state.ctx
        if stall := _stall_in(limit):
            machine.doubt(ctx, _("{cause}, and a check was not met").format(cause=stall))
        elif machine.has_failed_for_space(self.state.log.commands, host.exchanges):
            machine.doubt(ctx, _("a program complained of a full disk, and a check was not met"))
        outputs = list(machine.tool_output(self.state.log.commands, host.exchanges))
        outputs += (exchange.message for exchange in host.exchanges)
        outputs += (check.actual or "" for check in self.ledger.checks if not check)
        sandbox = host.sandbox.provided if host.sandbox else None
        with untracked_reads():
            shortage = await machine.find_shortage(outputs, self.project.root, sandbox)
        if shortage is not None:
            ctx.forbid_reuse(shortage.cause)  # or `--regrade` would grade its turns again
            raise shortage

    def _is_the_projects(self, error: BaseException) -> bool:
        *_outer, (frame, _line) = traceback.walk_tb(error.__traceback__)
        return self.project.importer.owns(frame.f_code.co_filename)

    @property
    def _has_timed_out(self) -> bool:
        return self._stopwatch.scope.cancel_called and not self._stopwatch.scope.shield

    def _error_from(self, raised: BaseException | None) -> ErrorInfo | None:
        """A time-out explains whatever it made the eval raise, unless that dooms more attempts."""
        timeline = self.state.timeline
        if self._has_timed_out and self.scope == "attempt":
            return timed_out(self._job.conditions.timeout, timeline.cancelled_phase())
        return None if raised is None else describe_error(raised, timeline.phase_of(raised))

    def _wants_sandbox_kept(self, raised: BaseException | None) -> bool:
        """Whether `--keep-sandbox` asks for a sandbox that is being left with `raised`."""
        wanted = self.state.plan.keep_sandbox
        if wanted is None or (is_cancellation(raised) and not self._has_timed_out):
            return False
        verdict, _error = conclude(self.ledger, self._error_from(raised))
        return wanted == "all" or verdict in ("failed", "errored")

    @property
    def is_graded(self) -> bool:
        return not self.refusal and conclude(self.ledger, self.error)[0] in GRADED

    @property
    def refusal(self) -> "Refusal | None":
        """Why a regrading could not be finished. It then has no outcome."""
        return self.host.refusal if self.host else None

    @property
    def cost(self) -> Cost:
        beside = [each.cost for each in self.shares.values()]
        if self.original is not None:
            return total_cost(beside or [NOTHING])
        turns = self.host.exchanges if self.host else ()
        return total_cost([*(turn.cost for turn in turns), *beside])

    @property
    def shares(self) -> Shares:
        """What the judge and the simulated user added to `cost`."""
        return self.host.shares if self.host else {}


def _stall_in(limit: FairLimit) -> str | None:
    """What held an attempt up for long enough to break a connection, if anything did."""
    if limit.was_suspended:
        return _("niceeval was suspended during it")
    # One that blocks the loop itself calls blocking code, whose timers wait with it.
    if limit.blocked_seconds > _LONG_BLOCK_SECONDS and not limit.has_blocked:
        return _("other code blocked the agents' loop")
    return None
