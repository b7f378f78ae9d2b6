"""A small HTTP server on one address. Whatever a client does harms only its own connection."""

import contextlib
import socket
from collections.abc import Awaitable, Callable
from typing import NamedTuple, TypeAlias

import h11
import trio

from niceeval_otel.otlp import MOST_BYTES, Refusal, refused, too_large

_MOST_CONNECTIONS = 256
_PATIENCE_SECONDS = 60
_LINGER_SECONDS = 2


class Request(NamedTuple):
    method: str
    path: str
    media_type: str
    encoding: str
    read: Callable[[], Awaitable[bytes]]


Handler: TypeAlias = Callable[[Request], Awaitable[bytes]]


class Server:
    """A listening socket, and the connections that it takes once `serve` runs.

    `handle` returns a body of the request's own media type, or raises `Refusal`.
    """

    def __init__(self, address: str, port: int, handle: Handler) -> None:
        self._socket = trio.socket.from_stdlib_socket(socket.create_server((address, port)))
        self.port: int = self._socket.getsockname()[1]
        self._handle = handle
        self._scope = trio.CancelScope()

    def close(self) -> None:
        self._scope.cancel()
        self._socket.close()

    async def serve(self) -> None:
        """Answer requests until `close`."""
        places = trio.Semaphore(_MOST_CONNECTIONS)
        with self._scope:
            async with trio.open_nursery() as nursery:
                while True:
                    await places.acquire()
                    try:
                        client, _ = await self._socket.accept()
                    except (OSError, trio.ClosedResourceError):
                        places.release()
                        await trio.sleep(0.1)  # out of descriptors, most likely
                    else:
                        nursery.start_soon(self._converse, client, places)

    async def _converse(self, client: trio.socket.SocketType, places: trio.Semaphore) -> None:
        # An exception that left this task would end the whole run.
        with client, contextlib.suppress(Exception):
            connection = _Connection(trio.SocketStream(client))
            while True:
                with trio.fail_after(_PATIENCE_SECONDS):
                    if not await connection.answer(self._handle):
                        break
        places.release()


class _Connection:
    def __init__(self, stream: trio.SocketStream) -> None:
        self._stream = stream
        self._http = h11.Connection(h11.SERVER)

    async def answer(self, handle: Handler) -> bool:
        """Returns whether another request may follow."""
        media_type = ""
        try:
            head = await self._next()
            if not isinstance(head, h11.Request):
                return False
            headers = {name: value.decode("latin-1").lower() for name, value in head.headers}
            media_type = headers.get(b"content-type", "").partition(";")[0].strip()
            request = Request(
                method=head.method.decode(),
                path=head.target.decode("latin-1").partition("?")[0],
                media_type=media_type,
                encoding=headers.get(b"content-encoding", ""),
                read=lambda: self._body(int(headers.get(b"content-length", 0))),
            )
            await self._respond(200, media_type, await handle(request))
        except Refusal as refusal:
            await self._refuse(refusal.status, media_type, str(refusal))
        except h11.RemoteProtocolError as error:
            await self._refuse(
                error.error_status_hint, media_type, "this is not an HTTP/1.1 request"
            )
        if self._http.our_state is not h11.DONE:
            return False
        self._http.start_next_cycle()
        return True

    async def _next(self) -> object:
        while (event := self._http.next_event()) is h11.NEED_DATA:
            self._http.receive_data(await self._stream.receive_some())
        return event

    async def _body(self, announced: int) -> bytes:
        if announced > MOST_BYTES:
            raise too_large()
        if self._http.they_are_waiting_for_100_continue:
            await self._send(h11.InformationalResponse(status_code=100, headers=[]))
        body = bytearray()
        while isinstance(event := await self._next(), h11.Data):
            body += event.data
            if len(body) > MOST_BYTES:
                raise too_large()
        return bytes(body)

    async def _refuse(self, status: int, media_type: str, reason: str) -> None:
        await self._respond(status, *refused(media_type, reason), ("connection", "close"))
        # Closing with unread data resets the connection, and the client would miss the answer.
        await self._stream.send_eof()
        with trio.move_on_after(_LINGER_SECONDS):
            while await self._stream.receive_some():
                pass

    async def _respond(self, status: int, kind: str, body: bytes, *more: tuple[str, str]) -> None:
        headers = [("content-type", kind), ("content-length", str(len(body))), *more]
        head = h11.Response(status_code=status, headers=headers)
        # In one write: the batch that completes a trace may close the server at the next await.
        await self._send(head, h11.Data(data=body), h11.EndOfMessage())

    async def _send(self, *events: h11.Event) -> None:
        await self._stream.send_all(b"".join(self._http.send(event) or b"" for event in events))
