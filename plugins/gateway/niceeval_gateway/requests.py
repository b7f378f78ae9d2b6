"""One request to a model, and what came of it."""

import json
import re
import secrets
from collections.abc import Mapping
from typing import Any

import attrs
import trio

import niceeval_core as ne
from niceeval_core.extend import TraceSpan, json_fields
from niceeval_gateway import apis
from niceeval_gateway.server import LARGEST_BODY_BYTES

_LONGEST_ERROR = 1000
_LONGEST_EXCERPT = 200
_TOO_LONG = re.compile(
    r"(?i)(prompt|input) (is )?too long|context[ _](length|window|size|limit)|model token limit"
    r"|maximum (prompt|model) length|(prompt|input) token count.{0,40}exceeds|range of input length"
    r"|input tokens exceed the configured limit|reduce the length of the messages"
)


@attrs.frozen(kw_only=True)
class Fault:
    """How the provider failed a request. `status` is None unless it answered with an error's.

    If it `is_hopeless`, no later request could do better. It `is_in_reply` if the provider said so
    after a good status.
    """

    message: str
    status: int | None = None
    retry_after_seconds: float | None = None
    is_hopeless: bool = False
    is_in_reply: bool = False

    def __str__(self) -> str:
        message = self.message[:_LONGEST_ERROR]
        return f"HTTP {self.status}: {message}" if self.status else message

    @property
    def may_be_objection(self) -> bool:
        """Whether it could be about what the agent asked, as no outage is."""
        return self.is_in_reply or self.status in (400, 413)

    @property
    def is_full_context(self) -> bool:
        """That is a limit which the agent reached, and no fault of the service."""
        return self.may_be_objection and _TOO_LONG.search(self.message) is not None


@attrs.define(kw_only=True, eq=False)
class ModelRequest:
    """A request that is under way until it is `done`. `conversation` is equal for those of one.

    It `was_left` if the agent hung up before the end of the reply, and the provider was last
    `heard_at` that time. With no `api`, it asks for something else, such as the list of models.
    """

    api: apis.Api | None
    model: str | None = None
    offers_tools: bool = False
    conversation: int = 0
    length: int = 0
    started: float = attrs.field(factory=trio.current_time)
    heard_at: float = attrs.field(factory=trio.current_time)
    status: int | None = None
    reply: apis.Reply = attrs.Factory(apis.Reply)
    fault: Fault | None = None
    was_left: bool = False
    usage: ne.Usage | None = None
    seconds: float = 0.0
    done: trio.Event = attrs.Factory(trio.Event)

    @property
    def is_ending(self) -> bool:
        """Whether the agent may be done with it, though its counts may be yet to come."""
        return self.was_left or self.fault is not None or self.reply.has_ended

    @property
    def silent_seconds(self) -> float:
        """How long the provider has kept it waiting, if the reply has neither ended nor failed."""
        if self.reply.has_ended or self.fault:
            return 0.0
        until = self.started + self.seconds if self.done.is_set() else trio.current_time()
        return until - self.heard_at

    def fail(self, fault: Fault) -> None:
        """The first fault counts, and none that the agent was no longer there for."""
        if self.fault is None and not self.was_left:
            self.fault = fault

    def span(self, since: float) -> TraceSpan:
        """As it is stored, under a turn that began at `since`."""
        counts = attrs.asdict(self.usage or ne.Usage())
        attributes = {
            "api": self.api,
            "model": self.model,
            "status": self.status,
            "error": self.fault and str(self.fault),
            **{name: value for name, value in counts.items() if name.endswith("_tokens")},
        }
        return TraceSpan(
            name=f"request to {self.model or 'the model'}",
            id=secrets.token_hex(8),
            start=max(0.0, self.started - since),
            seconds=self.seconds,
            failed=self.fault is not None,
            attributes={name: value for name, value in attributes.items() if value is not None},
        )


class BodyReader:
    """Reads a reply as it passes: server-sent events, or one JSON value.

    Its first character tells which, since not every service names the content type.
    """

    def __init__(self, request: ModelRequest) -> None:
        self._is_stream: bool | None = None
        self._request, self._reply = request, request.reply
        self._unread = bytearray()
        self._data: list[bytes] = []
        self._start = b""

    def feed(self, chunk: bytes) -> None:
        self._request.heard_at = trio.current_time()
        if self._is_stream is None and (start := chunk.lstrip(b"\xef\xbb\xbf \t\r\n")):
            self._is_stream, chunk = not start.startswith((b"{", b"[")), start
        self._start += chunk[: _LONGEST_EXCERPT - len(self._start)]
        if len(self._unread) > LARGEST_BODY_BYTES:
            self._unread.clear()  # It still passes, and counts as a reply without its usage.
        self._unread += chunk
        if self._is_stream and b"\n" in chunk:
            *lines, self._unread = self._unread.split(b"\n")
            for line in lines:
                self._read_line(bytes(line).removesuffix(b"\r"))

    def end(self) -> None:
        if self._is_stream:
            self.feed(b"\n\n")
            is_foreign = not self._start.startswith((b"data:", b"event:", b"id:", b"retry:", b":"))
        else:
            objects = self._read_json(bytes(self._unread))
            if self._reply.usage or any(map(apis.is_whole_reply, objects)):
                self._reply.has_ended = True
            is_foreign = bool(objects)
        if not self._reply.has_ended:
            start = " ".join(self._start.decode(errors="replace").split())
            foreign = f"the provider's answer is not a model's finished reply: {start}"
            message = foreign if is_foreign else "the model's reply was cut off"
            self._request.fail(Fault(message=message))

    def _read_line(self, line: bytes) -> None:
        if line.startswith(b"data:"):
            self._data.append(line.removeprefix(b"data:"))
        elif line.startswith(b"{"):  # an error, which some services send bare amid their events
            self._read_json(line)
        elif not line and self._data:
            data, self._data = b"\n".join(self._data), []
            if data.strip() == b"[DONE]":
                self._reply.has_ended = True
            else:
                self._read_json(data)

    def _read_json(self, data: bytes) -> list[Mapping[str, Any]]:
        objects = objects_in(data)
        for each in objects:
            if self._request.api is not None:
                self._reply.read(self._request.api, each)
        if (error := self._reply.error) is not None:
            message = f"the model's reply ended with an error: {error}"
            self._request.fail(Fault(message=message, is_in_reply=True))
        return objects


def objects_in(data: bytes) -> list[Mapping[str, Any]]:
    """The JSON object that this is, or those of the list that it is. Anything else has none."""
    try:
        value = json.loads(data)
    except (ValueError, RecursionError):
        return []
    return [*json_fields.mappings(value if isinstance(value, list) else [value])]
