"""The grader interface."""

from typing import Any, Protocol

from niceeval_core.interfaces.context import Context
from niceeval_core.model.checks import Grade


class Grader(Protocol):
    """An object runs on trio; a function runs on the agents' loop, or a thread if it blocks."""

    async def __call__(self, subject: Any, ctx: Context, /) -> Grade:
        """Raise if there is no grade to give. The check is then unavailable, never 0."""
