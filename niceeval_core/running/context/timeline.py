"""An attempt's time: its limit, how long each phase took, and in which one an error was raised."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Self

import attrs
import trio

from niceeval_core.i18n import _
from niceeval_core.interfaces.context import AgentSession
from niceeval_core.model.attempts import Span, TraceSpan
from niceeval_core.model.failures import Phase
from niceeval_core.usercode.causes import drop_tracebacks, innermost
from niceeval_core.usercode.stalls import catch_up


class Stopwatch:
    """A time limit that can be paused. It starts when it is made, and then cancels `scope`."""

    def __init__(self, limit_seconds: float) -> None:
        self.scope = trio.CancelScope(deadline=trio.current_time() + limit_seconds)
        self._limit = limit_seconds
        self._left_when_stopped = limit_seconds
        self._stops = 0

    @property
    def seconds_left(self) -> float:
        if self._stops:
            return self._left_when_stopped
        catch_up()
        return min(self.scope.deadline - trio.current_time(), self._limit)

    @property
    def seconds_used(self) -> float:
        return self._limit - self.seconds_left

    def stop(self) -> None:
        self._left_when_stopped = self.seconds_left
        self._stops += 1
        self.scope.deadline = math.inf

    @contextmanager
    def paused(self) -> Iterator[None]:
        self.stop()
        try:
            yield
        finally:
            self._stops -= 1
            if not self._stops:
                self.scope.deadline = trio.current_time() + self._left_when_stopped


class OpenSpan:
    """A phase that is under way, as a `with` block. Its `detail` may change until it ends."""

    def __init__(self, timeline: "Timeline", phase: Phase, detail: str) -> None:
        self.phase = phase
        self.detail = detail
        self._timeline = timeline

    def __enter__(self) -> Self:
        timeline = self._timeline
        self._start, self._depth = trio.current_time(), len(timeline._open)
        timeline._open.append(self)
        timeline.show(self.detail)
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        timeline = self._timeline
        # A checkout is timed apart, but its error is that of the eval or the step that asked.
        if error is not None and self.phase != "sandbox.checkout":
            timeline.blame(error, self.phase)
        timeline._open.remove(self)
        timeline.spans.append(
            Span(
                phase=self.phase,
                detail=self.detail,
                start=self._start - timeline._began,
                seconds=trio.current_time() - self._start,
                depth=self._depth,
            )
        )
        if timeline._open:
            timeline.show(timeline._open[-1].detail)


class Timeline:
    """Times the phases of one attempt, which nest and may overlap.

    `on_progress` is told the innermost phase, and what is being done in it.
    """

    def __init__(self, on_progress: Callable[[Phase, str], None] | None = None) -> None:
        self.spans: list[Span] = []
        self._on_progress = on_progress
        self._began = trio.current_time()
        self._open: list[OpenSpan] = []
        self._blamed: list[tuple[BaseException, Phase]] = []

    @property
    def current_phase(self) -> Phase:
        return self._open[-1].phase if self._open else "eval.run"

    def phase(self, phase: Phase, detail: str = "") -> OpenSpan:
        """Time a phase, and remember what is raised in it."""
        return OpenSpan(self, phase, detail)

    def show(self, detail: str) -> None:
        if self._open and self._on_progress:
            self._on_progress(self.current_phase, detail)

    def blame(self, error: BaseException, phase: Phase) -> None:
        self._blamed.append((innermost(error), phase))

    def phase_of(self, error: BaseException) -> Phase:
        """The phase in which an exception was first seen."""
        wanted = innermost(error)
        return next((phase for seen, phase in self._blamed if seen is wanted), "eval.run")

    def cancelled_phase(self) -> Phase:
        """The phase that the latest cancellation interrupted."""
        for error, _phase in reversed(self._blamed):
            if isinstance(error, trio.Cancelled):
                return self.phase_of(error)
        return "eval.run"

    def forget_errors(self) -> None:
        """Free the errors' frames, whose output would wait long for the cycle collector."""
        # An error of building an image may be shared with other attempts.
        drop_tracebacks(error for error, phase in self._blamed if not phase.startswith("sandbox."))
        self._blamed.clear()


@attrs.define(kw_only=True, eq=False)
class Trace:
    """The runner's `TurnTrace`, through which a plugin adds to the span of one turn.

    `position` is the index of that span in `spans`, once the turn has ended.
    """

    session: AgentSession
    in_sandbox: bool
    _spans: list[Span]
    _find_turn: Callable[[], int | None]
    started_at: float = attrs.field(factory=time.time)
    otlp_endpoint: str | None = None
    traceparent: str | None = None
    position: int | None = None

    def record(self, spans: Iterable[TraceSpan]) -> None:
        if self.position is None:
            raise RuntimeError(_("a trace is recorded after its turn has ended"))
        own = self._spans[self.position]
        trace = (*own.trace, *spans)
        self._spans[self.position] = attrs.evolve(own, turn=self._find_turn(), trace=trace)
