"""Absorbing failures that are transient, within one attempt's limits."""

import random
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import TypeVar

import trio

from niceeval_core.i18n import _
from niceeval_core.model.errors import SandboxLostError
from niceeval_core.model.failures import FailureClass, Phase
from niceeval_core.model.run_events import AttemptRetrying
from niceeval_core.project.experiments import LoadedExperiment
from niceeval_core.running.context.classifying import classify
from niceeval_core.running.context.errors import ClassifiedError, summary
from niceeval_core.running.context.journal import Journal
from niceeval_core.running.context.stopwatch import Stopwatch
from niceeval_core.running.dispatch.scheduler import Seat
from niceeval_core.usercode.causes import innermost

T = TypeVar("T")
MOST_TRIES = 4
MOST_RETRIES_AN_ATTEMPT = 8
_FIRST_CEILING_SECONDS = 5.0
# Not the shared generator: an eval that seeds it would make all attempts retry in step.
jitter = random.Random()


class Retries:
    def __init__(
        self, journal: Journal, experiment: LoadedExperiment, stopwatch: Stopwatch, seat: Seat
    ) -> None:
        self.count = 0
        self._journal = journal
        self._experiment = experiment
        self._stopwatch = stopwatch
        self.seat = seat

    async def run(self, phase: Phase, work: Callable[[], Awaitable[T]]) -> T:
        """For work that is harmless to repeat."""
        tries = 0
        while True:
            tries += 1
            await self.be_seated()
            try:
                with self.seat:
                    return await work()
            except Exception as raised:
                error = innermost(raised)
                if isinstance(error, SandboxLostError):
                    raise
                found = classify(error, phase, self._experiment, can_retry=True)
                if not found.retryable and found.scope == "attempt":
                    raise
                if (note := self.why_not_again(found, tries)) is not None:
                    raise ClassifiedError(summary(error) + note, found) from error
            await self.sleep(found, phase, tries)

    def why_not_again(self, found: FailureClass, tries: int) -> str | None:
        """What to add to the error's message, or None if there is to be another try."""
        if not found.retryable:
            return ""
        if tries >= MOST_TRIES or self.count >= MOST_RETRIES_AN_ATTEMPT:
            note = _("retries exhausted ({tries} attempts, {reason})")
            return "; " + note.format(tries=tries, reason=found.reason)
        if (found.retry_after_seconds or 0) >= self._stopwatch.seconds_left > 0:
            note = _("not retried: the server asks for {seconds:g} s, past the attempt's time-out")
            return "; " + note.format(seconds=found.retry_after_seconds)
        return None

    async def sleep(self, found: FailureClass, phase: Phase, tries: int) -> None:
        journal = self._journal
        self.count += 1
        ceiling = _FIRST_CEILING_SECONDS * 2 ** (tries - 1)
        delay = max(jitter.uniform(0, ceiling), found.retry_after_seconds or 0)
        reason = journal.services.project.redactor.text(str(found.reason))
        journal.services.broadcast.emit(
            AttemptRetrying(
                experiment_id=journal.experiment_id,
                eval_id=journal.eval_id or "",
                attempt=journal.attempt or 0,
                retry=self.count,
                reason=reason,
                delay_seconds=delay,
            )
        )
        with journal.phase(phase, _("waiting to retry: {reason}").format(reason=reason)):
            self.seat.give_up()
            await trio.sleep(delay)
            await self.be_seated()

    @asynccontextmanager
    async def standing_aside(self) -> AsyncIterator[None]:
        """For waiting that is not the attempt's doing: it is not timed, and holds no seat."""
        with self._stopwatch.paused():
            self.seat.give_up()
            yield
            await self.be_seated()

    async def be_seated(self) -> None:
        """Another session of the attempt may have given the seat up."""
        if not self.seat.is_held:
            with self._stopwatch.paused():
                await self.seat.take_back()
