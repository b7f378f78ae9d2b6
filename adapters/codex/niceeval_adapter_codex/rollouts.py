"""Codex's own record of each thread, which holds what its output leaves out.

That is the usage of every request, all that subagents do, calls that Codex refused to start,
compactions, and skills that a prompt named.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

import attrs

import niceeval_core as ne
from niceeval_adapter_codex.items import Items
from niceeval_adapter_codex.usage import usage_of
from niceeval_core.extend import Event, json_fields as fields

_NEVER_STARTED = re.compile(
    r"apply_patch verification failed|unsupported (custom tool )?call: |failed to parse function"
)
_NAMED_SKILL = re.compile(r"<skill>\s*<name>([^<]+)</name>")
_COMMON_NAMES = {"apply_patch": "edit", "exec_command": "shell"}


def _is_search(item: dict[str, Any]) -> bool:
    """A search has a fee. Opening or searching a page that it found has none."""
    action = fields.mapping(item.get("action")).get("type")
    return item.get("type") == "WebSearch" and action not in ("open_page", "find_in_page")


class Rollout:
    """Parses one file for the session whose main thread is `root`. No I/O.

    `children` and `seen` are shared by the session's files, since a subagent's file can begin
    with a copy of its parent's.
    """

    def __init__(self, root: str, children: dict[str, str], seen: set[str]) -> None:
        self.bytes_read = 0
        self.is_foreign = False
        self.is_busy_subagent = False
        self._root, self._children, self._seen = root, children, seen
        self._thread = ""
        self._parent: str | None = None
        self._model: str | None = None
        self._service_tier: str | None = None
        self._searches = 0
        self._items = Items(children)
        self._calls: dict[str, dict[str, Any]] = {}

    def feed(self, more: bytes) -> Iterator[Event | ne.Usage]:
        """Read the bytes after `bytes_read`. A line that is still being written is left."""
        *lines, unfinished = more.split(b"\n")
        self.bytes_read += len(more) - len(unfinished)
        for line in lines:
            try:
                data = fields.mapping(json.loads(line))
            except (ValueError, RecursionError):
                continue
            yield from self._read(data.get("type"), fields.mapping(data.get("payload")))
            if self.is_foreign:
                return

    def _read(self, kind: object, payload: dict[str, Any]) -> Iterator[Event | ne.Usage]:
        match kind:
            case "session_meta" if not self._thread:
                yield from self._begin(payload)
            case "turn_context":
                self._model = fields.text(payload.get("model")) or None
            case "token_usage_record":
                request = fields.text(payload.get("response_id"))
                # Some gateways give every response one id, but the running total still differs.
                key = f"{payload.get('thread_id')} {request} {payload.get('thread_token_usage')}"
                if key not in self._seen:
                    self._seen.add(key)
                    usage = usage_of(fields.mapping(payload.get("usage")))
                    yield attrs.evolve(
                        usage,
                        requests=1,
                        model=self._model,
                        service_tier=self._service_tier,
                        web_searches=self._searches or None,
                    )
                    self._searches = 0
            case "event_msg" if payload.get("type") == "thread_settings_applied":
                settings = fields.mapping(payload.get("thread_settings"))
                tier = fields.text(settings.get("service_tier"))
                self._service_tier = None if tier in ("", "default", "auto") else tier
            case "event_msg" if payload.get("type") == "item_completed":
                if payload.get("thread_id") == self._thread:
                    if _is_search(fields.mapping(payload.get("item"))):
                        self._searches += 1
                    if self._parent:
                        yield from self._items.completed(payload.get("item"))
            case "event_msg" if payload.get("type") in ("task_started", "task_complete"):
                self.is_busy_subagent = bool(self._parent) and payload["type"] == "task_started"
            case "compacted":
                yield ne.Compaction()
            case "response_item":
                yield from self._unannounced(payload)

    def _begin(self, meta: dict[str, Any]) -> Iterator[Event]:
        self._thread = thread = fields.text(meta.get("id"))
        self.is_foreign = self._root not in (thread, meta.get("session_id"))
        if self.is_foreign or thread == self._root:
            return
        if thread not in self._children:
            self._children[thread] = thread
            above = self._children.get(fields.text(meta.get("parent_thread_id")))
            yield ne.ToolCall(
                thread, "spawn_agent", common_name="subagent", kind="subagent", parent=above
            )
            yield ne.ToolResult(thread, parent=above)
        self._parent = self._children[thread]
        self._items = Items(self._children, self._parent)

    def _unannounced(self, item: dict[str, Any]) -> Iterator[Event]:
        call_id, output, parent = (
            fields.text(item.get("call_id")),
            fields.text(item.get("output")),
            self._parent,
        )
        match item.get("type"):
            case "function_call" | "custom_tool_call":
                self._calls[call_id] = item
            case "function_call_output" | "custom_tool_call_output":
                call = self._calls.pop(call_id, None)
                if call and _NEVER_STARTED.match(output) and call_id not in self._seen:
                    self._seen.add(call_id)
                    name, given = (
                        fields.text(call.get("name")),
                        call.get("input", call.get("arguments")),
                    )
                    common = _COMMON_NAMES.get(name)
                    yield ne.ToolCall(call_id, name, given, common_name=common, parent=parent)
                    yield ne.ToolResult(call_id, output, "failed", parent=parent)
            case "message" if item.get("role") == "user":
                for block in fields.mappings(item.get("content")):
                    if named := _NAMED_SKILL.match(fields.text(block.get("text"))):
                        yield ne.SkillLoaded(named[1], parent=parent)
