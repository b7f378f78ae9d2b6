"""Waiting, on trio, for what a stand-in does in another thread."""

import trio


async def until(condition):
    with trio.fail_after(30):
        while not condition():
            await trio.sleep(0.01)
