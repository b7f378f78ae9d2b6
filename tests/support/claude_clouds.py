"""A stand-in for Anthropic's, Bedrock's and Vertex's endpoints, before a scripted model."""

import base64
import http.client
import json
import ssl
import struct
import subprocess
import threading
import zlib
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

MINTED = "ya29.made-up-by-the-stand-in"
_ASKS_THE_MODEL = ("/v1/messages", "invoke-with-response-stream", ":streamRawPredict")


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_args):
        pass

    def do_GET(self):
        self._answer(404, b"{}")

    def do_POST(self):
        body, path = self.rfile.read(int(self.headers["content-length"])), urlsplit(self.path).path
        if path == "/token":
            return self._answer(
                200, json.dumps({"access_token": MINTED, "expires_in": 999}).encode()
            )
        if not path.endswith(_ASKS_THE_MODEL):
            return self.do_GET()
        self.server.asked.append({name.lower(): value for name, value in self.headers.items()})
        if refusal := self.server.refuse(len(self.server.asked)):
            return self._answer(429, b'{"type": "error", "error": {"message": "no"}}', refusal)
        events = self._from_the_model(
            {"model": "claude-sonnet-4-6", **json.loads(body), "stream": True}
        )
        if path.endswith("invoke-with-response-stream"):
            kind = {"content-type": "application/vnd.amazon.eventstream"}
            return self._answer(200, _as_aws_events(events), kind)
        return self._answer(200, events, {"content-type": "text/event-stream"})

    def _from_the_model(self, body):
        model = self.server.model
        connection = http.client.HTTPConnection(urlsplit(model.url).netloc)
        try:
            connection.request(
                "POST", "/v1/messages", json.dumps(body), {"x-api-key": model.api_key}
            )
            return connection.getresponse().read()
        finally:
            connection.close()

    def _answer(self, status, body, headers=None):
        self.send_response(status)
        for name, value in {"content-type": "application/json", **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)


def _as_aws_events(stream):
    headers = b"".join(
        bytes([len(name)]) + name + struct.pack(">BH", 7, len(value)) + value
        for name, value in ((b":event-type", b"chunk"), (b":message-type", b"event"))
    )
    frames = b""
    for line in stream.splitlines():
        if line.startswith(b"data: "):
            payload = json.dumps({"bytes": base64.b64encode(line[6:]).decode()}).encode()
            frame = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
            frame += struct.pack(">I", zlib.crc32(frame)) + headers + payload
            frames += frame + struct.pack(">I", zlib.crc32(frame))
    return frames


def _self_signed(folder):
    make = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out certificate.pem -days 2"
    names = "-subj /CN=stand-in -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*make.split(), *names.split()], cwd=folder, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "certificate.pem", folder / "key.pem")
    return context


@contextmanager
def endpoint(model, refuse=lambda number: None, certificate_in=None):
    """Its `asked` are the headers of each request for the model. `refuse` may give a 429's.

    With `certificate_in`, it speaks TLS, and leaves its self-signed certificate.pem in that folder.
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        if certificate_in:
            server.socket = _self_signed(certificate_in).wrap_socket(
                server.socket, server_side=True
            )
        server.model, server.refuse, server.asked = model, refuse, []
        server.url = f"{'https' if certificate_in else 'http'}://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
