"""Sharing the invocation's seats among its experiments."""

import itertools
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Literal, Protocol, TypeAlias

import attrs
import trio

from niceeval_core.running.dispatch.slots import Slot, SlotQueue

Refusal: TypeAlias = Literal["locked", "full"]
"""Another invocation has the slot's eval, or all of its experiment's seats."""
Work: TypeAlias = Callable[[Slot, "Seat"], Awaitable[Refusal | None]]
_COME_BACK_SECONDS = 0.2


class Gate(Protocol):
    """Holds slots back for now. It must let one through when nothing is running."""

    def allows(self, slot: Slot) -> bool: ...
    def enter(self, slot: Slot) -> None: ...
    def leave(self, slot: Slot) -> None: ...


@attrs.define(eq=False)
class _Lane:
    queue: SlotQueue
    limit: int
    gate: Gate | None
    work: Work
    nursery: trio.Nursery
    drained: trio.Event = attrs.field(factory=trio.Event)
    running: int = 0
    passed_over: int = 0
    last_served: int = -1


class Seat:
    """One of the invocation's `max_concurrency`. `with seat:` marks it as in use."""

    __slots__ = ("_regained", "_scheduler", "_users", "is_held")

    def __init__(self, scheduler: "Scheduler") -> None:
        self.is_held = True
        self._scheduler = scheduler
        self._users = 0
        self._regained: trio.Event | None = None

    def __enter__(self) -> None:
        self._users += 1

    def __exit__(self, *_exception: object) -> None:
        self._users -= 1

    def give_up(self) -> None:
        """It stays while another session of the attempt is using it."""
        if self.is_held and not self._users:
            self.is_held = False
            self._scheduler._free += 1
            self._scheduler._changed.set()

    async def take_back(self) -> None:
        """It goes before any slot that has not started."""
        while not self.is_held:
            if self._regained is None:
                self._regained = trio.Event()
                self._scheduler._returning.append(self)
                self._scheduler._changed.set()
            await self._regained.wait()

    def _regain(self) -> None:
        self.is_held = True
        if self._regained is not None:
            self._regained.set()
            self._regained = None

    def _leave(self) -> None:
        if self._regained is not None:
            self._scheduler._returning.remove(self)
        self._scheduler._free += self.is_held
        self._scheduler._changed.set()


class Scheduler:
    """A task is made only for a slot that has a seat, so nothing that waits can hold one."""

    def __init__(self, seats: int) -> None:
        self._free = seats
        self._lanes: list[_Lane] = []
        self._returning: deque[Seat] = deque()
        self._changed = trio.Event()
        self._turns = itertools.count()
        self.is_stopped = False

    def stop(self) -> None:
        """Dispatch nothing more. What is running goes on."""
        self.is_stopped = True
        self._changed.set()

    async def serve(self, queue: SlotQueue, limit: int, gate: Gate | None, work: Work) -> None:
        """Run `work` on each slot of one experiment, at most `limit` at once."""
        async with trio.open_nursery() as nursery:
            lane = _Lane(queue, limit, gate, work, nursery)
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
            while self._free > 0 and self._returning:
                self._free -= 1
                self._returning.popleft()._regain()
            while self._free > 0 and not self.is_stopped and (lane := self._most_deserving()):
                self._dispatch(lane, lane.queue.take())
            for lane in self._lanes:
                is_idle = lane.running == 0 and lane.passed_over == 0
                if is_idle and (self.is_stopped or lane.queue.peek() is None):
                    lane.drained.set()

    def _most_deserving(self) -> _Lane | None:
        """The earliest attempt number first; then whoever has the fewest seats, in turn."""
        best, best_claim = None, (0, 0, 0)
        for lane in self._lanes:
            slot = lane.queue.peek() if lane.running < lane.limit else None
            if slot is not None and (lane.gate is None or lane.gate.allows(slot)):
                claim = (slot.attempt, lane.running, lane.last_served)
                if best is None or claim < best_claim:
                    best, best_claim = lane, claim
        return best

    def _dispatch(self, lane: _Lane, slot: Slot) -> None:
        self._free -= 1
        lane.running += 1
        lane.last_served = next(self._turns)
        if lane.gate is not None:
            lane.gate.enter(slot)
        lane.nursery.start_soon(self._occupy, lane, slot)

    async def _occupy(self, lane: _Lane, slot: Slot) -> None:
        seat = Seat(self)
        try:
            refusal = await lane.work(slot, seat)
        finally:
            seat._leave()
            if lane.gate is not None:
                lane.gate.leave(slot)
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
