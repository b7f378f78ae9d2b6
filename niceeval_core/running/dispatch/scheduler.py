"""Sharing the invocation's `max_concurrency` fairly among its experiments."""

import itertools
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Literal, Protocol, TypeAlias

import attrs
import trio

from niceeval_core.running.dispatch.slots import Slot, SlotQueue

Deferral: TypeAlias = Literal["locked", "full"]
"""Why a slot must wait: another invocation has its eval, or has used its experiment's limit."""
Work: TypeAlias = Callable[[Slot, "Permit"], Awaitable[Deferral | None]]
_COME_BACK_SECONDS = 0.2


class Gate(Protocol):
    """Something, such as a budget, that holds slots back. It lets one go when nothing runs."""

    def allows(self, slot: Slot) -> bool: ...
    def enter(self, slot: Slot) -> None: ...
    def leave(self, slot: Slot) -> None: ...


@attrs.define(eq=False)
class _Experiment:
    """One experiment as the scheduler sees it. `passed_over` counts slots that will come back."""

    queue: SlotQueue
    limit: int
    gates: Sequence[Gate]
    work: Work
    nursery: trio.Nursery
    drained: trio.Event = attrs.field(factory=trio.Event)
    running: int = 0
    passed_over: int = 0
    last_served: int = -1


class Permit:
    """The right to run one attempt, of which an invocation has `max_concurrency`.

    `with permit:` marks it as in use, so that it cannot be given up.
    """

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
        """Let another attempt have it, unless another session of this one is using it."""
        if self.is_held and not self._users:
            self.is_held = False
            self._scheduler._free += 1
            self._scheduler._changed.set()

    async def take_back(self) -> None:
        """Wait to hold it again. This goes before any slot that has not started."""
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
        if self.is_held:
            self._scheduler._free += 1
        self._scheduler._changed.set()


class Scheduler:
    """Hands out the permits, and starts a task for each slot that gets one.

    No task exists before that, so nothing that waits can hold a permit.
    """

    def __init__(self, permits: int) -> None:
        self.permits = self._free = permits
        self._experiments: list[_Experiment] = []
        self._returning: deque[Permit] = deque()
        self._changed = trio.Event()
        self._turns = itertools.count()
        self.is_stopped = False

    def stop(self) -> None:
        """Dispatch nothing more. What is running goes on."""
        self.is_stopped = True
        self._changed.set()

    def wake(self) -> None:
        """Look at the queues and gates again."""
        self._changed.set()

    def lower_to(self, permits: int) -> None:
        """Hand out no more than this many, and at least one. What is running goes on."""
        fewer = self.permits - max(1, min(permits, self.permits))
        self.permits -= fewer
        self._free -= fewer

    def run_one_fewer(self) -> None:
        """Than are running now, which an experiment's own limit may keep below `permits`."""
        self.lower_to(self.permits - max(self._free, 0) - 1)

    async def serve(self, queue: SlotQueue, limit: int, gates: Sequence[Gate], work: Work) -> None:
        """Run `work` on each slot of one experiment, at most `limit` at once."""
        async with trio.open_nursery() as nursery:
            experiment = _Experiment(queue, limit, gates, work, nursery)
            self._experiments.append(experiment)
            self._changed.set()
            try:
                await experiment.drained.wait()
            finally:
                self._experiments.remove(experiment)

    async def dispatch_for_ever(self) -> None:
        while True:
            await self._changed.wait()
            self._changed = trio.Event()
            while self._free > 0 and self._returning:
                self._free -= 1
                self._returning.popleft()._regain()
            while self._free > 0 and not self.is_stopped and (experiment := self._most_deserving()):
                self._dispatch(experiment, experiment.queue.take())
            for experiment in self._experiments:
                is_idle = experiment.running == 0 and experiment.passed_over == 0
                if is_idle and (self.is_stopped or experiment.queue.peek() is None):
                    experiment.drained.set()

    def _most_deserving(self) -> _Experiment | None:
        """The earliest round first; then whoever has the fewest permits, in turn."""
        best, best_claim = None, (0, 0, 0)
        for experiment in self._experiments:
            slot = experiment.queue.peek() if experiment.running < experiment.limit else None
            if slot is not None and all(gate.allows(slot) for gate in experiment.gates):
                claim = (slot.round, experiment.running, experiment.last_served)
                if best is None or claim < best_claim:
                    best, best_claim = experiment, claim
        return best

    def _dispatch(self, experiment: _Experiment, slot: Slot) -> None:
        self._free -= 1
        experiment.running += 1
        experiment.last_served = next(self._turns)
        for gate in experiment.gates:
            gate.enter(slot)
        experiment.nursery.start_soon(self._occupy, experiment, slot)

    async def _occupy(self, experiment: _Experiment, slot: Slot) -> None:
        permit = Permit(self)
        try:
            deferral = await experiment.work(slot, permit)
        finally:
            permit._leave()
            for gate in experiment.gates:
                gate.leave(slot)
        if deferral is None:
            experiment.queue.finish(slot)
            experiment.running -= 1
            return
        if deferral == "full":
            # It goes on counting as running, since any other slot would be refused as well.
            await trio.sleep(_COME_BACK_SECONDS)
            experiment.running -= 1
        else:
            experiment.running -= 1
            experiment.passed_over += 1
            await trio.sleep(_COME_BACK_SECONDS)
            experiment.passed_over -= 1
        experiment.queue.put_back(slot)
        self._changed.set()
