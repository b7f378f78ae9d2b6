"""A loopback server that answers as a test tells it to, and a stand-in for an agent's `ctx`."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from niceeval_core.extend import AgentSession
from niceeval_core.usercode.bridge import call_user_code


def sse(*events):
    data = (e if isinstance(e, str) else json.dumps(e, ensure_ascii=False) for e in events)
    return "".join(f"data: {each}\n\n" for each in data).encode()


def answer(body, status=200, headers=None, then=None):
    """Bytes are an event stream and anything else is JSON. `then` is "abort" or "hang"."""
    is_stream = isinstance(body, bytes)
    headers = {"content-type": "text/event-stream" if is_stream else "application/json"} | (
        headers or {}
    )
    body = body if is_stream else json.dumps(body).encode()
    return SimpleNamespace(body=body, status=status, headers=headers, then=then)


def chat_chunk(reason=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}


def chat_says(text, **options):
    return answer(sse(chat_chunk(content=text), chat_chunk("stop"), "[DONE]"), **options)


def ui_text(text):
    return [
        {"type": "text-start", "id": "t"},
        {"type": "text-delta", "id": "t", "delta": text},
        {"type": "text-end", "id": "t"},
    ]


def ui_stream(*chunks, **finish):
    steps = [{"type": "start-step"}, *chunks, {"type": "finish-step"}]
    return sse({"type": "start"}, *steps, {"type": "finish", **finish}, "[DONE]")


def said(text):
    part = {"type": "output_text", "text": text}
    return {"type": "message", "id": "m", "role": "assistant", "content": [part]}


def item_done(item, index=None):
    return {"type": "response.output_item.done", "item": item, "output_index": index}


def response_stream(*items, **fields):
    whole = {"id": "resp_1", "object": "response", "status": "completed", "output": items} | fields
    done = (item_done(item, index) for index, item in enumerate(items))
    return sse(*done, {"type": f"response.{whole['status']}", "response": whole})


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        raw = self.rfile.read(int(self.headers.get("content-length", 0)))
        is_json = "json" in self.headers.get("content-type", "")
        request = SimpleNamespace(
            path=self.path,
            headers=self.headers,
            body=json.loads(raw) if is_json else raw,
            port=self.client_address[1],
        )
        server = self.server
        server.requests.append(request)
        reply = server.answers[min(len(server.requests), len(server.answers)) - 1]
        reply = reply(request) if callable(reply) else reply
        self.send_response(reply.status)
        for name, value in reply.headers.items():
            self.send_header(name, value)
        self.send_header("content-length", len(reply.body) + bool(reply.then))
        self.end_headers()
        self.wfile.write(reply.body)
        if reply.then == "hang":
            server.is_closing.wait()
        self.close_connection = bool(reply.then)

    def log_message(self, *args):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 512


@contextmanager
def serving(*answers, tls=None):
    """Each request gets the next answer, or what a function makes of it. The last one repeats."""
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.answers, server.requests, server.is_closing = answers, [], threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}"
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
            server.url = server.url.replace("http:", "https:")
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield server
        finally:
            server.is_closing.set()
            server.shutdown()


class Ctx:
    model = reasoning_effort = schema = traceparent = gap = None
    files = ()

    def __init__(self, session=None, **given):
        self.session = session or AgentSession()
        self.events, self.usages, self.responses, self.diagnostics = [], [], {}, {}
        self.emit, self.add_usage, self.call = (
            self.events.append,
            self.usages.append,
            call_user_code,
        )
        vars(self).update(given)

    def mark_gap(self, reason):
        self.gap = reason

    def diagnostic(self, code, message):
        self.diagnostics[code] = message


async def turn_from(protocol, given, **settings):
    """One turn against a server that gives this answer, or this stream."""
    # Imported here, since the judge's tests use this module without the adapter.
    from niceeval_adapter_http import HttpAgent

    with serving(answer(given) if isinstance(given, bytes) else given) as server:
        return await take_turn(HttpAgent(server.url, protocol=protocol, **settings))


async def take_turn(agent, prompt="Hi", after=None, **given):
    """The turn's `ctx`, with `turn` or else `error` on it. `after` is the session's last `ctx`."""
    ctx = Ctx(after and after.session, turn=None, error=None, **given)
    async with agent.open(None, ctx) as send:
        try:
            ctx.turn = await send(prompt, ctx)
        except Exception as error:
            ctx.error = error
    return ctx
