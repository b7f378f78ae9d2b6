"""A forwarded port whose failure costs only spans, since tracing may change no result."""

import contextlib
from collections.abc import AsyncIterator, Callable

import trio

import niceeval_core as ne
from niceeval_core.extend import invocation_nursery


@contextlib.asynccontextmanager
async def forwarding_aside(
    sandbox: ne.Sandbox, host_port: int, lost: Callable[[Exception], None]
) -> AsyncIterator[int]:
    """Like `sandbox.forward`, but if the relay dies, `lost` is told and the block goes on."""
    is_left, has_ended = trio.Event(), trio.Event()

    async def hold(task_status: trio.TaskStatus[int]) -> None:
        has_started = False
        try:
            async with sandbox.forward(host_port) as port:
                has_started = True
                task_status.started(port)
                await is_left.wait()
        except Exception as error:
            # Once started, an exception that left this task would end the whole run.
            if not has_started:
                raise
            lost(error)
        finally:
            has_ended.set()

    async with invocation_nursery() as nursery:
        port = await nursery.start(hold)
        try:
            yield port
        finally:
            is_left.set()
            await has_ended.wait()
