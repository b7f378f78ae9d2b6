"""The AI SDK's UI message stream. The adapter stands where `useChat` would."""

import uuid
from collections.abc import Sequence
from typing import Any

import attrs

import niceeval_core as ne
from niceeval_adapter_http.attachments import Attachment
from niceeval_adapter_http.failures import cut, malformed, reported
from niceeval_adapter_http.fields import Object, as_text, count, field, joined, required, usage
from niceeval_adapter_http.protocols.base import Dialogue
from niceeval_adapter_http.protocols.transcript import Text

_LIMITS = ("length", "content-filter")
_NOT_STARTED = ("input-available", "approval-requested")
_OTHER_PARTS = ("file", "reasoning-file", "custom", "source-url", "source-document")


class AiSdk(Dialogue):
    own_keys = ("id", "messages", "trigger", "messageId")
    reports_tools = True
    has_schemas = False

    def add_prompt(self, prompt: str, files: Sequence[Attachment]) -> None:
        parts = [
            {"type": "file", "mediaType": file.media_type, "filename": file.name, "url": file.url}
            for file in files
        ]
        self._add_message("user", [*parts, {"type": "text", "text": prompt}])

    def add_result(self, call: ne.ToolCall, output: Any, has_failed: bool) -> None:
        failed = {"state": "output-error", "errorText": as_text(output)}
        done = failed if has_failed else {"state": "output-available", "output": output}
        self._reopen(call).update(done)

    def add_decision(
        self, request_id: str, call: ne.ToolCall, is_approved: bool, reason: Object
    ) -> None:
        part = self._reopen(call)
        # The server acts on a decision only in the last message; before a prompt it is past.
        part["state"] = "approval-responded" if self.ctx.responses else "output-denied"
        part["approval"] |= {"approved": is_approved, **reason}

    def _reopen(self, call: ne.ToolCall) -> Object:
        self.history.known = len(self.history.items) - 1
        return self._tool_parts()[call.id]

    def _tool_parts(self) -> dict[str, Object]:
        parts = self.history.items[-1]["parts"]
        return {part["toolCallId"]: part for part in parts if "toolCallId" in part}

    def _add_message(self, role: str, parts: list[Any]) -> None:
        self.history.items.append({"id": uuid.uuid4().hex, "role": role, "parts": parts})

    def body(self, extra: Object, *, stream: bool) -> Object:
        last = self.history.items[-1]
        return {
            "model": self.ctx.model,
            "reasoningEffort": self.ctx.reasoning_effort,
            **extra,
            "id": self.ctx.session.id,
            "messages": self.items_to_send(),
            "trigger": "submit-message",
            "messageId": last["id"] if last["role"] == "assistant" else None,
        }

    def begin(self) -> None:
        super().begin()
        if self.history.items[-1]["role"] == "user":
            self._add_message("assistant", [])
        self._reply = self.history.items[-1]
        self._tools = self._tool_parts()
        self._open_texts: dict[tuple[str, str], tuple[Object, Text]] = {}
        self._texts: list[tuple[Object, Text]] = []
        self._automatic: dict[str, ne.ToolCall] = {}
        self._steps = 0
        self._step_usages: list[ne.Usage] = []
        self._has_unseen_requests = False
        self._mark_step()
        self._reason: str | None = None
        self._in_step = False

    def event(self, data: Object) -> None:
        kind = field(data, "type", str)
        subject, _, stage = kind.partition("-")
        if subject in ("text", "reasoning") and stage in ("start", "delta", "end"):
            self._text(subject, stage, data)
        elif kind in ("tool-input-available", "tool-input-error"):
            self._tool_call(data)
        elif kind == "tool-approval-request":
            self._approval(data)
        elif kind == "tool-approval-response":
            self._servers_decision(data)
        elif kind in ("tool-output-available", "tool-output-error", "tool-output-denied"):
            self._tool_result(data)
        elif kind == "start-step":
            self._start_step()
        elif kind == "finish-step":
            self._in_step = False
        elif kind == "reset-step":
            self._reset_step()
        elif kind in ("start", "finish", "message-metadata"):
            self._about_message(data)
        elif kind == "abort":
            raise cut(f"the server aborted it ({data.get('reason') or 'no reason given'})")
        elif (subject == "data" or kind in _OTHER_PARTS) and not data.get("transient"):
            self._other_part(data)

    def whole(self, data: Object) -> None:
        raise malformed("it is one JSON value, and not a UI message stream")

    def _start_step(self) -> None:
        self._in_step = True
        self._steps += 1
        self.transcript.step += 1
        self._reply["parts"].append({"type": "step-start"})
        self._mark_step()
        if self._reason not in _LIMITS:
            self._reason = None

    def _mark_step(self) -> None:
        self._parts_before_step = len(self._reply["parts"])
        self._entries_before_step = len(self.transcript.entries)

    def _reset_step(self) -> None:
        """The server takes back what the step has sent, and tries the step again."""
        parts, entries = self._reply["parts"], self.transcript.entries
        dropped = parts[self._parts_before_step :]
        del parts[self._parts_before_step :]
        self._has_unseen_requests |= bool(dropped)
        self._open_texts.clear()
        self._tools = self._tool_parts()
        unrun = set()
        for part in dropped:
            if call_id := part.get("toolCallId"):
                self.history.open_calls.pop(call_id, None)
                request_id = part.get("approval", {}).get("id")
                self.history.approvals.pop(request_id, None)
                self._automatic.pop(request_id, None)
                # What a tool did is not undone, so a call that may have run stays in evidence.
                if part["state"] in _NOT_STARTED and not part.get("providerExecuted"):
                    unrun.add(call_id)
        entries[self._entries_before_step :] = [
            entry
            for entry in entries[self._entries_before_step :]
            if isinstance(entry, ne.ToolResult)
            or (isinstance(entry, ne.ToolCall) and entry.id not in unrun)
        ]
        self._mark_step()

    def _about_message(self, data: Object) -> None:
        self._reply["id"] = field(data, "messageId", str) or self._reply["id"]
        if isinstance(metadata := data.get("messageMetadata"), dict):
            self._reply["metadata"] = self._reply.get("metadata", {}) | metadata
            self.model = metadata.get("model") or self.model
            if counts := metadata.get("totalUsage") or metadata.get("usage"):
                self.usage = _usage(counts)
            if counts := metadata.get("stepUsage"):
                self._step_usages.append(_usage(counts))
        if data["type"] == "finish":
            reason = field(data, "finishReason", str) or "stop"
            # "other" is also what the SDK says when its provider's stream ends early.
            if reason not in ("stop", "tool-calls", *_LIMITS):
                raise reported(f"finishReason is {reason!r}")
            self._reason = self._reason if self._reason in _LIMITS else reason

    def _text(self, subject: str, stage: str, data: Object) -> None:
        key = (subject, field(data, "id", str))
        # An id may be used again, also by a server that never ended the part that had it.
        if stage == "start" or key not in self._open_texts:
            part: Object = {"type": subject, "text": "", "state": "done"}
            text = self.transcript.add_text("", is_thought=subject == "reasoning")
            self._reply["parts"].append(part)
            self._texts.append((part, text))
            self._open_texts[key] = (part, text)
        part, text = self._open_texts[key]
        if delta := field(data, "delta", str):
            text.pieces.append(delta)
            text.step = self.transcript.step  # where streams are merged, a part outlives a step
        if data.get("providerMetadata"):
            part["providerMetadata"] = data["providerMetadata"]
        if stage == "end":
            del self._open_texts[key]

    def _tool_call(self, data: Object) -> None:
        call_id = required(data, "toolCallId")
        known = self._tools.get(call_id)
        # A call that has no result yet may be announced again, as when it has been approved.
        if known is None or known["state"].startswith("output-"):
            self._new_call(
                ne.ToolCall(call_id, required(data, "toolName"), data.get("input")), data
            )
        if data["type"] == "tool-input-error":
            self._tool_result(data)

    def _new_call(self, call: ne.ToolCall, data: Object) -> None:
        part: Object = {"type": f"tool-{call.name}"}
        if data.get("dynamic"):
            part = {"type": "dynamic-tool", "toolName": call.name}
        part |= {"toolCallId": call.id, "state": "input-available", "input": call.input}
        part |= _present(data, "providerExecuted", "title", "toolMetadata")
        if data.get("providerMetadata"):
            part["callProviderMetadata"] = data["providerMetadata"]
        self._reply["parts"].append(part)
        self._tools[call.id] = part
        self.history.open_calls[call.id] = call
        self.transcript.add(call)
        self._has_unseen_requests |= bool(data.get("providerExecuted"))

    def _approval(self, data: Object) -> None:
        call = self.history.open_calls.pop(required(data, "toolCallId"), None)
        if call is None:
            raise malformed("an approval is requested for a call that is not open")
        approval = {"id": required(data, "approvalId")}
        approval |= _present(data, "signature", "inputSchemaInput", "isAutomatic")
        if data.get("reason") is not None:
            approval["requestReason"] = data["reason"]
        if data.get("approvalDescriptor") is not None:
            approval["descriptor"] = data["approvalDescriptor"]
        self._tools[call.id] |= {"state": "approval-requested", "approval": approval}
        if data.get("isAutomatic"):
            self._automatic[approval["id"]] = call
        else:
            self.request_approval(approval["id"], call)

    def _servers_decision(self, data: Object) -> None:
        """The server answers its own automatic requests, and may repeat a client's decision."""
        call = self._automatic.pop(required(data, "approvalId"), None)
        if call is None:
            return
        if not isinstance(data.get("approved"), bool):
            raise malformed("an approval's response does not say whether it is approved")
        part = self._tools[call.id]
        part |= {"state": "approval-responded", **_present(data, "providerExecuted")}
        part["approval"] |= _present(data, "approved", "reason")
        if data["approved"]:
            self.history.open_calls[call.id] = call
        else:
            self.transcript.add(ne.ToolResult(call.id, data.get("reason"), "rejected"))

    def _tool_result(self, data: Object) -> None:
        call_id = required(data, "toolCallId")
        if (part := self._tools.get(call_id)) is None:
            raise malformed(f"there is a result for the unknown call {call_id!r}")
        if data.get("preliminary"):
            return
        was_refused = part.get("approval", {}).get("approved") is False
        is_repeated = part["state"].startswith("output-")
        if part["state"] == "approval-requested":
            raise malformed(f"there is a result for the call {call_id!r}, which awaits approval")
        self.history.open_calls.pop(call_id, None)
        if data["type"] == "tool-output-denied":
            part["state"] = "output-denied"
            result = ne.ToolResult(call_id, None, "rejected")
            is_repeated |= was_refused
        elif data["type"] == "tool-output-available":
            part |= {"state": "output-available", "output": data.get("output")}
            result = ne.ToolResult(call_id, data.get("output"))
        else:
            part |= {"state": "output-error", "errorText": field(data, "errorText", str)}
            result = ne.ToolResult(call_id, part["errorText"], "failed")
        if not is_repeated:
            self.transcript.add(result)
        # A route that writes its own chunks may mark no steps.
        if not self._in_step:
            self.transcript.step += 1

    def _other_part(self, data: Object) -> None:
        part = {key: value for key, value in data.items() if key != "toolCallId"}
        if part.get("id") is not None:
            for earlier in self._reply["parts"]:
                if (earlier["type"], earlier.get("id")) == (part["type"], part["id"]):
                    earlier.update(part)
                    return
        self._reply["parts"].append(part)

    def end(self) -> str | None:
        # A route that writes its own chunks need not send "finish", but the SDK adds [DONE].
        is_whole = self._reason or (self.is_over and self._reply["parts"] and not self._open_texts)
        if not is_whole or self._in_step:
            raise cut("the stream ended with no finish chunk")
        if self._automatic:
            raise malformed("an automatic approval was never decided")
        for part, text in self._texts:
            part["text"] = joined(text.pieces)
        if self._reason in _LIMITS:
            return f"the reply ended with finishReason {self._reason!r}"
        return None

    def usages(self) -> list[ne.Usage]:
        """One for each step, if the route tells them and they make up its total."""
        steps, total = self._step_usages, self.usage.total_tokens
        one = None if self._has_unseen_requests else 1
        if steps and total in (None, sum(each.total_tokens or 0 for each in steps)):
            return [attrs.evolve(each, requests=one) for each in steps]
        return [attrs.evolve(self.usage, requests=one if self._steps == 1 else None)]


def _present(data: Object, *names: str) -> Object:
    return {name: data[name] for name in names if data.get(name) is not None}


def _usage(counts: Any) -> ne.Usage:
    read = count(counts, "inputTokenDetails", "cacheReadTokens")
    reasoning = count(counts, "outputTokenDetails", "reasoningTokens")
    return usage(
        count(counts, "inputTokens"),
        count(counts, "outputTokens"),
        read=count(counts, "cachedInputTokens") if read is None else read,
        written=count(counts, "inputTokenDetails", "cacheWriteTokens"),
        reasoning=count(counts, "reasoningTokens") if reasoning is None else reasoning,
        total=count(counts, "totalTokens"),
    )
