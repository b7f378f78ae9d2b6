"""The HTTP proxy of one sandbox: tunnels and plain requests, to the allowed hosts alone."""

import base64
import binascii
import contextlib
import re
import socket
import struct
from collections.abc import Iterator

import h11
import trio

from niceeval_gateway.access import Access
from niceeval_gateway.hosts import Entry, Target
from niceeval_gateway.outbound import PrivateAddressError, Route, open_route
from niceeval_gateway.server import Client, Header, Refusal, end_to_end
from niceeval_gateway.traffic import Traffic

CONNECT_SECONDS = 30
# A client that leaves sooner has changed its mind. One that leaves later has given up.
_PATIENCE_SECONDS = 2
_ABSOLUTE_URL = re.compile(r"(?i)http://(?:[^/?#]*@)?([^/?#]*)([^#]*)(?:#.*)?")
# git sends its credentials only once it has been asked for them.
_CHALLENGE = (b"proxy-authenticate", b'Basic realm="niceeval"')


class Proxy:
    """Answers CONNECT and absolute URLs as `access` says, and notes in `traffic` what failed."""

    def __init__(self) -> None:
        self.access = Access()
        self.traffic = Traffic()
        self._waits: list[tuple[Target, float]] = []

    def close(self) -> None:
        """End every connection. A host that is still being waited for has not been reached."""
        for wait in self._waits:
            self._note_if_long(*wait)
        self.access.revoke()

    async def handle(self, request: h11.Request, client: Client) -> None:
        token = self._token_of(request)
        is_tunnel = request.method == b"CONNECT"
        target, authority, path = _read_target(request.target.decode("latin-1"), is_tunnel)
        if not (entries := self.access.listing(token, target)):
            self.traffic.refused(target)
            raise Refusal(403, f"{target} is not an allowed host")
        with self.access.using(token, target) as use:
            route = await self._open(target, entries, is_tunnel)
            try:
                if is_tunnel:
                    await self._tunnel(client, route, target)
                else:
                    await self._ask(client, route, target, _onward(request, route, authority, path))
            finally:
                await trio.aclose_forcefully(route.stream)
        if use.cancelled_caught:
            _reset(client.stream)

    def _token_of(self, request: h11.Request) -> str:
        scheme, _, login = dict(request.headers).get(b"proxy-authorization", b"").partition(b" ")
        with contextlib.suppress(binascii.Error):
            password = base64.b64decode(login).partition(b":")[2]
            if scheme.lower() == b"basic" and (token := self.access.find_token(password)):
                return token
        raise Refusal(407, "the proxy needs the login that is in $HTTPS_PROXY", [_CHALLENGE])

    async def _open(self, target: Target, entries: list[Entry], is_tunnel: bool) -> Route:
        is_exact = not all(each.is_wildcard for each in entries)
        try:
            with self._waiting_for(target), trio.move_on_after(CONNECT_SECONDS):
                return await open_route(target, self.access, is_tunnel=is_tunnel, is_exact=is_exact)
            raise self._unreachable(target, "it did not answer", 504)
        except PrivateAddressError as error:
            # Whoever listed it meant it to be reached. The sandbox is not told where it is.
            if is_exact:
                self.traffic.unreachable(target, f"it is at {error}, which `allow` does not name")
            else:
                self.traffic.refused(target)
            raise Refusal(403, f"{target} is not at a public address") from None
        except OSError as error:
            raise self._unreachable(target, error.strerror or str(error)) from None

    @contextlib.contextmanager
    def _waiting_for(self, target: Target) -> Iterator[None]:
        self._waits.append(wait := (target, trio.current_time()))
        try:
            yield
        except trio.Cancelled:
            self._note_if_long(*wait)
            raise
        finally:
            self._waits.remove(wait)

    def _note_if_long(self, target: Target, since: float) -> None:
        if trio.current_time() - since > _PATIENCE_SECONDS:
            self.traffic.unreachable(target, "it did not answer")

    def _unreachable(self, target: Target, why: str, status: int = 502) -> Refusal:
        self.traffic.unreachable(target, why)
        return Refusal(status, f"{target} could not be reached: {why}")

    async def _tunnel(self, client: Client, route: Route, target: Target) -> None:
        """Each direction ends by itself, and a break in either resets both sides."""

        async def carry_out() -> None:
            data = client.http.trailing_data[0]
            while data := data or await client.stream.receive_some():
                try:
                    await route.stream.send_all(data)
                except trio.BrokenResourceError:
                    return  # A host that has stopped reading may have said why, which is to come.
                data = b""
            if isinstance(route.stream, trio.abc.HalfCloseableStream):
                with contextlib.suppress(trio.BrokenResourceError):
                    await route.stream.send_eof()

        async def carry_in() -> None:
            try:
                data = route.early or await route.stream.receive_some()
            except trio.BrokenResourceError:
                self.traffic.unreachable(target, "it reset the connection")
                raise
            while data:
                await client.stream.send_all(data)
                data = await route.stream.receive_some()
            await client.stream.send_eof()

        while await client.next_piece():
            pass  # The body of a CONNECT means nothing.
        await client.send(h11.Response(status_code=200, headers=[], reason=b"OK"))
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(carry_out)
                nursery.start_soon(carry_in)
        except* trio.BrokenResourceError:
            _reset(client.stream)
            _reset(route.stream)

    async def _ask(
        self, client: Client, route: Route, target: Target, request: h11.Request
    ) -> None:
        """Both bodies are streamed, since a host may answer before it has read all of ours."""
        origin = h11.Connection(h11.CLIENT)

        async def send_request() -> None:
            event: object = request
            with contextlib.suppress(trio.BrokenResourceError, h11.ProtocolError):
                while isinstance(event, h11.Request | h11.Data | h11.EndOfMessage):
                    try:
                        await route.stream.send_all(origin.send(event) or b"")
                    except trio.BrokenResourceError:
                        return  # Its answer, or the lack of one, says why.
                    if isinstance(event, h11.EndOfMessage):
                        await client.wait_until_gone()
                        break
                    event = await client.next_event()
            nursery.cancel_scope.cancel()

        async def receive() -> object:
            while (event := origin.next_event()) is h11.NEED_DATA:
                origin.receive_data(bytes(await route.stream.receive_some()))
            return event

        async def relay_response() -> str | None:
            """Returns what the host did wrong."""
            while True:
                try:
                    event = await receive()
                except (trio.BrokenResourceError, h11.ProtocolError):
                    return "its answer was missing, cut short or not HTTP"
                if isinstance(event, h11.Response):
                    status, headers = event.status_code, _passed_on(event)
                    if route.proxy_headers is not None and status in (407, 502, 503, 504):
                        return f"this machine's proxy answered {status}"
                    event = h11.Response(status_code=status, headers=headers, reason=event.reason)
                    await client.send(event)
                elif isinstance(event, h11.Data):
                    await client.send(event)
                elif isinstance(event, h11.EndOfMessage):
                    await client.send(h11.EndOfMessage())
                    return None

        problem = None
        async with trio.open_nursery() as nursery:
            nursery.start_soon(send_request)
            with contextlib.suppress(trio.BrokenResourceError):
                problem = await relay_response()
            nursery.cancel_scope.cancel()
        if problem:
            refusal = self._unreachable(target, problem)
            if client.http.our_state is h11.SEND_RESPONSE:
                raise refusal
            _reset(client.stream)


