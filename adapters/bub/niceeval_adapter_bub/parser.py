"""From the entries that one turn adds to bub's tape, to events, usage and a status. No I/O.

It reads a tape as bub stores it, and what `relay.py` adds to one. A field of the wrong type is an
absent one, and a turn is completed only on evidence that it was.
"""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import attrs

import niceeval_core as ne
from niceeval_adapter_bub import failures
from niceeval_core.extend import Event, json_fields

_count, _dict, _text = json_fields.count, json_fields.mapping, json_fields.text
_COMMON_NAMES = {
    "bash": "shell",
    "fs_read": "read",
    "fs_write": "write",
    "fs_edit": "edit",
    "web_fetch": "web_fetch",
    "subagent": "subagent",
    "skill": "skill",
}
_LIMITS = {"length": "the reply reached the output limit", "content_filter": "the model refused"}
_NOT_CALLED = re.compile(r"Tool `[^`]*` (does not exist|is not loaded)\.")
_SKILL_MENTION = re.compile(r"\$([A-Za-z0-9_.-]+)")


@attrs.frozen(kw_only=True)
class Ready:
    """By name, why each treatment failed to load, or "" if it loaded."""

    skills: Mapping[str, str] = attrs.field(factory=dict)
    plugins: Mapping[str, str] = attrs.field(factory=dict)
    servers: Mapping[str, str] = attrs.field(factory=dict)


Item: TypeAlias = Event | ne.Usage | Ready


class Parser:
    def __init__(self) -> None:
        self.finished = False
        """bub has saved its tape and has nothing more to say."""
        self.gap: str | None = None
        self.usage_is_partial = False
        self._skills: Mapping[str, str] = {}
        self._mcp_tools: Mapping[str, str] = {}
        self._open_calls: dict[str | None, list[ne.ToolCall]] = {}
        self._silent_subagents: set[str | None] = set()
        self._reply = self._step = self._finish_reason = self._error = self._exit_error = ""
        self._is_cut = False

    def feed(self, line: bytes | str) -> list[Item]:
        if not line.strip():
            return []
        try:
            entry = json.loads(line)
        except (ValueError, RecursionError):
            entry = None
        if not isinstance(entry, dict) or not isinstance(entry.get("payload"), dict):
            self.gap = "a line of bub's output could not be read"
            return []
        parent = _text(entry.get("parent")) or None
        self._silent_subagents.discard(parent)
        return list(self._entry(_text(entry.get("kind")), entry["payload"], parent))

    def turn(self, exit_code: int | None, stderr: str = "") -> ne.Turn:
        last_words = self._exit_error or stderr.strip()
        is_at_step_limit = re.search(r"RuntimeError: max_steps_reached=(\d+)$", last_words)
        if self._is_cut:
            return ne.Turn(self._reply, status="failed", error=failures.CUT)
        if self._step == "error":
            return failures.ended_badly(self._reply, self._error or last_words)
        if is_at_step_limit and self._step in ("continue", "auto_handoff"):
            error = f"bub reached its limit of {is_at_step_limit[1]} steps"
            return ne.Turn(self._reply, status="stopped", error=error)
        has_ended_well = not self._exit_error and (self.finished or exit_code == 0)
        if self._step == "ok" and self._finish_reason and has_ended_well:
            if limit := _LIMITS.get(self._finish_reason):
                return ne.Turn(self._reply, status="stopped", error=limit)
            return ne.Turn(self._reply)
        error = f"bub exited with code {exit_code} before the end of its turn"
        return ne.Turn(status="failed", error=f"{error}: {last_words}" if last_words else error)

    def _entry(self, kind: str, payload: dict[str, Any], parent: str | None) -> Iterator[Item]:
        content = _text(payload.get("content"))
        if kind == "tool_call" or (kind == "message" and payload.get("role") == "assistant"):
            if content:
                self._reply = self._reply if parent else content
                yield ne.Message(content, parent=parent)
            if kind == "tool_call":
                yield from self._calls(_list(payload.get("calls")), parent)
        elif kind == "thinking" and content:
            yield ne.Thinking(content, parent=parent)
        elif kind == "tool_result":
            yield from self._results(_list(payload.get("results")), parent)
        elif kind == "event":
            yield from self._event(_text(payload.get("name")), _dict(payload.get("data")), parent)
        elif kind == "ready":
            self._skills = _texts(payload.get("skills"))
            self._mcp_tools = _texts(payload.get("tools"))
            plugins, servers = _texts(payload.get("plugins")), _texts(payload.get("servers"))
            yield Ready(skills=self._skills, plugins=plugins, servers=servers)
        elif kind == "end":
            self.finished = True
            if "error" in payload:
                self._exit_error = _text(payload["error"]) or "an unknown error"

    def _event(self, name: str, data: dict[str, Any], parent: str | None) -> Iterator[Item]:
        if name == "run":
            yield from self._request(data, parent)
        elif name == "loop.start":
            for word in dict.fromkeys(_SKILL_MENTION.findall(_text(data.get("prompt")))):
                if word in self._skills:
                    yield ne.SkillLoaded(word, parent=parent)
        elif parent:
            return
        elif name == "handoff" and data.get("name") != "session/start":
            yield ne.Compaction(_text(data.get("name")) or None)
        elif name == "loop.step.start":
            self._step = self._finish_reason = ""
        elif name == "loop.step":
            self._step, self._error = _text(data.get("status")), _text(data.get("error"))
            if self._step == "error" and self._error:
                yield ne.ErrorReported(self._error)

    def _request(self, data: dict[str, Any], parent: str | None) -> Iterator[ne.Usage]:
        usage = _dict(data.get("usage"))
        # A stored tape has no finish reason, but usage comes last in a stream that is whole.
        reason = _text(data.get("finish_reason", "stop" if usage else ""))
        self._is_cut |= not reason
        if parent is None:
            self._finish_reason = reason
        if reason != "plugin":
            self.usage_is_partial |= not usage
            yield _usage(usage, _text(data.get("model")))

    def _calls(self, calls: list[Any], parent: str | None) -> Iterator[ne.ToolCall]:
        made = self._open_calls[parent] = []
        for position, call in enumerate(map(_dict, calls)):
            function = _dict(call.get("function"))
            name, arguments = _text(function.get("name")), _arguments(function.get("arguments"))
            # A model may number its calls from 0 in each conversation.
            id = _text(call.get("id")) or f"call_{position}"
            made.append(
                ne.ToolCall(
                    f"{parent}/{id}" if parent else id,
                    name,
                    arguments,
                    common_name=_COMMON_NAMES.get(name) or self._mcp_tools.get(name),
                    command=_text(_dict(arguments).get("command")) if name == "bash" else None,
                    kind="subagent" if name == "subagent" else "tool",
                    parent=parent,
                )
            )
            if name == "subagent":
                self._silent_subagents.add(made[-1].id)
        yield from made

    def _results(self, results: list[Any], parent: str | None) -> Iterator[Item]:
        calls = self._open_calls.pop(parent, [])
        if len(calls) != len(results):
            self.gap = "bub's tool results do not match its calls"
            return
        for call, result in zip(calls, results, strict=True):
            outcome = _result(call, result)
            yield outcome
            if outcome.status != "completed":
                continue
            if call.id in self._silent_subagents:
                self.gap, self.usage_is_partial = "bub did not record what a subagent did", True
            name = _text(_dict(call.input).get("name"))
            if call.name == "skill" and name:
                yield ne.SkillLoaded(name.casefold(), parent=parent)


