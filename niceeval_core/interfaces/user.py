"""The interface of a simulated user."""

from typing import Protocol, runtime_checkable

from niceeval_core.interfaces.context import Context
from niceeval_core.model.usage import Usage
from niceeval_core.model.values import Json


class UserContext(Context, Protocol):
    """The `ctx` of a `user(transcript, ctx)`, which gives `t.converse` its next message or None.

    A user that is an object runs on trio; a function runs on the agents' loop, or on a thread.
    """

    def add_usage(self, usage: Usage) -> None:
        """Count what writing the message took, apart from the agent's usage."""


@runtime_checkable
class IdentifiesUser(Protocol):
    """A simulated user from a library, whose code and settings niceeval cannot see into."""

    def user_identity(self, ctx: Context) -> Json:
        """All that shapes its messages. `--regrade` replays them only while this is the same."""
