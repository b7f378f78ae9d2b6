"""Clean-up that survives cancellation, is limited in time, and never replaces an outcome."""

import math
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager
from typing import Generic, Self, TypeVar

import trio

from niceeval_core.i18n import _
from niceeval_core.running.context.failures import summary
from niceeval_core.usercode.causes import innermost, is_cancellation
from niceeval_core.usercode.stalls import FairLimit

T = TypeVar("T")
CLEANUP_SECONDS = 30.0
_HURRIED_SECONDS = 1.0


class Cleanups:
    """Runs all the clean-up of one invocation, so that a second Ctrl-C can hurry it."""

    def __init__(self) -> None:
        self._seconds = CLEANUP_SECONDS
        self._can_be_hurried: set[trio.CancelScope] = set()

    def hurry(self) -> None:
        """Cut short all clean-up that is not essential, now and from now on."""
        self._seconds = _HURRIED_SECONDS
        for scope in self._can_be_hurried:
            scope.deadline = min(scope.deadline, trio.current_time() + _HURRIED_SECONDS)

    @contextmanager
    def allow(self, warn: Callable[[str], None], *, essential: bool = False) -> Iterator[None]:
        """Run a block of clean-up. If it fails or takes too long, `warn` is told why."""
        scope = trio.CancelScope()
        self._begin(scope, essential)
        try:
            with FairLimit(scope):
                yield
        except (Exception, SystemExit) as error:
            warn(summary(error))
        finally:
            self._end(scope, warn)

    @asynccontextmanager
    async def guard(
        self,
        manager: AbstractAsyncContextManager[T],
        warn: Callable[[str], None],
        keep: Callable[[BaseException], None],
    ) -> AsyncIterator[T]:
        """Enter someone else's context manager, and treat leaving it as `allow` does.

        `keep` is also given what leaving it raised.
        """
        # One scope from the start: the manager may hold a nursery, and scopes must nest.
        scope = trio.CancelScope()
        raised: BaseException | None = None
        try:
            with FairLimit(scope):
                async with manager as value:
                    try:
                        yield value
                    except BaseException as error:
                        raised = error
                        raise
                    finally:
                        self._begin(scope, essential=False)
        except (Exception, SystemExit) as error:
            # A body that was cancelled may have been so by a failed task of the manager's own.
            if scope.deadline == math.inf or is_cancellation(raised):
                raise
            if raised is None or innermost(error) is not innermost(raised):
                warn(summary(error))
                keep(innermost(error))
        finally:
            self._end(scope, warn)
        if is_cancellation(raised):
            await trio.lowlevel.checkpoint_if_cancelled()
            raise RuntimeError(_("a plugin cancelled the work that it surrounds"))
        if raised is not None:
            raise raised

    def _begin(self, scope: trio.CancelScope, essential: bool) -> None:
        scope.shield = True
        scope.deadline = trio.current_time() + (CLEANUP_SECONDS if essential else self._seconds)
        if not essential:
            self._can_be_hurried.add(scope)

    def _end(self, scope: trio.CancelScope, warn: Callable[[str], None]) -> None:
        self._can_be_hurried.discard(scope)
        if scope.cancelled_caught:
            warn(_("it did not finish in time"))


class Held(Generic[T]):
    """A context manager that outlives the attempt which entered it.

    It is held in a task of its own, since the scopes that it opens must nest in one. Only `close`
    leaves it, even after an interruption, so that its users can leave first.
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
        """Leave it, and return what that raised. The manager must limit the time it takes."""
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
