"""Slow work that many attempts need and one of them does, such as building an image."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Hashable
from typing import Any, TypeVar

import trio

T = TypeVar("T")
_MOST_FAILURES = 3


class Builds:
    """The builds of one invocation: each is done once, and only so many run at a time."""

    def __init__(self, most_at_once: int) -> None:
        self._room = trio.Semaphore(most_at_once)
        self._turns: defaultdict[Hashable, trio.Lock] = defaultdict(trio.Lock)
        self._failures: defaultdict[Hashable, list[Exception]] = defaultdict(list)
        self.done: dict[Hashable, Any] = {}

    async def once(self, key: Hashable, subject: Hashable, build: Callable[[], Awaitable[T]]) -> T:
        """Builds of one `subject` go in turn, so that the second finds what the first cached.

        All who were waiting share a failure. A later attempt tries again, a few times.
        """
        failures = self._failures[key]
        known_failures = len(failures)
        async with self._turns[subject]:
            if key not in self.done:
                if len(failures) > known_failures or len(failures) >= _MOST_FAILURES:
                    raise failures[-1]
                try:
                    async with self._room:
                        self.done[key] = await build()
                except Exception as error:
                    failures.append(error)
                    raise
            built: T = self.done[key]
            return built
