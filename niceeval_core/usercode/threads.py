"""Handing calls and results from other threads to trio."""

import contextlib
from collections import deque
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import trio

T = TypeVar("T")


class CallQueue:
    """Calls that wait to be made on an event loop's thread. Any thread may add one.

    `wake` is the loop's own way in. That costs a system call, so a burst of calls uses it once.
    """

    def __init__(self, wake: Callable[[Callable[[], None]], object]) -> None:
        self._wake = wake
        self._calls: deque[tuple[Callable[..., object], tuple[Any, ...]]] = deque()
        self._is_waking = False

    def call_soon(self, function: Callable[..., object], *args: Any) -> None:
        """Add a call. After a trio run has ended, this does nothing."""
        self._calls.append((function, args))
        if not self._is_waking:
            self._is_waking = True
            with contextlib.suppress(trio.RunFinishedError):
                self._wake(self._make_calls)

    def _make_calls(self) -> None:
        self._is_waking = False
        # Later calls wake the loop again, so a thread that never stops cannot starve it.
        for _count in range(len(self._calls)):
            function, args = self._calls.popleft()
            function(*args)


_trio_calls = trio.lowlevel.RunVar[CallQueue]("trio_calls")


def trio_calls() -> CallQueue:
    """The queue of the current trio run. Get it on trio, and use it from anywhere."""
    try:
        return _trio_calls.get()
    except LookupError:
        _trio_calls.set(CallQueue(trio.lowlevel.current_trio_token().run_sync_soon))
        return _trio_calls.get()


class Future(Generic[T]):
    """A result that another thread sets once. Wait for `done`, then take the `result`."""

    _value: T

    def __init__(self) -> None:
        self.done = trio.Event()
        self.has_ended = False  # true even before trio gets round to setting `done`
        self._trio = trio_calls()
        self._error: BaseException | None = None

    def set_result(self, value: T) -> None:
        self._value, self.has_ended = value, True
        self._trio.call_soon(self.done.set)

    def set_exception(self, error: BaseException) -> None:
        self._error, self.has_ended = error, True
        self._trio.call_soon(self.done.set)

    async def shielded_result(self) -> T:
        """Wait for the result even if cancelled. The caller's next `await` is cancelled instead."""
        try:
            await self.done.wait()
        except trio.Cancelled:
            # Only now, since a cancel scope costs more than most writes to the record do.
            with trio.CancelScope(shield=True):
                await self.done.wait()
        return self.result()

    def result(self) -> T:
        if self._error is not None:
            raise self._error
        return self._value
