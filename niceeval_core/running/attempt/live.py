"""Taking turns with the agent."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import attrs
import trio

from niceeval_core.i18n import _
from niceeval_core.interfaces.agent import Send
from niceeval_core.interfaces.context import AgentSession
from niceeval_core.model.changes import FileChange, WorkspaceNotes
from niceeval_core.model.durations import format_duration
from niceeval_core.model.errors import (
    ConfigError,
    SandboxError,
    SandboxLostError,
    TreatmentError,
    TurnFailedError,
)
from niceeval_core.model.events import (
    ContextInjected,
    ErrorReported,
    Event,
    InputRequested,
    Message,
)
from niceeval_core.model.turns import Exchange, Request, Turn
from niceeval_core.model.usage import Usage, total_usage
from niceeval_core.project.project import Project
from niceeval_core.running.attempt.host import Host
from niceeval_core.running.context.contexts import TurnContext
from niceeval_core.running.context.failures import classify, summary
from niceeval_core.running.context.metrics import added_up
from niceeval_core.running.context.state import AttemptState
from niceeval_core.running.context.timeline import Trace
from niceeval_core.running.machine import doubt
from niceeval_core.usercode.causes import innermost, is_cancellation
from niceeval_core.usercode.reads import reading_for
from niceeval_core.usercode.stalls import FairLimit, catch_up

if TYPE_CHECKING:
    from niceeval_core.running.attempt.sandbox import AttemptSandbox
    from niceeval_core.sandbox.workspace.changes import Workspace

_CROWDED_SHARE = 0.25

_Changes = tuple[FileChange, ...]
_NOT_THE_AGENTS = (SandboxError, TreatmentError, ConfigError)


class _CutTurn(Turn):
    """A turn that the agent did not get to finish."""


_UNFINISHED: Turn = _CutTurn(status="failed", error="cancelled")


class _EndedTurn(NamedTuple):
    """A turn, and how many of its `ctx`'s usages are in its exchange."""

    exchange: Exchange
    ctx: TurnContext
    trace: Trace
    usages_counted: int


