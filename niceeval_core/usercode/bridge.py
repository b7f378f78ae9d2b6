"""Calling asyncio and blocking code from trio, without letting it hang or end the run."""

import asyncio
import contextlib
import contextvars
import functools
import inspect
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import trio

from niceeval_core.i18n import _
from niceeval_core.usercode.stalls import forget_call, note_call
from niceeval_core.usercode.threads import CallQueue, Future

T = TypeVar("T")
GRACE_SECONDS = 2.0
_MOST_EXECUTOR_THREADS = 4096


class AsyncioLoop:
    """An asyncio loop on a daemon thread of its own, which starts at the first call."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._calls: CallQueue | None = None
        self._starting = threading.Lock()

    async def call(
        self,
        function: Callable[..., Awaitable[T]],
        *args: Any,
        on_abandon: Callable[[], None] | None = None,
    ) -> T:
        """Await `function(*args)` there.

        If this is cancelled, so is the asyncio task; one that has not ended after a short grace
        is left behind, and `on_abandon` is called.
        """
        calls = self._started()
        future: Future[T] = Future()
        context = contextvars.copy_context()
        task: asyncio.Task[None] | None = None

        async def run() -> None:
            try:
                future.set_result(await function(*args))
            except BaseException as error:
                future.set_exception(_contained(error))

        def start() -> None:
            nonlocal task
            task = asyncio.get_running_loop().create_task(run(), context=context)

        def cancel() -> None:
            # A task cancelled before its first step never runs, and so would never answer.
            if task is not None:
                task.get_loop().call_soon(task.cancel)

        if self is _agents_loop:
            note_call(future, self._thread.ident)
        calls.call_soon(start)
        return await _result_of(future, lambda: calls.call_soon(cancel), on_abandon)

    def _started(self) -> CallQueue:
        with self._starting:
            if self._calls is None:
                loop = asyncio.new_event_loop()
                self._thread = threading.Thread(
                    target=_serve, args=(loop,), name=self._name, daemon=True
                )
                self._thread.start()
                self._calls = CallQueue(loop.call_soon_threadsafe)
            return self._calls


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    asyncio.set_event_loop(loop)
    # The default pool has a few threads a core, and time spent queueing for one would be charged
    # to an attempt.
    loop.set_default_executor(ThreadPoolExecutor(_MOST_EXECUTOR_THREADS))
    while True:
        # `sys.exit()` in any task escapes from `run_forever`, but the other tasks can go on.
        with contextlib.suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()


async def call_blocking(
    function: Callable[..., T], *args: Any, on_abandon: Callable[[], None] | None = None
) -> T:
    """Call `function(*args)` on a thread, of which there are as many as it takes."""
    future: Future[T] = Future()
    context = contextvars.copy_context()

    def work() -> None:
        try:
            future.set_result(context.run(function, *args))
        except BaseException as error:
            future.set_exception(_contained(error))

    trio.lowlevel.start_thread_soon(work, lambda _outcome: None)
    note_call(future, None)
    return await _result_of(future, lambda: None, on_abandon)


# One for the process: users' clients are made at import, and stay with the first loop they meet.
_agents_loop = AsyncioLoop("niceeval-agents")


async def call_user_code(
    function: Callable[..., Any], *args: Any, on_abandon: Callable[[], None] | None = None
) -> Any:
    """Run an `async def` on the agents' loop, and anything else on a thread."""
    if is_async(function):
        return await _agents_loop.call(function, *args, on_abandon=on_abandon)
    result = await call_blocking(function, *args, on_abandon=on_abandon)
    if inspect.isawaitable(result):
        return await _agents_loop.call(lambda: result, on_abandon=on_abandon)
    return result


def is_async(function: object) -> bool:
    """Whether it is an `async def`, a partial of one, or an object that is called as one."""
    while isinstance(function, functools.partial):
        function = function.func
    call = type(function).__call__
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(call)


async def _result_of(
    future: Future[T], cancel: Callable[[], object], on_abandon: Callable[[], None] | None
) -> T:
    """Wait for the result. If cancelled, call `cancel` and give the work a moment to end."""
    try:
        await future.done.wait()
    except trio.Cancelled:
        cancel()
        with trio.move_on_after(GRACE_SECONDS, shield=True):
            await future.done.wait()
        if on_abandon is not None and not future.done.is_set():
            on_abandon()
        raise
    finally:
        forget_call(future)
    return future.result()


def _contained(error: BaseException) -> BaseException:
    """Turn what would end the process, or pass for our own cancellation, into a plain error."""
    if isinstance(error, SystemExit):
        message = _("sys.exit({code!r}) was called").format(code=error.code)
    elif isinstance(error, KeyboardInterrupt | asyncio.CancelledError):
        message = _("{name} was raised").format(name=type(error).__name__)
    else:
        return error
    plain = RuntimeError(message).with_traceback(error.__traceback__)
    plain.__cause__ = error
    return plain
