"""The grader interface, and a grader's optional abilities."""

from collections.abc import Sequence
from typing import Any, Protocol, runtime_checkable

from niceeval_core.interfaces.context import Context
from niceeval_core.model.checks import Grade
from niceeval_core.model.usage import Usage


class Grader(Protocol):
    """Something that scores a subject, such as a reply, for `t.judge`.

    An object runs on trio; a function runs on the agents' loop, or on a thread if it blocks.
    """

    async def __call__(self, subject: Any, ctx: Context, /) -> Grade:
        """Raise if there is no grade to give. The check is then unavailable, never 0."""


@runtime_checkable
class HasLabel(Protocol):
    """A grader that names its own check."""

    @property
    def label(self) -> str | None: ...


@runtime_checkable
class ChecksJudge(Protocol):
    """A grader, or a factory of graders, that can tell early whether its judge works."""

    async def check_judge(self, ctx: Context) -> Usage | Sequence[Usage] | None:
        """Raise if the judge cannot work. Awaited before dispatch, if an eval's code names this.

        Return the usage of each request, or give it to the exception as `usage`, and it is counted.
        `doctor` awaits it too, and shows its diagnostics and a ConfigError's code and fix.
        """


@runtime_checkable
class HasPromptModule(Protocol):
    """A grader whose prompts are in a library, and so outside the project's own code."""

    @property
    def prompt_module(self) -> str:
        """The name of an imported module. A change to its source makes results stale."""


@runtime_checkable
class QuotesMaterial(Protocol):
    """A grader that says what its judge reads, so that a person can later read the same."""

    def quote(self, subject: Any) -> tuple[str, str]:
        """The whole question, and the subject as text."""
