"""A context manager that outlives the attempt which entered it."""

from contextlib import AbstractAsyncContextManager
from typing import Generic, Self, TypeVar

import trio

T = TypeVar("T")


class Held(Generic[T]):
    """It is held in a task of its own, since the scopes that it opens must nest in one.

    Only `close` leaves it, even after an interruption, so that its users can leave first.
    """

    value: T

    def __init__(self) -> None:
        self._release = trio.Event()
        self._closed = trio.Event()
        self._failure: Exception | None = None

    @classmethod
    async def enter(cls, nursery: trio.Nursery, manager: AbstractAsyncContextManager[T]) -> Self:
        """Entering is still under the caller's time limit, and raises to the caller."""
        held = cls()
        await nursery.start(held._hold, manager)
        return held

    async def close(self) -> Exception | None:
        """Returns what leaving it raised. The manager must limit the time that this takes."""
        self._release.set()
        with trio.CancelScope(shield=True):
            await self._closed.wait()
        return self._failure

    async def _hold(
        self, manager: AbstractAsyncContextManager[T], task_status: trio.TaskStatus[None]
    ) -> None:
        is_held = False
        try:
            async with manager as self.value:
                # A task that starts when its caller is cancelled is not handed over.
                await trio.lowlevel.checkpoint_if_cancelled()
                is_held = True
                task_status.started()
                with trio.CancelScope(shield=True):
                    await self._release.wait()
        except Exception as error:
            if not is_held:
                raise
            self._failure = error
        finally:
            self._closed.set()
