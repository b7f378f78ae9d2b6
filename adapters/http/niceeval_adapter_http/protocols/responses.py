"""OpenAI's Responses API."""

import shlex
from collections.abc import Callable, Sequence
from typing import Any

import attrs

import niceeval_core as ne
from niceeval_adapter_http.attachments import Attachment
from niceeval_adapter_http.failures import cut, malformed, reported
from niceeval_adapter_http.fields import (
    Object,
    as_text,
    field,
    joined,
    json_or_text,
    objects,
    openai_usage,
    required,
)
from niceeval_adapter_http.protocols.base import Dialogue
from niceeval_adapter_http.protocols.responses_tools import is_for_client, output_item

_ENDS = ("response.completed", "response.incomplete", "response.failed", "response.cancelled")
_COMMON_NAMES = {
    "web_search": "web_search",
    "shell": "shell",
    "local_shell": "shell",
    "apply_patch": "edit",
}
_INPUTS = ("action", "operation", "queries", "code", "input", "arguments")
_OUTPUTS = ("error", "output", "outputs", "results", "result")
_Placed = tuple[Any, Object]  # an item, after its `output_index` if the server gave one


class Responses(Dialogue):
    path = "responses"
    own_keys = ("input", "stream", "previous_response_id", "conversation", "background")
    reports_tools = True
    has_schemas = True
    _most_output_tokens: int | None = None

    def add_prompt(self, prompt: str, files: Sequence[Attachment]) -> None:
        parts = [{"type": "input_text", "text": prompt}, *map(_part, files)]
        self.history.items.append({"role": "user", "content": parts if files else prompt})

    def add_result(self, call: ne.ToolCall, output: Any, has_failed: bool) -> None:
        self.history.items.append(output_item(self._item_of(call), output, has_failed))

    def tells_of_failure(self, call: ne.ToolCall, output: Any) -> bool:
        return _has_failed(output_item(self._item_of(call), output, has_failed=False))

    def _item_of(self, call: ne.ToolCall) -> Object:
        return next(item for item in reversed(self.history.items) if item.get("call_id") == call.id)

    def add_decision(
        self, request_id: str, call: ne.ToolCall, is_approved: bool, reason: Object
    ) -> None:
        decision = {"approval_request_id": request_id, "approve": is_approved, **reason}
        self.history.items.append({"type": "mcp_approval_response", **decision})

    def body(self, extra: Object, *, stream: bool) -> Object:
        self._most_output_tokens = extra.get("max_output_tokens")
        body = {"model": self.ctx.model, **extra, "input": self.items_to_send(), "stream": stream}
        if self.ctx.reasoning_effort:
            body["reasoning"] = {**extra.get("reasoning", {}), "effort": self.ctx.reasoning_effort}
        if self.schema is not None:
            # Strict mode, the default here, refuses any schema that has an optional property.
            form = {"type": "json_schema", "name": "reply", "schema": self.schema, "strict": False}
            body["text"] = {**extra.get("text", {}), "format": form}
        if not self.resends_history:
            body["previous_response_id"] = self.history.response_id or None
        return body

    def begin(self) -> None:
        super().begin()
        self._text: list[str] = []
        self._done: list[_Placed] = []
        self._phase: Any = None
        self._ran_tools = False
        self._last: Object | None = None
        self._has_refused = False

    def event(self, data: Object) -> None:
        kind = field(data, "type", str)
        if kind == "response.output_text.delta":
            self._text.append(field(data, "delta", str))
        elif kind == "response.output_item.done":
            self._item(field(data, "item", dict), data.get("output_index"))
        elif kind in _ENDS:
            response, status = field(data, "response", dict), kind.removeprefix("response.")
            is_told_inside = status == "completed" and response.get("status")
            self.whole(response if is_told_inside else response | {"status": status})

    def without_error(self, data: Object) -> Object:
        if data.get("object") == "response":  # one that failed may still have cost tokens
            self.usage = openai_usage(data.get("usage"), "input", "output")
        return super().without_error(data)

    def whole(self, data: Object) -> None:
        self.model = data.get("model")
        self.usage = openai_usage(data.get("usage"), "input", "output")
        status = required(self.without_error(data), "status")
        if status not in ("completed", "incomplete"):
            raise reported(f"the response's status is {status!r}")
        # The last event repeats the items. Some servers send them only there, some never there.
        for index, item in _not_among(self._done, objects(data, "output")):
            self._item(item, index)
        self._last, self.is_over = data, True

    def _item(self, item: Object, index: Any) -> None:
        kind = required(item, "type")
        self._done.append((index, item))
        self.history.items.append(item)
        if kind == "message":
            self._message(item)
        elif kind == "reasoning":
            parts = objects(item, "content") or objects(item, "summary")
            thought = "\n\n".join(field(part, "text", str) for part in parts)
            self.transcript.add_text(thought, is_thought=True)
        elif kind == "compaction":
            self._ran_tools = True
            self.transcript.add(ne.Compaction())
        elif kind == "mcp_approval_request":
            self.request_approval(required(item, "id"), self._call(item, required(item, "id")))
        elif kind == "mcp_list_tools" and item.get("error"):
            # An agent that lacks the tools it was given is not the one to be judged.
            raise reported(f"the MCP server {item.get('server_label')}: {as_text(item['error'])}")
        elif is_for_client(item):
            call = self._call(item, required(item, "call_id"))
            self.history.open_calls[call.id] = call
        elif kind.endswith("_call") or kind == "program":
            self._ran_tools = True
            asked = field(item, "approval_request_id", str)
            call_id = asked or field(item, "call_id", str) or required(item, "id")
            if not asked:
                self._call(item, call_id)
            if not item.get("call_id"):  # else its result is an item of its own
                self._result(item, call_id)
        elif kind.endswith("_output"):
            self._result(item, field(item, "call_id", str) or required(item, "id"))

    def _message(self, item: Object) -> None:
        parts = objects(item, "content")
        self._has_refused |= any(part.get("type") == "refusal" for part in parts)
        text = "".join(field(part, "text", str) or field(part, "refusal", str) for part in parts)
        if not text and any(self._text):  # it came only in pieces
            text = joined(self._text)
            item["content"] = [{"type": "output_text", "text": text}]
        self._text = []
        # Commentary is no part of the final answer that follows it.
        if item.get("phase") != self._phase:
            self._phase = item.get("phase")
            self.transcript.step += 1
        self.transcript.add_text(text)

    def _call(self, item: Object, call_id: str) -> ne.ToolCall:
        kind = item["type"].removesuffix("_call")
        given = next((item[key] for key in _INPUTS if key in item), None)
        if isinstance(item.get("arguments"), str):
            given = json_or_text(item["arguments"] or "{}")
        name, server = field(item, "name", str) or kind, field(item, "server_label", str)
        call = ne.ToolCall(
            call_id,
            name,
            given,
            common_name=f"{server}.{name}" if server else _COMMON_NAMES.get(kind),
            command=_command(item) or None,
        )
        self.transcript.add(call)
        self.transcript.step += 1
        return call

    def _result(self, item: Object, call_id: str) -> None:
        self.history.open_calls.pop(call_id, None)
        output = next((item[key] for key in _OUTPUTS if item.get(key) is not None), None)
        self._ran_tools = True
        result = ne.ToolResult(call_id, output, "failed" if _has_failed(item) else "completed")
        self.transcript.add(result)

    def end(self) -> str | None:
        if self._last is None:
            raise cut("the stream ended with no response.completed")
        if any(self._text):
            self._item({"type": "message", "role": "assistant"}, None)
        self.history.response_id = field(self._last, "id", str)
        if not self.resends_history and not self.history.response_id:
            raise malformed("it has no id to continue from")
        if self._last["status"] == "incomplete":
            reason = field(self._last, "incomplete_details", dict).get("reason")
            return f"the response is incomplete: {reason}"
        # llama.cpp and transformers call a reply that they cut off completed, even amid a call.
        if self._most_output_tokens and self.usage.output_tokens == self._most_output_tokens:
            return f"the reply reached max_output_tokens ({self._most_output_tokens})"
        return "the model refused" if self._has_refused else None

    def flush(self) -> None:
        self.transcript.add_text(joined(self._text))
        super().flush()

    def usages(self) -> list[ne.Usage]:
        # After each tool that the server runs, it asks the model again.
        return [attrs.evolve(self.usage, requests=None if self._ran_tools else 1)]


