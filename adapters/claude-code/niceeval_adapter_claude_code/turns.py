"""One turn: a process, read as it runs."""

import math
from collections.abc import Mapping, Sequence

import attrs
import trio

import niceeval_core as ne
from niceeval_adapter_claude_code.failures import GAVE_UP, cut_short
from niceeval_adapter_claude_code.parser import Item, Parser, Retrying, Started
from niceeval_adapter_claude_code.settings import Settings
from niceeval_adapter_claude_code.usage import Meter
from niceeval_core.extend import Process, Skills, attach_files, communicate, read_lines

_EXIT_GRACE_SECONDS = 3.0
_STDERR_KEPT_BYTES = 2000
_SESSION, _METER = "claude-code.session", "claude-code.usage"


@attrs.frozen(kw_only=True)
class Launcher:
    """Starts the turns of one attempt."""

    settings: Settings
    sandbox: ne.Sandbox
    env: Mapping[str, str] = attrs.field(repr=False)
    isolated: bool
    skills: Sequence[str]

    async def send(self, prompt: str, ctx: ne.AgentContext) -> ne.Turn:
        prompt = await attach_files(self.sandbox, prompt, ctx.files)
        state = ctx.session.state
        before = dict(state)
        argv = self.settings.argv(ctx, resume=state.get(_SESSION), isolated=self.isolated)
        ctx.progress("starting Claude Code")
        async with self.sandbox.open_process(argv, env=self.env) as process:
            reader = _Reader(process, ctx, self.skills)
            try:
                stdin = prompt.encode(errors="replace")
                code = await communicate(process, stdin, reader.read_stdout, reader.read_stderr)
            finally:
                reader.close()
        turn = reader.turn(code)
        # If a first prompt is sent again, the model must not see it twice.
        if turn.status == "failed" and not reader.acted and _SESSION not in before:
            state.pop(_SESSION, None)
            state.pop(_METER, None)
        return turn


class _Reader:
    """Hands on what one process says, as it says it."""

    def __init__(self, process: Process, ctx: ne.AgentContext, skills: Sequence[str]) -> None:
        self.acted = False
        self._process, self._ctx, self._skills = process, ctx, skills
        self._meter = Meter(ctx.session.state.get(_METER, {}))
        self._parser = Parser(self._meter)
        self._stderr = b""
        self._started = False
        self._is_new_session = _SESSION not in ctx.session.state
        self._is_retrying = False
        self._refusal: str | None = None

    async def read_stdout(self, stream: trio.abc.ReceiveStream) -> None:
        # A child, such as an MCP server, can keep the CLI from exiting after its last result.
        with trio.CancelScope() as patience:
            async for line in read_lines(stream):
                for item in self._parser.feed(line):
                    self._take(item)
                if self._refusal:
                    patience.cancel()
                elif not self._parser.finished:
                    patience.deadline = math.inf
                elif patience.deadline == math.inf:
                    patience.deadline = trio.current_time() + _EXIT_GRACE_SECONDS
            await self._process.wait()
        if patience.cancelled_caught:
            await self._process.kill()

    async def read_stderr(self, stream: trio.abc.ReceiveStream) -> None:
        while chunk := await stream.receive_some():
            self._stderr = (self._stderr + chunk)[-_STDERR_KEPT_BYTES:]

    def close(self) -> None:
        """Account for the turn, however it ended."""
        self._ctx.session.state[_METER] = self._meter.totals
        if unsettled := self._meter.unsettled():
            for usage in unsettled:
                self._take(usage)
            self._ctx.diagnostic(
                "usage-partial",
                "Claude Code ended before it reported its usage, so output tokens are not counted",
            )
        # A CLI that was stopped while it waited to repeat its first request has left nothing out.
        was_idle = self._refusal is not None and not self.acted
        if self._parser.gap:
            self._ctx.mark_gap(self._parser.gap)
        elif self._started and self._parser.turn() is None and not was_idle:
            self._ctx.mark_gap("Claude Code's output ended before its result")

    def turn(self, exit_code: int | None) -> ne.Turn:
        if self._refusal:
            return ne.Turn(status="failed", error=self._refusal)
        if (turn := self._parser.turn()) is None:
            error = f"Claude Code exited with code {exit_code} before its result"
            stderr = self._stderr.decode(errors="replace").strip()
            return ne.Turn(status="failed", error=f"{error}: {stderr}" if stderr else error)
        if turn.status != "failed" and not self._started:
            Skills.verify(self._skills, ())
        if turn.status == "failed" and self._is_retrying:
            return attrs.evolve(turn, error=f"{turn.error} ({GAVE_UP})")
        return turn

    def _take(self, item: Item) -> None:
        ctx = self._ctx
        if isinstance(item, Started):
            self._started = True
            Skills.verify(self._skills, item.skills)
            ctx.session.state[_SESSION] = item.session_id
            ctx.progress("waiting for the model")
        elif isinstance(item, Retrying):
            # A resumed session has kept the prompt, so the model would see it twice.
            is_fresh = self._is_new_session and not self.acted
            self._refusal = self._refusal or cut_short(item, can_be_sent_again=is_fresh)
            self._is_retrying = True
            ctx.progress(f"Claude Code is retrying: {item.reason}")
        elif isinstance(item, ne.Usage):
            ctx.add_usage(attrs.evolve(item, model=None) if item.model == ctx.model else item)
        else:
            if isinstance(item, ne.Message | ne.Thinking | ne.ToolCall):
                self.acted, self._is_retrying = True, False
            ctx.emit(item)
            if isinstance(item, ne.ToolCall):
                ctx.progress(item.name)
