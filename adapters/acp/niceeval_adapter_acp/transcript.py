"""From a session's updates to events, in the order in which things began. No I/O."""

from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

import pydantic
from acp import schema

import niceeval_core as ne
from niceeval_adapter_acp.tools import Call, Tools, parent_in
from niceeval_core.extend import Event, json_fields as fields

_CHUNKS = ("agent_message_chunk", "agent_thought_chunk")


class Transcript:
    """One conversation's updates. `gap` says why events of the present turn may be missing.

    A call is announced before its input is known, and an event cannot be changed. So a call waits
    here until it is described, and what came after it waits behind it.
    """

    def __init__(self, tools: Tools) -> None:
        self.reply = ""
        self.gap: str | None = None
        self.has_acted = False
        self.is_cancelled = False
        self._tools = tools
        self._queue: deque[Event | Call] = deque()
        self._calls: dict[str, Call] = {}
        self._from_earlier_prompts: set[str] = set()
        self._parents: set[str | None] = set()
        self._chunks: list[str] = []
        self._chunk_kind = ""
        self._message_id: str | None = None
        self._parent: str | None = None

    def begin_prompt(self) -> None:
        """What came between the turns is kept, but is no part of this turn's reply."""
        self.end_message()
        self.reply, self.is_cancelled = "", False
        self._from_earlier_prompts = set(self._calls)

    def read(self, update: Mapping[str, Any], *, is_own: bool = True) -> None:
        """Take in one update. Of a session that is not our own, only the calls count."""
        kind = update.get("sessionUpdate")
        try:
            if kind in _CHUNKS and is_own:
                self._read_chunk(kind, schema.ContentChunk.model_validate(update))
            elif kind in ("tool_call", "tool_call_update"):
                change = schema.ToolCallUpdate.model_validate(update)
                namesake = self._open_call(change.tool_call_id)
                if kind == "tool_call" and namesake and _differ(namesake.input, change.raw_input):
                    del self._calls[namesake.id]
                self._read_call(change, may_be_new=kind == "tool_call")
            elif kind == "compaction_update" and update.get("status") == "completed":
                self.add(ne.Compaction())
            elif kind == "notice" and update.get("severity") != "info":
                notice = schema.Notice.model_validate(update)
                words = ": ".join(filter(None, [notice.title, notice.description]))
                self.add(ne.ErrorReported(words))
            elif not isinstance(kind, str):
                self.gap = "the agent sent an update that has no kind"
        except pydantic.ValidationError:
            self.gap = f"the agent sent an update ({kind}) that could not be read"

    def read_request(self, asked: schema.ToolCallUpdate) -> Call:
        """The call that a request for permission is about. It has not run, whatever its status."""
        diffs = [item for item in asked.content or () if item.type == "diff"]
        change = asked.model_copy(update={"status": None, "content": diffs or None})
        known = self._open_call(asked.tool_call_id)
        # Its input is worded for a person, and may lack what the model wrote.
        if known and isinstance(known.input, dict) and isinstance(asked.raw_input, dict):
            change.raw_input = known.input | asked.raw_input
        call = self._read_call(change, may_be_new=True)
        call.was_asked_about = True
        return call

    def _open_call(self, id: str) -> Call | None:
        call = self._calls.get(id)
        return None if call is None or call.is_over or id in self._from_earlier_prompts else call

    def _read_call(self, change: schema.ToolCallUpdate, *, may_be_new: bool) -> Call:
        """Ids may be used again, so a call that `may_be_new` is new if its namesake is past."""
        id = change.tool_call_id
        call = self._open_call(id) if may_be_new else self._calls.get(id)
        if call is None:
            call = self._calls[id] = Call(id=id)
            self._from_earlier_prompts.discard(id)
            self.has_acted = True
            self.add(call)
        _merge(change, call)
        call.name = call.name or self._tools.name_of(id, call.title, fields.mapping(call.input))
        self._doubt_what_was_reported(call)
        if call.is_over:
            return call
        # Some agents report a command that was cut short as completed.
        if not self.is_cancelled:
            call.status = change.status or call.status
        self._parents.add(call.parent)
        if call.is_over:
            if self._parent == call.id:
                self.end_message()
            self._queue.extend(self._tools.results(call))
            self._doubt_at_its_end(call)
        return call

    def add(self, event: Event | Call) -> None:
        self.end_message()
        self._queue.append(event)

    def end_message(self) -> None:
        if not (text := self._take_text()).strip():
            return
        self.has_acted = True
        if self._chunk_kind == "agent_message_chunk":
            self.reply = self.reply if self._parent else text
            self._queue.append(ne.Message(text, parent=self._parent))
        else:
            self._queue.append(ne.Thinking(text, parent=self._parent))

    def take_last_message(self) -> str:
        """Remove the message that is still being written, if one is. It then makes no event."""
        is_reply = self._chunk_kind == "agent_message_chunk" and not self._parent
        text = self._take_text() if is_reply else ""
        return text if text.strip() else ""

    def end_prompt(self) -> None:
        """A refused call is over, whether or not the agent says so. Others stay pending."""
        for call in self._calls.values():
            if call.was_refused and not call.is_over:
                call.status = "failed"
                self._queue.extend(self._tools.results(call))

    def events(self, *, is_last: bool = False) -> Iterator[Event]:
        """The events that are ready, each once. When it `is_last` of a turn, all are."""
        if is_last:
            self.end_message()
        while self._queue:
            first = self._queue[0]
            if isinstance(first, Call):
                if not (is_last or self._tools.is_described(first)):
                    return
                first = self._reported(first)
            self._queue.popleft()
            yield first

    def events_before_waiting(self) -> list[Event]:
        """All the events, but for calls that are only announced: the next turn describes them."""
        announced = [it for it in self._queue if isinstance(it, Call) and _is_only_announced(it)]
        self._queue = deque(it for it in self._queue if it not in announced)
        events = list(self.events(is_last=True))
        self._queue.extend(announced)
        return events

    def _reported(self, call: Call) -> ne.ToolCall:
        call.reported = self._tools.event(call)
        self.gap = self._tools.doubt(call) or self.gap
        if call.reported.kind == "subagent" and not call.is_over and self.is_cancelled:
            self._doubt_at_its_end(call)
        return call.reported

    def _doubt_at_its_end(self, call: Call) -> None:
        is_subagent = self._tools.common_name(call) == "subagent"
        if is_subagent and not call.was_refused and call.id not in self._parents:
            self.gap = "the agent did not report the tool calls of its subagent"

    def _doubt_what_was_reported(self, call: Call) -> None:
        if before := call.reported:
            now = self._tools.event(call)
            is_other = (before.common_name, before.command) != (now.common_name, now.command)
            if is_other or (now.input and not before.input):
                self.gap = "the agent described a tool call after the call had been recorded"

    def _read_chunk(self, kind: str, chunk: schema.ContentChunk) -> None:
        block = chunk.content
        if isinstance(block, schema.TextContentBlock):
            text = block.text
        elif isinstance(block, schema.ResourceContentBlock):
            text = block.uri
        elif isinstance(block, schema.EmbeddedResourceContentBlock):
            text = getattr(block.resource, "text", block.resource.uri)
        else:
            text = f"[{block.type}]"
        if not text:  # It only carries `_meta`.
            return
        if self._tools.is_own_note(text):
            return
        if self._tools.says_it_retries(text):
            self._take_text()  # Half a reply, which the model is about to give again.
            self.add(ne.ErrorReported(text))
            return
        parent, id = parent_in(chunk.field_meta or {}), chunk.message_id or self._message_id
        if (kind, parent, id) != (self._chunk_kind, self._parent, self._message_id):
            self.end_message()
        self._chunk_kind, self._parent, self._message_id = kind, parent, id
        self._chunks.append(text)

    def _take_text(self) -> str:
        text, self._chunks = "".join(self._chunks), []
        # An agent in JavaScript may cut a character in two, between chunks.
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _is_only_announced(call: Call) -> bool:
    return call.status in (None, "pending") and not (call.input or call.was_asked_about)


