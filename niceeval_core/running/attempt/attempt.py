"""One attempt, from its sandbox to its verdict."""

import time
import traceback
from contextlib import AsyncExitStack, nullcontext
from typing import TYPE_CHECKING

import attrs
import trio

from niceeval_core.authoring.checks.ledger import EvalEnded, Ledger, current_ledger
from niceeval_core.authoring.trial import Trial
from niceeval_core.i18n import _
from niceeval_core.model.attempts import AttemptResult, Evidence, Regraded
from niceeval_core.model.checks import Check, Verdict, decide_verdict, total_score
from niceeval_core.model.failures import ErrorInfo, Scope
from niceeval_core.model.identity import GRADING, InputLog
from niceeval_core.model.usage import NOTHING, UNKNOWN_COST, Cost, total_cost, total_usage
from niceeval_core.planning.environments import Environment
from niceeval_core.planning.plan import ExperimentPlan
from niceeval_core.running.attempt.host import Host
from niceeval_core.running.attempt.live import LiveHost
from niceeval_core.running.context.classifying import classify
from niceeval_core.running.context.contexts import RunContext
from niceeval_core.running.context.errors import describe_error, timed_out
from niceeval_core.running.context.journal import Journal
from niceeval_core.running.context.plugins import enter_plugins
from niceeval_core.running.context.retry import Retries
from niceeval_core.running.context.services import Services
from niceeval_core.running.context.stopwatch import Stopwatch
from niceeval_core.running.dispatch.scheduler import Seat
from niceeval_core.running.dispatch.slots import Slot
from niceeval_core.running.sandboxes.groups import Groups
from niceeval_core.usercode.causes import innermost
from niceeval_core.usercode.reads import current_reader, reading_for
from niceeval_core.usercode.waiting import pause_clock

if TYPE_CHECKING:
    from niceeval_core.planning.regrading import Original, Refusal
    from niceeval_core.sandbox.handle import Sandbox
    from niceeval_core.sandbox.workspace.changes import Workspace

_MOST_UNMET_IN_A_RESULT = 5


