"""Web servers on loopback, and a stand-in for the internet that leads only to them."""

import contextlib
import http.server
import json
import socket
import threading
from ipaddress import ip_address

import pytest

# A loopback address that the tests take for a public one.
OUTSIDE = "127.0.0.2"

# The first lines of an experiment's file, which give its run the stand-in.
STAND_IN = f"""
import runpy
runpy.run_path({__file__!r})["Internet"]().install()
"""
# A shell function that prints each host's HTTP status, or `down`.
FETCH = """fetch() { python3 -c '
import sys, urllib.request
for host in sys.argv[1:]:
    try: print(urllib.request.urlopen("http://" + host).status)
    except OSError as error: print(getattr(error, "code", "down"))' "$@"; }
"""


class Internet:
    """Names under `.test` are at OUTSIDE, or else as in `hosts`. No real name is looked up."""

    def __init__(self):
        self.hosts = {"inward.sites.test": ["127.0.0.1"], "gone.test": []}
        self.public = {OUTSIDE}
        self.lookups = []

    def install(self, setattr=setattr):
        from niceeval_gateway import hosts, outbound

        setattr(outbound, "resolve", self._resolve)
        setattr(hosts, "is_public", lambda address: str(address) in self.public)
        return self

    async def _resolve(self, name):
        self.lookups.append(name)
        if not (found := self.hosts.get(name, [OUTSIDE] if name.endswith(".test") else [])):
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return [ip_address(each) for each in found]


class _Echo(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.server.requests.append((self.path, self.headers))
        body = json.dumps({"path": self.path, "body": self._body().decode()}).encode()
        self.send_response(200)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def _body(self):
        if "Transfer-Encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while chunk := self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2]:
            body += chunk
        return body

    def log_message(self, *args):
        pass


def need_outside():
    try:
        socket.create_server((OUTSIDE, 0)).close()
    except OSError:
        pytest.skip(f"this machine's loopback has no {OUTSIDE}")


@contextlib.contextmanager
def site(address=OUTSIDE):
    """A server that keeps its `requests`, and answers each with its path and body."""
    if address == OUTSIDE:
        need_outside()
    with http.server.ThreadingHTTPServer((address, 0), _Echo) as server:
        server.requests, server.port = [], server.server_address[1]
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
