"""The proxy's connections to allowed hosts: direct, or through the operator's own proxy."""

import base64
import os
import socket
from collections.abc import Sequence
from urllib.request import getproxies

import attrs
import h11
import httpx
import trio
from socksio import SOCKSError, socks5

from niceeval_gateway import network
from niceeval_gateway.access import Access
from niceeval_gateway.hosts import LOCALHOST, LOOPBACK, Address, Target, read_address

_HEAD_START_SECONDS = 0.25
_PROXY_PORTS = {"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080}


class PrivateAddressError(Exception):
    """The host is at an address that is not public, and that the operator has not named."""


@attrs.frozen
class Route:
    """An open connection. With `proxy_headers` it leads to an HTTP proxy, to be asked for `to`."""

    stream: trio.abc.Stream
    to: Target
    proxy_headers: Sequence[tuple[bytes, bytes]] | None = None
    early: bytes = b""
    """What the host has already sent."""


async def resolve(name: str) -> list[Address]:
    found = await trio.socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)
    return [*dict.fromkeys(read_address(str(each[4][0])) for each in found)]


async def open_route(target: Target, access: Access, *, is_tunnel: bool, is_exact: bool) -> Route:
    """Look the host up, once, and connect to an address that was checked.

    Only a name that `is_exact`, and so was not of the agent's choosing, is left for the operator's
    proxy to look up: such a proxy may be all that can, and may refuse bare addresses.

    Raises:
        PrivateAddressError: No address of it may be reached.
        OSError: It could not be reached.
    """
    scheme = "https" if is_tunnel else "http"
    url = httpx.URL(scheme=scheme, host=str(target.host), port=target.port)
    upstream = network.proxy_for(url, getproxies())
    try:
        found = await _addresses_of(target.host)
    except OSError:
        if not (upstream and is_exact):
            raise
        return await _through(upstream, target, is_tunnel)
    if not (checked := [each for each in found if access.may_reach(each, target.port)]):
        raise PrivateAddressError(found[0])
    if upstream and not (checked[0].is_loopback and access.is_named(checked[0], target.port)):
        first = min(checked, key=lambda address: address.version)
        to = target if is_exact and checked == found else Target(first, target.port)
        return await _through(upstream, to, is_tunnel)
    stream, address = await _connect(checked, target.port)
    # A public address may be this machine's own, whose firewall does not expect to hear from it.
    is_own = read_address(stream.socket.getsockname()[0]) == address
    if is_own and not access.is_named(address, target.port):
        stream.socket.close()
        raise PrivateAddressError(address)
    return Route(stream, target)


async def _addresses_of(host: str | Address) -> Sequence[Address]:
    if not isinstance(host, str):
        return [host]
    return LOOPBACK if host == LOCALHOST else await resolve(host)


async def _connect(addresses: Sequence[Address], port: int) -> tuple[trio.SocketStream, Address]:
    """The first to answer, so that a dead IPv6 route does not hold up the rest."""
    opened: list[tuple[trio.SocketStream, Address]] = []
    errors: list[BaseException] = []

    async def try_one(address: Address, has_failed: trio.Event) -> None:
        try:
            opened.append((await trio.open_tcp_stream(str(address), port), address))
            nursery.cancel_scope.cancel()
        except OSError as error:
            errors.append(error.__cause__ or error)
            has_failed.set()

    try:
        async with trio.open_nursery() as nursery:
            for address in addresses:
                nursery.start_soon(try_one, address, has_failed := trio.Event())
                with trio.move_on_after(_HEAD_START_SECONDS):
                    await has_failed.wait()
        if opened:
            return opened.pop(0)
    finally:
        for stream, _address in opened:
            stream.socket.close()
    cause = errors[0].exceptions[0] if isinstance(errors[0], ExceptionGroup) else errors[0]
    number = getattr(cause, "errno", None)
    raise OSError(os.strerror(number) if number else str(cause))


async def _through(upstream: str, to: Target, is_tunnel: bool) -> Route:
    try:
        url = httpx.URL(upstream)
        port = url.port or _PROXY_PORTS[url.scheme]
    except (httpx.InvalidURL, KeyError):
        # It is not quoted, because it may hold a password.
        raise OSError("the proxy in HTTPS_PROXY, HTTP_PROXY or ALL_PROXY cannot be used") from None
    stream: trio.abc.Stream = await trio.open_tcp_stream(url.host, port)
    try:
        if url.scheme.startswith("socks"):
            await _ask_socks(stream, url, to)
            return Route(stream, to)
        if url.scheme == "https":
            trusted = network.tls_context()
            stream = trio.SSLStream(
                stream, trusted, server_hostname=url.host, https_compatible=True
            )
        login = base64.b64encode(f"{url.username}:{url.password}".encode())
        headers = [(b"proxy-authorization", b"Basic " + login)] if url.userinfo else []
        if is_tunnel:
            return Route(stream, to, early=await _ask_for_tunnel(stream, headers, to))
        return Route(stream, to, headers)
    except BaseException as error:
        await trio.aclose_forcefully(stream)
        if isinstance(error, trio.BrokenResourceError | h11.ProtocolError | SOCKSError):
            raise OSError(f"this machine's proxy failed: {network.explain(error)}") from error
        raise


async def _ask_for_tunnel(
    stream: trio.abc.Stream, headers: Sequence[tuple[bytes, bytes]], to: Target
) -> bytes:
    client, authority = h11.Connection(h11.CLIENT), str(to).encode()
    request = h11.Request(
        method="CONNECT", target=authority, headers=[(b"host", authority), *headers]
    )
    await stream.send_all(client.send(request) + client.send(h11.EndOfMessage()))
    while not isinstance(event := client.next_event(), h11.Response):
        if event is h11.NEED_DATA:
            client.receive_data(bytes(await stream.receive_some()))
    if event.status_code >= 300:
        raise OSError(f"this machine's proxy answered {event.status_code}")
    return client.trailing_data[0]


async def _ask_socks(stream: trio.abc.Stream, url: httpx.URL, to: Target) -> None:
    client, methods = socks5.SOCKS5Connection(), socks5.SOCKS5AuthMethod

    async def receive(size: int) -> bytes:
        """No more than that, since the host's first bytes may follow at once."""
        data = b""
        while len(data) < size:
            if not (more := await stream.receive_some(size - len(data))):
                raise OSError("this machine's proxy hung up")
            data += more
        return data

    method = methods.USERNAME_PASSWORD if url.userinfo else methods.NO_AUTH_REQUIRED
    client.send(socks5.SOCKS5AuthMethodsRequest([method]))
    await stream.send_all(client.data_to_send())
    is_accepted = client.receive_data(await receive(2)) == socks5.SOCKS5AuthReply(method)
    if is_accepted and url.userinfo:
        login = url.username.encode(), url.password.encode()
        client.send(socks5.SOCKS5UsernamePasswordRequest(*login))
        await stream.send_all(client.data_to_send())
        answer = client.receive_data(await receive(2))
        is_accepted = answer == socks5.SOCKS5UsernamePasswordReply(success=True)
    if not is_accepted:
        raise OSError("this machine's proxy refused the login")
    address = (str(to.host), to.port)
    client.send(socks5.SOCKS5CommandRequest.from_address(socks5.SOCKS5Command.CONNECT, address))
    await stream.send_all(client.data_to_send())
    _version, code, _reserved, kind, first = await receive(5)
    if code:
        raise OSError(f"this machine's proxy answered with SOCKS error {code}")
    # The rest of its own address, which is IPv4, IPv6 or a name after its length, and the port.
    await receive({1: 3, 4: 15}.get(kind, first) + 2)
