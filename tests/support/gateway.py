"""An agent that asks its model whatever a test tells it to, and a way to open it in a gateway."""

import contextlib
import json

import attrs
import httpx
import trio

import niceeval_core as ne
from niceeval_core.extend import AgentSession, Capabilities, ModelAccess, SandboxSpec
from niceeval_gateway import Gateway
from niceeval_gateway.server import Client
from niceeval_testkit.adapter_checks import attempts

KEY = "sk-the-real-key"
MODEL = "priced"
TOOL = {"name": "bash"}
SAID = [{"role": "user", "content": "Hi."}]
# For each API: the path, the body, and the header that holds the key.
REQUESTS = {
    "anthropic": ("/v1/messages", {"messages": SAID, "tools": [TOOL]}, "x-api-key"),
    "responses": ("/v1/responses", {"input": SAID, "tools": [TOOL]}, "authorization"),
    "chat": (
        "/v1/chat/completions",
        {"messages": SAID, "tools": [{"function": TOOL}]},
        "authorization",
    ),
    "gemini": (
        f"/v1beta/models/{MODEL}:generateContent",
        {
            "contents": [{"role": "user", "parts": [{"text": "Hi."}]}],
            "tools": [{"functionDeclarations": [TOOL]}],
        },
        "x-goog-api-key",
    ),
}


@attrs.frozen
class Caller:
    """A stand-in for a CLI. Its turn is `await act(self, ctx)`."""

    access: ModelAccess
    act: object
    name = "caller"
    capabilities = Capabilities()

    def identity(self):
        return {}

    def model_access(self, model):
        return self.access

    def with_model_access(self, access):
        return attrs.evolve(self, access=access)

    @contextlib.asynccontextmanager
    async def open(self, sandbox, ctx):
        async def send(prompt, turn_ctx):
            return await self.act(self, turn_ctx)

        yield send

    def request(self, api="anthropic", stream=True, **changes):
        path, body, header = REQUESTS[api]
        if api != "gemini":
            body = {"model": MODEL, "stream": stream, **body}
        elif stream:
            path = path.replace(":generateContent", ":streamGenerateContent?alt=sse")
        key = f"Bearer {self.access.key}" if header == "authorization" else self.access.key
        content = json.dumps(body | changes)
        return httpx.Request("POST", self.access.url + path, content=content, headers={header: key})

    async def ask(self, *args, **options):
        """The response, or None if it broke off."""
        return await fetch(self.request(*args, **options))


async def fetch(request):
    async with httpx.AsyncClient(trust_env=False, verify=False) as client:
        with contextlib.suppress(httpx.RemoteProtocolError, httpx.ReadError):
            return await client.send(request)


class Context(attempts.Context):
    def estimate_usd(self, usage):
        """Only one model has a price: a dollar for each 1,000 tokens."""
        return (usage.total_tokens or 0) / 1000 if (usage.model or self.model) == MODEL else None


class TurnContext(attempts.TurnContext):
    def __init__(self, outer):
        super().__init__(outer, AgentSession())
        self.spans, self.usages = [], []

    def add_usage(self, usage):
        super().add_usage(usage)
        self.usages.append(usage)

    def add_span(self, span):
        self.spans.append(span)


class Attempt:
    def __init__(self):
        self.ctx = Context(attempts.Log(), MODEL, 0)
        self.turns, self.send = [], None

    async def take(self, prompt="Hi."):
        self.turns.append(ctx := TurnContext(self.ctx))
        return await self.send(prompt, ctx)

    @property
    def usage(self):
        return sum((turn.usage for turn in self.turns), ne.Usage())

    @property
    def warnings(self):
        return dict(each for each in self.ctx.log.entries if type(each) is tuple)


@contextlib.asynccontextmanager
async def opened(url, act, key=KEY, network=None, **settings):
    attempt = Attempt()
    caller = Caller(ModelAccess(url=url, key=key), act)
    agent = Gateway(**settings).niceeval_wrap_agent(caller, SandboxSpec(network=network))
    async with agent.open(None, attempt.ctx) as attempt.send:
        yield attempt


async def one_turn(url, act, **settings):
    async with opened(url, act, **settings) as attempt:
        turn = await attempt.take()
    return turn, attempt


def asking(*args, times=1, **options):
    """The act of an agent that says all is well, whatever its model answers."""

    async def act(caller, ctx):
        for _ in range(times):
            await caller.ask(*args, **options)
        return "All is well."

    return act


@contextlib.asynccontextmanager
async def serving(answer):
    """A provider on loopback. `await answer(head, body, client)` serves each request."""

    async def handle(head, client):
        body = bytearray()
        while piece := await client.next_piece():
            body += piece
        await answer(head, bytes(body), client)

    async def converse(stream):
        with contextlib.suppress(trio.BrokenResourceError):
            await Client(stream).serve(handle)

    async with trio.open_nursery() as nursery:
        (listener,) = await trio.open_tcp_listeners(0, host="127.0.0.1")
        nursery.start_soon(trio.serve_listeners, converse, [listener])
        yield f"http://127.0.0.1:{listener.socket.getsockname()[1]}"
        nursery.cancel_scope.cancel()
