"""From ZCode's events and stored messages to ours, and to the verdict on a turn. No I/O."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import attrs

import niceeval_core as ne
from niceeval_adapter_zcode.failures import failed_turn
from niceeval_adapter_zcode.spending import Spending, stored_usage
from niceeval_adapter_zcode.subagents import Subagents
from niceeval_core.extend import Event, json_fields as fields

_COMMON_NAMES = {
    "Bash": "shell",
    "Read": "read",
    "Write": "write",
    "Edit": "edit",
    "MultiEdit": "edit",
    "Glob": "search",
    "Grep": "search",
    "WebSearch": "web_search",
    "WebFetch": "web_fetch",
    "Agent": "subagent",
    "Task": "subagent",
    "Skill": "skill",
}
_OWN_LIMITS = ("error_max_turns", "error_max_budget", "error_max_tool_calls")
# ZCode reports a success for any tool that returns, so only this first line tells.
_FAILED_COMMAND = re.compile(r"Exit code -?[1-9]\d*(\n|$)")


def common_name(tool: str) -> str | None:
    if tool.startswith("mcp__"):
        return tool.removeprefix("mcp__").replace("__", ".", 1)
    return _COMMON_NAMES.get(tool)


def last_turn(messages: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """The assistant's messages since the last prompt. The runtime adds user messages of its own."""
    found: list[dict[str, Any]] = []
    for message in messages:
        info = fields.mapping(message.get("info"))
        kind = fields.mapping(info.get("semantics")).get("kind", "user_prompt")
        if info.get("role") == "assistant":
            found.append(message)
        elif kind == "user_prompt" and not info.get("synthetic"):
            found.clear()
    return found


