"""The reporter interface."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import Protocol, TypeAlias

from niceeval_core.model.run_events import RunEvent

Report: TypeAlias = Callable[[RunEvent], Awaitable[None]]


class Reporter(Protocol):
    """One that raises gets no more events, and the run warns.

    If it has a true attribute `required`, the run is incomplete as well. Only with a true
    attribute `wants_progress` does it get `AttemptProgressed` events.
    """

    def open(self) -> AbstractAsyncContextManager[Report]:
        """Yield the function that takes the run's events, in order and one at a time.

        Its queue is bounded, so a slow reporter slows the run. Ignore unknown kinds of event.
        """
