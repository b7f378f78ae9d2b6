"""OpenAI's Responses API."""

from collections.abc import Sequence
from typing import Any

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

_ENDS = ("response.completed", "response.incomplete", "response.failed", "response.cancelled")
_COMMON_NAMES = {"web_search": "web_search", "shell": "shell", "apply_patch": "edit"}
_INPUTS = ("action", "operation", "queries", "code", "input", "arguments")
_OUTPUTS = ("error", "output", "outputs", "results", "result")


class Responses(Dialogue):
    path = "responses"
    own_keys = ("input", "stream", "previous_response_id", "conversation", "background")
    reports_tools = True
    has_schemas = True

    def add_prompt(self, prompt: str, files: Sequence[Attachment]) -> None:
        parts = [{"type": "input_text", "text": prompt}, *map(_part, files)]
        self.history.items.append({"role": "user", "content": parts if files else prompt})

    def add_result(self, call: ne.ToolCall, output: Any, has_failed: bool) -> None:
        items = self.history.items
        kind = next(item["type"] for item in reversed(items) if item.get("call_id") == call.id)
        items.append({"type": f"{kind}_output", "call_id": call.id, "output": as_text(output)})

    def add_decision(
        self, request_id: str, call: ne.ToolCall, is_approved: bool, reason: Object
    ) -> None:
        decision = {"approval_request_id": request_id, "approve": is_approved, **reason}
        self.history.items.append({"type": "mcp_approval_response", **decision})

    def body(self, extra: Object, *, stream: bool) -> Object:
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
        self._done: list[Object] = []
        self._last: Object | None = None
        self._has_refused = False

    def event(self, data: Object) -> None:
        kind = field(data, "type", str)
        if kind == "response.output_text.delta":
            self._text.append(field(data, "delta", str))
        elif kind == "response.output_item.done":
            self._done.append(field(data, "item", dict))
            self._item(self._done[-1])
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
        seen = {field(item, "id", str) for item in self._done}
        for number, item in enumerate(objects(data, "output")):
            item_id = field(item, "id", str)
            is_known = item_id in seen if item_id and "" not in seen else number < len(self._done)
            if not is_known:
                self._item(item)
        self._last, self.is_over = data, True

    def _item(self, item: Object) -> None:
        kind = required(item, "type")
        self.history.items.append(item)
        if kind == "message":
            parts, self._text = objects(item, "content"), []
            self._has_refused |= any(part.get("type") == "refusal" for part in parts)
            self.say("".join(field(p, "text", str) or field(p, "refusal", str) for p in parts))
        elif kind == "reasoning":
            parts = objects(item, "content") or objects(item, "summary")
            self.think("\n\n".join(field(part, "text", str) for part in parts))
        elif kind == "compaction":
            self.ctx.emit(ne.Compaction())
        elif kind == "mcp_approval_request":
            self.request_approval(required(item, "id"), self._call(item, required(item, "id")))
        elif kind == "mcp_list_tools" and item.get("error"):
            # An agent that lacks the tools it was given is not the one to be judged.
            raise reported(f"the MCP server {item.get('server_label')}: {as_text(item['error'])}")
        elif kind in ("function_call", "custom_tool_call"):
            call = self._call(item, required(item, "call_id"))
            self.history.open_calls[call.id] = call
        elif kind.endswith("_call"):
            asked = field(item, "approval_request_id", str)
            call_id = asked or field(item, "call_id", str) or required(item, "id")
            if not asked:
                self._call(item, call_id)
            if not item.get("call_id"):  # else its result is an item of its own
                self._result(item, call_id)
        elif kind.endswith("_output"):
            self._result(item, field(item, "call_id", str) or required(item, "id"))

    def _call(self, item: Object, call_id: str) -> ne.ToolCall:
        kind = item["type"].removesuffix("_call")
        given = next((item[key] for key in _INPUTS if key in item), None)
        if isinstance(item.get("arguments"), str):
            given = json_or_text(item["arguments"] or "{}")
        name, server = field(item, "name", str) or kind, field(item, "server_label", str)
        commands = field(field(item, "action", dict), "commands", list) if kind == "shell" else []
        call = ne.ToolCall(
            call_id,
            name,
            given,
            common_name=f"{server}.{name}" if server else _COMMON_NAMES.get(kind),
            command="\n".join(map(as_text, commands)) or None,
        )
        self.ctx.emit(call)
        return call

    def _result(self, item: Object, call_id: str) -> None:
        self.history.open_calls.pop(call_id, None)
        output = next((item[key] for key in _OUTPUTS if item.get(key) is not None), None)
        has_failed = item.get("error") or item.get("status") in ("failed", "incomplete")
        if item["type"] == "shell_call_output":
            outcomes = [field(each, "outcome", dict) for each in objects(item, "output")]
            has_failed = has_failed or any(each.get("exit_code") != 0 for each in outcomes)
        self.ctx.emit(ne.ToolResult(call_id, output, "failed" if has_failed else "completed"))

    def end(self) -> str | None:
        if self._last is None:
            raise cut("the stream ended with no response.completed")
        self.history.response_id = field(self._last, "id", str)
        if not self.resends_history and not self.history.response_id:
            raise malformed("it has no id to continue from")
        if self._last["status"] == "incomplete":
            reason = field(self._last, "incomplete_details", dict).get("reason")
            return f"the response is incomplete: {reason}"
        return "the model refused" if self._has_refused else None

    def flush_text(self) -> None:
        self.say(joined(self._text))
        self._text = []


def _part(file: Attachment) -> Object:
    if file.text is not None:
        return {"type": "input_text", "text": file.text}
    if file.is_image:
        return {"type": "input_image", "image_url": file.url, "detail": "auto"}
    return {"type": "input_file", "filename": file.name, "file_data": file.url}
