"""A nursery for tasks that must outlive the attempt which starts them."""

import contextlib
from collections.abc import AsyncIterator
from contextvars import ContextVar

import trio

# With its trio run, since a thread inherits the variable and may start a run of its own.
_current: ContextVar[tuple[trio.lowlevel.TrioToken, trio.Nursery]] = ContextVar("nursery")


def invocation_nursery() -> contextlib.AbstractAsyncContextManager[trio.Nursery]:
    """Gives a nursery that lasts as long as the invocation, for a task that attempts share.

    Its tasks are cancelled when the invocation ends, and no sooner. One that raises ends the run.
    Outside a run, as in a test, they are cancelled when this `async with` block ends.
    """
    run, nursery = _current.get((None, None))
    if nursery is not None and run is trio.lowlevel.current_trio_token():
        return contextlib.nullcontext(nursery)
    return _open_nursery()


@contextlib.asynccontextmanager
async def open_invocation_nursery() -> AsyncIterator[None]:
    """The runner's side: within this block, `invocation_nursery` gives one and the same nursery."""
    async with _open_nursery() as nursery:
        token = _current.set((trio.lowlevel.current_trio_token(), nursery))
        try:
            yield
        finally:
            _current.reset(token)


@contextlib.asynccontextmanager
async def _open_nursery() -> AsyncIterator[trio.Nursery]:
    async def hold(task_status: trio.TaskStatus[trio.Nursery]) -> None:
        async with trio.open_nursery() as nursery:
            # A cancelled block may need these tasks while it cleans up.
            nursery.cancel_scope.shield = True
            task_status.started(nursery)
            await trio.sleep_forever()

    try:
        async with trio.open_nursery() as holder:
            with trio.CancelScope(shield=True):
                nursery = await holder.start(hold)
            try:
                yield nursery
            finally:
                nursery.cancel_scope.cancel()
        return
    except BaseExceptionGroup as group:
        # The block's own error comes out as it was raised, not in a group.
        errors = [group.exceptions[0]]
    raise errors.pop()
