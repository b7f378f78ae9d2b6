"""From the lines of `claude --output-format stream-json` to events, usage and a turn. No I/O."""

import json
from collections.abc import Iterator
from typing import Any, Literal, TypeAlias

import attrs

import niceeval_core as ne
from niceeval_adapter_claude_code.failures import Retrying, why_hopeless
from niceeval_adapter_claude_code.questions import Asked
from niceeval_adapter_claude_code.usage import Meter
from niceeval_core.extend import Event, FailedRequestTurn, json_fields

text, texts = json_fields.text, json_fields.texts
mapping, mappings = json_fields.mapping, json_fields.mappings

_COMMON_NAMES = {
    **dict.fromkeys(("Bash", "Monitor"), "shell"),
    "Read": "read",
    "Write": "write",
    **dict.fromkeys(("Edit", "MultiEdit", "NotebookEdit"), "edit"),
    **dict.fromkeys(("Grep", "Glob"), "search"),
    "WebSearch": "web_search",
    "WebFetch": "web_fetch",
    **dict.fromkeys(("Agent", "Task"), "subagent"),
    "Skill": "skill",
}
_OWN_LIMITS = ("max_turns", "error_max_turns", "prompt_too_long", "blocking_limit")


@attrs.frozen(kw_only=True)
class Started:
    """What the CLI says that it has loaded. `mcp_servers` gives the status of each."""

    session_id: str = ""
    skills: tuple[str, ...] = ()
    mcp_servers: dict[str, str] = attrs.Factory(dict)
    plugins: tuple[str, ...] = ()
    plugin_errors: tuple[str, ...] = ()


@attrs.frozen(kw_only=True)
class HookFailed:
    """A hook ended badly, or blocked what it watches. `exit_code` is None if it gave none."""

    event: str
    exit_code: int | None
    said: str
    timed_out: bool = False


Item: TypeAlias = Event | ne.Usage | Started | Retrying | HookFailed | Asked


def read_object(line: str | bytes) -> dict[str, Any]:
    """Empty unless it is a JSON object."""
    try:
        return mapping(json.loads(line if isinstance(line, str) else line.decode(errors="replace")))
    except (ValueError, RecursionError):
        return {}


