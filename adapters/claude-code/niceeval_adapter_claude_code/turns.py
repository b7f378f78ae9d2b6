"""One turn: a process of its own, or a stretch of one that lasts as long as the session."""

import math
from collections.abc import Sequence
from typing import Literal

import attrs
import trio

import niceeval_core as ne
from niceeval_adapter_claude_code.failures import Retrying, cut_short
from niceeval_adapter_claude_code.parser import HookFailed, Item, Parser, Started
from niceeval_adapter_claude_code.questions import Asked
from niceeval_adapter_claude_code.treatments import Treatments
from niceeval_adapter_claude_code.usage import Meter
from niceeval_core.extend import CliAgent, CliChannel, CliHome, FailedRequestTurn

_TITLE = "Claude Code"
_STATE = "claude-code"
# The end of a background task can set the model going again, just after a result.
_QUIET_SECONDS = 1.5
_UNREACHABLE = (
    "Claude Code gets no answer from its model, and keeps trying. Check that the sandbox can reach "
    "`base_url`: in a container, 127.0.0.1 is the container itself"
)


@attrs.define
class _Session:
    """`asked` is the open request, and `parser` has read the exchange that it interrupts."""

    id: str | None = None
    meter: Meter = attrs.Factory(lambda: Meter({}))
    channel: CliChannel | None = None
    asked: Asked | None = None
    parser: Parser | None = None


@attrs.frozen(kw_only=True)
class Launcher:
    """Takes the turns of one attempt."""

    home: CliHome
    argv: Sequence[str]
    treatments: Treatments

    async def run_once(self, prompt: str, ctx: ne.AgentContext) -> ne.Turn:
        session: _Session = ctx.session.state.setdefault(_STATE, _Session())
        reader = _Reader(session, ctx, self.treatments)
        ctx.progress("starting Claude Code")
        try:
            ended = await self.home.run(self._argv(session), prompt, reader.feed, _tracing(ctx))
        finally:
            reader.close()
        self.treatments.hooks.report_last(ended.stderr, ctx)
        return reader.conclude(reader.turn() or ended.failed(_TITLE))

    async def converse(self, prompt: str, ctx: ne.AgentContext) -> ne.Turn:
        session: _Session = ctx.session.state.setdefault(_STATE, _Session())
        channel, asked = session.channel, session.asked
        if channel is None or not channel.is_open:
            if ctx.responses:
                return ne.Turn(status="failed", error="Claude Code ended before it had its answer")
            ctx.progress("starting Claude Code")
            channel = session.channel = await self.home.connect(self._argv(session), _tracing(ctx))
            asked = None
        reader = _Reader(session, ctx, self.treatments, session.parser if asked else None)
        message = {"type": "user", "message": {"role": "user", "content": prompt}}
        if asked:
            message = asked.answered(ctx.responses) if ctx.responses else asked.refused(prompt)
        try:
            async with channel.turn():
                await channel.send(message)
                await _read_turn(channel, reader)
        finally:
            reader.close()
        if session.asked:
            return ne.Turn(reader.said, status="waiting")
        turn = reader.turn()
        # Spans are sent at exit, and to the address that the process was started with.
        if turn is None or turn.status == "failed" or ctx.otlp_endpoint:
            ended = await channel.close()
            turn = turn or ended.failed(_TITLE)
        return reader.conclude(turn)

    def _argv(self, session: _Session) -> list[str]:
        return [*self.argv, *([f"--resume={session.id}"] if session.id else [])]


async def _read_turn(channel: CliChannel, reader: "_Reader") -> None:
    """Until the turn is over or needs a person."""
    with trio.CancelScope() as quiet:
        while (line := await channel.receive()) is not None:
            state = reader.feed(line)
            if state == "abort":
                return await channel.kill()
            if asked := reader.session.asked:
                if asked.requests():
                    return None
                reader.session.asked = None
                await channel.send(asked.unsupported())
            if state == "finished" and not reader.parser.had_background_work:
                return None
            quiet.deadline = trio.current_time() + _QUIET_SECONDS if state else math.inf
    return None


