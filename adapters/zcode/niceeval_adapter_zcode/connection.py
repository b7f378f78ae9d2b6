"""One app-server process: a JSON object a line each way, one reader and one writer."""

import itertools
import json
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import attrs
import trio

import niceeval_core as ne
from niceeval_adapter_zcode import timing
from niceeval_adapter_zcode.failures import UNREADABLE, RefusedError, ServerGoneError, ZCodeError
from niceeval_adapter_zcode.processes import Child, open_child
from niceeval_adapter_zcode.questions import default_reply
from niceeval_core.extend import SandboxError, json_fields as fields

Frame = dict[str, Any]
GONE, GARBLED = "niceeval/gone", "niceeval/garbled"
"""The methods of the frames that tell listeners of the server's end, and of a line that is lost."""


@attrs.define
class Call:
    method: str
    done: trio.Event = attrs.Factory(trio.Event)
    outcome: Frame | Exception = attrs.Factory(dict)

    def settle(self, outcome: Frame | Exception) -> None:
        self.outcome = outcome
        self.done.set()


class Connection:
    """A server process and the requests that are open on it. A task in `nursery` holds it.

    `listeners` get the frames of a session by its id, and say whether they took each.
    """

    def __init__(self, nursery: trio.Nursery) -> None:
        self.listeners: dict[str, Callable[[Frame], bool]] = {}
        self.why_gone: str | None = None
        self.pid: int | None = None
        self._nursery = nursery
        self._child: Child | None = None
        self._calls: dict[int, Call] = {}
        self._ids = itertools.count(1)
        self._outbox, self._unwritten = trio.open_memory_channel[bytes](math.inf)
        self._answered_at = -math.inf
        self._life = trio.CancelScope()
        self._started, self._ended = trio.Event(), trio.Event()

    async def start(
        self, sandbox: ne.Sandbox, argv: Sequence[str], env: Mapping[str, str], cwd: str
    ) -> None:
        """`close` must follow, even if this is cancelled."""
        self._nursery.start_soon(self._hold, sandbox, argv, env, cwd)
        await self._started.wait()

    def begin(self, method: str, params: Frame) -> Call:
        call = Call(method)
        if self.why_gone is not None:
            call.settle(ServerGoneError(self.why_gone))
        else:
            self._calls[number := next(self._ids)] = call
            self.write({"id": number, "method": method, "params": params})
        return call

    async def result(self, call: Call, limit: float = timing.REQUEST) -> Frame:
        """The server takes requests one by one, so `limit` starts afresh with each answer."""
        since, seconds = trio.current_time(), timing.scaled(limit)
        while not call.done.is_set():
            deadline = max(since, self._answered_at) + seconds
            if trio.current_time() >= deadline:
                raise ZCodeError(f"ZCode did not answer {call.method} in {seconds:g} s")
            with trio.move_on_at(deadline):
                await call.done.wait()
        if isinstance(call.outcome, Exception):
            raise call.outcome
        return call.outcome

    async def request(self, method: str, params: Frame, limit: float = timing.REQUEST) -> Frame:
        return await self.result(self.begin(method, params), limit)

    def write(self, frame: Frame) -> None:
        # ASCII, since the server decodes each chunk of its input by itself.
        with suppress(trio.ClosedResourceError):
            self._outbox.send_nowait(json.dumps(frame).encode() + b"\n")

    async def close(self, why: str = "ZCode's server was shut down") -> None:
        """Close the sessions and stdin; then SIGTERM and SIGKILL. It works when cancelled."""
        for session in self.listeners:
            self.begin("session/close", {"sessionId": session})
        self._outbox.close()
        self._fail_all(why)
        with trio.move_on_after(timing.scaled(timing.EXIT_GRACE), shield=True):
            await self._ended.wait()
        if self._child is not None and not self._ended.is_set():
            await self._child.terminate()
        self._life.cancel()
        with trio.move_on_after(timing.scaled(timing.KILL), shield=True):
            await self._ended.wait()

    async def _hold(
        self, sandbox: ne.Sandbox, argv: Sequence[str], env: Mapping[str, str], cwd: str
    ) -> None:
        why = "ZCode's server was shut down"
        try:
            with self._life:
                async with open_child(sandbox, argv, env, cwd=cwd, has_stdin=True) as child:
                    self._child, self.pid = child, child.pid
                    self._started.set()
                    try:
                        why = await self._serve(child)
                    finally:
                        await child.kill()
        except Exception as error:  # one that left this task would end the whole run
            cause: BaseException = error
            while isinstance(cause, BaseExceptionGroup):
                cause = cause.exceptions[0]
            why = f"the connection to ZCode's server failed: {cause}"
        finally:
            self._fail_all(why)
            self._started.set()
            self._ended.set()

    async def _serve(self, child: Child) -> str:
        code = None
        async with trio.open_nursery() as writing:
            writing.start_soon(self._write_all, child)
            async with trio.open_nursery() as reading:
                reading.start_soon(child.drain_stderr)
                async for line in child.lines:
                    self._receive(line)
                reading.cancel_scope.relative_deadline = timing.scaled(timing.TERM_GRACE)
                code = await child.process.wait()
            writing.cancel_scope.cancel()
        how = "closed its output" if code is None else f"exited with code {code}"
        return f"ZCode's server {how}: {child.stderr}".removesuffix(": ")

    async def _write_all(self, child: Child) -> None:
        """A caller that is cancelled can then never leave half a line."""
        with suppress(trio.BrokenResourceError, trio.ClosedResourceError, SandboxError):
            async for line in self._unwritten:
                await child.process.stdin.send_all(line)
            await child.process.stdin.aclose()

    def _receive(self, line: bytes) -> None:
        try:
            frame = fields.mapping(json.loads(line.decode(errors="replace")))
        except (ValueError, RecursionError):
            if line.lstrip().startswith(b"{"):
                self._tell_all(GARBLED)
            return
        if "method" not in frame:
            self._settle(frame)
            return
        session = fields.text(fields.mapping(frame.get("params")).get("sessionId"))
        listener = self.listeners.get(session)
        if not (listener and listener(frame)) and "id" in frame:
            self.write({"id": frame["id"], **default_reply(frame["method"])})

    def _settle(self, frame: Frame) -> None:
        number, error = fields.count(frame.get("id")), fields.mapping(frame.get("error"))
        if number in self._calls:
            calls = [self._calls.pop(number)]
        elif error.get("code") in UNREADABLE:
            # The server could not read the id, so this may be about any of them.
            calls, self._calls = list(self._calls.values()), {}
        else:
            return
        self._answered_at = trio.current_time()
        for call in calls:
            result = fields.mapping(frame.get("result"))
            call.settle(RefusedError(call.method, error) if "error" in frame else result)

    def _fail_all(self, why: str) -> None:
        if self.why_gone is None:
            self.why_gone = why
            while self._calls:
                self._calls.popitem()[1].settle(ServerGoneError(why))
            self._tell_all(GONE)

    def _tell_all(self, method: str) -> None:
        for listener in list(self.listeners.values()):
            listener({"method": method})
