"""Takes OTLP requests, and hands each span to its turn."""

import contextlib
import os
from collections import Counter
from collections.abc import Iterator

import trio

from niceeval_core.extend import TurnTrace
from niceeval_otel import otlp
from niceeval_otel.server import Request, Server
from niceeval_otel.traces import Attempt, Turn

_PATH = "/v1/traces"
_receiver: trio.lowlevel.RunVar["Receiver"] = trio.lowlevel.RunVar("otel receiver")


class Receiver:
    """The OTLP endpoint. An invocation has one, so that its experiments can share a port."""

    def __init__(self) -> None:
        self._turns: dict[str, Turn] = {}
        self._servers: dict[tuple[str, int], Server] = {}
        self._users: Counter[tuple[str, int]] = Counter()
        # Tells the trace of an attempt that is over from one that an agent began by itself.
        self._mark = os.urandom(4).hex()
        self._decoding = trio.CapacityLimiter(2)

    @staticmethod
    def current() -> "Receiver":
        try:
            return _receiver.get()
        except LookupError:
            _receiver.set(Receiver())
            return _receiver.get()

    @contextlib.contextmanager
    def listening(self, nursery: trio.Nursery, address: str, port: int) -> Iterator[int]:
        """Gives the port, which stays open while anyone uses it. 0 asks for a free one."""
        key = address, port
        if key not in self._servers:
            self._servers[key] = Server(address, port, self._handle)
            nursery.start_soon(self._servers[key].serve)
        self._users[key] += 1
        try:
            yield self._servers[key].port
        finally:
            self._users[key] -= 1
            if not self._users[key]:
                self._servers.pop(key).close()

    def expect(self, attempt: Attempt, trace: TurnTrace, origin: str) -> None:
        turn = Turn(attempt, trace, self._mark + os.urandom(12).hex())
        attempt.turns.append(turn)
        self._turns[turn.trace_id] = turn
        trace.otlp_endpoint = f"{origin}/{turn.trace_id}{_PATH}"
        trace.traceparent = f"00-{turn.trace_id}-{turn.span_id}-01"

    def forget(self, attempt: Attempt) -> None:
        for turn in attempt.turns:
            del self._turns[turn.trace_id]

    async def _handle(self, request: Request) -> bytes:
        if not request.path.endswith(_PATH):
            raise otlp.Refusal(404, f"only traces are taken, at {_PATH}")
        if request.method != "POST":
            raise otlp.Refusal(405, "traces are sent by POST")
        address = request.path.removesuffix(_PATH).lstrip("/")
        if (turn := self._turns.get(address)) is None:
            return await self._take(request, address)
        turn.attempt.requests_in_flight += 1
        try:
            return await self._take(request, address)
        except otlp.Refusal as refusal:
            if address in self._turns:
                turn.attempt.warn("otel-bad-request", f"a batch of spans was refused: {refusal}")
            raise
        finally:
            turn.attempt.requests_in_flight -= 1
            turn.attempt.notify()

    async def _take(self, request: Request, address: str) -> bytes:
        body = await request.read()
        spans, rejected = await trio.to_thread.run_sync(
            otlp.decode, body, request.media_type, request.encoding, limiter=self._decoding
        )
        for span in spans:
            # The trace id goes first: an exporter that attempts share has the URL of only one.
            is_ours = span.trace_id.startswith(self._mark)
            turn = self._turns.get(span.trace_id if is_ours else address)
            if turn is not None and turn.add(span):
                turn.attempt.notify()
            else:
                rejected += 1
        return otlp.accepted(request.media_type, rejected)
