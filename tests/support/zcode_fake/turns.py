"""One turn: ask the model, run its calls, and say so in events."""

import contextlib
import json
import threading

from . import context, model, rig, tools
from .calls import Call

_DELTAS = {
    "text_delta": ("text", "text_delta"),
    "thinking_delta": ("thinking", "reasoning_delta"),
    "input_json_delta": ("partial_json", "tool_input_delta"),
}


class Turn:
    def __init__(self, session, prompt, input_id=None, denied=()):
        self.session, self.prompt, self.id = session, prompt, rig.new_id("turn")
        self.denied = {*session.denied, *denied}
        self.echo = {"inputId": input_id} if input_id else {}
        self.aborted = threading.Event()
        self.steps, self.calls, self.response, self.error = [], 0, "", None
        self._break_off = lambda: None

    def emit(self, kind, payload):
        self.session.emit(kind, payload, self.id)

    def abort(self):
        self.aborted.set()
        with contextlib.suppress(OSError):
            self._break_off()

    def on_abort(self, function):
        self._break_off = function
        if self.aborted.is_set():
            self.abort()

    def begin(self, is_notice=False):
        session = self.session
        number = sum(m["info"].get("semantics") is not None for m in session.messages)
        parts = [{"type": "text", "text": self.prompt}]
        kind = "background_notification" if is_notice else "user_prompt"
        name = session.add("user", parts, semantics={"kind": kind})
        session.add("user", [{"type": "text", "text": "<runtime reminder>"}], synthetic=True)
        session.history.append({"role": "user", "content": self.prompt})
        started = {"turnNumber": number, "input": self.prompt, "messageId": name}
        self.emit("turn.started", started | self.echo)

    def run(self):
        try:
            if self.session.levels and not self.session.level and not rig.is_old():
                raise model.ModelError("Reasoning level is required", 400)
            while not self.aborted.is_set() and self._step():
                pass
        except model.ModelError as error:
            self.error = None if self.aborted.is_set() else error
        self.session.save()

    def ending(self):
        """The type and payload of the event that ends the turn."""
        if error := self.error:
            source = {"source": "provider", "reason": error.reason, "retryable": error.retryable}
            source |= {"statusCode": error.status} if error.status else {}
            body = {"type": "unknown_error", "message": str(error), "attribution": source}
            if error.code:
                body["code"] = source["providerErrorCode"] = error.code
            return "turn.failed", {"error": body, "turnPhase": "model", **self.echo}
        usage = self.usage()
        return "turn.completed", {
            "response": self.response,
            "resultType": "cancelled" if self.aborted.is_set() else rig.fault("result", "success"),
            "tokenCount": usage["totalTokens"],
            "toolCallCount": self.calls,
            "duration": 1,
            **({} if rig.fault("no_usage") else {"usage": usage}),
            **self.echo,
        }

    def usage(self):
        return _usage(self.steps)

    def _step(self):
        try:
            name, blocks, tokens = self._ask()
        except model.ModelError as error:
            if self.aborted.is_set() or not error.retryable:
                raise
            name, blocks, tokens = self._ask()
        self.steps.append(tokens)
        self.response = "".join(block.get("text", "") for block in blocks)
        usage = {key: n for key, n in _usage([tokens]).items() if key.endswith("Tokens")}
        if not rig.fault("no_usage"):
            self.emit("session.updated", {"type": "model_request_completed", "usage": usage})
            step = {"content": self.response, "stopReason": "stop", "usage": usage}
            self.emit("session.updated", step)
        parts = [{"type": "step-start"}, *map(self._part, blocks)]
        calls = [part for part in parts if part["type"] == "tool"]
        reason = "tool-calls" if calls else "stop"
        parts.append({"type": "step-finish", "reason": reason, "cost": 0, "tokens": tokens})
        self.session.add("assistant", parts, messageId=name, finish=reason, tokens=tokens)
        self.session.history.append({"role": "assistant", "content": blocks})
        if calls:
            self._report(calls)
        if (word := rig.fault("crash_on")) and word in self.prompt:
            rig.die("noise\n" * 1000 + rig.fault("last_words", "FATAL: heap out of memory"), 134)
        return bool(calls)

    def _report(self, calls):
        failed = sum(call["state"]["status"] == "error" for call in calls)
        counts = {"successCount": len(calls) - failed, "errorCount": failed}
        ids = [call["callId"] for call in calls]
        self.emit("tool.updated", {"kind": "batch", "toolCallIds": ids, **counts})
        said = [call["state"].get("output", call["state"].get("error")) for call in calls]
        results = [
            {"type": "tool_result", "tool_use_id": name, "content": text}
            for name, text in zip(ids, said, strict=True)
        ]
        self.session.history.append({"role": "user", "content": results})

    def _ask(self):
        session, name, blocks, counts = self.session, rig.new_id("msg"), [], {}
        url, key, model_name = session.model
        offered = [{"name": each} for each in tools.NAMES if each not in self.denied]
        body = {"model": model_name, "messages": session.history, "tools": offered}
        body["system"] = context.system_prompt(session.folder)
        body |= {"output_config": {"effort": session.level}} if session.level else {}
        try:
            for event in model.stream(url, key, body, self.on_abort):
                counts |= event.get("message", event).get("usage", {})
                self._take(event, blocks, name)
        except model.ModelError:
            if blocks and not self.aborted.is_set():
                self.emit("streamRecovery.updated", {"assistantMessageId": name})
            raise
        read, write = counts["cache_read_input_tokens"], counts["cache_creation_input_tokens"]
        tokens = {"input": counts["input_tokens"] + read + write, "output": counts["output_tokens"]}
        return name, blocks, tokens | {"reasoning": 0, "cache": {"read": read, "write": write}}

    def _take(self, event, blocks, name):
        def streaming(kind, **more):
            if blocks[-1]["type"] == "tool_use":
                more |= {"toolCallId": blocks[-1]["id"], "toolName": blocks[-1]["name"]}
            elif rig.fault("no_deltas"):
                return
            self.emit("model.streaming", {"kind": kind, "assistantMessageId": name, **more})

        if event["type"] == "content_block_start":
            blocks.append(event["content_block"])
            if blocks[-1]["type"] == "tool_use":
                streaming("tool_input_start")
        elif event["type"] == "content_block_delta" and event["delta"]["type"] in _DELTAS:
            field, kind = _DELTAS[event["delta"]["type"]]
            blocks[-1][field] = blocks[-1].get(field, "") + event["delta"][field]
            streaming(kind, delta=event["delta"][field])
        elif event["type"] == "content_block_stop" and blocks[-1]["type"] == "tool_use":
            blocks[-1]["input"] = json.loads(blocks[-1].pop("partial_json"))
            streaming("tool_input_end")
            streaming("tool_call", input=blocks[-1]["input"])

    def _part(self, block):
        if block["type"] == "text":
            return block
        if block["type"] == "thinking":
            return {"type": "reasoning", "text": block["thinking"]}
        self.calls += 1
        succeeded, text = Call(self, block).run()
        state = {"status": "completed", "output": text}
        state = state if succeeded else {"status": "error", "error": text}
        state["input"] = block["input"]
        return {"type": "tool", "callId": block["id"], "tool": block["name"], "state": state}


def further_turns(session):
    """Run each subagent, and yield the turn that tells `session` of its end. That has begun."""
    while session.subagents and not session.is_closed:
        subagent = session.subagents.pop(0)
        work = session.subagents_turn = Turn(subagent.session, subagent.prompt)
        work.begin()
        work.run()
        work.emit(*work.ending())
        if session.is_closed:
            return
        status = "failed" if work.error else "completed"
        turn = session.turn = Turn(session, f"Notice: {status}", rig.new_id("input"))
        if rig.fault("late_notice"):
            subagent.report(status)
            turn.begin(is_notice=True)
        else:
            turn.begin(is_notice=True)
            subagent.report(status)
        yield turn


def _usage(steps):
    given, made = (sum(step[key] for step in steps) for key in ("input", "output"))
    return {
        "source": "provider",
        "modelRequestCount": len(steps),
        "inputTokens": given,
        "outputTokens": made,
        "totalTokens": given + made,
        "cacheReadTokens": sum(step["cache"]["read"] for step in steps),
        "cacheWriteTokens": sum(step["cache"]["write"] for step in steps),
        "reasoningTokens": 0,
        "webFetchRequests": 0,
        "webSearchRequests": 0,
    }
