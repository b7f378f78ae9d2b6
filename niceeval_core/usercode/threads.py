"""Handing results from other threads to trio."""

import contextlib
from collections import deque
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import trio

T = TypeVar("T")
_Posted = tuple[Callable[..., object], tuple[Any, ...]]
# Hundreds of attempts whose agents answer at once would move in lockstep, each waiting for all the
# others at every stage. A few at a time, one's successor starts while the rest are still graded.
_MOST_A_TICK = 24


class Inbox:
    """Runs callbacks on trio's thread, waking it once for a burst and not once for each."""

    def __init__(self) -> None:
        self._token = trio.lowlevel.current_trio_token()
        self._waiting: deque[_Posted] = deque()
        self._urgent: deque[_Posted] = deque()
        self._wake_is_sent = False

    def post(self, callback: Callable[..., object], *args: Any) -> None:
        """Safe from any thread. After the run has ended, it does nothing."""
        self._waiting.append((callback, args))
        self._wake()

    def post_urgently(self, callback: Callable[..., object], *args: Any) -> None:
        """It goes before whatever `post` has queued."""
        self._urgent.append((callback, args))
        self._wake()

    def _wake(self) -> None:
        if not self._wake_is_sent:
            self._wake_is_sent = True
            with contextlib.suppress(trio.RunFinishedError):
                self._token.run_sync_soon(self._drain)

    def _drain(self) -> None:
        self._wake_is_sent = False
        while self._urgent:
            callback, args = self._urgent.popleft()
            callback(*args)
        for _count in range(min(len(self._waiting), _MOST_A_TICK)):
            callback, args = self._waiting.popleft()
            callback(*args)
        if self._waiting:
            self._wake()


_inbox = trio.lowlevel.RunVar[Inbox]("inbox")


def current_inbox() -> Inbox:
    try:
        return _inbox.get()
    except LookupError:
        _inbox.set(Inbox())
        return _inbox.get()


class Pending(Generic[T]):
    """A result that another thread will give, once, to one task.

    It parks the task directly: an event and a shield would cost a tenth of a trivial attempt.
    """

    __slots__ = ("_error", "_post", "_value", "_waiter", "is_done")
    _value: T

    def __init__(self, *, urgent: bool = False) -> None:
        self.is_done = False
        self._post = current_inbox().post_urgently if urgent else current_inbox().post
        self._error: BaseException | None = None
        self._waiter: trio.lowlevel.Task | None = None

    def succeed(self, value: T) -> None:
        self._value = value
        self._post(self._wake)

    def fail(self, error: BaseException) -> None:
        self._error = error
        self._post(self._wake)

    async def wait(self, *, cancellable: bool = True) -> None:
        if not self.is_done:
            self._waiter = trio.lowlevel.current_task()
            await trio.lowlevel.wait_task_rescheduled(self._give_up if cancellable else _stay)

    def unwrap(self) -> T:
        if self._error is not None:
            raise self._error
        return self._value

    def _wake(self) -> None:
        self.is_done = True
        if self._waiter is not None:
            trio.lowlevel.reschedule(self._waiter)

    def _give_up(self, _raise_cancel: object) -> trio.lowlevel.Abort:
        self._waiter = None
        return trio.lowlevel.Abort.SUCCEEDED


def _stay(_raise_cancel: object) -> trio.lowlevel.Abort:
    return trio.lowlevel.Abort.FAILED
