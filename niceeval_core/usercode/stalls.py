"""Time limits that do not run while the process is suspended, or waits for a blocked loop."""

import asyncio
import math
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType
from typing import Any, Self, TypeAlias

import trio

from niceeval_core.usercode import printing
from niceeval_core.usercode.threads import Future

TICK_SECONDS = 0.05
_LATE_SECONDS = 3 * TICK_SECONDS
_BUSY_SHARE = 0.4  # of one core, which other processes may want too
# Long enough to break a connection, or to set off a timer in the agent's own code.
_LONG_SUSPENSION_SECONDS = 2.0
# Code that is under no limit may never give the agents' loop back.
PATIENCE_SECONDS = 10.0


class FairLimit:
    """A cancel scope, as a `with` block, whose deadline is put off by stalls that others cause.

    It `was_suspended` if the process stood still for long, and `was_starved` if it had to run on
    while the agents' loop stayed blocked. It waited `blocked_seconds` for that loop, and
    `has_blocked` it if it kept others waiting. For `crowded_seconds`, which are not given back,
    other calls had the processor.
    """

    def __init__(self, scope: trio.CancelScope) -> None:
        self.scope = scope
        self.was_suspended = self.was_starved = self.has_blocked = False
        self.blocked_seconds = self.crowded_seconds = 0.0

    def __enter__(self) -> Self:
        self._watch = _watch.get(None)
        if self._watch is not None:
            self._watch.opened_at[self] = time.monotonic()
        self._token = _limits.set((*_limits.get(), self))
        self.scope.__enter__()
        return self

    def __exit__(self, *exception: Any) -> bool | None:
        _limits.reset(self._token)
        if self._watch is not None:
            del self._watch.opened_at[self]
        return self.scope.__exit__(*exception)


_Limits: TypeAlias = tuple[FairLimit, ...]
"""The limits that some code runs under, the innermost last."""
_limits: ContextVar[_Limits] = ContextVar("limits", default=())


class StallWatch(trio.abc.Instrument):
    """Finds out, at each `look` from another thread, which limits have only been waiting.

    `calls` are the users' functions under way: their limits, and the thread of their asyncio loop.
    """

    def __init__(self) -> None:
        self.opened_at: dict[FairLimit, float] = {}
        self.calls: dict[Future[Any], tuple[_Limits, int | None]] = {}
        self._root = trio.lowlevel.current_root_task()
        self._lock = threading.Lock()
        self._owed: dict[FairLimit, float] = {}
        self._looked = (time.monotonic(), time.time(), time.process_time())
        self._trio_busy_since = math.inf
        self._was_loop_busy = False
        self._writes: set[object] = set()
        self._unlimited_seconds = 0.0

    def before_io_wait(self, timeout: float) -> None:
        self._trio_busy_since = math.inf

    def after_io_wait(self, timeout: float) -> None:
        """Catch up, at the last moment before trio cancels scopes whose deadline has passed."""
        self.catch_up()
        self._trio_busy_since = time.monotonic()

    def catch_up(self) -> None:
        if time.monotonic() - self._looked[0] > _LATE_SECONDS:
            self.look()  # after a suspension, trio may wake before the watching thread
        if self._owed:
            with self._lock:
                owed, self._owed = self._owed, {}
            for limit, seconds in owed.items():
                limit.scope.deadline += seconds

    def look(self) -> None:
        with self._lock:
            readings = now, _wall, _cpu = time.monotonic(), time.time(), time.process_time()
            elapsed, wall, cpu = (
                new - old for new, old in zip(readings, self._looked, strict=True)
            )
            is_late = elapsed > _LATE_SECONDS
            # A call that keeps the GIL also makes this late, but it uses the CPU meanwhile.
            suspended = max(elapsed - TICK_SECONDS - cpu, 0.0) if is_late else 0.0
            waiting = self._waiting_for_the_agents_loop(elapsed - suspended, is_late)
            if is_late or self._trio_busy_since <= self._looked[0]:
                waiting |= self._waiting_for_trio()
            if writes := printing.writes_under_way.copy():
                # A reader that is slow, such as a pager, holds up whoever prints.
                waiting |= set(self.opened_at) if writes & self._writes else set()
            self._writes = writes
            if cpu > _BUSY_SHARE * elapsed:
                self._note_crowding(elapsed)
            # Only the wall clock goes on while a laptop sleeps.
            was_suspended = wall - cpu > _LONG_SUSPENSION_SECONDS
            if waiting or suspended or was_suspended:
                for limit, since in self.opened_at.copy().items():
                    seconds = min(elapsed if limit in waiting else suspended, now - since)
                    self._owed[limit] = self._owed.get(limit, 0.0) + max(seconds, 0.0)
                    limit.was_suspended |= was_suspended
            self._looked = readings

    def _note_crowding(self, elapsed: float) -> None:
        """Share the time among the calls on threads. Which of them wanted the GIL is not known."""
        on_threads = [limits for limits, loop in self._calls_under_way() if loop is None]
        for limit in {limit for limits in on_threads for limit in limits}:
            limit.crowded_seconds += elapsed * (1 - 1 / len(on_threads))

    def _calls_under_way(self) -> list[tuple[_Limits, int | None]]:
        return [call for future, call in self.calls.copy().items() if not future.has_ended]

    def _waiting_for_trio(self) -> set[FairLimit]:
        """A function on another thread does not need trio until it ends, so its time runs on."""
        working = {limit for limits, _loop in self._calls_under_way() for limit in limits}
        return set(self.opened_at) - working - set(_running_on_trio(self._root))

    def _waiting_for_the_agents_loop(self, elapsed: float, is_late: bool) -> set[FairLimit]:
        calls = [(limits, loop) for limits, loop in self._calls_under_way() if loop is not None]
        holders = _running_on_asyncio(calls[0][1]) if calls else None
        if calls and holders is None:
            self._unlimited_seconds = 0.0
        # Once may be chance: a loop that is mostly idle keeps nobody waiting.
        is_blocked, self._was_loop_busy = self._was_loop_busy or is_late, holders is not None
        if holders is None or not is_blocked:
            return set()
        waiting = {limit for limits, _loop in calls for limit in limits} - set(holders)
        for limit in waiting:
            limit.blocked_seconds += elapsed
        for limit in holders:
            limit.has_blocked = True
        is_limited = bool(holders) and holders[-1] in self.opened_at
        self._unlimited_seconds = 0.0 if is_limited else self._unlimited_seconds + elapsed
        if self._unlimited_seconds <= PATIENCE_SECONDS:
            return waiting
        for limit in waiting:
            limit.was_starved = True
        return set()


