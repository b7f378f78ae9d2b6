"""Letting other invocations know that this one is alive."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import trio

from niceeval_core.record.coordination import owners
from niceeval_core.record.database import RecordError
from niceeval_core.record.writer import Writer


@asynccontextmanager
async def open_ownership(writer: Writer, invocation_id: str) -> AsyncIterator[None]:
    """Holds a nursery, so an error in the body comes out in an exception group."""
    await writer.run(owners.register, invocation_id)
    try:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(_beat_for_ever, writer, invocation_id)
            yield
            nursery.cancel_scope.cancel()
    finally:
        with suppress(RecordError):  # what stays behind is dead once this process ends
            await writer.run(owners.remove, invocation_id)


async def _beat_for_ever(writer: Writer, invocation_id: str) -> None:
    while True:
        await trio.sleep(owners.BEAT_SECONDS)
        with suppress(RecordError):  # the next attempt that cannot be stored reports it
            await writer.run(owners.register, invocation_id)
