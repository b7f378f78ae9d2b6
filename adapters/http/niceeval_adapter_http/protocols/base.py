"""What the protocols share: a session's history, open calls, approvals, and a turn's end."""

import abc
import copy
import json
from collections.abc import Sequence
from typing import Any, ClassVar

import attrs

import niceeval_core as ne
from niceeval_adapter_http.attachments import Attachment
from niceeval_adapter_http.failures import reported
from niceeval_adapter_http.fields import Object, as_text, json_or_text, parse
from niceeval_adapter_http.protocols.transcript import Transcript

_CHOICES = ("allow", "deny")
# These are for the agent, so they must not depend on the locale.
_NOT_RUN = "This call was not run."
_ASK_FOR_JSON = "\n\nReply with only a JSON value that fits this JSON Schema:\n"


@attrs.define
class History:
    """`items` are in the protocol's own form, and the server has seen the first `known`.

    `open_calls` have no result yet, by call id. `approvals` are calls by their request's id.
    A server `ignores_schemas` once it has answered one with something other than JSON.
    """

    items: list[Object] = attrs.field(factory=list)
    known: int = 0
    response_id: str = ""
    open_calls: dict[str, ne.ToolCall] = attrs.field(factory=dict)
    approvals: dict[str, ne.ToolCall] = attrs.field(factory=dict)
    ignores_schemas: bool = False


class Dialogue(abc.ABC):
    """One turn. It alters a copy of the history, so a turn that fails can be sent again.

    For each request: `body`, `begin`, then `feed` for each event or `whole` once, `end`, and in
    any case `flush`. What shows that the response is no success raises `HttpError`.
    """

    path: ClassVar[str] = ""
    own_keys: ClassVar[tuple[str, ...]]
    reports_tools: ClassVar[bool]
    has_schemas: ClassVar[bool]

    def __init__(
        self, ctx: ne.AgentContext, *, resends_history: bool = True, hides_requests: bool = False
    ) -> None:
        self.ctx = ctx
        self.history: History = copy.deepcopy(ctx.session.state.get("history") or History())
        self.resends_history = resends_history
        self.hides_requests = hides_requests
        self.transcript = Transcript()
        self.message = ""
        self.is_over = False
        self.usage = ne.Usage()
        self.model: Any = None
        self.schema: Any = None
        self._rejections: list[ne.ToolResult] = []

    def ask(self, prompt: str, files: Sequence[Attachment]) -> None:
        """A new prompt refuses open approvals and closes open calls, as servers require."""
        for request_id, call in self.history.approvals.items():
            answer = self.ctx.responses.get(request_id, "deny")
            word = answer.strip().lower()
            reason = {} if word in _CHOICES else {"reason": answer}
            self.add_decision(request_id, call, word == "allow", reason)
            if word != "allow":
                self._rejections.append(ne.ToolResult(call.id, reason.get("reason"), "rejected"))
        self.history.approvals.clear()
        for call in list(self.history.open_calls.values()):
            self.give(call, _NOT_RUN, has_failed=True)
        schema = self.ctx.schema
        # OpenAI's APIs take only an object at the root.
        if isinstance(schema, dict) and schema.get("type") == "object":
            self.schema = schema
        if schema is not None and (self.schema is None or self.history.ignores_schemas):
            prompt += _ASK_FOR_JSON + json.dumps(schema)
        if not self.ctx.responses:
            self.add_prompt(prompt, files)

    def give(self, call: ne.ToolCall, output: Any, *, has_failed: bool) -> None:
        del self.history.open_calls[call.id]
        self.add_result(call, output, has_failed)

    def tells_of_failure(self, call: ne.ToolCall, output: Any) -> bool:
        """Whether what a function returned says that the call failed, as an exit code can."""
        return False

    def items_to_send(self) -> list[Object]:
        return self.history.items[0 if self.resends_history else self.history.known :]

    def begin(self) -> None:
        # Only now that the server has taken the request: after an event, a 429 is not retried.
        while self._rejections:
            self.ctx.emit(self._rejections.pop(0))
        self.is_over, self.usage, self.transcript = False, ne.Usage(), Transcript()

    def feed(self, data: str) -> None:
        if data.strip() == "[DONE]":
            self.is_over = True
        else:
            self.event(self.without_error(parse(data)))

    def without_error(self, data: Object) -> Object:
        is_an_error = "error" in (data.get("type"), data.get("object"))
        if is_an_error or data.get("error") not in (None, False, ""):
            raise reported(as_text(data.get("error") or data.get("errorText") or data))
        return data

    def request_approval(self, request_id: str, call: ne.ToolCall) -> None:
        self.history.approvals[request_id] = call
        name = call.common_name or call.name
        prompt = f"Allow {name} with {as_text(call.input)}?"
        self.transcript.add(ne.InputRequested(request_id, prompt, _CHOICES, name))

    def flush(self) -> None:
        """Report the response's events and usage, also if it was cut or cancelled."""
        for event in self.transcript.events():
            self.ctx.emit(event)
        self.message = self.transcript.answer() or self.message
        model = self.model if isinstance(self.model, str) and not self.ctx.model else None
        for usage in self.usages():
            # A price may go by the size of one request, which a sum must not pass for.
            is_known = not self.hides_requests and usage.total_tokens is not None
            requests = usage.requests if is_known else None
            self.ctx.add_usage(attrs.evolve(usage, model=model or None, requests=requests))

    def keep(self, stop: str | None) -> ne.Turn:
        if "</think>" in self.message or self.message.lstrip().startswith("<think>"):
            self.ctx.diagnostic(
                "reasoning-in-reply",
                "the server leaves the model's reasoning in the reply, so checks of the message "
                "see it too; turn on the server's reasoning parser",
            )
        if not stop and self._has_ignored_the_schema():
            # Or the agent would fail for missing a schema that its model was never shown.
            self.history.ignores_schemas = True
            self.ctx.diagnostic(
                "schema-ignored",
                "the server did not hold the reply to the schema, so later prompts of the session "
                "spell it out; set native_schema=False to do that from the first",
            )
        self.ctx.session.state["history"] = self.history
        return ne.Turn(self.message, status="stopped" if stop else "completed", error=stop)

    def _has_ignored_the_schema(self) -> bool:
        is_final = not (self.history.open_calls or self.history.approvals)
        is_object = isinstance(json_or_text(self.message), dict)
        return self.schema is not None and is_final and not is_object

    @abc.abstractmethod
    def add_prompt(self, prompt: str, files: Sequence[Attachment]) -> None: ...

    @abc.abstractmethod
    def add_result(self, call: ne.ToolCall, output: Any, has_failed: bool) -> None: ...

    def add_decision(
        self, request_id: str, call: ne.ToolCall, is_approved: bool, reason: Object
    ) -> None:
        raise NotImplementedError("only a protocol that requests approvals is given decisions")

    @abc.abstractmethod
    def body(self, extra: Object, *, stream: bool) -> Object: ...

    @abc.abstractmethod
    def event(self, data: Object) -> None: ...

    @abc.abstractmethod
    def whole(self, data: Object) -> None: ...

    @abc.abstractmethod
    def end(self) -> str | None:
        """The body has ended. Returns the limit that the agent stopped at, if any."""

    @abc.abstractmethod
    def usages(self) -> list[ne.Usage]:
        """What the response used. Each that shows no sign of being a sum has `requests=1`."""