def _not_among(done: list[_Placed], output: list[Object]) -> list[_Placed]:
    """The items of `output` that no event has brought. Each of `done` stands for at most one."""
    # Surest first. Gateways change an item's id between events, or leave items out of `output`.
    marks: list[Callable[[Any, Object], Any]] = [
        lambda index, item: item.get("id") or None,
        lambda index, item: item.get("call_id") or None,
        lambda index, item: index,
        lambda index, item: item.get("call_id") or "no call",
    ]
    new: list[_Placed] = list(enumerate(output))
    unpaired = list(done)
    for mark in marks:
        for index, item in list(new):
            wanted = (item.get("type"), mark(index, item))
            twin = next((old for old in unpaired if (old[1]["type"], mark(*old)) == wanted), None)
            if twin is not None and wanted[1] is not None:
                unpaired.remove(twin)
                new.remove((index, item))
    return new


def _command(call: Object) -> str:
    if call["type"] == "shell_call":
        return "\n".join(map(as_text, field(field(call, "action", dict), "commands", list)))
    if call["type"] == "local_shell_call":
        return shlex.join(map(as_text, field(field(call, "action", dict), "command", list)))
    return ""


def _has_failed(result: Object) -> bool:
    if result.get("error") or result.get("status") in ("failed", "incomplete"):
        return True
    commands = objects(result, "output") if result["type"] == "shell_call_output" else []
    return any(field(each, "outcome", dict).get("exit_code") != 0 for each in commands)


def _part(file: Attachment) -> Object:
    if file.text is not None:
        return {"type": "input_text", "text": file.text}
    if file.is_image:
        return {"type": "input_image", "image_url": file.url, "detail": "auto"}
    return {"type": "input_file", "filename": file.name, "file_data": file.url}
