"""A proxy between niceeval and the model, which keeps its own account of every reply.

It shares no code with niceeval, so its counts can check niceeval's. It alone has the real key, and
it limits the spending: the length of each reply, and the requests and tokens of the whole session.
"""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import attrs
import httpx

KEY = "dummy-key-of-the-meter"
MOST_REQUESTS = 200
MOST_TOKENS = 500_000
APIS_BY_PATH = {
    "/v1/chat/completions": "chat",
    "/v1/responses": "responses",
    "/v1/messages": "messages",
}
HEADERS_OF_ONE_HOP = ("host", "content-length", "connection", "accept-encoding")


@attrs.define(kw_only=True)
class Reply:
    """What the server answered to one request. `input_tokens` includes the cached ones."""

    status: int = 0
    text: str = ""
    tools_called: list[str] = attrs.Factory(list)
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    says_it_was_cut: bool = False

    def read_chat(self, data):
        for choice in data.get("choices") or []:
            said = choice.get("delta") or choice.get("message") or {}
            self.text += said.get("content") or ""
            names = (call["function"].get("name") for call in said.get("tool_calls") or [])
            self.tools_called += filter(None, names)
            self.says_it_was_cut |= choice.get("finish_reason") == "length"
        if usage := data.get("usage"):
            self.input_tokens = usage["prompt_tokens"]
            self.cached_tokens = (usage.get("prompt_tokens_details") or {}).get("cached_tokens", 0)
            self.output_tokens = usage["total_tokens"] - self.input_tokens

    def read_responses(self, data):
        response = data.get("response", data)
        if not (usage := response.get("usage")):
            return
        for item in response["output"]:
            if item["type"] == "message":
                self.text += "".join(part.get("text", "") for part in item["content"])
            elif item["type"] in ("function_call", "custom_tool_call"):
                self.tools_called.append(item["name"])
        self.says_it_was_cut = response["status"] == "incomplete"
        self.input_tokens, self.output_tokens = usage["input_tokens"], usage["output_tokens"]
        self.cached_tokens = (usage.get("input_tokens_details") or {}).get("cached_tokens", 0)

    def read_messages(self, data):
        message, delta = data.get("message", data), data.get("delta", {})
        for block in [*message.get("content", []), data.get("content_block", {}), delta]:
            self.text += block.get("text", "")
            if block.get("type") == "tool_use":
                self.tools_called.append(block["name"])
        self.says_it_was_cut |= (delta or message).get("stop_reason") == "max_tokens"
        usage = message.get("usage") or {}
        self.output_tokens = usage.get("output_tokens", self.output_tokens)
        if usage.get("input_tokens"):
            self.cached_tokens = usage.get("cache_read_input_tokens") or 0
            written = usage.get("cache_creation_input_tokens") or 0
            self.input_tokens = usage["input_tokens"] + self.cached_tokens + written


class Meter(ThreadingHTTPServer):
    """`replies` has one for each request since `reset`, and `all_replies` for each ever made."""

    def __init__(self, service):
        super().__init__(("127.0.0.1", 0), Handler)
        self.service = service
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.all_replies = []
        self.reset()

    def reset(self):
        self.replies = []
        self.longest_reply_tokens = self.service.longest_reply_tokens

    @property
    def all_tokens(self):
        return sum(reply.input_tokens + reply.output_tokens for reply in self.all_replies)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        meter, service = self.server, self.server.service
        body = self.rfile.read(int(self.headers["content-length"]))
        api = APIS_BY_PATH.get(urlsplit(self.path).path)
        if api is None:
            self.refuse(404, "the meter carries only requests for a model's reply")
            return
        if len(meter.all_replies) >= MOST_REQUESTS or meter.all_tokens >= MOST_TOKENS:
            self.refuse(402, "make live has reached its limit of requests or tokens")
            return
        reply = Reply()
        meter.replies.append(reply)
        meter.all_replies.append(reply)
        url = service.url + self.path.removeprefix("/v1")
        request = with_reply_limit(json.loads(body), api, meter.longest_reply_tokens)
        headers = self.headers_with_key(service.key)
        try:
            with httpx.stream("POST", url, json=request, headers=headers, timeout=1800) as response:
                reply.status = response.status_code
                self.pass_on(response, getattr(reply, f"read_{api}"))
        except httpx.ConnectError as error:
            self.refuse(404, f"the meter could not connect to the endpoint: {error}")
        except httpx.TransportError:
            pass  # This connection ends too, so niceeval sees the reply break off.

    def headers_with_key(self, key):
        """Only the meter's own key becomes the real one, so a wrong one reaches the server."""
        given = {name.lower(): value for name, value in self.headers.items()}
        return {
            name: value.replace(KEY, key or KEY)
            for name, value in given.items()
            if name not in HEADERS_OF_ONE_HOP
        }

    def pass_on(self, response, read):
        self.send_response(response.status_code)
        for name in ("content-type", "retry-after"):
            if name in response.headers:
                self.send_header(name, response.headers[name])
        self.end_headers()
        if not response.is_success:
            # A refusal may quote the key.
            key = self.server.service.key or KEY
            self.write(response.read().replace(key.encode(), KEY.encode()))
        elif "event-stream" in response.headers.get("content-type", ""):
            for line in lines_of(response):
                if line.startswith(b"data:") and line.rstrip().endswith(b"}"):
                    read(json.loads(line.removeprefix(b"data:")))
                self.write(line)
        else:
            read(json.loads(response.read()))
            self.write(response.content)

    def refuse(self, status, message):
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.write(json.dumps({"error": {"message": message}}).encode())

    def write(self, data):
        # A reply that nobody waits for is still paid for, so it is read to its end and counted.
        with suppress(ConnectionError):
            self.wfile.write(data)

    def log_message(self, *args):
        pass


def lines_of(response):
    """Not `iter_lines`, which also ends a line at a separator of Unicode's in the model's text."""
    rest = b""
    for chunk in response.iter_bytes():
        *lines, rest = (rest + chunk).split(b"\n")
        yield from (line + b"\n" for line in lines)
    yield rest


def with_reply_limit(request, api, most_tokens):
    if api == "responses":
        name = "max_output_tokens"
    else:
        name = "max_tokens" if "max_tokens" in request else "max_completion_tokens"
    return request | {name: min(request.get(name) or most_tokens, most_tokens)}


@contextmanager
def running(service):
    with Meter(service) as meter:
        threading.Thread(target=meter.serve_forever, daemon=True).start()
        try:
            yield meter
        finally:
            meter.shutdown()
