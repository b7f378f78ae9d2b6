"""One pool of connections, and sending a request through it."""

import json
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import Any

import httpx
import trio

import niceeval_core as ne
from niceeval_adapter_http.failures import cut, refused, unreachable
from niceeval_adapter_http.network import Transport, explain, is_tls_failure
from niceeval_adapter_http.streams import read_whole

_CONNECT_SECONDS = 30
_ERROR_BODY_SECONDS = 10


class Pool:
    """Open while anything holds it. One agent may serve several experiments at once."""

    def __init__(self) -> None:
        self._client: httpx.AsyncClient | None = None
        self._holders = 0

    @asynccontextmanager
    async def hold(self) -> AsyncIterator[httpx.AsyncClient]:
        client = self._client = self._client or _new_client()
        self._holders += 1
        try:
            yield client
        finally:
            self._holders -= 1
            if not self._holders:
                self._client = None
                with trio.move_on_after(5, shield=True):
                    await client.aclose()


def _new_client() -> httpx.AsyncClient:
    # Idle connections go before common servers drop theirs (2 s and up): a request that meets
    # a closing connection cannot be told from one that crashed the server.
    limits = httpx.Limits(max_connections=None, max_keepalive_connections=64, keepalive_expiry=1)
    return httpx.AsyncClient(
        transport=Transport(limits),
        # The attempt's and the turn's time-outs are the only limits on an agent's silence.
        timeout=httpx.Timeout(None, connect=_CONNECT_SECONDS),
        # Cookies belong to a session, never to the pool.
        cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),
    )


def json_request(url: str, body: Any) -> httpx.Request:
    # ASCII, so that a lone surrogate in a prompt can be sent.
    content = json.dumps(body).encode()
    return httpx.Request("POST", url, content=content, headers={"content-type": "application/json"})


@asynccontextmanager
async def exchange(
    client: httpx.AsyncClient,
    request: httpx.Request,
    headers: Mapping[str, str],
    ctx: ne.AgentContext,
    *,
    is_opening: bool,
) -> AsyncIterator[httpx.Response]:
    """Yields a response whose status is a success, with its body still unread."""
    for name, value in headers.items():
        request.headers.setdefault(name, value)
    cookies = ctx.session.state.setdefault("http.cookies", httpx.Cookies())
    cookies.set_cookie_header(request)
    try:
        response = await client.send(request, stream=True)
    except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
        host = request.url.netloc.decode()
        raise unreachable(host, explain(error), is_tls=is_tls_failure(error)) from error
    except httpx.RequestError as error:
        raise cut(explain(error)) from error
    try:
        cookies.extract_cookies(response)
        if not response.is_success:
            body = await _error_body(response)
            raise refused(response.status_code, response.headers, body, is_opening=is_opening)
        yield response
    except httpx.RequestError as error:
        raise cut(explain(error)) from error
    finally:
        with trio.move_on_after(5, shield=True):
            await response.aclose()


async def _error_body(response: httpx.Response) -> str:
    """The status decides, even if the body never ends."""
    with trio.move_on_after(_ERROR_BODY_SECONDS):
        try:
            return (await read_whole(response)).text
        except Exception:
            return ""
    return ""
