"""Passing an agent's requests on to its model's provider, with the real key for the token."""

import contextlib
import hmac
import re
from collections import Counter
from collections.abc import AsyncIterator, Callable
from urllib.parse import unquote, urlsplit

import h11
import httpx
import trio

import niceeval_core as ne
from niceeval_core.extend import ModelAccess, retry_after_seconds
from niceeval_gateway import apis, network
from niceeval_gateway.ledger import LAST_WORDS_SECONDS, Ledger
from niceeval_gateway.replies import ReplyReader, ReplyTooLargeError, objects_in
from niceeval_gateway.requests import Fault, ModelRequest
from niceeval_gateway.server import Client, Header, Refusal, end_to_end
from niceeval_gateway.tokens import SHORTEST_KEY

_CONNECT_SECONDS = 30
_ERROR_BODY_SECONDS = 10
_LARGEST_REQUEST_BYTES = 64 * 2**20
_MOST_BYTES_UNDER_WAY = 256 * 2**20
_LARGEST_ERROR_BYTES = 2**20
_MOST_CHUNKS_WAITING = 256
_BAD_GATEWAY = 502
# With these, a server could take a path for another than the one that was checked.
_MISLEADING = re.compile(r"\.\.|[?#;%\\]")


class Provider:
    """The service behind `access`, for one attempt. Only a request that holds `token` gets there.

    The token is good for replies, token counts and the list of models. The rest of the account,
    such as its files and batches, would be neither counted nor the agent's to see.
    """

    def __init__(self, access: ModelAccess, token: str, ledger: Ledger) -> None:
        self._url, self._key, self._token = httpx.URL(access.url), access.key, token
        self._ledger = ledger
        self._bytes_under_way: Counter[Client] = Counter()
        # Idle connections go before common servers drop theirs: a request that meets a closing
        # connection cannot be told from one that crashed the server.
        transport = network.Transport(httpx.Limits(max_connections=None, keepalive_expiry=1))
        # The attempt's and the turn's time-outs are the only limits on a model's silence.
        timeout = httpx.Timeout(None, connect=_CONNECT_SECONDS)
        self._http = httpx.AsyncClient(transport=transport, timeout=timeout)

    @property
    def path(self) -> str:
        """The path of the base URL, which the agent's own base URL keeps."""
        return urlsplit(str(self._url)).path

    async def aclose(self) -> None:
        with trio.move_on_after(5, shield=True):
            await self._http.aclose()

    async def handle(self, head: h11.Request, client: Client) -> None:
        try:
            await self._handle(head, client)
        except Refusal as refusal:
            if head.method == b"POST":
                self._ledger.refusal = refusal
            raise
        except (h11.RemoteProtocolError, trio.BrokenResourceError):  # the client's doing
            raise
        except Exception as error:
            # The agent sees only a closed connection, and would be graded on what it made of that.
            self._ledger.note_defect(error)
            raise
        finally:
            del self._bytes_under_way[client]

    async def _handle(self, head: h11.Request, client: Client) -> None:
        try:
            method, target = head.method.decode(), urlsplit(head.target.decode("latin-1"))
        except ValueError:
            raise Refusal(400, "the request's target is not a URL") from None
        offered = [target.query.encode("latin-1"), *(value for _name, value in head.headers)]
        if not any(map(self._holds_token, offered)):
            raise Refusal(401, "the request does not hold this attempt's token")
        if any(name == b"upgrade" and it.lower() == b"websocket" for name, it in head.headers):
            raise Refusal(426, "it carries no WebSocket")
        path = unquote(target.path)
        api = apis.api_of(method, path)
        is_inside = path.startswith(unquote(self.path).rstrip("/") + "/")
        if not is_inside or _MISLEADING.search(path) or not (api or apis.is_free(method, path)):
            if method not in ("GET", "HEAD"):
                message = f"the gateway did not carry {method} {path}, which it could not count"
                self._ledger.warn("request-refused", message)
            raise Refusal(404, f"it does not carry {method} {path}")
        try:
            body = await self._read_body(client)
        except Refusal as refusal:
            if api is not None:
                self._ledger.note_unread(api, refusal)
            raise
        request = httpx.Request(
            method,
            self._url_for(target.path, target.query),
            headers=self._headers(head),
            content=body,
        )
        if api is None:
            await self._carry(request, client, ModelRequest(api=None))
        else:
            with self._ledger.recording(api, path, next(iter(objects_in(body)), {})) as record:
                await self._carry(request, client, record)

    async def _read_body(self, client: Client) -> bytes:
        """It is held until its reply has ended, so those of all clients have a limit too."""
        pieces = []
        while piece := await client.next_piece():
            pieces.append(piece)
            self._bytes_under_way[client] += len(piece)
            if self._bytes_under_way[client] > _LARGEST_REQUEST_BYTES:
                raise Refusal(413, "the request is over the limit of 64 MiB")
            if self._bytes_under_way.total() > _MOST_BYTES_UNDER_WAY:
                raise Refusal(503, "the requests under way are over the limit of 256 MiB")
        return b"".join(pieces)

    def _holds_token(self, value: bytes) -> bool:
        token = self._token.encode()
        start = value.find(token[: token.index(b"-")])
        return hmac.compare_digest(value[start : start + len(token)], token)

    def _url_for(self, path: str, query: str) -> httpx.URL:
        parts = filter(None, [query.replace(self._token, self._key), self._url.query.decode()])
        target = "?".join(filter(None, [path, "&".join(parts)]))
        return self._url.copy_with(raw_path=target.encode("latin-1"))

    def _headers(self, head: h11.Request) -> list[Header]:
        token, key = self._token.encode(), self._key.encode()
        given = end_to_end(head.headers.raw_items(), b"host", b"expect", b"accept-encoding")
        # A service that needs no key gets no header for one.
        kept = [(name, it.replace(token, key)) for name, it in given if key or token not in it]
        # The reply is read on its way, and a compressor would hold its events back.
        return [*kept, (b"Accept-Encoding", b"identity")]

    async def _carry(self, request: httpx.Request, client: Client, record: ModelRequest) -> None:
        async def notice_leaving() -> None:
            await client.wait_until_gone()
            record.was_left = True
            # A client may leave just before the counts come. After that it would only cost money.
            nursery.cancel_scope.relative_deadline = LAST_WORDS_SECONDS

        async with trio.open_nursery() as nursery:
            nursery.start_soon(notice_leaving)
            try:
                await self._exchange(request, client, record)
            except (httpx.HTTPError, ne.ConfigError) as error:
                if not record.reply.has_ended:
                    record.fail(self._fault_of(error))
            except ReplyTooLargeError as error:
                record.fail(Fault(message=str(error)))
            nursery.cancel_scope.cancel()
        if record.fault and client.http.our_state is h11.SEND_RESPONSE:
            raise Refusal(_BAD_GATEWAY, record.fault.message)

    async def _exchange(self, request: httpx.Request, client: Client, record: ModelRequest) -> None:
        """All is recorded before it is passed on, since the agent may end its turn at once."""
        async with self._sending(request) as response:
            record.status = response.status_code
            headers = end_to_end(response.headers.raw, b"content-length", b"content-encoding")
            headers = [(name, self._without_key(value)) for name, value in headers]
            head = h11.Response(status_code=response.status_code, headers=headers)
            if not response.is_success:
                body = await self._error_body(response)
                record.fail(_refused(response, body))
                await _tell(client, head, h11.Data(data=body), h11.EndOfMessage())
                return
            await _tell(client, head)
            reader = ReplyReader(record)
            await _pass_on(response.aiter_bytes(), reader.feed, client)
            reader.end()
        await _tell(client, h11.EndOfMessage())

    @contextlib.asynccontextmanager
    async def _sending(self, request: httpx.Request) -> AsyncIterator[httpx.Response]:
        response = await self._http.send(request, stream=True)
        try:
            yield response
        finally:
            with trio.move_on_after(5, shield=True):
                await response.aclose()

    async def _error_body(self, response: httpx.Response) -> bytes:
        """The status decides, even if the body never ends."""
        body = b""
        with trio.move_on_after(_ERROR_BODY_SECONDS), contextlib.suppress(httpx.HTTPError):
            async for chunk in response.aiter_bytes():
                body = (body + chunk)[:_LARGEST_ERROR_BYTES]
        return self._without_key(body)

    def _without_key(self, said: bytes) -> bytes:
        """An error may quote the key, and a redirect repeats the query that holds it."""
        if len(self._key) < SHORTEST_KEY:
            return said
        return said.replace(self._key.encode(), self._token.encode())

    def _fault_of(self, error: Exception) -> Fault:
        if isinstance(error, ne.ConfigError):
            return Fault(message=f"{error.cause}; {error.fix}", is_hopeless=True)
        host, why = self._url.netloc.decode(), network.explain(error)
        if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.ProxyError):
            message = f"failed to connect to {host}: {why}"
            return Fault(message=message, is_hopeless=network.is_tls_failure(error))
        return Fault(message=f"the connection to {host} broke: {why}")


