"""One session's thread, and the account of what it has used."""

from collections.abc import Mapping
from typing import Any

import attrs
import trio

import niceeval_core as ne
from niceeval_adapter_codex.failures import is_unreachable
from niceeval_adapter_codex.limits import limit_met_in
from niceeval_adapter_codex.parser import Parser
from niceeval_adapter_codex.rollouts import Rollout
from niceeval_adapter_codex.skills import are_left_out
from niceeval_adapter_codex.usage import usage_of
from niceeval_core.extend import CliHome, Event, SandboxError, TreatmentError

_SETTLE_SECONDS = 10.0


class Thread:
    """Usage comes from the rollouts, or else from the output's running total; never from both."""

    def __init__(self, home: CliHome, skill_names: Mapping[str, str]) -> None:
        self.id = ""
        self.has_acted = False
        self.unreachable = trio.Event()
        self.subagents_limit: str | None = None
        self._skill_names = skill_names
        self._home = home
        self._rollouts: dict[str, Rollout] = {}
        self._children: dict[str, str] = {}
        self._seen: set[str] = set()
        self._has_records = False
        self._totals: dict[str, Any] | None = None

    def emit(self, event: Event, ctx: ne.AgentContext) -> None:
        ctx.emit(event)
        # A read tells only the folder, and an eval may know a skill by that or by its own name.
        if isinstance(event, ne.SkillLoaded) and event.name in self._skill_names:
            ctx.emit(attrs.evolve(event, name=self._skill_names[event.name]))
        if isinstance(event, ne.ErrorReported):
            if are_left_out(event.message):
                raise TreatmentError(f"Codex did not offer the model every skill: {event.message}")
            if is_unreachable(event.message):
                self.unreachable.set()
        if isinstance(event, ne.Message | ne.Thinking | ne.ToolCall | ne.InputRequested):
            self.has_acted = True
        if isinstance(event, ne.ToolCall):
            ctx.progress(event.name)

    async def settle(self, parser: Parser, ctx: ne.AgentContext) -> None:
        """Account for a turn, however it ended."""
        self.id = parser.thread_id or self.id
        if not parser.thread_id:
            return
        self._children |= parser.children
        was_read = False
        with trio.move_on_after(_SETTLE_SECONDS, shield=True):
            try:
                was_read = await self._read_rollouts(parser, ctx)
            except SandboxError:
                was_read = False
        if gap := parser.gap or ("" if parser.turn else "Codex's output ended before its result"):
            ctx.mark_gap(gap)
        if not was_read and self._children:
            ctx.mark_gap("the record of Codex's subagents could not be read")
        if not self._has_records and parser.totals:
            ctx.add_usage(usage_of(parser.totals, since=self._totals))
            self._totals = parser.totals
        is_whole = parser.turn and parser.turn.status == "completed" and not self._children
        if (self._has_records and not was_read) or (
            not is_whole and (self._totals is not None or not was_read)
        ):
            ctx.diagnostic(
                "usage-partial",
                "Codex's record of its requests could not be read, so some tokens are not counted",
            )

    async def _read_rollouts(self, parser: Parser, ctx: ne.AgentContext) -> bool:
        folder = f"{self._home.path}/.codex/sessions"
        paths = await self._output("find", folder, "-name", "rollout-*.jsonl")
        was_read = False
        # Names start with the time, so a thread comes before its subagents.
        for path in sorted(paths.decode(errors="replace").splitlines()):
            rollout = self._rollouts.setdefault(path, Rollout(self.id, self._children, self._seen))
            if rollout.is_foreign:
                continue
            more = await self._output("tail", "-c", f"+{rollout.bytes_read + 1}", path)
            for item in rollout.feed(more):
                if not isinstance(item, ne.Usage):
                    self.emit(item, ctx)
                elif self._totals is None:
                    self._has_records = True
                    same = item.model == ctx.model
                    ctx.add_usage(attrs.evolve(item, model=None) if same else item)
            if not rollout.is_foreign and self.id not in path:
                self.subagents_limit = self.subagents_limit or limit_met_in(more)
            was_read = was_read or (rollout.bytes_read > 0 and not rollout.is_foreign)
            is_waiting = parser.turn and parser.turn.status == "waiting"
            if more and rollout.is_busy_subagent and not is_waiting:
                ctx.mark_gap("a subagent was still at work when the turn ended")
        return was_read

    async def _output(self, *argv: str) -> bytes:
        async with self._home.sandbox.observed_by(None).open_process(argv) as process:
            return b"".join([chunk async for chunk in process.stdout])
