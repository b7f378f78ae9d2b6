"""The way to a server: which proxy leads there, and which certificates are trusted.

The HTTP adapter, the judge and the gateway each have this file, since none may require another.
"""

import functools
import ipaddress
import os
import ssl
from collections.abc import Iterator, Mapping
from urllib.request import getproxies

import certifi
import httpcore2
import httpx
import socksio

import niceeval_core as ne

_PORTS = {"http": 80, "https": 443}
# The other side hung up during the handshake, as a busy server does.
_HUNG_UP = (ssl.SSLEOFError, ssl.SSLSyscallError, ssl.SSLZeroReturnError)


class Transport(httpx.AsyncBaseTransport):
    """Sends each request directly, or through the proxy that the environment names for it.

    httpx would choose too, but it fails on IPv6 in NO_PROXY and reads a range as one address.
    """

    def __init__(self, limits: httpx.Limits | None = None) -> None:
        self._limits = limits or httpx.Limits()
        self._proxies = getproxies()
        self._routes: dict[str | None, httpx.AsyncHTTPTransport] = {}

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        proxy = proxy_for(request.url, self._proxies)
        if proxy not in self._routes:
            self._routes[proxy] = self._new_route(proxy)
        try:
            return await self._routes[proxy].handle_async_request(request)
        except socksio.ProtocolError as error:  # httpx lets this one through
            raise httpx.ProxyError(f"the proxy does not answer in SOCKS 5: {error}") from error

    def _new_route(self, proxy: str | None) -> httpx.AsyncHTTPTransport:
        trusted = tls_context()
        try:
            # A proxy that is itself reached over TLS has a certificate to check as well.
            for_proxy = trusted if proxy and proxy.startswith("https:") else None
            through = httpx.Proxy(proxy, ssl_context=for_proxy) if proxy else None
        except (ValueError, httpx.InvalidURL):
            # It is not quoted, because it may hold a password.
            raise ne.ConfigError(
                where="",
                cause="the proxy in HTTPS_PROXY, HTTP_PROXY or ALL_PROXY cannot be used",
                fix="give a URL that begins with http://, https://, socks5:// or socks5h://",
            ) from None
        return httpx.AsyncHTTPTransport(verify=trusted, limits=self._limits, proxy=through)

    async def aclose(self) -> None:
        for route in self._routes.values():
            await route.aclose()


def proxy_for(url: httpx.URL, proxies: Mapping[str, str]) -> str | None:
    """`proxies` are by scheme, with "all" for ALL_PROXY and "no" for NO_PROXY."""
    proxy = proxies.get(url.scheme) or proxies.get("all")
    exempt = proxies.get("no", "").lower().replace(",", " ").split()
    if not proxy or _is_loopback(url.host) or any(_covers(entry, url) for entry in exempt):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _is_loopback(host: str) -> bool:
    """A proxy cannot reach this machine's loopback."""
    return host == "localhost" or _is_in(host, "127.0.0.0/8") or _is_in(host, "::1")


def _covers(entry: str, url: httpx.URL) -> bool:
    """Whether an entry of NO_PROXY is the URL's address, a range around it, or its domain."""
    entry = entry.removeprefix(f"{url.scheme}://").removeprefix("all://").rstrip("/")
    # The end of a bare IPv6 address is no port.
    if entry.count(":") == 1 or "]:" in entry:
        entry = entry.removesuffix(f":{url.port or _PORTS.get(url.scheme)}")
    if entry == "*" or _is_in(url.host, entry.replace("[", "").replace("]", "")):
        return True
    return f".{url.host}".endswith("." + entry.lstrip("*."))


def _is_in(host: str, network: str) -> bool:
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(network, strict=False)
    except ValueError:
        return False


def tls_context() -> ssl.SSLContext:
    """Trusts what SSL_CERT_FILE and SSL_CERT_DIR name, or else the usual authorities."""
    return _tls_context(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))


@functools.cache
def _tls_context(file: str | None, folder: str | None) -> ssl.SSLContext:
    if not file and not folder:
        # The system's store, as the vendors' SDKs find it. A slim image has none, hence certifi.
        context = httpcore2.default_ssl_context()
        context.load_verify_locations(certifi.where())
        return context
    try:
        return ssl.create_default_context(cafile=file or None, capath=folder or None)
    except OSError as error:
        raise ne.ConfigError(
            where="",
            cause=f"SSL_CERT_FILE names no readable certificates: {error}",
            fix="point it at a PEM file, or unset it",
        ) from None


def is_tls_failure(error: BaseException) -> bool:
    """Whether TLS could not be agreed on, which trying again does not mend."""
    found = (each for each in _causes(error) if isinstance(each, ssl.SSLError))
    return any(not isinstance(each, _HUNG_UP) for each in found)


def explain(error: BaseException) -> str:
    """Under trio, httpx's errors often have no text, and only one of their causes does."""
    for cause in _causes(error):
        if isinstance(cause, ssl.SSLCertVerificationError):
            return f"{cause}; if a private CA signed it, name that CA's file in SSL_CERT_FILE"
    return next(filter(None, map(str, _causes(error))), type(error).__name__)


def _causes(error: BaseException) -> Iterator[BaseException]:
    seen: list[BaseException] = []
    cause: BaseException | None = error
    while cause is not None and cause not in seen:
        yield cause
        seen.append(cause)
        # httpcore raises its errors again `from None`, which leaves only the context.
        cause = cause.__cause__ or cause.__context__