class Attempt:
    """Its time starts when it is made. `scope` is how much of the run its `error` dooms.

    With an `original` it is a regrading, which replays that attempt's turns.
    """

    def __init__(
        self,
        services: Services,
        plan: ExperimentPlan,
        slot: Slot,
        seat: Seat,
        groups: Groups,
        original: "Original | None" = None,
    ) -> None:
        self._original = original
        self.journal = Journal(services, plan.experiment.id, slot.job.eval.id, slot.attempt)
        self.error: ErrorInfo | None = None
        self.scope: Scope = "attempt"
        self._services = services
        self._slot = slot
        self._groups = groups
        self._conditions = slot.job.conditions
        self._context = RunContext(self.journal, plan, slot.job)
        self._ledger = Ledger()
        self._host: Host | None = None
        self._started_at = time.time()
        self._stopwatch = Stopwatch(self._conditions.timeout.seconds)
        self._retries = Retries(self.journal, plan.experiment, self._stopwatch, seat)
        self.journal.retry = self._retries.run

    async def run(self) -> None:
        """Only an interruption raises. Whatever else goes wrong is the attempt's `error`."""
        # Each attempt is a task with a context of its own, so these need no undoing.
        current_reader.set(self._services.project.reads.log_of(self._slot.job.eval.definition))
        pause_clock.set(self._stopwatch.paused)
        clock = self._stopwatch.scope
        try:
            with clock:
                async with AsyncExitStack() as stack:
                    try:
                        self._host = await self._set_up(stack)
                        await self._evaluate(self._host)
                        # The work is paid for, so from here an interruption must not lose it.
                        clock.shield = True
                    finally:
                        self._stopwatch.stop()
        except BaseException as error:
            if isinstance(innermost(error), trio.Cancelled | GeneratorExit):
                raise
            phase, experiment = (
                self.journal.phase_of(error, "eval.run"),
                self._context.plan.experiment,
            )
            self.error = describe_error(error, phase)
            self.scope = classify(error, phase, experiment, can_retry=False).scope
        if clock.cancel_called and not clock.shield and self.scope == "attempt":
            self.error = timed_out(
                self._conditions.timeout, self.journal.phase_of(None, "eval.run")
            )

    async def _set_up(self, stack: AsyncExitStack) -> Host:
        journal, ctx, conditions = self.journal, self._context, self._conditions
        sandbox = workspace = None
        if self._slot.job.group is not None:
            with journal.phase("attempt.setup", _("group")):
                await self._groups.join(self._slot.job)
        if conditions.environment is not None:
            sandbox, workspace = await self._set_up_sandbox(stack, conditions.environment)
        if conditions.hooks:
            with journal.phase("attempt.setup", _("plugins")):
                wrappers = conditions.hooks.hook.niceeval_wrap_attempt(sandbox=sandbox, ctx=ctx)
                await enter_plugins(stack, wrappers, journal)
        if self._original is not None:
            from niceeval_core.running.attempt.replay import ReplayHost

            return ReplayHost(ctx, self._retries, sandbox, workspace, self._original)
        agents_log = self._services.project.reads.log_of(ctx.plan.experiment.agent)
        with journal.phase("agent.setup"), reading_for(agents_log):
            agent, agents_sandbox = ctx.plan.experiment.agent, sandbox
            if sandbox and (environment := conditions.environment):
                agent = environment.agent
                agents_sandbox = sandbox.as_user(environment.for_agent["agent_user"])
            opening = agent.open(agents_sandbox, ctx)
            # A function agent has nothing to clean up, and guarding costs a tenth of its attempt.
            if type(opening) is not nullcontext:
                warn = journal.cleanup_warning(_("the agent's clean-up"))
                opening = self._services.cleanups.guard(opening, warn)
            send = await stack.enter_async_context(opening)
        return LiveHost(ctx, send, self._retries, sandbox, workspace)

    async def _set_up_sandbox(
        self, stack: AsyncExitStack, environment: Environment
    ) -> "tuple[Sandbox, Workspace]":
        # Imported here so that a run with no sandbox starts sooner.
        from niceeval_core.running.sandboxes.supply import Tenant
        from niceeval_core.sandbox.workspace.changes import Workspace

        tenant = Tenant(
            slot=self._slot,
            environment=environment,
            ctx=self._context,
            retries=self._retries,
            ending=self._ending,
        )
        sandbox = await stack.enter_async_context(self._groups.supply.use(tenant))
        definition = self._slot.job.eval.definition
        workspace = Workspace(
            sandbox, ignore=definition.diff_ignore, include=definition.diff_include
        )
        stack.callback(workspace.close)
        return sandbox, workspace

    def _ending(self, raised: BaseException | None) -> Verdict | None:
        """The verdict, for a sandbox that is left with `raised`. None after an interruption."""
        if raised is None:
            checks, is_skipped = self._ledger.checks, self._ledger.skip_reason is not None
            return decide_verdict(checks, errored=not (checks or is_skipped), skipped=is_skipped)
        is_cancelled = isinstance(innermost(raised), trio.Cancelled)
        return None if is_cancelled and not self._stopwatch.scope.cancel_called else "errored"

    async def _evaluate(self, host: Host) -> None:
        each = self._slot.job.eval
        case = () if each.definition.cases is None else (each.fresh_case(),)
        outer_ledger = current_ledger.set(self._ledger)
        try:
            with self.journal.phase("eval.run"):
                await each.definition.function(Trial(host, self._ledger), *case)
        except BaseException as raised:
            error = innermost(raised)
            if isinstance(error, AssertionError) and self._is_the_projects(error):
                self._ledger.record_assertion(error)
            elif not isinstance(error, EvalEnded):
                raise
        finally:
            current_ledger.reset(outer_ledger)
        if host.spoiled is not None:
            raise host.spoiled

    def _is_the_projects(self, error: BaseException) -> bool:
        *_outer, (frame, _line) = traceback.walk_tb(error.__traceback__)
        return self._services.project.importer.owns(frame.f_code.co_filename)

    @property
    def refusal(self) -> "Refusal | None":
        """Why a regrading could not be finished. It then has no outcome."""
        return getattr(self._host, "refusal", None)

    @property
    def cost(self) -> Cost:
        host = self._host
        if self._original is not None:
            return total_cost((host and host.other_costs) or [NOTHING])
        if host is None:
            return UNKNOWN_COST
        return total_cost([*(exchange.cost for exchange in host.exchanges), *host.other_costs])

    def inputs(self) -> tuple[InputLog, ...]:
        reads, own = self._services.project.reads, self.journal.inputs
        owners = (self._context.plan.experiment.agent, self._slot.job.eval.definition)
        logs = [*reads.at_import, *map(reads.log_of, owners)]
        if own:
            # What came after the last turn, and a grader's own prompt, the agent cannot have seen.
            last = self._host.inputs_seen if self._host else len(own)
            seen = dict.fromkeys(each for each in own[:last] if each.kind != "installed")
            rest = dict.fromkeys(each for each in own if each not in seen)
            logs += [InputLog.of(list(seen)), InputLog.of(list(rest), GRADING)]
        return (*logs, *(self._original.inputs if self._original else ()))

    def outcome(self, run_id: str) -> tuple[AttemptResult, Evidence]:
        journal, host, checks = self.journal, self._host, tuple(self._ledger.checks)
        exchanges = tuple(host.exchanges) if host else ()
        skip_reason = self._ledger.skip_reason
        unmet = [check for check in checks if check.outcome != "passed" and check.decides]
        error = self.error or _error_in(checks, unmet, skipped=skip_reason is not None)
        result = AttemptResult(
            locator=self._services.locators.new(),
            run_id=run_id,
            experiment_id=journal.experiment_id,
            eval_id=self._slot.job.eval.id,
            attempt=self._slot.attempt,
            verdict=decide_verdict(checks, errored=bool(error), skipped=skip_reason is not None),
            started_at=self._started_at,
            duration_seconds=self._stopwatch.seconds_used,
            score=None if error else total_score(checks),
            usage=total_usage(exchange.usage for exchange in exchanges),
            cost=self.cost,
            error=error,
            retries=self._retries.count,
            skip_reason=skip_reason,
            no_reuse_reason=journal.no_reuse_reason,
            unmet=tuple(unmet[:_MOST_UNMET_IN_A_RESULT]),
        )
        if self._original is not None:
            result = _as_regraded(result, self._original)
        sources = self._services.project.importer.sources
        paths = {self._slot.job.eval.path, *(c.source.path for c in checks if c.source)}
        evidence = Evidence(
            checks=checks,
            exchanges=exchanges,
            commands=tuple(journal.commands),
            spans=tuple(journal.spans),
            diagnostics=tuple(journal.diagnostics),
            installed=journal.installed,
            sources={path: sources[path] for path in paths if path in sources},
        )
        journal.close()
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


def _error_in(checks: tuple[Check, ...], unmet: list[Check], *, skipped: bool) -> ErrorInfo | None:
    if not checks and not skipped:
        return ErrorInfo(
            code="no-checks",
            phase="eval.run",
            message=_("the eval ended with no check and no points, so it tested nothing"),
            fix=_("add `t.check(...)`, an `assert` or `t.score(...)`"),
        )
    for check in unmet:
        if check.outcome == "unavailable":
            message = _("the check `{label}` is unavailable: {reason}")
            return ErrorInfo(
                code="check-unavailable",
                phase="eval.run",
                message=message.format(label=check.label, reason=check.detail),
            )
    return None