def _result(call: ne.ToolCall, result: Any) -> ne.ToolResult:
    if isinstance(result, dict) and {"kind", "message"} <= result.keys():
        details, message = _dict(result.get("details")), _text(result["message"])
        # An error of the tool itself has details; a plugin's veto has only its message.
        is_veto = result["kind"] == "tool" and not details and "Unknown tool" not in message
        output = _text(details.get("error")) or result
        return ne.ToolResult(
            call.id, output, "rejected" if is_veto else "failed", parent=call.parent
        )
    is_no_skill = call.name == "skill" and _text(result).startswith("(")
    has_failed = is_no_skill or _NOT_CALLED.match(_text(result))
    return ne.ToolResult(
        call.id, result, "failed" if has_failed else "completed", parent=call.parent
    )


def _usage(usage: dict[str, Any], model: str) -> ne.Usage:
    cache, prompt = _dict(usage.get("prompt_tokens_details")), _count(usage.get("prompt_tokens"))
    read, written = _count(cache.get("cached_tokens")), _count(cache.get("cache_write_tokens"))
    output = _dict(usage.get("completion_tokens_details"))
    return ne.Usage(
        input_tokens=None if prompt is None else max(0, prompt - (read or 0) - (written or 0)),
        cache_read_tokens=read,
        cache_write_tokens=written,
        output_tokens=_count(usage.get("completion_tokens")),
        reasoning_tokens=_count(output.get("reasoning_tokens")),
        requests=1,
        model=model or None,
    )


def _arguments(value: object) -> Any:
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        return value


def _texts(value: object) -> dict[str, str]:
    return {name: text for name, text in _dict(value).items() if isinstance(text, str)}


def _list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []
