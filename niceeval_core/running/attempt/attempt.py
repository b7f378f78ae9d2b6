"""One attempt, from its sandbox to its result."""

import functools
import time
import traceback
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING

import attrs
import trio

from niceeval_core.authoring.ledger import EvalEnded, Ledger, recording_in
from niceeval_core.authoring.reference_agents import Nop, Oracle, current_solution
from niceeval_core.authoring.trial import Trial
from niceeval_core.fingerprint.recording import AttemptReader
from niceeval_core.i18n import _
from niceeval_core.model.attempts import AttemptResult, Evidence, Regraded, RerunFor
from niceeval_core.model.checks import GRADED, Verdict, is_ungraded, lost_grades, total_score
from niceeval_core.model.errors import RelayError
from niceeval_core.model.failures import ErrorInfo, Scope
from niceeval_core.model.identity import GRADING, InputLog
from niceeval_core.model.turns import agent_seconds
from niceeval_core.model.usage import NOTHING, UNKNOWN_COST, Cost, total_cost, total_usage
from niceeval_core.planning.plan import ExperimentPlan
from niceeval_core.project.project import Project
from niceeval_core.record.locators import new_locator
from niceeval_core.running import machine
from niceeval_core.running.attempt.host import Host
from niceeval_core.running.attempt.live import LiveHost
from niceeval_core.running.attempt.verdict import conclude
from niceeval_core.running.context.broadcast import Broadcast
from niceeval_core.running.context.cleanup import Cleanups
from niceeval_core.running.context.contexts import ChainContext, RunContext
from niceeval_core.running.context.failures import classify, describe_error, timed_out
from niceeval_core.running.context.metrics import added_up
from niceeval_core.running.context.retry import Retries
from niceeval_core.running.context.state import AttemptState, SandboxLog
from niceeval_core.running.context.step_runner import StepRunner
from niceeval_core.running.context.timeline import Stopwatch, Timeline
from niceeval_core.running.dispatch.scheduler import Permit
from niceeval_core.running.dispatch.slots import Slot
from niceeval_core.running.groups import Groups
from niceeval_core.running.steps import attempt_steps
from niceeval_core.usercode.causes import innermost
from niceeval_core.usercode.reads import current_reader, reading_for, untracked_reads
from niceeval_core.usercode.stalls import FairLimit
from niceeval_core.usercode.waiting import pause_clock

if TYPE_CHECKING:
    from niceeval_core.planning.regrading import Original, Refusal
    from niceeval_core.running.chains.handover import Handover
    from niceeval_core.running.sandboxes.supply import Supply

_MOST_UNMET_IN_A_RESULT = 5

# Enough to set off a timer in the agent's own code.
_LONG_BLOCK_SECONDS = 1.0


