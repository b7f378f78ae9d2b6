"""Serving the site over HTTP."""

import errno
import ipaddress
import os
import socket
import socketserver
import sys
import threading
import uuid
import webbrowser
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any
from urllib.parse import urlsplit

from niceeval_core import ConfigError
from niceeval_core.extend import translator
from niceeval_viewer.live.current import LiveSite

_ = translator(__name__).gettext

_USUAL_PORT = 4173
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}


class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, site: LiveSite, host: str, port: int | None) -> None:
        self.site, self._host = site, host.strip("[]").lower()
        self.id = uuid.uuid4().hex
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            try:
                super().__init__((self._host, _USUAL_PORT if port is None else port), _Handler)
            except OSError as error:
                if port is not None or error.errno != errno.EADDRINUSE:
                    raise
                super().__init__((self._host, 0), _Handler)
        except (OSError, TypeError) as error:
            raise _cannot_listen(host, port, error) from None
        self._address = ipaddress.ip_address(self.socket.getsockname()[0])
        self.is_private = self._address.is_loopback

    @property
    def url(self) -> str:
        host = "localhost" if self._address.is_unspecified else self._host
        return f"http://{f'[{host}]' if ':' in host else host}:{self.server_address[1]}/"

    def answers_to(self, header: str) -> bool:
        """Another site could point its own name at this address, and so read the results."""
        try:
            name = urlsplit(f"//{header}").hostname
            if name in ("localhost", self._host):
                return True
            if not self.is_private and name == socket.gethostname().lower():
                return True
            return ipaddress.ip_address(name or "").is_loopback or not self.is_private
        except ValueError:
            return False

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


def _cannot_listen(host: str, port: int | None, error: Exception) -> ConfigError:
    if isinstance(error, OSError) and error.errno == errno.EADDRINUSE:
        return ConfigError(
            where=f"--port {port}",
            cause=_("another program is listening on this port"),
            fix=_("name another port, or leave `--port` out to get a free one"),
            code="port-in-use",
        )
    return ConfigError(
        where=f"{host}:{port or _USUAL_PORT}",
        cause=_("cannot listen there: {why}").format(why=error),
        fix=_("give `--host` an address of this machine, and `--port` a number above 1023"),
        code="cannot-listen",
    )


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 60

    def do_GET(self) -> None:
        path = self.path.partition("?")[0].removeprefix("/") or "index.html"
        if self.server.answers_to(self.headers.get("Host", "")):
            # Browsers send this header when the reader reloads, and not when they follow a link.
            status, body = self.server.site.read(path, is_reload="Cache-Control" in self.headers)
            suffix = os.path.splitext(path)[1] if status == HTTPStatus.OK else ".html"
        else:
            refusal = _("This host name is not served. `niceeval view --host NAME` allows one.")
            status, body, suffix = HTTPStatus.FORBIDDEN, refusal.encode(), ".txt"
        self.send_response(status)
        for name, value in {
            "Content-Type": f"{_TYPES.get(suffix, 'text/plain')}; charset=utf-8",
            "Content-Length": str(len(body)),
            "Content-Security-Policy": _POLICY,
            "Cross-Origin-Resource-Policy": "same-origin",
            "X-Content-Type-Options": "nosniff",
            "Cache-Control": "no-store",
            # Pages are the same bytes in an export; this tells them that asking again is of use.
            # Revisions of two servers cannot be compared, so it also tells them of a restart.
            "Niceeval-Live": self.server.id,
        }.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def do_HEAD(self) -> None:
        self.do_GET()

    def log_message(self, format: str, *args: Any) -> None:
        pass


def open_browser(url: str) -> threading.Thread:
    """On a thread, since some launchers return only when the browser closes."""
    thread = threading.Thread(target=webbrowser.open, args=[url], daemon=True)
    thread.start()
    return thread
