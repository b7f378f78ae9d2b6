"""A streaming client of Anthropic's Messages API, over plain HTTP."""

import json
import socket
from urllib.parse import urlsplit

_FINAL_CODES = {"1261": "context_exceeded", "1308": "rate_limited", "3008": "rate_limited"}


class ModelError(Exception):
    def __init__(self, message, status=None):
        super().__init__(message)
        self.status = status
        # Z.ai starts a message with its own code, as in "[1308][...]".
        self.code = message[1:5] if message[:1] == "[" and message[1:5].isdigit() else None
        self.reason = _FINAL_CODES.get(self.code, "unknown")
        is_passing = status is None or status == 429 or status >= 500
        self.retryable = is_passing and self.code not in _FINAL_CODES


def stream(url, key, body, on_abort):
    """Yield the events of one reply. `on_abort` is given a function that breaks it off."""
    parts = urlsplit(url)
    if parts.scheme != "http":
        raise ModelError(f"the stand-in only talks to a scripted model, not to {url}", 400)
    data = json.dumps(body | {"stream": True, "max_tokens": 8192}).encode()
    head = (
        f"POST {parts.path.rstrip('/').removesuffix('/v1')}/v1/messages HTTP/1.1\r\n"
        f"host: {parts.netloc}\r\nx-api-key: {key}\r\nconnection: close\r\n"
        f"content-type: application/json\r\ncontent-length: {len(data)}\r\n\r\n"
    )
    try:
        with socket.socket() as connection, connection.makefile("rb") as reader:
            connection.connect((parts.hostname, parts.port or 80))
            on_abort(lambda: connection.shutdown(socket.SHUT_RDWR))
            connection.sendall(head.encode() + data)
            yield from _events(reader)
    except (OSError, ValueError, IndexError) as error:
        raise ModelError(f"Connection error: {error}") from error


def _events(reader):
    status = int(reader.readline().split()[1])
    while reader.readline().strip():
        pass
    if status != 200:
        raise ModelError(json.loads(reader.read())["error"]["message"], status)
    for event in _in_chunks(reader):
        if event["type"] == "error":
            raise ModelError(event["error"]["message"], 529)
        if event["type"] == "message_stop":
            return
        yield event
    raise ModelError("The stream ended early")


def _in_chunks(reader):
    unread = b""
    while size := int(reader.readline(), 16):
        *events, unread = (unread + reader.read(size + 2)[:size]).split(b"\n\n")
        yield from (json.loads(event.partition(b"data:")[2]) for event in events)
