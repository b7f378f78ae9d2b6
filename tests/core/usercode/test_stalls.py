"""Which time limits a stall is charged to. Time passes, and the watch looks, only when told."""

import asyncio
import contextlib
import threading

import pytest
import trio
import trio.testing

from niceeval_core.running.context.cleanup import CLEANUP_SECONDS, Cleanups
from niceeval_core.running.context.timeline import Stopwatch
from niceeval_core.sandbox.commands import communicate
from niceeval_core.usercode import stalls
from niceeval_core.usercode.bridge import call_user_code
from niceeval_core.usercode.stalls import FairLimit

LIMIT = 100


class Machine(trio.abc.Clock):
    """Stands in for trio's clock, the `time` module and the thread that watches."""

    def __init__(self):
        self.steady = self.wall = self.cpu = 0.0

    def start_clock(self):
        pass

    def deadline_to_sleep_time(self, deadline):
        return 0 if deadline <= self.steady else 1000

    def monotonic(self):
        return self.steady

    current_time = monotonic

    def time(self):
        return self.wall

    def process_time(self):
        return self.cpu

    def start_watch(self):
        self.watch = stalls.StallWatch()
        stalls._watch.set(self.watch)
        trio.lowlevel.add_instrument(self.watch)
        self.watch.after_io_wait(0)
        return self.watch

    def stands_still(self, seconds, *, cpu=0):
        self.steady += seconds
        self.wall += seconds
        self.cpu += cpu

    def runs(self, seconds):
        for _tick in range(round(seconds / stalls.TICK_SECONDS)):
            self.stands_still(stalls.TICK_SECONDS)
            self.watch.look()


@pytest.fixture
def machine(monkeypatch):
    made = Machine()
    monkeypatch.setattr(stalls, "time", made)
    return made


@pytest.fixture
async def watch(machine):
    return machine.start_watch()


def limit_of(seconds=LIMIT):
    return FairLimit(trio.move_on_after(seconds))


def charged(limit):
    stalls.catch_up()
    return pytest.approx(LIMIT - (limit.scope.deadline - trio.current_time()), abs=0.11)


@contextlib.asynccontextmanager
async def beside(function, *args):
    """Gives the limit of another task, which awaits the function until the block ends."""

    async def other(task_status):
        with limit_of() as limit:
            task_status.started(limit)
            await function(*args)
            await trio.sleep_forever()

    async with trio.open_nursery() as nursery:
        yield await nursery.start(other)
        nursery.cancel_scope.cancel()


async def waits_on_asyncio():
    await asyncio.Event().wait()


async def test_a_suspension_is_made_good_before_trio_can_cancel_anything(machine, watch):
    with limit_of() as limit:
        machine.stands_still(10 * LIMIT)
        await trio.lowlevel.checkpoint()
        assert (charged(limit), limit.was_suspended) == (0, True)
        machine.runs(3)
        assert charged(limit) == 3
    assert not limit.scope.cancelled_caught


async def test_a_suspension_is_no_part_of_a_duration_and_no_gift_to_a_later_limit(machine, watch):
    stopwatch = Stopwatch(LIMIT)
    with FairLimit(stopwatch.scope):
        machine.runs(2)
        machine.stands_still(50)
        with limit_of() as later:
            stopwatch.stop()
            assert stopwatch.seconds_used == pytest.approx(2, abs=0.11)
            assert charged(later) == 0


async def test_a_sleep_that_stops_the_monotonic_clock_is_noticed_and_gives_no_time(machine, watch):
    with limit_of() as limit:
        machine.wall += 3600
        machine.runs(1)
        assert (charged(limit), limit.was_suspended) == (1, True)


async def test_a_clean_up_outlasts_a_suspension(machine, watch):
    warnings = []
    with Cleanups().allow(warnings.append):
        machine.stands_still(2 * CLEANUP_SECONDS)
        await trio.lowlevel.checkpoint()
    assert warnings == []


async def test_a_commands_time_out_outlasts_a_suspension(machine, watch):
    class Process:
        stdin, stdout, stderr = trio.testing.MemorySendStream(), None, None

        async def wait(self):
            machine.stands_still(60)
            await trio.lowlevel.checkpoint()
            return 0

    async def ignore(_stream):
        pass

    assert await communicate(Process(), b"", ignore, ignore, timeout=1) == 0


async def test_blocking_trio_is_charged_only_to_the_task_that_does_it(machine, watch):
    async with beside(trio.lowlevel.checkpoint) as other:
        with limit_of() as own:
            machine.runs(5)
            assert (charged(own), charged(other), other.was_suspended) == (5, 0, False)


async def test_keeping_the_gil_does_not_pass_for_a_suspension(machine, watch):
    async with beside(trio.lowlevel.checkpoint) as other:
        with limit_of() as own:
            machine.stands_still(5, cpu=5)
            assert (charged(own), charged(other), own.was_suspended) == (5, 0, False)


async def test_an_agent_on_a_thread_gains_no_time_while_trio_is_blocked(machine, watch):
    release = threading.Event()
    async with beside(call_user_code, release.wait) as other:
        machine.runs(2)
        release.set()
        while not all(future.has_ended for future in watch.calls):
            release.wait()
        machine.runs(5)
        assert charged(other) == 2


async def blocks_the_agents_loop(machine, seconds, *, in_a_child=False):
    async def block():
        if in_a_child:
            await asyncio.create_task(child())
        else:
            await child()

    async def child():
        while machine.watch._trio_busy_since < float("inf"):
            pass  # until trio sleeps, so that this is the only stall
        machine.runs(seconds)

    await call_user_code(block)


@pytest.mark.parametrize("in_a_child", [False, True])
async def test_blocking_the_agents_loop_excuses_only_the_others_on_it(machine, watch, in_a_child):
    async with (
        beside(call_user_code, waits_on_asyncio) as on_the_loop,
        beside(trio.lowlevel.checkpoint) as elsewhere,
    ):
        with limit_of() as own:
            await blocks_the_agents_loop(machine, 30, in_a_child=in_a_child)
            assert (charged(own), charged(on_the_loop), charged(elsewhere)) == (30, 0, 30)
            assert not on_the_loop.was_starved


async def test_nobody_waits_for_ever_for_code_that_has_no_limit(machine, watch):
    async with beside(call_user_code, waits_on_asyncio) as other:
        await blocks_the_agents_loop(machine, stalls.PATIENCE_SECONDS + 4)
        assert (charged(other), other.was_starved) == (4, True)


async def test_a_mock_clock_is_not_watched(machine, watch):
    with stalls.watching_for_stalls():
        assert stalls._watch.get() is watch
