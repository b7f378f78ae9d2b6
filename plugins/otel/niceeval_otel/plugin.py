"""The object that goes in `plugins=[...]`."""

import contextlib
import math
from collections import Counter
from collections.abc import AsyncIterator
from typing import NamedTuple

import trio

import niceeval_core as ne
from niceeval_core.extend import (
    RoutesToHost,
    SandboxError,
    SharesHost,
    TurnTrace,
    invocation_nursery,
    supports,
)
from niceeval_otel.forwarding import forwarding_aside
from niceeval_otel.receiver import Receiver
from niceeval_otel.traces import Attempt

_LOOPBACK = "127.0.0.1"
_LONGEST_WAIT_SECONDS = 20  # the core allows a plugin's clean-up 30
_MOST_WAITS_IN_VAIN = 3


class _Route(NamedTuple):
    """The receiver's URL without a path, or why there is none."""

    origin: str | None = None
    port: int = 0
    problem: str = ""


class Otel:
    """Receives the agent's spans, and stores them with the attempt. It changes no result.

    `port` fixes the receiver's port, for an exporter that is set up before the run. An attempt
    waits up to `wait` seconds for spans that are missing, and keeps up to `max_spans`.
    """

    def __init__(self, *, port: int = 0, wait: float = 2.0, max_spans: int = 20_000) -> None:
        _require("port", port, (int,), 0, 65535)
        _require("wait", wait, (int, float), 0, _LONGEST_WAIT_SECONDS)
        _require("max_spans", max_spans, (int,), 1, math.inf)
        self._port, self._wait, self._max_spans = port, wait, max_spans
        self._running: dict[ne.Context, tuple[Attempt, _Route, _Route]] = {}
        self._waits_in_vain: Counter[str] = Counter()

    @contextlib.asynccontextmanager
    async def niceeval_wrap_experiment(self, ctx: ne.Context) -> AsyncIterator[None]:
        """Keeps the port the same between attempts, for an exporter that outlives one."""
        async with contextlib.AsyncExitStack() as stack:
            await self._listen(stack, _LOOPBACK, _LOOPBACK)
            yield

    @contextlib.asynccontextmanager
    async def niceeval_wrap_attempt(
        self, sandbox: ne.Sandbox | None, ctx: ne.Context
    ) -> AsyncIterator[None]:
        attempt = Attempt(ctx, self._max_spans)
        async with contextlib.AsyncExitStack() as stack:
            from_here = from_sandbox = await self._listen(stack, _LOOPBACK, _LOOPBACK)
            if sandbox is not None and not supports(sandbox.provided, SharesHost):
                from_sandbox = await self._reach_from(stack, sandbox, from_here, attempt)
            self._running[ctx] = attempt, from_here, from_sandbox
            try:
                yield
                await self._wait_for_late_spans(attempt, ctx.experiment_id)
            finally:
                del self._running[ctx]
                Receiver.current().forget(attempt)
                attempt.record()

    def niceeval_trace_turn(self, trace: TurnTrace, ctx: ne.Context) -> None:
        if trace.otlp_endpoint is not None:
            return  # both the experiment and the eval have the plugin
        attempt, from_here, from_sandbox = self._running[ctx]
        route = from_sandbox if trace.in_sandbox else from_here
        if route.origin is None:
            attempt.warn("otel-unreachable", f"the agent is not traced: {route.problem}")
        else:
            Receiver.current().expect(attempt, trace, route.origin)

    async def _listen(self, stack: contextlib.AsyncExitStack, address: str, seen_as: str) -> _Route:
        # Attempts share a server, and the one that opened it may be the first to end.
        nursery = await stack.enter_async_context(invocation_nursery())
        try:
            port = stack.enter_context(Receiver.current().listening(nursery, address, self._port))
        except OSError as error:
            return _Route(problem=f"cannot listen on {address}: {error.strerror}")
        return _Route(f"http://{seen_as}:{port}", port)

    async def _reach_from(
        self, stack: contextlib.AsyncExitStack, sandbox: ne.Sandbox, here: _Route, attempt: Attempt
    ) -> _Route:
        """Through a forwarded port, or else by the provider's own route."""

        def lost(error: Exception) -> None:
            attempt.warn("otel-unreachable", f"spans may be missing: {error}")

        forwarded = here
        if here.origin is not None:
            try:
                port = await stack.enter_async_context(forwarding_aside(sandbox, here.port, lost))
                forwarded = _Route(f"http://{_LOOPBACK}:{port}")
            except SandboxError as error:
                forwarded = _Route(problem=str(error))
        # An exporter that was set up for a fixed port may have been given the route's address.
        if forwarded.origin is not None and not self._port:
            return forwarded
        routed = await self._listen_for(stack, sandbox)
        if forwarded.origin is None and routed.origin is None:
            return _Route(problem=f"{routed.problem}, and {forwarded.problem}")
        return forwarded if forwarded.origin else routed

    async def _listen_for(self, stack: contextlib.AsyncExitStack, sandbox: ne.Sandbox) -> _Route:
        provided = sandbox.provided
        try:
            found = await provided.route_to_host() if supports(provided, RoutesToHost) else None
        except SandboxError as error:
            return _Route(problem=str(error))
        if found is None:
            return _Route(problem="its sandbox has no route to this machine")
        return await self._listen(stack, *found)

    async def _wait_for_late_spans(self, attempt: Attempt, experiment_id: str) -> None:
        if not attempt.turns:
            return
        # An agent that never completes a trace must not cost every attempt a full wait.
        is_hopeful = self._waits_in_vain[experiment_id] < _MOST_WAITS_IN_VAIN
        with trio.move_on_after(self._wait if is_hopeful else 0):
            await attempt.wait_until_whole()
            self._waits_in_vain[experiment_id] = 0
            return
        self._waits_in_vain[experiment_id] += 1
        if not attempt.count:
            message = "no span arrived; flush the exporter before the turn ends, or raise `wait=`"
            attempt.warn("otel-no-spans", message)


def _require(name: str, value: float, kinds: tuple[type, ...], least: float, most: float) -> None:
    if type(value) not in kinds or not least <= value <= most:
        kind = "a number" if float in kinds else "a whole number"
        bounds = f"of {least} or more" if most == math.inf else f"from {least} to {most}"
        raise ne.ConfigError(
            where="Otel", cause=f"`{name}` cannot be {value!r}", fix=f"give {kind} {bounds}"
        )