def _tracing(ctx: ne.AgentContext) -> dict[str, str]:
    if ctx.otlp_endpoint is None:
        return {}
    return {
        "CLAUDE_CODE_ENABLE_TELEMETRY": "1",
        "CLAUDE_CODE_ENHANCED_TELEMETRY_BETA": "1",
        "OTEL_TRACES_EXPORTER": "otlp",
        "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": ctx.otlp_endpoint,
        "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL": "http/json",
        **({"TRACEPARENT": ctx.traceparent} if ctx.traceparent else {}),
    }


class _Reader:
    """Hands on what the CLI says in one turn, as it says it."""

    def __init__(
        self,
        session: _Session,
        ctx: ne.AgentContext,
        treatments: Treatments,
        interrupted: Parser | None = None,
    ) -> None:
        self.session, self.said = session, ""
        self.parser = session.parser = interrupted or Parser(session.meter)
        session.asked = None
        self._ctx, self._treatments = ctx, treatments
        self._started = interrupted is not None
        # A resumed session has kept its prompt, so the model would see a repeat twice.
        self._can_be_sent_again = session.id is None
        self._acted = self._is_retrying = False
        self._refusal: ne.Turn | None = None
        self._unanswered = 0

    def feed(self, line: bytes) -> Literal["finished", "abort"] | None:
        for item in self.parser.feed(line):
            self._take(item)
        if self._refusal:
            return "abort"
        return "finished" if self.parser.finished else None

    def close(self) -> None:
        """Account for the turn, however it ended."""
        is_waiting = self.session.asked is not None
        unsettled = self.session.meter.unsettled(is_advance=is_waiting)
        for usage in unsettled:
            self._take(usage)
        if unsettled and not is_waiting:
            self._ctx.diagnostic(
                "usage-partial",
                "Claude Code ended before it reported its usage, so output tokens are not counted",
            )
        # A CLI that was stopped while it waited to repeat its first request has left nothing out.
        was_idle = self._refusal is not None and not self._acted
        if self.parser.gap:
            self._ctx.mark_gap(self.parser.gap)
        elif self._started and not (self.parser.finished or was_idle or is_waiting):
            self._ctx.mark_gap("Claude Code's output ended before its last result")

    def turn(self) -> ne.Turn | None:
        """None if there was no result."""
        if self._refusal:
            return self._refusal
        if (turn := self.parser.turn()) is None:
            return None
        if turn.status != "failed" and not self._started:
            self._treatments.verify(Started())
        if isinstance(turn, FailedRequestTurn) and self._is_retrying:
            error = f"{turn.error} ({_TITLE} {CliAgent.GAVE_UP})"
            return attrs.evolve(turn, error=error, was_retried=True)
        return turn

    def conclude(self, turn: ne.Turn) -> ne.Turn:
        if turn.status == "failed" and self._can_be_sent_again:
            del self._ctx.session.state[_STATE]
        return turn

    def _take(self, item: Item) -> None:
        ctx = self._ctx
        if isinstance(item, Started):
            self._started = True
            self._treatments.verify(item)
            self.session.id = item.session_id
            ctx.progress("waiting for the model")
        elif isinstance(item, Retrying):
            refusal = cut_short(item, can_be_sent_again=self._can_be_sent_again)
            self._refusal, self._is_retrying = self._refusal or refusal, True
            ctx.progress(f"Claude Code is retrying: {item.reason}")
            if item.status is None and item.reason != "cloud_credential_error" and not self._acted:
                self._unanswered += 1
                if self._unanswered == 2:  # Once may be a hiccup.
                    ctx.diagnostic("model-unreachable", _UNREACHABLE)
        elif isinstance(item, HookFailed):
            self._treatments.hooks.report(item, ctx)
        elif isinstance(item, Asked):
            self.session.asked = item
            for request in item.requests():
                ctx.emit(request)
        elif isinstance(item, ne.Usage):
            ctx.add_usage(attrs.evolve(item, model=None) if item.model == ctx.model else item)
        else:
            if isinstance(item, ne.Message | ne.Thinking | ne.ToolCall):
                self._acted, self._is_retrying, self._can_be_sent_again = True, False, False
            if isinstance(item, ne.Message) and item.parent is None:
                self.said = item.text
            ctx.emit(item)
            if isinstance(item, ne.ToolCall):
                ctx.progress(item.name)
