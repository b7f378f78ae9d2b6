"""An attempt's time limit, which does not run while the attempt only waits."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import trio


class Stopwatch:
    """A time limit that can be paused. It starts when it is made, and then cancels `scope`."""

    def __init__(self, limit_seconds: float) -> None:
        self.scope = trio.CancelScope(deadline=trio.current_time() + limit_seconds)
        self._limit = limit_seconds
        self._left_when_stopped = limit_seconds
        self._stops = 0

    @property
    def seconds_left(self) -> float:
        return self._left_when_stopped if self._stops else self.scope.deadline - trio.current_time()

    @property
    def seconds_used(self) -> float:
        return self._limit - self.seconds_left

    def stop(self) -> None:
        self._left_when_stopped = self.seconds_left
        self._stops += 1
        self.scope.deadline = math.inf

    @contextmanager
    def paused(self) -> Iterator[None]:
        self.stop()
        try:
            yield
        finally:
            self._stops -= 1
            if not self._stops:
                self.scope.deadline = trio.current_time() + self._left_when_stopped