async def _pass_on(
    chunks: AsyncIterator[bytes], read: Callable[[bytes], None], client: Client
) -> None:
    """Chunks that arrive together leave together, so a busy machine falls no further behind."""
    waiting_in, waiting_out = trio.open_memory_channel[bytes](_MOST_CHUNKS_WAITING)

    async def write() -> None:
        async for first in waiting_out:
            count = waiting_out.statistics().current_buffer_used
            rest = [waiting_out.receive_nowait() for _ in range(count)]
            await _tell(client, h11.Data(data=b"".join([first, *rest])))

    broken: Exception | None = None
    async with trio.open_nursery() as nursery:
        nursery.start_soon(write)
        with waiting_in:
            try:
                async for chunk in chunks:
                    read(chunk)
                    try:
                        waiting_in.send_nowait(chunk)
                    except trio.WouldBlock:
                        await waiting_in.send(chunk)
            except (httpx.HTTPError, ReplyTooLargeError) as error:
                broken = error  # What came before it is still passed on.
    if broken is not None:
        raise broken


async def _tell(client: Client, *events: h11.Event) -> None:
    """A client that has gone is noticed elsewhere, and the reply is still to be counted."""
    with contextlib.suppress(trio.BrokenResourceError):
        await client.send(*events)


def _refused(response: httpx.Response, body: bytes) -> Fault:
    said = "".join(map(apis.error_in, objects_in(body))) or body.decode(errors="replace").strip()
    return Fault(
        message=said or response.reason_phrase,
        status=response.status_code,
        retry_after_seconds=retry_after_seconds(response.headers),
    )
