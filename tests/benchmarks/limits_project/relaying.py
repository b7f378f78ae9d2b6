"""Open SIZE connections through the real relay. Each sends 4 MiB both ways, unread at first.

The relay runs on this machine, so its clients can be here too.
"""

import os
import uuid

import trio

from niceeval_core.builtin.local import LocalProvider
from niceeval_core.model.sandboxes import SandboxSpec
from niceeval_core.sandbox.forwarding import open_relay

SIZE, PIECE, PIECES = int(os.environ["SIZE"]), bytes(2**16), 64


async def exchange(stream, may_read, received):
    async def write():
        for _ in range(PIECES):
            await stream.send_all(PIECE)
        await stream.send_eof()

    async with stream, trio.open_nursery() as nursery:
        nursery.start_soon(write)
        await may_read.wait()
        received.append(sum([len(chunk) async for chunk in stream]))


async def carry(port, listener):
    may_read, received, waited = trio.Event(), [], 0
    async with trio.open_nursery() as nursery:
        for _ in range(SIZE):
            inside = await trio.open_tcp_stream("127.0.0.1", port)
            nursery.start_soon(exchange, inside, may_read, received)
            with trio.move_on_after(20) as wait:
                nursery.start_soon(exchange, await listener.accept(), may_read, received)
            waited += wait.cancelled_caught
        may_read.set()
        for _ in range(waited):
            nursery.start_soon(exchange, await listener.accept(), may_read, received)
    is_whole = received == [PIECES * len(PIECE)] * 2 * SIZE
    print("whole," if is_whole else "cut,", waited, "waited")


async def main():
    provider, name = LocalProvider(), f"limits-{uuid.uuid4().hex}"
    [listener] = await trio.open_tcp_listeners(0, host="127.0.0.1")
    try:
        sandbox = await provider.create(name, SandboxSpec(), {})
        async with listener, open_relay(sandbox, listener.socket.getsockname()[1]) as port:
            await carry(port, listener)
    finally:
        await provider.destroy(name)


trio.run(main)
