"""Keeping to a service's limit on requests a second."""

import asyncio
import math
import time


class Throttle:
    """A queue whose callers go on one at a time. Use it on one asyncio loop."""

    def __init__(self) -> None:
        self._queue = asyncio.Lock()
        self._last = -math.inf

    async def wait(self, interval: float) -> None:
        """Return no sooner than `interval` seconds after the previous caller did."""
        async with self._queue:
            await asyncio.sleep(max(0, self._last + interval - time.monotonic()))
            self._last = time.monotonic()
