"""The runner's side of an attempt, which keeps all that the agent reports as it was reported."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import attrs
import trio

import niceeval_core as ne
from niceeval_core.extend import AgentSession, AsyncioLoop, CommandResult, Event, Send, TraceSpan
from niceeval_testkit.conformance.check import require

_LOOP = AsyncioLoop("niceeval-adapter-checks")
_Kind = TypeVar("_Kind")


@attrs.define(kw_only=True)
class Log:
    """What the runner would store or show, and the values that it would first remove."""

    entries: list[object] = attrs.field(factory=list)
    secrets: set[str] = attrs.field(factory=set)

    def add_secret(self, value: str) -> None:
        self.secrets.add(value)

    def ran(self, result: CommandResult) -> None:
        self.entries.append((result.argv, result.stdout, result.stderr))

    async def uploaded(self, path: Path, ignore: tuple[str, ...]) -> None:
        self.entries.append(path)

    async def retrying(self, work: Callable[[], Awaitable[str]]) -> str:
        return await work()

    def checked_out(self, repository: str, ref: str, commit: str) -> None:
        self.entries.append(repository)


class Context:
    experiment_id = "conformance"
    eval_id = "check"
    group = reasoning_effort = None

    def __init__(self, log: Log, model: str | None, attempt: int) -> None:
        self.log, self.model, self.attempt = log, model, attempt
        self.flags: dict[str, Any] = {}
        self.judge: dict[str, Any] = {}
        self.state: dict[str, Any] = {}

    def progress(self, text: str) -> None:
        self.log.entries.append(text)

    def diagnostic(self, code: str, message: str) -> None:
        self.log.entries.append((code, message))

    def add_secret(self, value: str) -> None:
        self.log.add_secret(value)

    def record_installed(self, name: str, details: Any) -> None:
        self.log.entries.append((name, details))

    def metric(self, name: str, value: float) -> None:
        self.log.entries.append((name, value))

    def forbid_reuse(self, reason: str, *, unless_passed: bool = False) -> None:
        self.log.entries.append(reason)

    def estimate_usd(self, usage: ne.Usage) -> float | None:
        return None

    async def call(self, function: Callable[..., Any], *args: Any) -> Any:
        if any(map(inspect.iscoroutinefunction, (function, type(function).__call__))):
            return await _LOOP.call(function, *args)
        return await trio.to_thread.run_sync(function, *args, abandon_on_cancel=True)


class TurnContext(Context):
    """One turn. `turn` is None until it has ended."""

    files: tuple[Path, ...] = ()
    schema = otlp_endpoint = traceparent = None

    def __init__(self, outer: Context, session: AgentSession) -> None:
        super().__init__(outer.log, outer.model, outer.attempt)
        self.state = outer.state
        self.session = session
        self.responses: Mapping[str, str] = {}
        self.events: list[Event] = []
        self.usage = ne.Usage()
        self.gap: str | None = None
        self.turn: ne.Turn | None = None

    def emit(self, event: Event) -> None:
        require(isinstance(event, Event), f"ctx.emit was given a {type(event).__name__}")
        self.events.append(event)
        self.log.entries.append(event)

    def add_usage(self, usage: ne.Usage) -> None:
        self.usage += usage

    def add_span(self, span: TraceSpan) -> None:
        self.log.entries.append(span)

    def mark_gap(self, reason: str) -> None:
        self.gap = reason
        self.log.entries.append(reason)

    def end(self, reply: object) -> ne.Turn:
        if isinstance(reply, str) or (reply is None and self.events):
            reply = ne.Turn(reply or "")
        require(isinstance(reply, ne.Turn), f"send returned a {type(reply).__name__}")
        assert isinstance(reply, ne.Turn)
        for event in reply.events:
            self.emit(event)
        self.add_usage(reply.usage or ne.Usage())
        self.log.entries.append(reply)
        self.turn = attrs.evolve(reply, message=reply.message or "".join(self.said[-1:]))
        return self.turn

    def of(self, kind: type[_Kind]) -> list[_Kind]:
        return [event for event in self.events if isinstance(event, kind)]

    @property
    def said(self) -> list[str]:
        return [each.text for each in self.of(ne.Message) if each.role == "assistant"]

    @property
    def reply(self) -> str:
        return self.turn.message if self.turn else ""


class Attempt:
    """An opened agent. `sandbox` is there even if the agent was given none."""

    def __init__(self, send: Send, context: Context, sandbox: ne.Sandbox) -> None:
        self.sandbox = sandbox
        self._send, self._context, self._session = send, context, AgentSession()

    def new_turn(self, session: AgentSession | None = None) -> TurnContext:
        return TurnContext(self._context, session or self._session)

    async def take(self, prompt: str, ctx: TurnContext) -> ne.Turn:
        """As in a run, an exception is a failed turn."""
        try:
            reply = await self._send(prompt, ctx)
        except Exception as error:
            reply = ne.Turn(status="failed", error=_described(error))
        return ctx.end(reply)

    async def complete(self, prompt: str, session: AgentSession | None = None) -> TurnContext:
        """Take a turn in which nothing goes wrong."""
        ctx = self.new_turn(session)
        turn = await self.take(prompt, ctx)
        require(turn.status == "completed", f"the turn is {turn.status}: {turn.error}")
        require(ctx.gap is None, f"the turn has a gap, though nothing was cut: {ctx.gap}")
        return ctx

    async def cancel_when(
        self, prompt: str, ctx: TurnContext, is_time: Callable[[], Awaitable[bool]]
    ) -> float:
        """Cancel a turn that cannot end by itself. Return the seconds that it took to stop."""

        async def take() -> None:
            turn = await self.take(prompt, ctx)
            if not nursery.cancel_scope.cancel_called:
                require(False, f"the turn ended too soon, as {turn.status}: {turn.error}")

        async with trio.open_nursery() as nursery:
            nursery.start_soon(take)
            while not await is_time():
                await trio.sleep(0.02)
            nursery.cancel_scope.cancel()
            cancelled = trio.current_time()
        return trio.current_time() - cancelled


def _described(error: BaseException) -> str:
    if isinstance(error, BaseExceptionGroup):
        return "; ".join(map(_described, error.exceptions))
    return f"{type(error).__name__}: {error}"
