"""Telling the runner that an attempt is only queueing."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar

pause_clock: ContextVar[Callable[[], AbstractContextManager[None]]] = ContextVar(
    "pause_clock", default=nullcontext
)


def untimed() -> AbstractContextManager[None]:
    """Inside this block the attempt's time does not run. Use it on trio, to wait for a turn."""
    return pause_clock.get()()
