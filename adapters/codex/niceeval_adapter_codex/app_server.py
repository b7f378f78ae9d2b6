"""The client's side of `codex app-server`, for one thread. No I/O."""

from collections.abc import Iterator, Mapping
from typing import Any

import niceeval_core as ne
from niceeval_adapter_codex.items import respelt
from niceeval_adapter_codex.parser import Parser
from niceeval_adapter_codex.questions import Asking, read_asking
from niceeval_adapter_codex.skills import are_left_out
from niceeval_core.extend import Event, json_fields as fields

HELLO = {
    "clientInfo": {"name": "niceeval", "version": "1"},
    # Questions are in the experimental part of the protocol.
    "capabilities": {"experimentalApi": True},
}


class Client(Parser):
    """Lasts as long as one process. Whatever is in `outbox` is to be written to it."""

    def __init__(self, resume: str = "", approval_policy: object = "untrusted") -> None:
        super().__init__()
        self._policy = {"approvalPolicy": approval_policy, "sandbox": "danger-full-access"}
        self.thread_id = resume
        self.outbox: list[dict[str, Any]] = []
        self.hook_errors: list[str] = []
        self._prompt: str | None = None
        self._asked: list[Asking] = []

    @property
    def is_waiting(self) -> bool:
        return bool(self._asked)

    def begin(self, prompt: str) -> None:
        is_first = self._prompt is None
        self._prompt, self.turn, self.gap, self.items.reply = prompt, None, None, ""
        if is_first:
            self._call("initialize", HELLO)
        else:
            self._start_turn()

    def answer(self, responses: Mapping[str, str]) -> None:
        self.turn, self.gap, self.items.reply = None, None, ""
        for asking in self._asked:
            result, is_refusal = asking.result(responses)
            self.outbox.append({"id": asking.rpc_id, "result": result})
            if is_refusal:
                self.items.refused.add(asking.call_id)
        self._asked.clear()

    def _call(self, method: str, params: dict[str, Any]) -> None:
        # Only one call is ever open, so its method will do as its id.
        self.outbox.append({"id": method, "method": method, "params": params})

    def _start_turn(self) -> None:
        given = [{"type": "text", "text": self._prompt}]
        self._call("turn/start", {"threadId": self.thread_id, "input": given})

    def _read(self, data: dict[str, Any]) -> Iterator[Event]:
        if "method" not in data:
            self._replied(data)
        elif "id" in data:
            yield from self._ask(data)
        # What subagents do is read from their rollouts.
        elif (params := fields.mapping(data.get("params"))).get("threadId") == self.thread_id:
            yield from self._notified(data["method"], params)

    def _replied(self, data: dict[str, Any]) -> None:
        if "error" in data:
            self._fail(fields.text(fields.mapping(data["error"]).get("message")))
            return
        match data.get("id"):
            case "initialize":
                self.outbox.append({"method": "initialized"})
                options = self._policy | {"config": {"bypass_hook_trust": True}}
                if self.thread_id:
                    self._call("thread/resume", options | {"threadId": self.thread_id})
                else:
                    self._call("thread/start", options)
            case "thread/start" | "thread/resume":
                self.thread_id = fields.text(
                    fields.mapping(fields.mapping(data.get("result")).get("thread")).get("id")
                )
                self._start_turn()

    def _ask(self, data: dict[str, Any]) -> Iterator[Event]:
        if (asking := read_asking(data, self.items.open_calls)) is None:
            error = {"code": -32601, "message": "niceeval cannot answer this request"}
            self.outbox.append({"id": data["id"], "error": error})
            return
        self._asked.append(asking)
        self.turn = self.turn or ne.Turn(self.items.reply, status="waiting")
        yield from asking.requests

    def _notified(self, method: object, params: dict[str, Any]) -> Iterator[Event]:
        match method:
            case "item/started":
                yield from self.items.started(params.get("item"))
            case "item/completed":
                yield from self.items.completed(params.get("item"))
            case "thread/tokenUsage/updated":
                self.totals = respelt(fields.mapping(params.get("tokenUsage")).get("total"))
            case "error":
                yield self._notice(_worded(params.get("error")))
            case "warning" if are_left_out(message := fields.text(params.get("message"))):
                yield ne.ErrorReported(message)
            case "hook/completed":
                run = fields.mapping(params.get("run"))
                if run.get("status") == "failed":
                    said = (
                        fields.text(it.get("text")) for it in fields.mappings(run.get("entries"))
                    )
                    self.hook_errors += said
            case "turn/completed":
                turn = fields.mapping(params.get("turn"))
                if turn.get("status") == "completed" and not turn.get("error"):
                    self.turn = self.turn or ne.Turn(self.items.reply)
                else:
                    self._fail(_worded(turn.get("error")) or f"the turn was {turn.get('status')}")


def _worded(error: object) -> str:
    message, details = (
        fields.text(fields.mapping(error).get(key)) for key in ("message", "additionalDetails")
    )
    return f"{message} ({details})" if details else message
