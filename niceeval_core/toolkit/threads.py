"""Handing results from other threads to trio."""

import contextlib
from collections import deque
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import trio

T = TypeVar("T")


class Inbox:
    """Runs callbacks on trio's thread, waking it once for a burst and not once for each."""

    def __init__(self) -> None:
        self._token = trio.lowlevel.current_trio_token()
        self._waiting: deque[tuple[Callable[..., object], tuple[Any, ...]]] = deque()
        self._wake_is_sent = False

    def post(self, callback: Callable[..., object], *args: Any) -> None:
        """Safe from any thread. After the run has ended, it does nothing."""
        self._waiting.append((callback, args))
        if not self._wake_is_sent:
            self._wake_is_sent = True
            with contextlib.suppress(trio.RunFinishedError):
                self._token.run_sync_soon(self._drain)

    def _drain(self) -> None:
        self._wake_is_sent = False
        while self._waiting:
            callback, args = self._waiting.popleft()
            callback(*args)


_inbox = trio.lowlevel.RunVar[Inbox]("inbox")


def current_inbox() -> Inbox:
    try:
        return _inbox.get()
    except LookupError:
        _inbox.set(Inbox())
        return _inbox.get()


class Pending(Generic[T]):
    """A result that another thread will give, once."""

    __slots__ = ("_error", "_inbox", "_value", "done")
    _value: T

    def __init__(self) -> None:
        self.done = trio.Event()
        self._inbox = current_inbox()
        self._error: BaseException | None = None

    def succeed(self, value: T) -> None:
        self._value = value
        self._inbox.post(self.done.set)

    def fail(self, error: BaseException) -> None:
        self._error = error
        self._inbox.post(self.done.set)

    def unwrap(self) -> T:
        if self._error is not None:
            raise self._error
        return self._value
