"""Taking turns with the agent."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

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
from niceeval_core.running.attempt.host import Host
from niceeval_core.running.context.classifying import classify
from niceeval_core.running.context.contexts import RunContext, Trace, TurnContext
from niceeval_core.running.context.errors import summary
from niceeval_core.running.context.retry import Retries
from niceeval_core.usercode.causes import innermost
from niceeval_core.usercode.reads import reading_for

if TYPE_CHECKING:
    from niceeval_core.sandbox.handle import Sandbox
    from niceeval_core.sandbox.workspace.changes import Workspace

_Changes = tuple[FileChange, ...]
_NONE = (None, None)
_NOT_THE_AGENTS = (SandboxError, TreatmentError, ConfigError)


class LiveHost(Host):
    def __init__(
        self,
        context: RunContext,
        send: Send,
        retries: Retries,
        sandbox: "Sandbox | None",
        workspace: "Workspace | None",
    ) -> None:
        super().__init__(context, retries, sandbox, workspace)
        self._hooks = context.job.conditions.hooks if context.job else None
        self._send = send
        self._turns_with_changes = 0
        self._sessions: defaultdict[int, AgentSession] = defaultdict(AgentSession)

    async def send(
        self, request: Request, timeout: float | None
    ) -> tuple[Exchange, Exception | None]:
        if request.files:
            await self._note_attachments(request)
        session, tries = self._sessions[request.session], 0
        spent: Sequence[Usage] = ()
        while True:
            tries += 1
            ctx = TurnContext(self.context, request, session, spent)
            before = self._turns_with_changes
            exchange, error = await self._take_turn(request, ctx, timeout)
            # Of turns that overlap, the first to end is given the changes of all.
            has_changed = self._turns_with_changes > before
            if error is None or not await self._absorb(error, exchange, ctx, tries, has_changed):
                return exchange, error
            spent = ctx.usages

    async def _take_turn(
        self, request: Request, ctx: TurnContext, timeout: float | None
    ) -> tuple[Exchange, TurnFailedError | None]:
        turn, error = _UNFINISHED, None
        agents_log = self._journal.services.project.reads.log_of(ctx.plan.experiment.agent)
        await self._retries.be_seated()
        with self._retries.seat:
            if self._workspace is not None:
                with self._journal.phase("workspace.diff"):
                    await self._workspace.mark()
                prepared_by = self._acts.digest
            trace = self._trace(request, ctx) if self._hooks else None
            try:
                with self._journal.phase("agent.run"), reading_for(agents_log):
                    turn, error = await self._ask(request.prompt, ctx, timeout)
            finally:
                if trace is not None:
                    trace.position = len(self._journal.spans) - 1
                # Also on a time-out, which keeps what the agent has done so far.
                changes, notes = (self._workspace and await self._changes(self._workspace)) or _NONE
                notes = notes and attrs.evolve(notes, prepared_by=prepared_by)
                exchange = self._exchange(request, turn, ctx, timeout, changes, notes)
                self.inputs_seen = len(self._journal.inputs)
                self.exchanges.append(exchange)
                if self._workspace is not None:
                    self._turns_with_changes += changes != ()
        if error is not None:
            self._journal.blame(error, "agent.run")
            if not isinstance(error, TurnFailedError):
                self.spoiled, error = error, None
        if self.spoiled is not None:
            raise self.spoiled
        return exchange, error

    def _trace(self, request: Request, ctx: TurnContext) -> Trace:
        def find_turn() -> int | None:
            return next((n for n, e in enumerate(self.exchanges) if e.request is request), None)

        assert self._hooks is not None
        trace = Trace(ctx, find_turn)
        self._hooks.hook.niceeval_trace_turn(trace=trace, ctx=self.context)
        ctx.otlp_endpoint, ctx.traceparent = trace.otlp_endpoint, trace.traceparent
        return trace

    async def _absorb(
        self,
        error: TurnFailedError,
        exchange: Exchange,
        ctx: TurnContext,
        tries: int,
        has_changed: bool,
    ) -> bool:
        """Whether to send again. If not, `error` carries its class from here on."""
        found = classify(error, "agent.run", ctx.plan.experiment, can_retry=True)
        error.failure_class = found
        note = self._retries.why_not_again(found, tries)
        if found.retryable and (has_changed or self._may_have_acted(exchange, ctx)):
            note = "; " + _("not sent again, since the agent may have acted")
        if note is not None:
            error.args = (f"{error}{note}",)
            return False
        # Until the sleep is over the turn stays, so that a time-out keeps what it spent.
        await self._retries.sleep(found, "agent.run", tries)
        self.exchanges = [other for other in self.exchanges if other is not exchange]
        return True

    def _may_have_acted(self, exchange: Exchange, ctx: TurnContext) -> bool:
        """Missing evidence does not prove that it did not."""
        return (
            any(not isinstance(event, ErrorReported | ContextInjected) for event in exchange.events)
            or bool(exchange.message and exchange.error)
            or ctx.gap is not None
        )

    async def _ask(
        self, prompt: str, ctx: TurnContext, timeout: float | None
    ) -> tuple[Turn, Exception | None]:
        """A `failed` turn comes with its exception."""
        timeout = timeout or self.context.plan.experiment.definition.turn_timeout
        try:
            if timeout is None:
                turn = _as_turn(await self._send(prompt, ctx), ctx)
            else:
                turn = await self._ask_within(timeout, prompt, ctx)
        except (Exception, SystemExit) as raised:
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
        with trio.move_on_after(timeout):
            return _as_turn(await self._send(prompt, ctx), ctx)
        reason = _("the turn reached its limit of {limit}").format(limit=format_duration(timeout))
        return Turn(status="stopped", error=reason)

    async def _changes(self, workspace: "Workspace") -> tuple[_Changes, WorkspaceNotes] | None:
        warn = self._journal.cleanup_warning(_("comparing the workspace"), "workspace-unavailable")
        is_cancelled = trio.current_effective_deadline() == -math.inf
        with self._journal.phase("workspace.diff"):
            if is_cancelled:
                with self._journal.services.cleanups.allow(warn):
                    return await workspace.changes()
                return None
            try:
                return await workspace.changes()
            except trio.Cancelled:
                pass  # raised again at the next await, once the turn has been kept
            except SandboxLostError as error:
                self._journal.blame(error, "workspace.diff")
                self.spoiled = error
            except Exception as error:
                warn(summary(error))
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
        cost = self._cost(usages, self.context.model)
        if turn is _UNFINISHED and cost.usd is not None:
            cost = attrs.evolve(cost, partial=True)  # the request in flight reported nothing
        return Exchange(
            request=request,
            status="waiting" if asks else turn.status,
            message=turn.message or said,
            data=turn.data,
            events=tuple(events),
            usage=total_usage(usages),
            cost=cost,
            changes=changes,
            workspace=notes,
            timeout=timeout,
            error=turn.error,
            gap=ctx.gap or (_("the turn failed") if turn.status == "failed" else None),
        )


_UNFINISHED = Turn(status="failed", error="cancelled")


def _as_turn(reply: object, ctx: TurnContext) -> Turn:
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
    return attrs.evolve(reply, events=(), usage=None)


def _last_said(events: Sequence[Event]) -> str:
    for event in reversed(events):
        if type(event) is Message and event.role == "assistant" and event.parent is None:
            return event.text
    return ""