class LiveHost(Host):
    """The host that calls the agent, and sends again where a failure is known to be harmless."""

    def __init__(
        self, project: Project, state: AttemptState, sandbox: "AttemptSandbox | None", send: Send
    ) -> None:
        super().__init__(project, state, sandbox)
        self._send = send
        self._experiment = state.plan.experiment
        self._turns_with_changes = 0
        self._sessions: defaultdict[int, AgentSession] = defaultdict(AgentSession)
        # By session. An agent that stopped to ask reports its cost at the end, for those turns too.
        self._advances: defaultdict[int, list[Usage]] = defaultdict(list)
        self._last_turn: _EndedTurn | None = None

    async def send(
        self, request: Request, timeout: float | None
    ) -> tuple[Exchange, Exception | None]:
        await self._note_attachments(request)
        state, session, tries = self._state, self._sessions[request.session], 0
        spent: Sequence[Usage] = ()
        while True:
            tries += 1
            ctx = TurnContext(
                state.sink, state.plan, state.job, state.attempt, request, session, spent
            )
            before = self._turns_with_changes
            exchange, turn, error = await self._take_turn(request, ctx, timeout)
            if error is None:
                advances = self._advances.pop(request.session, [])
                if exchange.status == "waiting" and not exchange.usage.cost_usd:
                    self._advances[request.session] = [*advances, *ctx.usages]
                return exchange, None
            returned = None if error.__cause__ else turn
            found = classify(error, "agent.run", self._experiment, can_retry=True, turn=returned)
            error.failure_class = found
            note = state.retries.why_not_again(found, tries)
            # Of turns that overlap, the first to end is given the changes of all.
            has_changed = self._turns_with_changes > before
            if found.retryable and (has_changed or _may_have_acted(exchange, ctx)):
                note = "; " + _("not sent again, since the agent may have acted")
            if note is not None:
                error.args = (f"{error}{note}",)
                self._advances.pop(request.session, None)
                return exchange, error
            # Until the sleep is over the turn stays, so that a time-out keeps what it spent.
            await state.retries.sleep(found, "agent.run", tries)
            self.exchanges = [other for other in self.exchanges if other is not exchange]
            spent = ctx.usages

    async def _take_turn(
        self, request: Request, ctx: TurnContext, timeout: float | None
    ) -> tuple[Exchange, Turn, TurnFailedError | None]:
        timeline, sandbox = self._state.timeline, self._sandbox
        turn, error, changes, notes = _UNFINISHED, None, None, None
        await self._state.retries.hold_permit()
        with self._state.retries.permit:
            if sandbox is not None:
                with timeline.phase("workspace.diff"):
                    await sandbox.workspace.mark()
                prepared_by = sandbox.prepared_by
            trace = self._trace(request, ctx)
            state_change = self.watcher.watch()
            # By the attempt's own clock, which leaves out the waiting that is not the agent's.
            began = self._state.stopwatch.seconds_used
            try:
                with timeline.phase("agent.run"), reading_for(self._experiment.agent):
                    turn, error = await self._ask(request.prompt, ctx, timeout)
            finally:
                ctx.seconds = max(0.0, self._state.stopwatch.seconds_used - began)
                trace.position = len(timeline.spans) - 1
                # Also on a time-out, which keeps what the agent has done so far.
                if sandbox is not None:
                    if found := await self._changes(sandbox.workspace):
                        changes, notes = found[0], attrs.evolve(found[1], prepared_by=prepared_by)
                    if changes != ():  # or they are not known
                        self._turns_with_changes += 1
                exchange = self._exchange(request, turn, ctx, timeout, changes, notes)
                if change := state_change():
                    exchange = attrs.evolve(exchange, state=change)
                self.inputs_seen = len(self._state.log.inputs)
                self.exchanges.append(exchange)
                _record_spans(ctx, trace)
                self._last_turn = _EndedTurn(exchange, ctx, trace, len(ctx.usages))
        if error is not None:
            timeline.blame(error, "agent.run")
            if not isinstance(error, TurnFailedError):
                self.fatal_error, error = error, None
        if self.fatal_error is not None:
            raise self.fatal_error
        return exchange, turn, error

    def count_late_usage(self) -> None:
        """Add to the last turn what the agent went on to spend until it was closed."""
        if (last := self._last_turn) is None:
            return
        # Its trace leads back here, and the cycle would keep all of the attempt's output alive.
        self._last_turn = None
        _record_spans(last.ctx, last.trace)
        if late := last.ctx.usages[last.usages_counted :]:
            usage = total_usage(last.ctx.usages)
            cost = last.exchange.cost + self._cost(late, self.context.model)
            amended = attrs.evolve(last.exchange, usage=usage, cost=cost)
            self.exchanges = [amended if it is last.exchange else it for it in self.exchanges]

    def _trace(self, request: Request, ctx: TurnContext) -> Trace:
        """Let the plugins trace this turn."""

        def find_turn() -> int | None:
            return next((n for n, e in enumerate(self.exchanges) if e.request is request), None)

        trace = Trace(
            session=ctx.session,
            in_sandbox=self.capabilities.needs_sandbox,
            spans=self._state.timeline.spans,
            find_turn=find_turn,
        )
        if hooks := self._state.job.conditions.hooks:
            hooks.hook.niceeval_trace_turn(trace=trace, ctx=self.context)
        ctx.otlp_endpoint, ctx.traceparent = trace.otlp_endpoint, trace.traceparent
        return trace

    async def _ask(
        self, prompt: str, ctx: TurnContext, timeout: float | None
    ) -> tuple[Turn, Exception | None]:
        """A `failed` turn comes with its exception."""
        timeout = timeout or self._experiment.definition.turn_timeout
        try:
            if timeout is None:
                turn = _as_turn(await self._send(prompt, ctx), ctx)
            else:
                turn = await self._ask_within(timeout, prompt, ctx)
        except (Exception, SystemExit) as raised:
            # An agent may answer the turn's limit with an error, but Ctrl-C is no failed turn.
            if is_cancellation(raised.__context__):
                await trio.lowlevel.checkpoint_if_cancelled()
            failed = Turn(status="failed", error=summary(raised))
            if isinstance(cause := innermost(raised), _NOT_THE_AGENTS):
                return failed, cause
            error = TurnFailedError(failed.error)
            error.__cause__ = cause
            return failed, error
        if turn.status != "failed":
            return turn, None
        return turn, TurnFailedError(turn.error or turn.message or _("the agent's turn failed"))

    async def _ask_within(self, timeout: float, prompt: str, ctx: TurnContext) -> Turn:
        began = trio.current_time()
        with FairLimit(trio.move_on_after(timeout)) as limit:
            turn = _as_turn(await self._send(prompt, ctx), ctx)
            # An agent that blocks trio itself cannot be cancelled, and may only now have returned.
            catch_up()
            if turn.status == "failed" or not limit.scope.cancel_called:
                if limit.blocked_seconds and trio.current_time() - began > timeout:
                    message = _(
                        "a turn met its limit only because the time in which other code blocked the"
                        " agents' loop was left out; make an agent that calls blocking code a plain"
                        " `def`"
                    )
                    ctx.diagnostic("loop-blocked", message)
                return turn
        if limit.crowded_seconds > timeout * _CROWDED_SHARE:
            doubt(ctx, _("its turn ran out of time while other attempts kept the processor busy"))
        if limit.was_starved:
            raise ConfigError(
                where="",
                cause=_("the turn ran out of time while other code blocked the agents' loop"),
                fix=_("make an agent that calls blocking code a plain `def`, which gets a thread"),
                code="loop-blocked",
            )
        reason = _("the turn reached its limit of {limit}").format(limit=format_duration(timeout))
        return _CutTurn(status="stopped", error=reason)

    async def _changes(self, workspace: "Workspace") -> tuple[_Changes, WorkspaceNotes] | None:
        """What the turn changed in the workspace, or None if that cannot be found out."""
        state, what, code = self._state, _("comparing the workspace"), "workspace-unavailable"
        is_cancelled = trio.current_effective_deadline() == -math.inf
        with state.timeline.phase("workspace.diff"):
            if is_cancelled:
                with state.steps.cleaning_up(what, code):
                    return await workspace.changes()
                return None
            try:
                return await workspace.changes()
            except trio.Cancelled:
                pass  # raised again at the next await, once the turn has been kept
            except SandboxLostError as error:
                state.timeline.blame(error, "workspace.diff")
                self.fatal_error = error
            except Exception as error:
                state.steps.warn(what, summary(error), code)
        return None

    def _exchange(
        self,
        request: Request,
        turn: Turn,
        ctx: TurnContext,
        timeout: float | None,
        changes: _Changes | None,
        notes: WorkspaceNotes | None,
    ) -> Exchange:
        events, usages = list(ctx.events), list(ctx.usages)
        said = _last_said(events)
        if turn.message and turn.message != said and turn.status != "failed":
            events.append(Message(turn.message))
        asks = turn.status == "completed" and any(type(e) is InputRequested for e in events)
        model, advances = self.context.model, self._advances[request.session]
        owed = self._project.prices.less_advances(usages, advances, model)
        return Exchange(
            request=request,
            status="waiting" if asks else turn.status,
            message=turn.message or said,
            data=turn.data,
            events=tuple(events),
            usage=total_usage(usages),
            cost=self._cost(owed, model, was_cut=isinstance(turn, _CutTurn)),
            changes=changes,
            workspace=notes,
            timeout=timeout,
            seconds=ctx.seconds,
            metrics=added_up(ctx.measurements),
            error=turn.error,
            gap=ctx.gap or (_("the turn failed") if turn.status == "failed" else None),
        )