def _running_on_trio(root: trio.lowlevel.Task | None) -> _Limits:
    tasks = [root] if root else []
    while tasks:
        task = tasks.pop()
        if getattr(task.coro, "cr_running", False):
            return task.context.get(_limits, ())
        tasks += (child for nursery in task.child_nurseries for child in nursery.child_tasks)
    return ()


def _running_on_asyncio(thread: int) -> _Limits | None:
    """The limits of the code that holds a thread's asyncio loop, or None if that is idle.

    asyncio has no public way to a context from another thread.
    """
    frame: FrameType | None = sys._current_frames().get(thread)
    while frame is not None and frame.f_code is not asyncio.Handle._run.__code__:
        frame = frame.f_back
    context = getattr(frame.f_locals.get("self"), "_context", None) if frame else None
    return None if context is None else context.get(_limits, ())


_watch = trio.lowlevel.RunVar[StallWatch | None]("stall_watch")


def catch_up() -> None:
    """Move every deadline by the stalls so far. Call it on trio, before reading one."""
    if watch := _watch.get(None):
        watch.catch_up()


def note_call(future: Future[Any], loop_thread: int | None) -> None:
    """Say that a user's function now runs off trio, until `forget_call`."""
    if watch := _watch.get(None):
        watch.calls[future] = (_limits.get(), loop_thread)


def forget_call(future: Future[Any]) -> None:
    if watch := _watch.get(None):
        watch.calls.pop(future, None)


@contextmanager
def watching_for_stalls() -> Iterator[None]:
    """Outside this block, and under a mock clock, a `FairLimit` is a plain cancel scope."""
    if trio.lowlevel.current_clock().deadline_to_sleep_time(trio.current_time() + 1) > 2:
        yield
        return
    watch, done = StallWatch(), threading.Event()

    def keep_looking() -> None:
        while not done.wait(TICK_SECONDS):
            watch.look()

    threading.Thread(target=keep_looking, name="niceeval-stalls", daemon=True).start()
    token = _watch.set(watch)
    trio.lowlevel.add_instrument(watch)
    try:
        yield
    finally:
        done.set()
        _watch.reset(token)
        trio.lowlevel.remove_instrument(watch)
