"""A stand-in for ChatGPT's backend, over TLS on loopback."""

import json
import ssl
import subprocess
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support.codex import ACCOUNT, Recorder


def make_certificates(folder):
    """An authority `ca.pem`, and `server.pem` with its key, which it signed for 127.0.0.1."""
    new = "openssl req -x509 -newkey rsa:2048 -nodes -days 2"
    script = f"""{new} -subj /CN=authority -keyout ca.key -out ca.pem
        {new} -subj /CN=server -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key \\
            -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"""
    subprocess.run(["sh", "-ec", script], cwd=folder, check=True, capture_output=True)
    return folder


class Backend(ThreadingHTTPServer):
    """Passes model requests on to `model`, unless `refusal(path, body)` gives (status, error).

    `seen` has the path and the headers of every request.
    """

    def __init__(self, certificates):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.model, self.seen = None, []
        self.refusal = lambda path, body: None
        self.authority = str(certificates / "ca.pem")
        self.origin = f"https://127.0.0.1:{self.server_port}"
        self.url = f"{self.origin}/backend-api/codex"
        # Whatever else Codex may call ends here too.
        self.env = {
            "SSL_CERT_FILE": self.authority,
            "CODEX_REFRESH_TOKEN_URL_OVERRIDE": f"{self.origin}/oauth/token",
            "CODEX_REVOKE_TOKEN_URL_OVERRIDE": f"{self.origin}/oauth/revoke",
            "HTTPS_PROXY": self.origin,
            "NO_PROXY": "127.0.0.1",
        }
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificates / "server.pem", certificates / "server.key")
        self.socket = context.wrap_socket(
            self.socket, server_side=True, do_handshake_on_connect=False
        )
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Clients hang up when they are killed, or do not trust us."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *args):
        pass

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.seen.append((self.path, {k.lower(): v for k, v in self.headers.items()}))
        if self.headers.get("upgrade"):
            self._send(426, {})  # Codex then does without WebSockets.
        elif refused := self.server.refusal(self.path, body):
            self._send(refused[0], {"error": refused[1]})
        elif self.path.endswith("/accounts/check"):
            routing = ("workspace_backend_origin", "account_routing_override")
            account = {"id": ACCOUNT, **dict.fromkeys(routing, "NO_CONSTRAINT")}
            self._send(200, {"accounts": [account]})
        elif self.path.endswith("/responses"):
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with opener.open(f"{self.server.model.url}/responses", body) as answer:
                self._send(200, answer.read(), "text/event-stream")
        else:
            self._send(404, {})

    do_POST = do_CONNECT = do_GET

    def _send(self, status, content, kind="application/json"):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        self.send_header("content-type", kind)
        self.send_header("content-length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)


@pytest.fixture
def ctx():
    return Recorder()


@pytest.fixture(autouse=True)
def no_real_key(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    return make_certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture
def backend(certificates):
    with Backend(certificates) as server:
        yield server
