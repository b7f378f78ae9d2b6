"""Reading the bytes of a model's reply as they pass, for what `apis.Reply` makes of them."""

import json
from collections.abc import Mapping
from typing import Any

import trio

from niceeval_core.extend import json_fields
from niceeval_gateway import apis
from niceeval_gateway.requests import Fault, ModelRequest

_LARGEST_STREAM_BYTES = 256 * 2**20
_LARGEST_VALUE_BYTES = 64 * 2**20
_LONGEST_EXCERPT = 200
# A byte-order mark, and the white space with which some services keep a connection open.
_BEFORE_THE_REPLY = b"\xef\xbb\xbf \t\r\n"


class ReplyTooLargeError(Exception):
    """A reply is past a limit. It cannot be counted, so the rest of it is not passed on."""


class ReplyReader:
    """Reads a reply in any pieces: server-sent events, or one JSON value.

    Its first character tells which, since not every service names the content type.
    """

    def __init__(self, request: ModelRequest) -> None:
        self._request, self._reply = request, request.reply
        self._start = b""
        self._bytes_read = 0
        self._is_after_return = False
        self._unread = bytearray()  # the unfinished line, or all of a reply that is no stream
        self._data = bytearray()  # of the unfinished event

    @property
    def _is_stream(self) -> bool:
        return not self._start.startswith((b"{", b"["))

    def feed(self, chunk: bytes) -> None:
        """Raises `ReplyTooLargeError`."""
        self._request.heard_at = trio.current_time()
        self._bytes_read += len(chunk)
        if self._bytes_read > _LARGEST_STREAM_BYTES:
            raise ReplyTooLargeError("the model's reply is over the gateway's limit of 256 MiB")
        if not self._start:
            chunk = chunk.lstrip(_BEFORE_THE_REPLY)
        self._start += chunk[: _LONGEST_EXCERPT - len(self._start)]
        if self._is_stream:
            self._read_lines(chunk)
        else:
            self._keep(chunk)

    def end(self) -> None:
        if self._is_stream:
            # The last event may lack the end of its line, and the empty line after it.
            self._read_lines(b"\r\r")
            has_fields = self._start.startswith((b"data:", b"event:", b"id:", b"retry:", b":"))
            is_foreign = bool(self._start) and not has_fields
        else:
            objects = self._read_json(bytes(self._unread))
            if self._reply.usage or any(map(apis.is_whole_reply, objects)):
                self._reply.close()
            is_foreign = bool(objects)
        if not self._reply.has_ended:
            start = " ".join(self._start.decode(errors="replace").split())
            foreign = f"the provider's answer is not a model's finished reply: {start}"
            message = foreign if is_foreign else "the model's reply was cut off"
            self._request.fail(Fault(message=message))

    def _keep(self, piece: bytes) -> None:
        self._unread += piece
        if len(self._unread) + len(self._data) > _LARGEST_VALUE_BYTES:
            what = "an event of the model's reply" if self._is_stream else "the model's reply"
            raise ReplyTooLargeError(f"{what} is over the gateway's limit of 64 MiB")

    def _read_lines(self, chunk: bytes) -> None:
        # A CR ends its line at once, and the LF that may belong to it can be in the next chunk.
        rest = chunk.removeprefix(b"\n") if self._is_after_return else chunk
        self._is_after_return = chunk.endswith(b"\r")
        for piece in rest.splitlines(keepends=True):
            self._keep(piece.rstrip(b"\r\n"))
            if piece.endswith((b"\r", b"\n")):
                line = bytes(self._unread)
                self._unread.clear()
                self._read_line(line)

    def _read_line(self, line: bytes) -> None:
        if line.startswith(b"data:"):
            self._data += line.removeprefix(b"data:") + b"\n"
        elif line.startswith(b"{"):  # an error, which some services send bare amid their events
            self._read_json(line)
        elif line:
            # Other fields hold no JSON, so this may be data that has lost its start.
            self._reply.has_lost_event |= b"}" in line and not line.startswith(b":")
        elif self._data:
            data = bytes(self._data).strip()
            self._data.clear()
            if data == b"[DONE]":
                self._reply.close()
            else:
                self._read_json(data)

    def _read_json(self, data: bytes) -> list[Mapping[str, Any]]:
        objects = objects_in(data)
        # Some services send a plain word, such as `ping`, to keep the connection open.
        self._reply.has_lost_event |= not objects and (b"{" in data or b"}" in data)
        for each in objects:
            if self._request.api is not None:
                self._reply.read(self._request.api, each)
        if (error := self._reply.error) is not None and self._request.fault is None:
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
