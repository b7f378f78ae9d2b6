"""The spans of one attempt, turn by turn."""

import os
from collections.abc import Iterator

import trio

import niceeval_core as ne
from niceeval_core.extend import TraceSpan, TurnTrace
from niceeval_otel.otlp import Span


class Turn:
    """One traced turn, with the spans that have arrived for it."""

    def __init__(self, attempt: "Attempt", trace: TurnTrace, trace_id: str) -> None:
        self.attempt = attempt
        self.trace = trace
        self.trace_id = trace_id
        self.span_id = os.urandom(8).hex()
        self.spans: dict[tuple[str, str], Span] = {}

    def add(self, span: Span) -> bool:
        """A span that an exporter sends again is kept once."""
        key, attempt = (span.trace_id, span.id), self.attempt
        if key not in self.spans:
            if attempt.count == attempt.most_spans:
                message = f"only the first {attempt.count:,} spans are kept; raise `max_spans=`"
                attempt.warn("otel-spans-dropped", message)
                return False
            attempt.count += 1
        self.spans[key] = span
        return True


class Attempt:
    """The traced turns of one attempt, and its limit on spans."""

    def __init__(self, ctx: ne.Context, most_spans: int) -> None:
        self.most_spans = most_spans
        self.count = 0
        self.turns: list[Turn] = []
        self.requests_in_flight = 0
        self._ctx = ctx
        self._warned: set[str] = set()
        self._changed = trio.Event()

    def warn(self, code: str, message: str) -> None:
        if code not in self._warned:
            self._warned.add(code)
            self._ctx.diagnostic(code, message)

    def notify(self) -> None:
        self._changed.set()

    async def wait_until_whole(self) -> None:
        while not self.is_whole():
            self._changed = trio.Event()
            await self._changed.wait()

    def is_whole(self) -> bool:
        """A span is sent when it ends, so one whose parent is missing means that more is coming."""
        by_turn = [spans for _turn, spans in self._by_turn()]
        known = {None, *(turn.span_id for turn in self.turns)}
        known.update(span.id for spans in by_turn for span in spans)
        return not self.requests_in_flight and all(
            spans and all(span.parent in known for span in spans) for spans in by_turn
        )

    def record(self) -> None:
        roots = {turn.span_id for turn in self.turns}
        for turn, spans in self._by_turn():
            turn.trace.record(
                TraceSpan(
                    name=span.name,
                    id=span.id,
                    parent=None if span.parent in roots else span.parent,
                    start=round(span.started_at - turn.trace.started_at, 6),
                    seconds=span.seconds,
                    failed=span.failed,
                    attributes=span.attributes,
                )
                for span in sorted(spans, key=lambda span: span.started_at)
            )

    def _by_turn(self) -> Iterator[tuple[Turn, list[Span]]]:
        """A process that serves a whole session keeps the address of the turn that started it.

        So a turn that was sent nothing takes, from the one before, the spans that began in it.
        """
        latest: dict[object, tuple[Turn, list[Span]]] = {}
        for turn in self.turns:
            session, began = turn.trace.session, turn.trace.started_at
            spans = list(turn.spans.values())
            if session in latest:
                before, theirs = latest[session]
                if not spans:
                    spans = [span for span in theirs if span.started_at >= began]
                    theirs = [span for span in theirs if span.started_at < began]
                yield before, theirs
            latest[session] = turn, spans
        yield from latest.values()
