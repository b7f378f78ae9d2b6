"""Sharing the invocation's seats among its experiments."""

import itertools
from collections.abc import Awaitable, Callable
from typing import Literal, TypeAlias

import attrs
import trio

from niceeval_core.running.slots import Slot, SlotQueue

Refusal: TypeAlias = Literal["locked", "full"]
"""Another invocation has the slot's eval, or all of its experiment's seats."""
Work: TypeAlias = Callable[[Slot], Awaitable[Refusal | None]]
_COME_BACK_SECONDS = 0.2


@attrs.define(eq=False)
class _Lane:
    queue: SlotQueue
    limit: int
    work: Work
    nursery: trio.Nursery
    drained: trio.Event = attrs.field(factory=trio.Event)
    running: int = 0
    passed_over: int = 0
    last_served: int = -1


class Scheduler:
    """A task exists only for a slot that has a seat, so nothing that waits can hold one."""

    def __init__(self, seats: int) -> None:
        self._free = seats
        self._lanes: list[_Lane] = []
        self._changed = trio.Event()
        self._turns = itertools.count()
        self._is_stopped = False

    def stop(self) -> None:
        """Dispatch nothing more. What is running goes on."""
        self._is_stopped = True
        self._changed.set()

    async def serve(self, queue: SlotQueue, limit: int, work: Work) -> None:
        """Run `work` on each slot of one experiment, at most `limit` at once."""
        async with trio.open_nursery() as nursery:
            lane = _Lane(queue, limit, work, nursery)
            self._lanes.append(lane)
            self._changed.set()
            try:
                await lane.drained.wait()
            finally:
                self._lanes.remove(lane)

    async def dispatch_for_ever(self) -> None:
        while True:
            await self._changed.wait()
            self._changed = trio.Event()
            while self._free > 0 and not self._is_stopped and (lane := self._most_deserving()):
                self._free -= 1
                lane.running += 1
                lane.last_served = next(self._turns)
                lane.nursery.start_soon(self._occupy, lane, lane.queue.take())
            for lane in self._lanes:
                is_idle = lane.running == 0 and lane.passed_over == 0
                if is_idle and (self._is_stopped or lane.queue.peek() is None):
                    lane.drained.set()

    def _most_deserving(self) -> _Lane | None:
        """The earliest attempt number first; then whoever has the fewest seats, in turn."""
        best, best_claim = None, (0, 0, 0)
        for lane in self._lanes:
            if lane.running < lane.limit and (slot := lane.queue.peek()):
                claim = (slot.attempt, lane.running, lane.last_served)
                if best is None or claim < best_claim:
                    best, best_claim = lane, claim
        return best

    async def _occupy(self, lane: _Lane, slot: Slot) -> None:
        try:
            refusal = await lane.work(slot)
        finally:
            self._free += 1
            self._changed.set()
        if refusal is None:
            lane.queue.finish(slot)
            lane.running -= 1
            return
        if refusal == "full":
            # It keeps its place in the lane, since any other slot would be refused as well.
            await trio.sleep(_COME_BACK_SECONDS)
            lane.running -= 1
        else:
            lane.running -= 1
            lane.passed_over += 1
            await trio.sleep(_COME_BACK_SECONDS)
            lane.passed_over -= 1
        lane.queue.put_back(slot)
        self._changed.set()
