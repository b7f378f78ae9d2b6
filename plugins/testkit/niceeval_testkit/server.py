"""HTTP, on threads, so that it serves blocking, asyncio and trio clients alike."""

import contextlib
import json
import re
import socket
import socketserver
import sys
import threading
from collections.abc import Callable, Mapping
from http.server import BaseHTTPRequestHandler
from typing import Any, TypeAlias
from urllib.parse import unquote

from niceeval_testkit.apis import gemini
from niceeval_testkit.apis.wire import Rendered, error_body
from niceeval_testkit.steps import Cut, HttpError

Answer: TypeAlias = HttpError | tuple[Rendered, Cut | None]
Respond: TypeAlias = Callable[[str, Mapping[str, str], Mapping[str, Any]], Answer]

_ROUTES = {
    "/messages": "anthropic",
    "/invoke": "anthropic",
    "/responses": "responses",
    "/chat/completions": "chat",
    ":generateContent": "gemini",
    ":streamGenerateContent": "gemini",
}
_GEMINI_PATH = re.compile(r"/models/([^:?]+):(\w+)")
_LARGEST_BODY = 64 * 2**20


class Server(socketserver.ThreadingTCPServer):
    """Serves on a bound socket from the moment it is made."""

    daemon_threads = True
    request_queue_size = 1024

    def __init__(self, bound: socket.socket, respond: Respond) -> None:
        socketserver.BaseServer.__init__(self, bound.getsockname(), _Handler)
        self.socket = bound
        self.respond = respond
        self._clients: set[socket.socket] = set()
        self.server_activate()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def stop(self) -> None:
        self.shutdown()
        self.server_close()
        for client in self._clients.copy():
            with contextlib.suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)

    def process_request(self, request: Any, client_address: Any) -> None:
        self._clients.add(request)
        super().process_request(request, client_address)

    def close_request(self, request: Any) -> None:
        self._clients.discard(request)
        super().close_request(request)

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Server

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def do_GET(self) -> None:
        self._refuse(HttpError(404, f"POST to a path that ends with {', '.join(_ROUTES)}"))

    do_HEAD = do_GET

    def do_POST(self) -> None:
        try:
            raw = self._read_body()
            body = json.loads(raw)
            if not isinstance(body, dict):
                raise ValueError("it is not a JSON object")
        except (ValueError, RecursionError) as error:
            self.close_connection = True
            self._refuse(HttpError(400, f"the request's body cannot be read: {error}"))
            return
        path, _, query = self.path.partition("?")
        if on_bedrock := re.search(r"/model/(.+)/invoke$", path):
            body["model"] = unquote(on_bedrock[1])
        if on_gemini := _GEMINI_PATH.search(path):
            body["model"] = unquote(on_gemini[1])
            body["stream"] = on_gemini[2] == "streamGenerateContent"
        if path.endswith("/count_tokens"):
            self._send_json(200, {"input_tokens": len(raw) // 4})
        elif path.endswith(":countTokens"):
            self._send_json(200, {"totalTokens": len(raw) // 4})
        elif on_gemini and body["stream"] and "alt=sse" not in query.split("&"):
            self._refuse(HttpError(400, "the scripted model streams only with alt=sse"))
        elif api := next((api for end, api in _ROUTES.items() if path.endswith(end)), None):
            headers = {name.lower(): value for name, value in self.headers.items()}
            self._answer(self.server.respond(api, headers, body), bool(body.get("stream")))
        else:
            self.do_GET()

    def _read_body(self) -> bytes:
        if self.headers.get("transfer-encoding", "").lower() != "chunked":
            return self._read(int(self.headers.get("content-length", 0)), _LARGEST_BODY)
        body = bytearray()
        while size := int(self.rfile.readline(1024).partition(b";")[0], 16):
            body += self._read(size, _LARGEST_BODY - len(body))
            self.rfile.read(2)
        self.rfile.readline(1024)
        return bytes(body)

    def _read(self, size: int, room: int) -> bytes:
        if not 0 <= size <= room:
            raise ValueError(f"the limit is {_LARGEST_BODY >> 20} MiB")
        return self.rfile.read(size)

    def _answer(self, answer: Answer, streaming: bool) -> None:
        if isinstance(answer, HttpError):
            self._refuse(answer)
            return
        rendered, cut = answer
        if streaming:
            self._stream(rendered, cut)
        elif cut is None:
            self._send_json(200, rendered.whole)
        if cut == "hang":
            # This returns when the client leaves, or the server stops.
            self.rfile.read(1)
        if cut:
            self.close_connection = True

    def _stream(self, rendered: Rendered, cut: Cut | None) -> None:
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("transfer-encoding", "chunked")
        if cut:
            self.send_header("connection", "close")
        self.end_headers()
        events = rendered.opening if cut else rendered.events
        for data in [*events, rendered.overloaded] if cut == "error" else events:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        if cut not in ("abort", "hang"):
            self.wfile.write(b"0\r\n\r\n")

    def _refuse(self, error: HttpError) -> None:
        body = gemini.error_body(error) if _GEMINI_PATH.search(self.path) else error_body(error)
        self._send_json(error.status, body, error.retry_after_seconds)

    def _send_json(self, status: int, body: object, retry_after: float | None = None) -> None:
        data = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(data)))
        # So that the judge does not take a scripted count of tokens for a prompt that was cut.
        self.send_header("niceeval-scripted", "true")
        if retry_after is not None:
            self.send_header("retry-after", f"{retry_after:g}")
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data)
