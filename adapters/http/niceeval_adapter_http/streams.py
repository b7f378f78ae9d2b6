"""Reading the body of a response, whole or as events, up to a limit on its size."""

import codecs
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import TypeVar

import httpx
import trio
from httpx_sse import EventSource

from niceeval_adapter_http.failures import HttpError, malformed, reported

LARGEST_BYTES = 64 * 2**20
_DRAIN_SECONDS = 1
_Item = TypeVar("_Item")


async def read_whole(response: httpx.Response) -> httpx.Response:
    """A copy with its body read."""
    body = bytearray()
    async with _closing(response.aiter_bytes()) as chunks:
        async for chunk in chunks:
            body += chunk
            if len(body) > LARGEST_BYTES:
                raise malformed("its body is over the limit of 64 MiB")
    headers = response.headers.copy()
    headers.pop("content-encoding", None)  # it is decoded already
    return httpx.Response(
        response.status_code, headers=headers, content=bytes(body), request=response.request
    )


async def read_events(response: httpx.Response, take: Callable[[str], Awaitable[bool]]) -> None:
    """Give each event's data to `take`, which says whether the reply is whole by now."""
    body = _EventStream(response)
    standard = httpx.Response(200, headers={"content-type": "text/event-stream"}, stream=body)
    # Reading on to the end lets the connection be reused, but a server may hold it open.
    with trio.CancelScope() as draining:
        async with _closing(EventSource(standard).aiter_sse()) as events:
            async for event in events:
                if body.has_error or event.event.strip() == "error":
                    raise reported(event.data)
                if event.data and await take(event.data) and not body.is_over:
                    body.is_over, draining.relative_deadline = True, _DRAIN_SECONDS


class _EventStream(httpx.AsyncByteStream):
    """A response's body as standard server-sent events, which are all that httpx-sse reads.

    That library has no limit on size, so events are measured here. `has_error` says that a line
    had the field `error`. Once the reply `is_over`, a broken connection is only the body's end.
    """

    def __init__(self, response: httpx.Response) -> None:
        self.has_error = False
        self.is_over = False
        self._event_bytes = 0
        self._response = response

    async def __aiter__(self) -> AsyncIterator[bytes]:
        line, is_after_return = bytearray(), False
        try:
            async with _closing(self._response.aiter_bytes()) as chunks:
                async for chunk in chunks:
                    # A CR ends its line at once, where httpx-sse would wait for the next byte.
                    rest = chunk.removeprefix(b"\n") if is_after_return else chunk
                    is_after_return = chunk.endswith(b"\r")
                    # As bytes, since text is also split at U+2028 and U+0085.
                    for piece in rest.splitlines(keepends=True):
                        line += piece
                        self._count(piece)
                        if piece.endswith((b"\r", b"\n")):
                            yield self._as_standard(bytes(line)) + b"\n"
                            line.clear()
        except httpx.RequestError:
            if not self.is_over:
                raise
        # An event that lacks its blank line is kept: it may be the result, or part of an error.
        yield self._as_standard(bytes(line)) + b"\n\n"

    def _count(self, piece: bytes) -> None:
        self._event_bytes += len(piece)
        if self._event_bytes > LARGEST_BYTES:
            raise malformed("one event is over the limit of 64 MiB")

    def _as_standard(self, line: bytes) -> bytes:
        """Rewrites the two kinds of line that servers send and the standard drops in silence."""
        line = line.removeprefix(codecs.BOM_UTF8).rstrip(b"\r\n")
        if not line or line.startswith(b"{"):
            self._event_bytes = 0
        # JSON Lines come under any content type, and an error may come so in the midst of events.
        if line.startswith(b"{"):
            return b"\ndata: " + line + b"\n"
        if line.partition(b":")[0] == b"error":
            self.has_error = True
            return b"data" + line.removeprefix(b"error")
        return line


@asynccontextmanager
async def _closing(items: AsyncIterator[_Item]) -> AsyncIterator[AsyncIterator[_Item]]:
    """Like `aclosing`, which would leak the generators that httpx nests inside its own."""
    try:
        yield items
    finally:
        # A cancelled read unwinds them all.
        with trio.CancelScope() as scope, suppress(httpx.RequestError, HttpError):
            scope.cancel()
            async for _ in items:
                pass
