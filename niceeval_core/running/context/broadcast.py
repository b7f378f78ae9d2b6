"""Feeding the run's events to each reporter, in order, from a queue of its own."""

import functools
import math
from collections import deque
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from contextlib import asynccontextmanager

import attrs
import trio

from niceeval_core.i18n import _
from niceeval_core.interfaces.reporter import MayBeRequired, Report, Reporter, WantsProgress
from niceeval_core.model import run_events as events
from niceeval_core.model.abilities import supports
from niceeval_core.model.failures import Diagnostic, Phase
from niceeval_core.project.pricing import PriceTable
from niceeval_core.running.context.cleanup import CLEANUP_SECONDS
from niceeval_core.running.context.contexts import Sink
from niceeval_core.running.context.failures import summary
from niceeval_core.running.dispatch.slots import Slot
from niceeval_core.text.redaction import Redactor
from niceeval_core.usercode.stalls import FairLimit
from niceeval_core.usercode.threads import trio_calls

QUEUE_LIMIT = 1024
_LONGEST_DETAIL = 200


@attrs.frozen(eq=False)
class Subscription:
    """A reporter, and the experiments that it is to hear of: all, unless some are named."""

    reporter: Reporter
    experiment_ids: Collection[str] | None = None


class _Feed:
    """One reporter's queue of events. None in the queue ends it."""

    def __init__(self, subscription: Subscription) -> None:
        self.reporter = reporter = subscription.reporter
        self.experiment_ids = subscription.experiment_ids
        self.wants_progress = supports(reporter, WantsProgress) and bool(reporter.wants_progress)
        self.is_required = supports(reporter, MayBeRequired) and bool(reporter.required)
        self.queue: deque[events.RunEvent | None] = deque()
        self.filled = trio.Event()
        self.emptied = trio.Event()
        self.ended = trio.Event()

    def offer(self, event: events.RunEvent | None) -> None:
        if self.experiment_ids is not None:
            subject = event.result if isinstance(event, events.AttemptFinished) else event
            experiment_id = getattr(subject, "experiment_id", None)
            if experiment_id is not None and experiment_id not in self.experiment_ids:
                return
        self.queue.append(event)
        self.filled.set()

    async def pump(self, report: Report, patience: trio.CancelScope) -> None:
        while True:
            patience.deadline = math.inf
            await self.filled.wait()
            while self.queue:
                deadline = trio.current_time() + CLEANUP_SECONDS
                # Moving a deadline costs more than most reporters spend on an event.
                if abs(deadline - patience.deadline) > 0.05:
                    patience.deadline = deadline
                if (event := self.queue[0]) is None:
                    return
                await report(event)
                self.queue.popleft()
            self.filled = trio.Event()
            self.emptied.set()
            self.emptied = trio.Event()


