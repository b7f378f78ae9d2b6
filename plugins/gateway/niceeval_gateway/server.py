"""The server's side of one HTTP/1.1 connection. Whatever a client does harms only that one."""

import contextlib
import json
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeAlias

import h11
import trio

_LARGEST_HEAD_BYTES = 64 * 2**10
_HEAD_TOO_LARGE = 431
_LINGER_SECONDS = 2
_HOP_BY_HOP = {
    *(b"connection", b"keep-alive", b"proxy-authenticate", b"proxy-authorization"),
    *(b"proxy-connection", b"te", b"trailer", b"transfer-encoding", b"upgrade"),
}

Header: TypeAlias = tuple[bytes, bytes]
Handler: TypeAlias = Callable[[h11.Request, "Client"], Awaitable[None]]


class Refusal(Exception):
    """An answer of the gateway's own, in place of the one that was asked for."""

    def __init__(self, status: int, reason: str, headers: Iterable[Header] = ()) -> None:
        super().__init__(reason)
        self.status, self.headers = status, list(headers)


class Client:
    """One connection from the sandbox. `stream` is for a handler that makes a tunnel of it."""

    def __init__(self, stream: trio.SocketStream) -> None:
        self.stream = stream
        self.http = h11.Connection(h11.SERVER, max_incomplete_event_size=_LARGEST_HEAD_BYTES - 1)

    async def serve(self, handle: Handler) -> None:
        """Give each request to `handle`. A response that it leaves unfinished is cut off."""
        try:
            while isinstance(request := await self.next_event(), h11.Request):
                await handle(request, self)
                if (self.http.our_state, self.http.their_state) != (h11.DONE, h11.DONE):
                    return
                self.http.start_next_cycle()
        except Refusal as refusal:
            await self._refuse(refusal)
        except h11.RemoteProtocolError as error:
            status, reason = error.error_status_hint, "this is not an HTTP/1.1 request"
            if status == _HEAD_TOO_LARGE:
                reason = "the request's target and headers are over the limit of 64 KiB"
            await self._refuse(Refusal(status, reason))

    async def next_event(self) -> object:
        if self.http.they_are_waiting_for_100_continue:
            await self.send(h11.InformationalResponse(status_code=100, headers=[]))
        while (event := self.http.next_event()) is h11.NEED_DATA:
            # h11 measures a head only while it is incomplete, so no read may go past the limit.
            room = _LARGEST_HEAD_BYTES - len(self.http.trailing_data[0])
            self.http.receive_data(await self.stream.receive_some(room))
        return event

    async def next_piece(self) -> bytes:
        """The next piece of the request's body, which is empty at its end."""
        event = await self.next_event()
        return bytes(event.data) if isinstance(event, h11.Data) else b""

    async def wait_until_gone(self) -> None:
        """Return when the client hangs up. Call it between a request and the end of its answer."""
        with contextlib.suppress(trio.BrokenResourceError):
            if data := await self.stream.receive_some():
                self.http.receive_data(data)  # its next request, sent early
                await trio.sleep_forever()

    async def send(self, *events: h11.Event) -> None:
        await self.stream.send_all(b"".join(self.http.send(event) or b"" for event in events))

    async def _refuse(self, refusal: Refusal) -> None:
        # Each of the four APIs' clients finds the message in this shape.
        error = {"type": "gateway_error", "message": f"niceeval's gateway: {refusal}"}
        body = json.dumps({"type": "error", "error": error}).encode()
        headers = [
            (b"content-type", b"application/json"),
            (b"content-length", b"%d" % len(body)),
            (b"connection", b"close"),
            *refusal.headers,
        ]
        await self.send(h11.Response(status_code=refusal.status, headers=headers))
        with contextlib.suppress(h11.LocalProtocolError):  # the answer to a HEAD has no body
            await self.send(h11.Data(data=body), h11.EndOfMessage())
        # Closing with unread data resets the connection, and the client would miss the answer.
        await self.stream.send_eof()
        with trio.move_on_after(_LINGER_SECONDS):
            while await self.stream.receive_some():
                pass


def end_to_end(headers: Iterable[Header], *without: bytes) -> list[Header]:
    """The headers that are meant for the far end, less those named in `without`."""
    dropped = _HOP_BY_HOP.union(without)
    return [(name, value) for name, value in headers if name.lower() not in dropped]
