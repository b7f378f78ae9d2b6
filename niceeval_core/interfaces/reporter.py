"""The reporter interface, and a reporter's optional abilities."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import Protocol, TypeAlias, runtime_checkable

from niceeval_core.model.run_events import RunEvent

Report: TypeAlias = Callable[[RunEvent], Awaitable[None]]


class Reporter(Protocol):
    """A reader of the run's events, such as the terminal display or a JUnit file.

    One that raises gets no more events, and the run warns.
    """

    def open(self) -> AbstractAsyncContextManager[Report]:
        """Yield the function that takes the run's events, in order and one at a time.

        Its queue is bounded, so a slow reporter slows the run. Ignore unknown kinds of event.
        """


@runtime_checkable
class MayBeRequired(Protocol):
    """A reporter whose output may be essential, as a file that CI reads is."""

    @property
    def required(self) -> bool:
        """Whether the run is incomplete if this reporter fails."""


@runtime_checkable
class WantsProgress(Protocol):
    """A reporter that may show what running attempts are doing."""

    @property
    def wants_progress(self) -> bool:
        """Whether it gets `AttemptProgressed` events. No other reporter does."""
