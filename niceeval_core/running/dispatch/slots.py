"""The order in which one experiment's slots are offered. It is lazy over the plan."""

import heapq
import itertools
from collections import Counter, defaultdict, deque
from collections.abc import Awaitable, Callable, Hashable, Iterator
from typing import TypeVar

import attrs
import trio

from niceeval_core.planning.plan import Job

T = TypeVar("T")
# How many slots, beyond one round, may be set aside to reach one that can start.
_LOOK_AHEAD = 1000


@attrs.frozen(eq=False)
class Slot:
    """One result that a run is to have: a job, and the number of its attempt.

    Slots of an earlier `round` start first, across experiments.
    """

    job: Job
    attempt: int
    round: int = attrs.field(default=attrs.Factory(lambda slot: slot.attempt, takes_self=True))


class SlotQueue:
    """The slots of one experiment that are still to start, earliest round first.

    Slots that share a `turn_key` go one at a time. One that is no longer `wanted` is dropped.
    """

    def __init__(
        self,
        slots: Iterator[Slot],
        *,
        round_length: int,
        turn_key: Callable[[Slot], Hashable | None],
        wanted: Callable[[Slot], bool],
        on_drop: Callable[[list[Slot]], None],
    ) -> None:
        self._fresh = slots
        self._round_length = round_length
        self._held_in_a_row = 0
        self._room_behind = round_length + _LOOK_AHEAD
        self._turn_key = turn_key
        self._wanted = wanted
        self._on_drop = on_drop
        self._ready: list[tuple[int, int, Slot]] = []
        self._behind: dict[Hashable, deque[Slot]] = {}
        self._order = itertools.count()

    def peek(self) -> Slot | None:
        """The slot that could start now, if any."""
        dropped = []
        while (self._ready or self._refill()) and not self._wanted(self._ready[0][2]):
            dropped.append(self.take())
            self.finish(dropped[-1])
        if dropped:
            self._on_drop(dropped)
        return self._ready[0][2] if self._ready else None

    def take(self) -> Slot:
        return heapq.heappop(self._ready)[2]

    def finish(self, slot: Slot) -> None:
        """Let the next slot that waits behind this one go."""
        if (key := self._turn_key(slot)) is None:
            return
        if self._behind[key]:
            self.put_back(self._behind[key].popleft())
            self._room_behind += 1
        else:
            del self._behind[key]
            self._held_in_a_row = 0

    def put_back(self, slot: Slot) -> None:
        heapq.heappush(self._ready, (slot.round, next(self._order), slot))

    def _refill(self) -> bool:
        # After a whole round of slots that must wait, so must every later one.
        while self._room_behind and self._held_in_a_row < self._round_length:
            if (slot := next(self._fresh, None)) is None:
                break
            key = self._turn_key(slot)
            if key in self._behind:
                self._behind[key].append(slot)
                self._room_behind -= 1
                self._held_in_a_row += 1
                continue
            self._held_in_a_row = 0
            if key is not None:
                self._behind[key] = deque()
            self.put_back(slot)
            return True
        return False


class StartOrder:
    """Keeps round i ahead of round i+1, although trio shuffles the tasks that wake together."""

    def __init__(self) -> None:
        self._waiting: Counter[int] = Counter()
        self._all_through: defaultdict[int, trio.Event] = defaultdict(trio.Event)

    async def in_turn(self, slot: Slot, wait: Awaitable[T]) -> T:
        """Await `wait`, and return only after the slots of the round before that are doing so."""
        number = slot.round
        self._waiting[number] += 1
        try:
            result = await wait
            while self._waiting[number - 1]:
                with trio.CancelScope(shield=True):  # the result may be a lock, to be released
                    await self._all_through[number - 1].wait()
            return result
        finally:
            self._waiting[number] -= 1
            if not self._waiting[number] and number in self._all_through:
                self._all_through.pop(number).set()
