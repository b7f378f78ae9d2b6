import asyncio
import contextvars
import functools
import sys
import threading

import pytest
import trio

from niceeval_core.usercode import bridge
from niceeval_core.usercode.bridge import AsyncioLoop, call_user_code


async def running_loop():
    return asyncio.get_running_loop()


def as_async(function):
    async def wrapped(*args):
        return function(*args)

    return wrapped


either_kind = pytest.mark.parametrize("kind", [as_async, lambda f: f], ids=["asyncio", "blocking"])


async def test_every_way_of_writing_async_code_meets_the_same_loop():
    class Callable:
        async def __call__(self):
            return await running_loop()

    ways = (running_loop, functools.partial(running_loop), Callable(), lambda: running_loop())
    (shared,) = {await call_user_code(way) for way in ways}
    assert await AsyncioLoop("other").call(running_loop) is not shared


@either_kind
async def test_a_call_runs_on_another_thread_with_the_callers_context(kind):
    variable = contextvars.ContextVar("variable")
    variable.set("mine")
    assert await call_user_code(kind(variable.get)) == "mine"
    assert await call_user_code(kind(threading.get_ident)) != threading.get_ident()


@either_kind
@pytest.mark.parametrize("error", [SystemExit(3), KeyboardInterrupt(), asyncio.CancelledError()])
async def test_what_would_end_the_process_is_a_plain_error(kind, error):
    def leave():
        raise error

    with pytest.raises(RuntimeError) as caught:
        await call_user_code(kind(leave))
    assert caught.value.__cause__ is error
    assert await call_user_code(kind(abs), -1) == 1


async def test_sys_exit_in_a_task_of_the_agents_own_does_not_end_the_loop():
    async def spawn():
        await asyncio.create_task(as_async(sys.exit)(1))

    with pytest.raises(RuntimeError, match=r"sys\.exit\(1\)"):
        await call_user_code(spawn)
    assert (await call_user_code(running_loop)).is_running()


async def test_cancelling_waits_for_the_tasks_own_clean_up():
    log = []

    async def hang():
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0)
            log.append("cleaned")

    with trio.move_on_after(0) as scope:
        await call_user_code(hang, on_abandon=lambda: log.append("abandoned"))
    assert scope.cancelled_caught
    assert log == ["cleaned"]


@either_kind
async def test_a_call_that_does_not_stop_is_abandoned_and_reported(kind, monkeypatch):
    monkeypatch.setattr(bridge, "GRACE_SECONDS", 0.01)
    release = threading.Event()
    with trio.move_on_after(0):
        await call_user_code(kind(release.wait), 60, on_abandon=release.set)
    assert release.is_set()


@pytest.mark.parametrize("through", [(), (asyncio.to_thread,)], ids=["blocking", "to_thread"])
async def test_threads_are_not_limited_to_a_pool(through):
    barrier, places = threading.Barrier(80, timeout=60), set()

    async def meet():
        places.add(await call_user_code(*through, barrier.wait))

    async with trio.open_nursery() as nursery:
        for _ in range(80):
            nursery.start_soon(meet)
    assert places == set(range(80))
