"""An attempt's way out of its sandbox: one port, and one token that opens it."""

import contextlib
import socket
from collections.abc import AsyncIterator
from urllib.parse import urlsplit

import h11
import trio

import niceeval_core as ne
from niceeval_core.extend import invocation_nursery
from niceeval_gateway import tokens
from niceeval_gateway.server import Client, Handler, Refusal

_MOST_CONNECTIONS = 256
_OPEN: dict[tuple[ne.Context, str | None], "Door"] = {}


class Door:
    """Takes the requests of one attempt. `port` is the one to use in the sandbox.

    A request for the door's own address goes to `to_model`, and any other to `to_proxy`.
    """

    def __init__(self) -> None:
        self.token = tokens.new_token()
        self.port = 0
        self.to_model: Handler | None = None
        self.to_proxy: Handler | None = None

    @property
    def origin(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    async def serve(self, listener: trio.socket.SocketType, scope: trio.CancelScope) -> None:
        places = trio.Semaphore(_MOST_CONNECTIONS)
        with scope:
            async with trio.open_nursery() as nursery:
                while True:
                    await places.acquire()
                    try:
                        accepted, _ = await listener.accept()
                    except (OSError, trio.ClosedResourceError):
                        places.release()
                        await trio.sleep(0.1)  # out of descriptors, most likely
                    else:
                        nursery.start_soon(self._converse, accepted, places)

    async def _converse(self, accepted: trio.socket.SocketType, places: trio.Semaphore) -> None:
        # An exception that left this task would end the whole run.
        with accepted, contextlib.suppress(Exception):
            await Client(trio.SocketStream(accepted)).serve(self._handle)
        places.release()

    async def _handle(self, request: h11.Request, client: Client) -> None:
        target = request.target.decode("latin-1")
        # A client that was given the proxy may ask it for the model too.
        is_ours = target.startswith(("/", f"{self.origin}/"))
        if handle := self.to_model if is_ours else self.to_proxy:
            return await handle(request, client)
        raise Refusal(403, f"it carries nothing to {urlsplit(target).hostname or target}")


@contextlib.asynccontextmanager
async def open_door(sandbox: ne.Sandbox | None, ctx: ne.Context) -> AsyncIterator[Door]:
    """The attempt's door in this sandbox. It lasts as long as the first block that asks for it."""
    key = ctx, sandbox.id if sandbox else None
    if key in _OPEN:
        yield _OPEN[key]
        return
    door, serving = Door(), trio.CancelScope()
    ctx.add_secret(tokens.SHARED_HALF)
    async with contextlib.AsyncExitStack() as stack:
        # Not a nursery of the attempt's, which its time-out would cancel before the clean-up.
        nursery = await stack.enter_async_context(invocation_nursery())
        bound = socket.create_server(("127.0.0.1", 0), backlog=_MOST_CONNECTIONS)
        listener = stack.enter_context(trio.socket.from_stdlib_socket(bound))
        stack.callback(serving.cancel)
        nursery.start_soon(door.serve, listener, serving)
        door.port = listener.getsockname()[1]
        if sandbox is not None:
            door.port = await stack.enter_async_context(sandbox.forward(door.port))
        _OPEN[key] = door
        stack.callback(_OPEN.pop, key)
        yield door
