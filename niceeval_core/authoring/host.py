"""What a `Trial` is handed by the runner."""

from collections.abc import Awaitable, Callable, Collection
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol

from niceeval_core.interfaces.agent import Capabilities
from niceeval_core.interfaces.context import Context
from niceeval_core.model.attempts import Grading
from niceeval_core.model.checks import Grade
from niceeval_core.model.transcript import Transcript
from niceeval_core.model.turns import Exchange, Request
from niceeval_core.sandbox.handle import Sandbox


class TrialHost(Protocol):
    """The runner as an eval's `t` sees it: it takes turns, opens sandboxes and runs graders."""

    @property
    def context(self) -> Context: ...
    @property
    def capabilities(self) -> Capabilities: ...
    @property
    def sandbox(self) -> Sandbox | None: ...
    @property
    def installed(self) -> Collection[str]:
        """The names of what the agent was given, such as `skill:tidy`."""

    async def send(
        self, request: Request, timeout: float | None
    ) -> tuple[Exchange, Exception | None]:
        """Take one turn and keep it as evidence.

        A `failed` turn comes with the exception to raise for it. A lost sandbox raises at once.
        """

    def meet_user(
        self, function: Callable[..., Any], session: int
    ) -> Callable[[Transcript], Awaitable[str | None]]:
        """Begin a conversation. What is returned gives the user's next message, and keeps it."""

    def open_sandbox(self, name: str) -> AbstractAsyncContextManager[Sandbox]:
        """Create a companion of the eval's sandbox, and destroy it on leaving."""

    def open_copy(self, without: Collection[str]) -> AbstractAsyncContextManager[Sandbox]:
        """Create a clean copy of the eval's sandbox, and destroy it on leaving."""

    async def judge(self, subject: Any, grader: Callable[..., Any], grading: Grading) -> Grade:
        """Run a grader, and keep the grading with its cost. Raises what the grader last raised."""