def _record_spans(ctx: TurnContext, trace: Trace) -> None:
    if spans := ctx.spans:
        ctx.spans = []
        trace.record(spans)


def _may_have_acted(exchange: Exchange, ctx: TurnContext) -> bool:
    """Whether a failed turn may have had an effect. Missing evidence does not rule that out."""
    return (
        any(not isinstance(event, ErrorReported | ContextInjected) for event in exchange.events)
        or bool(exchange.message and exchange.error)
        or ctx.gap is not None
        or (exchange.state is not None and exchange.state.may_have_changed)
    )


def _as_turn(reply: object, ctx: TurnContext) -> Turn:
    """The agent's reply as a turn. Its events and usage join those that went through `ctx`."""
    if isinstance(reply, str):
        return Turn(reply)
    if reply is None and ctx.events:
        return Turn()
    if not isinstance(reply, Turn):
        message = _("an agent returns a string or an ne.Turn, not {kind}")
        raise TypeError(message.format(kind=type(reply).__name__))
    for event in reply.events:
        ctx.emit(event)
    if reply.usage is not None:
        ctx.add_usage(reply.usage)
    return reply


def _last_said(events: Sequence[Event]) -> str:
    for event in reversed(events):
        if type(event) is Message and event.role == "assistant" and event.parent is None:
            return event.text
    return ""