def _read_target(written: str, is_tunnel: bool) -> tuple[Target, str, str]:
    """Also its `Host`, and its path."""
    url = None if is_tunnel else _ABSOLUTE_URL.fullmatch(written)
    if not (is_tunnel or url):
        raise Refusal(400, "the proxy takes http:// URLs, and CONNECT for anything else")
    try:
        target = Target.parse(url[1], 80) if url else Target.parse(written)
    except ValueError as error:
        raise Refusal(400, f"the host cannot be used: {error}") from None
    path = url[2] if url else ""
    host = target.url_host if target.port == 80 else str(target)
    return target, host, path if path.startswith("/") else f"/{path}"


def _onward(request: h11.Request, route: Route, authority: str, path: str) -> h11.Request:
    """Its `Host` is the one that was checked, or one server's other sites could be asked for."""
    headers = [
        (b"Host", authority.encode()),
        *_passed_on(request, b"host", b"expect"),
        *(route.proxy_headers or ()),
        (b"Connection", b"close"),
    ]
    if _is_chunked(request):
        headers.append((b"Transfer-Encoding", b"chunked"))
    target = path if route.proxy_headers is None else f"http://{route.to}{path}"
    return h11.Request(method=request.method, target=target.encode("latin-1"), headers=headers)


def _passed_on(message: h11.Request | h11.Response, *without: bytes) -> list[Header]:
    named = b",".join(value for name, value in message.headers if name == b"connection")
    own = {each.strip() for each in named.lower().split(b",")} - {b"content-length"}
    if _is_chunked(message):  # With both, two readers could disagree on where it ends.
        own.add(b"content-length")
    return end_to_end(message.headers.raw_items(), *own, *without)


def _is_chunked(message: h11.Request | h11.Response) -> bool:
    return any(name == b"transfer-encoding" for name, _value in message.headers)


def _reset(stream: trio.abc.Stream) -> None:
    """Have its closing tell the other side that what it got is not whole."""
    if isinstance(stream, trio.SocketStream):
        with contextlib.suppress(OSError):
            stream.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