class Transcript:
    """One `send`: ZCode's turn for the prompt, and the further turns that subagents start.

    `status` is None while one of them is under way.
    """

    def __init__(self, emit: Callable[[Event], None]) -> None:
        self.emit = emit
        self.status: Literal["completed", "stopped", "failed"] | None = None
        self.error: str | None = None
        self.reply = ""
        self.said = ""
        self.spending = Spending()
        self.subagents = Subagents()
        self.refused: set[str] = set()
        self.calls_counted = 0
        self.calls: dict[str, ne.ToolCall] = {}
        self._failed = ne.Turn(status="failed")
        self._results: set[str] = set()
        self._inputs: dict[str, tuple[str, Any]] = {}
        self._has_streamed = self._has_delegated = False
        self._pieces: list[str] = []
        self._streaming: tuple[object, object, str | None] = (None, None, None)

    @property
    def has_acted(self) -> bool:
        return bool(self.calls or self.said)

    def feed(self, envelope: Mapping[str, Any]) -> None:
        payload = fields.mapping(envelope.get("payload"))
        self.spending.feed(envelope)
        match envelope.get("type"):
            case "turn.started" if self.status == "completed":
                self._say_reply()
                self.status = None
            case "session.updated":
                self.subagents.feed(payload)
            case "model.streaming":
                self._stream(payload)
            case "tool.updated":
                self._update_tool(payload)
            case "permission.resolved" if payload.get("decision") == "deny":
                call = fields.text(payload.get("toolCallId"))
                self.refused.add(call)
                self._result(call, payload.get("reason"), succeeded=False)
            case "streamRecovery.updated":
                if payload.get("assistantMessageId") in (None, self._streaming[1]):
                    self._pieces.clear()
            case "turn.completed":
                self.complete(payload, payload.get("resultType"))
            case "turn.failed":
                self._pieces.clear()  # half of a reply that the provider broke off
                self.fail(payload.get("error"))

    def complete(self, summary: Mapping[str, Any], result: object) -> None:
        self.reply = fields.text(summary.get("response")) or self.reply
        self.calls_counted += fields.count(summary.get("toolCallCount")) or 0
        if self.status is None and result == "success":
            self.status = "completed"
        elif self.status is None:
            self.status = "stopped" if result in _OWN_LIMITS else "failed"
            self.error = f"ZCode ended the turn with {result}"

    def fail(self, error: object) -> None:
        """`error` has the shape that a `turn.failed` event gives it."""
        self._failed = failed_turn(error)
        self.error = self._failed.error
        self.status = "stopped" if self._failed.status == "stopped" else "failed"

    def catch_up(self, messages: Sequence[dict[str, Any]]) -> None:
        """Take from the turn's stored messages what the stream did not bring."""
        is_only_source = not self._has_streamed and self.status != "failed"
        for message in messages:
            parts = fields.mappings(message.get("parts"))
            text = "".join(fields.text(p.get("text")) for p in parts if p.get("type") == "text")
            self.reply = text or self.reply
            unsaid = text
            for part in parts:
                match part.get("type"):
                    case "reasoning" if is_only_source and fields.text(part.get("text")):
                        self.emit(ne.Thinking(part["text"]))
                    case "text" if is_only_source and unsaid:
                        self._say(unsaid)
                        unsaid = ""
                    case "tool":
                        self._stored_tool(part)
        if self.spending.total is None:
            self.spending.add(stored_usage(messages))

    def report_gaps(self, ctx: ne.AgentContext) -> None:
        calls = self.calls.values()
        if self.calls_counted > sum(call.parent is None for call in calls):
            ctx.mark_gap("ZCode counted more tool calls than it reported")
        # A build may run a subagent and not name its session.
        is_unnamed = self._has_delegated and not self.subagents.started
        if is_unnamed or self.subagents.started - self.subagents.counted:
            ctx.mark_gap("ZCode did not say what a subagent spent")
            ctx.add_usage(ne.Usage())  # This marks the cost as partial.

    def flush(self) -> None:
        text, (kind, _id, parent) = "".join(self._pieces), self._streaming
        self._pieces.clear()
        if text and kind == "reasoning_delta":
            self.emit(ne.Thinking(text, parent=parent))
        elif text and parent:
            self.emit(ne.Message(text, parent=parent))
        elif text:
            self._say(text)

    def cut_off(self, ctx: ne.AgentContext) -> None:
        """In place of `turn`: keep what was said and spent so far."""
        self.flush()
        if usage := self.spending.take_unreported():
            ctx.add_usage(usage)

    def turn(self) -> ne.Turn:
        usage = self.spending.take_unreported()
        if self.status not in ("completed", "stopped"):
            self.flush()
            return attrs.evolve(self._failed, error=self.error, usage=usage)
        self._say_reply()
        return ne.Turn(self.said, status=self.status, error=self.error, usage=usage)

    def _say_reply(self) -> None:
        kind, _id, parent = self._streaming
        if self.reply and self._pieces and kind == "text_delta" and not parent:
            self._pieces = [self.reply]
        self.flush()
        if self.reply and self.reply != self.said:
            self._say(self.reply)

    def _say(self, text: str) -> None:
        self.said = text
        self.emit(ne.Message(text))

    def _stream(self, payload: dict[str, Any]) -> None:
        kind = payload.get("kind")
        if kind in ("text_delta", "reasoning_delta"):
            stream = (kind, payload.get("assistantMessageId"), _parent(payload))
            if stream != self._streaming:
                self.flush()
            self._streaming, self._has_streamed = stream, True
            self._pieces.append(fields.text(payload.get("delta")))
        elif kind == "tool_call":
            # Not a call yet: a stream that breaks after this never runs it.
            named = fields.text(payload.get("toolName")), payload.get("input")
            self._inputs[fields.text(payload.get("toolCallId"))] = named

    def announce(self, payload: Mapping[str, Any]) -> None:
        """Report the call that an event or a question is about, unless that has been done."""
        call = fields.text(payload.get("toolCallId"))
        name, given = self._inputs.get(call, ("", None))
        if name := fields.text(payload.get("toolName")) or name:
            self.flush()
            self._call(call, name, payload.get("input", given), _parent(payload))

    def _update_tool(self, payload: dict[str, Any]) -> None:
        call = fields.text(payload.get("toolCallId"))
        if call not in self.calls:
            self.announce(payload)
        if payload.get("kind") == "result":
            result = fields.mapping(payload.get("result"))
            output = result.get("content", payload.get("result"))
            self._result(call, output, succeeded=result.get("success") is not False)
        elif payload.get("kind") == "error":
            message = fields.mapping(payload.get("error")).get("message")
            self._result(call, message, succeeded=False)

    def _stored_tool(self, part: dict[str, Any]) -> None:
        call = fields.text(part.get("callId") or part.get("callID"))
        state = fields.mapping(part.get("state"))
        self._call(call, fields.text(part.get("tool")), state.get("input"), None)
        if state.get("status") in ("completed", "error", "failed"):
            output = state.get("output", state.get("error"))
            self._result(call, output, succeeded=state["status"] == "completed")

    def _call(self, call: str, name: str, given: Any, parent: str | None) -> None:
        if not call or call in self.calls:
            return
        common = common_name(name)
        command = fields.text(fields.mapping(given).get("command")) if common == "shell" else None
        kind: Literal["tool", "subagent"] = "subagent" if common == "subagent" else "tool"
        self.calls[call] = ne.ToolCall(
            call, name, given, common_name=common, command=command, kind=kind, parent=parent
        )
        self.emit(self.calls[call])

    def _result(self, call: str, output: Any, *, succeeded: bool) -> None:
        if call not in self.calls:
            self.announce({"toolCallId": call})
        if call not in self.calls or call in self._results:
            return
        self._results.add(call)
        made = self.calls[call]
        if made.common_name == "shell" and _FAILED_COMMAND.match(fields.text(output)):
            succeeded = False
        status: Literal["completed", "failed", "rejected"]
        status = "rejected" if call in self.refused else "completed" if succeeded else "failed"
        self.emit(ne.ToolResult(call, output, status, parent=made.parent))
        if status == "completed" and made.kind == "subagent":
            self._has_delegated = True
        elif status == "completed" and made.common_name == "skill":
            name = fields.text(fields.mapping(made.input).get("skill"))
            self.emit(ne.SkillLoaded(name, parent=made.parent))


def _parent(payload: Mapping[str, Any]) -> str | None:
    return fields.text(payload.get("parentToolCallId")) or None