class Broadcast:
    """Sends the run's events to every reporter. One that fails is dropped, with a warning."""

    def __init__(
        self, subscriptions: Sequence[Subscription], redactor: Redactor, prices: PriceTable
    ) -> None:
        self._prices = prices
        self._feeds = [_Feed(subscription) for subscription in subscriptions]
        self._redactor = redactor
        self._said: set[str] = set()
        self._before_the_plan: list[events.RunEvent] | None = []
        self.wants_progress = any(feed.wants_progress for feed in self._feeds)
        self.required_reporter_failed = False

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        """Keep each reporter open, in a task of its own."""
        async with trio.open_nursery() as nursery:
            for feed in self._feeds:
                nursery.start_soon(self._serve, feed)
            yield
            nursery.cancel_scope.cancel()

    def emit(self, event: events.RunEvent) -> None:
        """Queue an event. The plan is always first, so what comes sooner is held back."""
        if (held := self._before_the_plan) is None:
            for feed in self._feeds:
                feed.offer(event)
        elif isinstance(event, events.Planned):
            self._before_the_plan = None
            for each in (event, *held):
                self.emit(each)
        else:
            held.append(event)

    def sink(
        self,
        experiment_id: str,
        eval_id: str | None = None,
        show: Callable[[str], None] | None = None,
    ) -> Sink:
        """A sink for a `ctx`. It passes diagnostics on to the reporters, and progress to `show`."""
        on_trio = trio_calls().call_soon  # users' code may report from any thread

        def diagnose(diagnostic: Diagnostic) -> None:
            on_trio(self.diagnose, diagnostic, experiment_id, eval_id)

        if show is None or not self.wants_progress:
            return Sink(self._redactor.add, self._prices, diagnose)
        return Sink(self._redactor.add, self._prices, diagnose, functools.partial(on_trio, show))

    def progress(self, experiment_id: str, slot: Slot, phase: Phase, detail: str) -> None:
        """Tell what an attempt is doing. A reporter that is behind misses this."""
        for feed in self._feeds:
            if feed.wants_progress and len(feed.queue) < QUEUE_LIMIT:
                feed.offer(
                    events.AttemptProgressed(
                        experiment_id=experiment_id,
                        eval_id=slot.job.eval.id,
                        attempt=slot.attempt,
                        phase=phase,
                        detail=self._redactor.text(detail)[:_LONGEST_DETAIL],
                    )
                )

    def retrying(
        self, experiment_id: str, slot: Slot, retry: int, reason: str, delay_seconds: float
    ) -> None:
        self.emit(
            events.AttemptRetrying(
                experiment_id=experiment_id,
                eval_id=slot.job.eval.id,
                attempt=slot.attempt,
                retry=retry,
                reason=self._redactor.text(reason),
                delay_seconds=delay_seconds,
            )
        )

    def diagnose(
        self, diagnostic: Diagnostic, experiment_id: str | None = None, eval_id: str | None = None
    ) -> None:
        safe = attrs.evolve(diagnostic, message=self._redactor.text(diagnostic.message))
        self.emit(events.Diagnosed(diagnostic=safe, experiment_id=experiment_id, eval_id=eval_id))

    def diagnose_once(self, diagnostic: Diagnostic) -> None:
        if diagnostic.code not in self._said:
            self._said.add(diagnostic.code)
            self.diagnose(diagnostic)

    async def wait_for_room(self) -> None:
        """Wait while a queue is full. Whoever emits without end calls this, to bound them."""
        for feed in self._feeds:
            if len(feed.queue) >= QUEUE_LIMIT:
                await feed.emptied.wait()

    async def flush(self) -> None:
        for feed in self._feeds:
            if feed.queue:
                await feed.emptied.wait()

    async def close_with(self, receipt: events.Receipt) -> events.Receipt:
        """End each feed with the receipt, which is returned as it finally stands.

        Required reporters go first, and the first one given goes last, so that it can tell of
        any that failed at the very end.
        """
        for feed in sorted(self._feeds, key=lambda feed: feed.is_required)[::-1]:
            feed.offer(self._as_it_stands(receipt))
            feed.offer(None)
            await feed.ended.wait()
        return self._as_it_stands(receipt)

    def _as_it_stands(self, receipt: events.Receipt) -> events.Receipt:
        if self.required_reporter_failed and receipt.completion == "complete":
            return attrs.evolve(receipt, completion="incomplete")
        return receipt

    async def _serve(self, feed: _Feed) -> None:
        problem = None
        patience = trio.move_on_after(CLEANUP_SECONDS)
        try:
            with FairLimit(patience):
                async with feed.reporter.open() as report:
                    await feed.pump(report, patience)
            if patience.cancelled_caught:
                problem = _("it did not answer in time")
        except (Exception, SystemExit) as error:
            problem = summary(error)
        self._feeds = [other for other in self._feeds if other is not feed]
        feed.queue.clear()
        feed.emptied.set()
        feed.ended.set()
        if problem is not None:
            self.required_reporter_failed |= feed.is_required
            message = _("the reporter {name} failed: {problem}")
            self.diagnose(
                Diagnostic(
                    code="reporter-failed",
                    message=message.format(name=type(feed.reporter).__name__, problem=problem),
                    level="error" if feed.is_required else "warning",
                )
            )
