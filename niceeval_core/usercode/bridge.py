"""Calling asyncio and blocking code from trio, without letting it hang or end the run."""

import asyncio
import contextlib
import contextvars
import functools
import inspect
import threading
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import trio

from niceeval_core.i18n import _
from niceeval_core.usercode.threads import Pending

T = TypeVar("T")
GRACE_SECONDS = 2.0
_MOST_EXECUTOR_THREADS = 4096


class AsyncioLoop:
    """An asyncio loop on a daemon thread of its own, which starts at the first call."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._loop: asyncio.AbstractEventLoop | None = None
        self._starting = threading.Lock()
        self._waiting: deque[Callable[[], None]] = deque()
        self._wake_is_sent = False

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
        task = _Task(function, args)
        self._submit(task.start)
        pending: Pending[T] = task.pending
        return await _result_of(pending, lambda: self._submit(task.cancel), on_abandon)

    def _submit(self, callback: Callable[[], None]) -> None:
        self._waiting.append(callback)
        if not self._wake_is_sent:
            self._wake_is_sent = True
            (self._loop or self._start()).call_soon_threadsafe(self._drain)

    def _drain(self) -> None:
        self._wake_is_sent = False
        while self._waiting:
            self._waiting.popleft()()

    def _start(self) -> asyncio.AbstractEventLoop:
        with self._starting:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                threading.Thread(
                    target=_serve, args=(self._loop,), name=self._name, daemon=True
                ).start()
            return self._loop


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    from concurrent.futures import ThreadPoolExecutor

    asyncio.set_event_loop(loop)
    # The default pool has a few threads a core, and time spent queueing for one would be charged
    # to an attempt.
    loop.set_default_executor(ThreadPoolExecutor(_MOST_EXECUTOR_THREADS))
    while True:
        # `sys.exit()` in any task escapes from `run_forever`, but the other tasks can go on.
        with contextlib.suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()


class _Task:
    __slots__ = ("_args", "_context", "_function", "_task", "pending")
    _task: "asyncio.Task[None]"

    def __init__(self, function: Callable[..., Awaitable[Any]], args: tuple[Any, ...]) -> None:
        self._function = function
        self._args = args
        self._context = contextvars.copy_context()
        self.pending: Pending[Any] = Pending()

    def start(self) -> None:
        self._task = asyncio.get_running_loop().create_task(self._run(), context=self._context)

    def cancel(self) -> None:
        # A task cancelled before its first step never runs, and so would never answer.
        asyncio.get_running_loop().call_soon(self._task.cancel)

    async def _run(self) -> None:
        try:
            self.pending.succeed(await self._function(*self._args))
        except BaseException as error:
            self.pending.fail(_contained(error))


async def call_blocking(
    function: Callable[..., T], *args: Any, on_abandon: Callable[[], None] | None = None
) -> T:
    """Call `function(*args)` on a thread, of which there are as many as it takes."""
    pending: Pending[T] = Pending()
    context = contextvars.copy_context()

    def work() -> None:
        try:
            pending.succeed(context.run(function, *args))
        except BaseException as error:
            pending.fail(_contained(error))

    trio.lowlevel.start_thread_soon(work, lambda _outcome: None)
    return await _result_of(pending, None, on_abandon)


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
    while isinstance(function, functools.partial):
        function = function.func
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(
        type(function).__call__
    )


async def _result_of(
    pending: Pending[T], cancel: Callable[[], None] | None, on_abandon: Callable[[], None] | None
) -> T:
    try:
        await pending.wait()
    except trio.Cancelled:
        if cancel is not None:
            cancel()
        with trio.move_on_after(GRACE_SECONDS, shield=True):
            await pending.wait()
        if on_abandon is not None and not pending.is_done:
            on_abandon()
        raise
    return pending.unwrap()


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
