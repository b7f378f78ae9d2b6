"""A stand-in for an agent. It holds no request or reply in memory, so the peak is the gateway's."""

import contextlib
import os
from pathlib import Path
from urllib.parse import urlsplit

import attrs
import trio

import niceeval_core as ne
from niceeval_core.extend import Capabilities, ModelAccess
from niceeval_gateway import Gateway

TRIAL, SIZE = os.environ["TRIAL"], int(os.environ["SIZE"])
OPENING = b'{"model": "m", "tools": [{"name": "t"}], "messages": [{"role": "user", "content": "'
CLOSING = b'"}]}'
WORDS = b"word " * 10_000


async def begin(access, body_bytes=1000, head_bytes=0):
    """Send a request, and give its connection."""
    head = (
        f"POST /v1/chat/completions HTTP/1.1\r\nHost: model\r\nAuthorization: {access.key}\r\n"
        f"Connection: close\r\nContent-Length: {body_bytes}\r\nPadding: x"
    )
    stream = await trio.open_tcp_stream("127.0.0.1", urlsplit(access.url).port)
    await stream.send_all(head.ljust(head_bytes - 4, "x").encode() + b"\r\n\r\n" + OPENING)
    for left in range(body_bytes - len(OPENING + CLOSING), 0, -len(WORDS)):
        await stream.send_all(WORDS[:left])
    await stream.send_all(CLOSING)
    return stream


async def finish(stream, start=b""):
    """Read a reply to its end, and give its status."""
    async with stream:
        async for chunk in stream:
            start = start or chunk
    return int(start.split()[1])


async def at_once(access, count, body_bytes):
    """The provider ends no reply until the file `go` exists. None stands for one that waited."""
    begun = []
    for _ in range(count):
        stream, start = await begin(access, body_bytes), b""
        with trio.move_on_after(20):
            start = await stream.receive_some()
        begun.append((stream, start))
    Path("go").touch()
    statuses = [await finish(*each) for each in begun]
    return statuses if all(start for _stream, start in begun) else [None]


async def statuses_of(access):
    match TRIAL:
        case "request":
            return [await finish(await begin(access, body_bytes=SIZE))]
        case "headers":
            return [await finish(await begin(access, head_bytes=SIZE))]
        case "under-way":
            return await at_once(access, 8, SIZE // 8)
        case "connections":
            return await at_once(access, SIZE, 10_000)
    return [await finish(await begin(access)) for _ in range(SIZE if TRIAL == "requests" else 1)]


@attrs.frozen
class Asker:
    access: ModelAccess
    name = "asker"
    capabilities = Capabilities()

    def identity(self):
        return {}

    def model_access(self, model):
        return self.access

    def with_model_access(self, access):
        return Asker(access)

    @contextlib.asynccontextmanager
    async def open(self, sandbox, ctx):
        async def send(prompt, ctx):
            others = set(await statuses_of(self.access)) - {200}
            return f"got {others.pop() or 'no answer at first'}" if others else "all answered"

        yield send


access = ModelAccess(url=Path("url").read_text(), key="dummy-key")
experiment = ne.Experiment(agent=Asker(access), model="m", plugins=[Gateway()], timeout=1800)
