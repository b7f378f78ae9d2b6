"""Trying again after a transient failure, within one attempt's limits."""

import random
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import TypeVar

import attrs
import trio

from niceeval_core.i18n import _
from niceeval_core.model.errors import SandboxLostError
from niceeval_core.model.failures import FailureClass, Phase
from niceeval_core.project.experiments import LoadedExperiment
from niceeval_core.running.context.failures import ClassifiedError, classify, summary
from niceeval_core.running.context.timeline import Stopwatch, Timeline
from niceeval_core.running.dispatch.scheduler import Permit
from niceeval_core.usercode.causes import innermost

T = TypeVar("T")
MOST_TRIES = 4
MOST_RETRIES_AN_ATTEMPT = 8
_FIRST_CEILING_SECONDS = 5.0
# Not the shared generator: an eval that seeds it would make all attempts retry in step.
jitter = random.Random()


@attrs.define(eq=False)
class Retries:
    """The retries of one attempt. While it waits, another attempt may have its permit to run.

    `on_retry` is told the retry's number, its reason and the seconds until it is made.
    """

    _experiment: LoadedExperiment
    _timeline: Timeline
    _stopwatch: Stopwatch
    permit: Permit
    _on_retry: Callable[[int, str, float], None]
    count: int = 0

    async def run(self, work: Callable[[], Awaitable[T]], phase: Phase | None = None) -> T:
        """Do work that is harmless to repeat. By default it belongs to the current phase."""
        phase = phase or self._timeline.current_phase
        tries = 0
        while True:
            tries += 1
            await self.hold_permit()
            try:
                with self.permit:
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
        self.count += 1
        ceiling = _FIRST_CEILING_SECONDS * 2 ** (tries - 1)
        delay = max(jitter.uniform(0, ceiling), found.retry_after_seconds or 0)
        self._on_retry(self.count, str(found.reason), delay)
        waiting = _("waiting to retry: {reason}").format(reason=found.reason)
        with self._timeline.phase(phase, waiting):
            self.permit.give_up()
            await trio.sleep(delay)
            await self.hold_permit()

    @asynccontextmanager
    async def standing_aside(self) -> AsyncIterator[None]:
        """For waiting that is not the attempt's doing: it is not timed, and holds no permit."""
        with self._stopwatch.paused():
            self.permit.give_up()
            yield
            await self.hold_permit()

    async def hold_permit(self) -> None:
        """Take the permit back, which another session of the attempt may have given up."""
        if not self.permit.is_held:
            with self._stopwatch.paused():
                await self.permit.take_back()
