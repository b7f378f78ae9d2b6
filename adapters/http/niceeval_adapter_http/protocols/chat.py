"""OpenAI's Chat Completions API."""

import uuid
from collections.abc import Sequence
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
)
from niceeval_adapter_http.protocols.base import Dialogue

_FINISHED = ("stop", "tool_calls", "eos", "eos_token", "end_turn", "stop_sequence")
_LIMITS = (
    *("length", "max_tokens", "model_length", "model_context_window_exceeded"),
    *("content_filter", "refusal", "sensitive"),
)
_REASONING_FIELDS = ("reasoning_content", "reasoning")


@attrs.define
class _Call:
    id: str
    name: str = ""
    arguments: list[str] = attrs.field(factory=list)
    extra: Object = attrs.field(factory=dict)


class Chat(Dialogue):
    path = "chat/completions"
    own_keys = ("messages", "stream", "n", "functions")
    # The protocol has no place for a tool that the server ran itself.
    reports_tools = False
    has_schemas = True

    def add_prompt(self, prompt: str, files: Sequence[Attachment]) -> None:
        parts = [{"type": "text", "text": prompt}, *map(_part, files)]
        self.history.items.append({"role": "user", "content": parts if files else prompt})

    def add_result(self, call: ne.ToolCall, output: Any, has_failed: bool) -> None:
        result = {"role": "tool", "tool_call_id": call.id, "content": as_text(output)}
        self.history.items.append(result)

    def body(self, extra: Object, *, stream: bool) -> Object:
        system = [{"role": "system", "content": extra["system"]}] if "system" in extra else []
        named = {
            "model": self.ctx.model,
            "reasoning_effort": self.ctx.reasoning_effort,
            "stream_options": {"include_usage": True} if stream else None,
        }
        body = named | extra | {"messages": system + self.items_to_send(), "stream": stream}
        if self.schema is not None:
            described = {"name": "reply", "schema": self.schema}
            body["response_format"] = {"type": "json_schema", "json_schema": described}
        return body | {"system": None}

    def begin(self) -> None:
        super().begin()
        self._thinking = self.transcript.add_text("", is_thought=True).pieces
        self._text = self.transcript.add_text("").pieces
        self._reasoning: dict[str, list[str]] = {}
        self._details: list[Object] = []
        self._calls: list[_Call] = []
        self._by_index: dict[int, _Call] = {}
        self._reason = ""
        self._has_refused = False

    def event(self, data: Object) -> None:
        self._read(data, "delta")

    def whole(self, data: Object) -> None:
        self._read(data, "message")
        has_message = any(field(choice, "message", dict) for choice in objects(data, "choices"))
        if not has_message and self._reason not in _LIMITS:
            raise malformed("it has no choice with a message")
        # A whole JSON body cannot have been cut, and simple servers give no reason.
        self._reason = self._reason or "stop"

    def _read(self, data: Object, key: str) -> None:
        self.model = data.get("model") or self.model
        if data.get("usage"):  # a running total where a server sends several
            self.usage = openai_usage(data["usage"], "prompt", "completion")
        for choice in objects(data, "choices")[:1]:
            delta = field(self.without_error(choice), key, dict)
            self._read_reasoning(delta, is_whole=key == "message")
            refusal = field(delta, "refusal", str)
            self._has_refused |= bool(refusal)
            self._text += [_content(delta), refusal]
            for piece in objects(delta, "tool_calls"):
                self._add_to_call(piece, is_whole=key == "message")
            # Gemini adds the name of its filter, after a colon.
            if reason := field(choice, "finish_reason", str).partition(":")[0]:
                if reason not in _FINISHED + _LIMITS:
                    raise reported(f"finish_reason is {reason!r}")
                self._reason = self._reason if self._reason in _LIMITS else reason

    def _read_reasoning(self, delta: Object, *, is_whole: bool) -> None:
        sent = {name: field(delta, name, str) for name in _REASONING_FIELDS}
        self._thinking.append(sent["reasoning_content"] or sent["reasoning"])
        for name in _REASONING_FIELDS:
            if delta.get(name) is not None:
                self._reasoning.setdefault(name, []).append(sent[name])
        for detail in objects(delta, "reasoning_details"):
            if is_whole or not self._details or not _continues(self._details[-1], detail):
                self._details.append(detail)
            else:
                last = self._details[-1]
                text = joined([field(last, "text", str), field(detail, "text", str)])
                last |= {key: value for key, value in detail.items() if value} | {"text": text}

    def _add_to_call(self, piece: Object, *, is_whole: bool) -> None:
        index, call_id = field(piece, "index", int), field(piece, "id", str)
        call = None if is_whole else self._by_index.get(index)
        # Some servers give every call the index 0.
        if call is None or call_id not in ("", call.id):
            call = self._by_index[index] = _Call(call_id or f"call_{uuid.uuid4().hex}")
            self._calls.append(call)
        function = field(piece, "function", dict)
        call.name = call.name or field(function, "name", str)
        if function.get("arguments") is not None:
            call.arguments.append(as_text(function["arguments"]))
        if "extra_content" in piece:  # a signature, which the server wants back
            call.extra["extra_content"] = piece["extra_content"]

    def end(self) -> str | None:
        if not self._reason:
            raise cut("the stream ended with no finish_reason")
        reply: Object = {"role": "assistant", "content": joined(self._text)}
        # Some servers refuse a tool's result without the reasoning that led to the call. Others
        # refuse a field that they do not know, so it goes back only under the name that it came in.
        reply |= {name: joined(pieces) for name, pieces in self._reasoning.items()}
        if self._details:
            reply["reasoning_details"] = self._details
        for call in self._calls:
            if not call.name:
                raise malformed("a tool call has no name")
            arguments = joined(call.arguments) or "{}"
            function = {"name": call.name, "arguments": arguments}
            sent = {"id": call.id, "type": "function", "function": function, **call.extra}
            reply.setdefault("tool_calls", []).append(sent)
            event = ne.ToolCall(call.id, call.name, json_or_text(arguments))
            self.history.open_calls[call.id] = event
            self.transcript.add(event)
        self.history.items.append(reply)
        if self._reason in _LIMITS:
            return f"the reply ended with finish_reason {self._reason!r}"
        return "the model refused" if self._has_refused else None

    def usages(self) -> list[ne.Usage]:
        return [attrs.evolve(self.usage, requests=1)]


def _continues(last: Object, piece: Object) -> bool:
    """OpenRouter streams a block of reasoning in pieces, and then signs the block as a whole."""
    is_text = last.get("type") == piece.get("type") == "reasoning.text"
    return is_text and last.get("index") == piece.get("index") and not last.get("signature")


def _content(message: Object) -> str:
    if isinstance(message.get("content"), list):
        return "".join(field(part, "text", str) for part in objects(message, "content"))
    return field(message, "content", str)


def _part(file: Attachment) -> Object:
    if file.text is not None:
        return {"type": "text", "text": file.text}
    if file.is_image:
        return {"type": "image_url", "image_url": {"url": file.url}}
    return {"type": "file", "file": {"filename": file.name, "file_data": file.url}}