class Attempt:
    """One try at one eval: it opens the sandbox and the agent, runs the eval and builds the result.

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
        self._project = project
        self._experiment = experiment = plan.experiment
        self._job = job = slot.job
        self._original, self.handover = original, handover
        definition = job.eval.definition
        with untracked_reads():
            self._reader = AttemptReader(definition, project.fingerprints.own_code(definition))
        self._ledger = Ledger()
        self._host: Host | None = None
        self._started_at = time.time()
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
            ctx.carry_home, handover.original = handover.carry_home, original
        self.state = AttemptState(
            plan=plan,
            job=job,
            attempt=slot.attempt,
            ctx=ctx,
            sink=sink,
            timeline=timeline,
            stopwatch=self._stopwatch,
            log=SandboxLog(project, sink, retries),
            retries=retries,
            steps=StepRunner(sink, timeline, cleanups),
        )

    async def run(self, groups: Groups, supply: "Supply | None") -> None:
        """Only an interruption raises. Whatever else goes wrong is the attempt's `error`."""
        # Each slot is a task with a context of its own, so these need no undoing.
        current_reader.set(self._reader)
        pause_clock.set(self._stopwatch.paused)
        clock = self._stopwatch.scope
        try:
            with FairLimit(clock) as limit:
                async with AsyncExitStack() as stack:
                    try:
                        self._host = await self._set_up(stack, groups, supply)
                        await self._evaluate(self._host)
                        # The work is paid for, so from here an interruption must not lose it.
                        clock.shield = True
                    finally:
                        self._stopwatch.stop()
                    if self.has_unmet_checks:
                        await self._rule_out_the_machine(self._host, limit)
                # A provider may tell of a relay's death only when the relay is asked to exit.
                if (failure := self.state.sink.relay_failure) and self.has_unmet_checks:
                    self.state.ctx.forbid_reuse(failure)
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
            own = AttemptSandbox(sandbox, environment, supply, state, self._project)
            stack.callback(own.workspace.close)
            if self.handover:
                stack.push_async_callback(self.handover.leave, sandbox, own.workspace, state)
        await state.steps.take(attempt_steps(self._job), stack, sandbox, state.ctx)
        if self._original is not None:
            from niceeval_core.running.attempt.replay import ReplayHost

            return ReplayHost(self._project, state, own, self._original)
        agent = self._job.conditions.agent
        stack.callback(self._count_late_usage)  # once the agent is closed
        with state.timeline.phase("agent.setup"), reading_for(self._experiment.agent):
            opened = agent.open(own.for_agent if own else None, state.ctx)
            send = await stack.enter_async_context(
                state.steps.guard(opened, _("the agent's clean-up"))
            )
            if own and environment:
                await own.note_programs(environment)
        return LiveHost(self._project, state, own, send)

    def _count_late_usage(self) -> None:
        if isinstance(self._host, LiveHost):
            self._host.count_late_usage()

    async def _evaluate(self, host: Host) -> None:
        each = self._job.eval
        case = () if each.definition.cases is None else (each.fresh_case(),)
        if isinstance(self._experiment.agent, Oracle):
            current_solution.set(each.definition.solution_for(each.fresh_case()))
        try:
            with recording_in(self._ledger), self.state.timeline.phase("eval.run"):
                await each.definition.function(Trial(host, self._ledger), *case)
        except BaseException as raised:
            error = innermost(raised)
            if isinstance(error, AssertionError) and self._is_the_projects(error):
                self._ledger.record_assertion(error)
            elif not isinstance(error, EvalEnded):
                raise
        if host.fatal_error is not None:
            raise host.fatal_error

    @property
    def has_unmet_checks(self) -> bool:
        """Whether it has failed or may have lost points. `t.score` expects nothing that tells."""
        return any(
            it.outcome == "failed"
            or (it.points is not None and (it.earned != it.points or it.expected is None))
            for it in self._ledger.checks
            if not it.optional
        )

    async def _rule_out_the_machine(self, host: Host, limit: FairLimit) -> None:
        """Raise if the machine is short of something. Mere doubt only forbids reuse."""
        ctx = self.state.ctx
        if limit.was_suspended:
            machine.doubt(ctx, _("niceeval was suspended during it, and a check was not met"))
        # One that blocks the loop itself calls blocking code, whose timers wait with it.
        elif limit.blocked_seconds > _LONG_BLOCK_SECONDS and not limit.has_blocked:
            machine.doubt(ctx, _("other code blocked the agents' loop, and a check was not met"))
        elif machine.has_failed_for_space(self.state.log.commands, host.exchanges):
            machine.doubt(ctx, _("a program complained of a full disk, and a check was not met"))
        outputs = list(machine.tool_output(self.state.log.commands, host.exchanges))
        outputs += (exchange.message for exchange in host.exchanges)
        outputs += (check.actual or "" for check in self._ledger.checks if not check)
        sandbox = host.sandbox.provided if host.sandbox else None
        with untracked_reads():
            shortage = await machine.find_shortage(outputs, self._project.root, sandbox)
        if shortage is not None:
            ctx.forbid_reuse(shortage.cause)  # or `--regrade` would grade its turns again
            raise shortage

    def _is_the_projects(self, error: BaseException) -> bool:
        *_outer, (frame, _line) = traceback.walk_tb(error.__traceback__)
        return self._project.importer.owns(frame.f_code.co_filename)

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
        is_cancelled = raised is not None and isinstance(innermost(raised), trio.Cancelled)
        if wanted is None or (is_cancelled and not self._has_timed_out):
            return False
        verdict, _error = conclude(self._ledger, self._error_from(raised))
        return wanted == "all" or verdict in ("failed", "errored")

    @property
    def is_graded(self) -> bool:
        return not self.refusal and conclude(self._ledger, self.error)[0] in GRADED

    @property
    def refusal(self) -> "Refusal | None":
        """Why a regrading could not be finished. It then has no outcome."""
        return self._host.refusal if self._host else None

    @property
    def cost(self) -> Cost:
        host = self._host
        if self._original is not None:
            return total_cost(host.grader_costs if host and host.grader_costs else [NOTHING])
        if host is None:
            return UNKNOWN_COST
        return total_cost([*(exchange.cost for exchange in host.exchanges), *host.grader_costs])

    def inputs(self) -> list[InputLog]:
        """What this attempt alone depends on."""
        own, logs = self.state.log.inputs, []
        if own or self._reader.inputs:
            # What came after the last turn, and a grader's own prompt, the agent cannot have seen.
            last = self._host.inputs_seen if self._host else len(own)
            seen = dict.fromkeys(each for each in own[:last] if each.kind != "installed")
            rest = dict.fromkeys(each for each in own if each not in seen) | self._reader.inputs
            logs += [InputLog.of(list(seen)), InputLog.of(list(rest), GRADING)]
        logs += self.handover.inputs() if self.handover else ()
        return [*logs, *(self._original.inputs if self._original else ())]

    def _warn_if_broken(self, verdict: Verdict) -> None:
        agent, each = self._experiment.agent, self._job.eval
        is_judged = each.definition.solution is not None and verdict in GRADED
        if is_judged and isinstance(agent, Nop) and verdict != agent.expected:
            message = _("the task {name} is broken: {why}")
            self.state.ctx.diagnostic(
                "broken-task", message.format(name=each.id, why=agent.why_broken())
            )

    def outcome(self, run_id: str, rerun_for: RerunFor | None) -> tuple[AttemptResult, Evidence]:
        """What is to be stored. Call it once: it lets go of the attempt's output."""
        state, checks = self.state, tuple(self._ledger.checks)
        exchanges = tuple(self._host.exchanges) if self._host else ()
        unmet = [check for check in checks if check.outcome != "passed" and check.decides]
        verdict, error = conclude(self._ledger, self.error)
        if error and not unmet and is_ungraded(checks):
            unmet = list(checks)
        if lost := [] if error else lost_grades(checks):
            message = _(
                "the check `{label}` is unavailable, so the attempt has no score: {reason};"
                " `niceeval exp --regrade` grades it again"
            ).format(label=lost[0].label, reason=lost[0].detail)
            state.ctx.diagnostic("grade-lost", message)
        self._warn_if_broken(verdict)
        for warning in self.handover.warnings if self.handover and verdict in GRADED else ():
            state.sink.diagnose(warning)
        of_turns = (each for turn in exchanges for each in turn.metrics.items())
        metrics = added_up((*of_turns, *state.sink.measurements))
        was_graded = self._host is not None and bool(self._host.grader_costs)
        hindrance = state.sink.hindrance if verdict != "passed" or self.has_unmet_checks else None
        result = AttemptResult(
            locator=new_locator(),
            run_id=run_id,
            experiment_id=self._experiment.id,
            eval_id=self._job.eval.id,
            attempt=state.attempt,
            verdict=verdict,
            started_at=self._started_at,
            duration_seconds=self._stopwatch.seconds_used,
            score=None if error else total_score(checks),
            usage=total_usage(exchange.usage for exchange in exchanges),
            cost=self.cost,
            error=error,
            retries=state.retries.count,
            skip_reason=self._ledger.skip_reason,
            no_reuse_reason=state.sink.no_reuse_reason or hindrance,
            unmet=tuple(unmet[:_MOST_UNMET_IN_A_RESULT]),
            agent_seconds=agent_seconds(exchanges) if exchanges or error else 0.0,
            agent_cost=total_cost(turn.cost for turn in exchanges) if was_graded else None,
            metrics={name: total for name, total in metrics.items() if total is not None},
            has_lost_grade=bool(lost),
            rerun_for=rerun_for,
        )
        if self._original is not None:
            result = _as_regraded(result, self._original)
        sources = self._project.importer.sources
        paths = {self._job.eval.path, *(check.source.path for check in checks if check.source)}
        evidence = Evidence(
            checks=checks,
            exchanges=exchanges,
            commands=tuple(state.log.commands),
            spans=tuple(state.timeline.spans),
            diagnostics=tuple(state.sink.diagnostics),
            installed=state.sink.installed,
            sources={path: sources[path] for path in paths if path in sources},
        )
        state.timeline.forget_errors()
        state.log.commands.clear()
        return result, evidence


def _as_regraded(result: AttemptResult, original: "Original") -> AttemptResult:
    paid = total_cost(turn.cost for turn in original.turns)
    regraded = original.result.regraded or Regraded(
        original=original.result.locator, agent_cost=paid
    )
    seconds = original.result.duration_seconds
    if original.result.error and original.result.error.code == "timeout":
        # The grading that hung is left out, or it would never fit today's time-out.
        seconds = original.agent_seconds + result.duration_seconds
    return attrs.evolve(result, regraded=regraded, duration_seconds=seconds)