class Parser:
    """Reads the output that follows one prompt. `gap` says why events may be missing."""

    def __init__(self, meter: Meter) -> None:
        self.gap: str | None = None
        self.had_background_work = False
        self._meter = meter
        self._result: dict[str, Any] | None = None
        self._reply = ""
        self._api_error = ""
        self._hopeless: str | None = None
        self._limit: dict[str, Any] = {}
        self._skills: tuple[str, ...] = ()
        self._denied: set[str] = set()
        self._skill_calls: dict[str, str] = {}
        self._background: set[str] = set()
        self._expects_result = True

    @property
    def finished(self) -> bool:
        """The last result is in, and no work in the background would lead to another."""
        return not self._expects_result and not self._background

    def feed(self, line: str | bytes) -> list[Item]:
        if not (data := read_object(line)):
            if line.lstrip()[:1] in ("{", b"{"):
                self.gap = "a line of Claude Code's output could not be read"
            return []
        parent = text(data.get("parent_tool_use_id")) or None
        match data.get("type"):
            case "system":
                return list(self._system(data))
            case "assistant":
                return list(self._assistant(data, parent))
            case "user":
                return list(self._user(data, parent))
            case "rate_limit_event":
                self._limit = mapping(data.get("rate_limit_info"))
            case "control_request":
                request = mapping(data.get("request"))
                return [Asked(id=text(data.get("request_id")), request=request)]
            case "result":
                self._result, self._expects_result = data, False
                return list(self._meter.settle(data))
        return []

    def turn(self) -> ne.Turn | None:
        """None if the output ended before its result."""
        if (result := self._result) is None:
            return None
        if self._hopeless:
            return ne.Turn(self._reply, status="failed", error=self._hopeless)
        error = "; ".join(texts(result.get("errors"))) or text(result.get("result"))
        reason = result.get("terminal_reason")
        if (
            reason in _OWN_LIMITS
            or result.get("subtype") in _OWN_LIMITS
            or result.get("stop_reason") == "refusal"
            or self._api_error == "max_output_tokens"
        ):
            return ne.Turn(self._reply, status="stopped", error=error or None)
        # An API failure has the subtype "success" too, so every sign must agree.
        status = result.get("api_error_status")
        signs = (result.get("subtype") == "success", result.get("is_error") is False)
        if all(signs) and reason != "api_error" and not status and not self._api_error:
            return ne.Turn(text(result.get("result")) or self._reply)
        error = error or f"Claude Code ended with {reason or result.get('subtype')}"
        error = f"HTTP {status}: {error}" if status else error
        return FailedRequestTurn(self._reply, error=error, http_status=json_fields.count(status))

    def _system(self, data: dict[str, Any]) -> Iterator[Item]:
        task = text(data.get("task_id"))
        match data.get("subtype"):
            case "init":
                self._result, self._expects_result = None, True
                yield (started := _started(data))
                self._skills = started.skills
            case "hook_response" if data.get("outcome") != "success":
                yield HookFailed(
                    event=text(data.get("hook_event")),
                    exit_code=json_fields.count(data.get("exit_code")),
                    said=text(data.get("stderr")).strip(),
                    timed_out=data.get("outcome") == "cancelled",
                )
            case "api_retry":
                yield Retrying(
                    status=json_fields.count(data.get("error_status")),
                    reason=text(data.get("error")),
                    delay_seconds=(json_fields.amount(data.get("retry_delay_ms")) or 0) / 1000,
                )
            case "permission_denied":
                self._denied.add(text(data.get("tool_use_id")))
            case "compact_boundary":
                trigger = text(mapping(data.get("compact_metadata")).get("trigger"))
                yield ne.Compaction(trigger or None)
            case "task_started":
                self._background.add(task)
                self.had_background_work = True
            case "task_notification":
                self._background.discard(task)

    def _assistant(self, data: dict[str, Any], parent: str | None) -> Iterator[Event]:
        message = mapping(data.get("message"))
        blocks = mappings(message.get("content"))
        is_error = bool(data.get("is_api_error_message") or data.get("error"))
        if parent is None:
            self._result, self._expects_result = None, True
            self._api_error = (text(data.get("error")) or "unknown") if is_error else ""
        if is_error:
            said = "\n".join(text(block.get("text")) for block in blocks)
            # A subagent's counts too: the main agent would carry on without that work.
            self._hopeless = self._hopeless or why_hopeless(data, said, self._limit)
            yield ne.ErrorReported(said)
            return
        if data.get("aborted"):
            self.gap = "the model's stream was cut"
        elif message.get("model") != "<synthetic>":
            self._meter.note(message)
        for block in blocks:
            if block.get("type") == "tool_use":
                yield self._call(block, parent)
            elif thought := text(block.get("thinking")):
                yield ne.Thinking(thought, parent=parent)
            elif said := text(block.get("text")):
                self._reply = self._reply if parent else said
                yield ne.Message(said, parent=parent)

    def _call(self, block: dict[str, Any], parent: str | None) -> ne.ToolCall:
        call_id, name, given = text(block.get("id")), text(block.get("name")), block.get("input")
        common = _COMMON_NAMES.get(name)
        if name.startswith("mcp__"):
            common = name.removeprefix("mcp__").replace("__", ".", 1)
        elif common == "skill":
            self._skill_calls[call_id] = self._full_name(text(mapping(given).get("skill")))
        return ne.ToolCall(
            call_id,
            name,
            given,
            common_name=common,
            command=text(mapping(given).get("command")) if common == "shell" else None,
            kind="subagent" if common == "subagent" else "tool",
            parent=parent,
        )

    def _full_name(self, asked_for: str) -> str:
        """The model may leave out the plugin that a skill belongs to."""
        name = asked_for.removeprefix("/")
        if name in self._skills:
            return name
        return next((each for each in self._skills if each.endswith(f":{name}")), name)

    def _user(self, data: dict[str, Any], parent: str | None) -> Iterator[Event]:
        notes = mappings(data.get("tool_result_meta"))
        self._denied.update(text(note.get("id")) for note in notes if _was_refused(note))
        for block in mappings(mapping(data.get("message")).get("content")):
            if block.get("type") == "tool_result":
                call_id = text(block.get("tool_use_id"))
                status: Literal["completed", "failed", "rejected"] = "completed"
                if block.get("is_error"):
                    status = "rejected" if call_id in self._denied else "failed"
                yield ne.ToolResult(call_id, _output(block.get("content")), status, parent=parent)
                if (skill := self._skill_calls.pop(call_id, "")) and status == "completed":
                    yield ne.SkillLoaded(skill, parent=parent)
            elif data.get("isSynthetic") and (injected := text(block.get("text"))):
                yield ne.ContextInjected(injected, "claude-code")


def _started(data: dict[str, Any]) -> Started:
    servers, errors = mappings(data.get("mcp_servers")), mappings(data.get("plugin_errors"))
    return Started(
        session_id=text(data.get("session_id")),
        skills=tuple(texts(data.get("skills"))),
        mcp_servers={text(each.get("name")): text(each.get("status")) for each in servers},
        plugins=tuple(text(each.get("name")) for each in mappings(data.get("plugins"))),
        plugin_errors=tuple(f"{each.get('plugin')}: {each.get('message')}" for each in errors),
    )


def _was_refused(note: dict[str, Any]) -> bool:
    return text(note.get("non_execution_kind")).startswith(("permission", "user-rejected"))


def _output(content: Any) -> Any:
    """Text where it is all text, so that a check on output need not know about blocks."""
    if isinstance(content, list) and all(mapping(block).get("type") == "text" for block in content):
        return "\n".join(text(block.get("text")) for block in content)
    return content