def _differ(before: object, now: object) -> bool:
    """Whether two inputs cannot be one call's, even one that is announced as it is written."""
    if not (before and now):
        return False
    if isinstance(before, dict) and isinstance(now, dict):
        shared = before.keys() & now.keys()
        return not shared or any(_differ(before[key], now[key]) for key in shared)
    if isinstance(before, str) and isinstance(now, str):
        return not now.startswith(before)
    return before != now


def _merge(change: schema.ToolCallUpdate, call: Call) -> None:
    call.name, call.kind = change.name or call.name, change.kind or call.kind
    if change.title and change.title != call.title:
        call.titles.append(change.title)
    # An empty input is kept only until there is a real one.
    call.input = change.raw_input or call.input or change.raw_input
    if change.raw_output is not None:
        call.output = change.raw_output
    if change.locations:
        call.paths = [place.path for place in change.locations]
    if change.content is not None:
        call.content = [
            item.model_dump(by_alias=True, exclude_none=True) for item in change.content
        ]
        call.diffs = [item for item in call.content if item["type"] == "diff"] or call.diffs
    elif change.status in ("completed", "failed") and change.raw_output is not None:
        call.content = []  # It was progress, or the input as it was written.
    meta = change.field_meta or {}
    call.meta |= meta
    if piece := fields.text(fields.mapping(meta.get("terminal_output_delta")).get("data")):
        call.streamed.append(piece)
