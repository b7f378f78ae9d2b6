"""The grader interface."""

from typing import Any, Protocol

from niceeval_core.interfaces.context import Context
from niceeval_core.model.checks import Grade


class Grader(Protocol):
    """An object runs on trio; a function runs on the agents' loop, or a thread if it blocks.

    It may have `label`, and these:

    - `async check_judge(ctx)`, which raises if the judge cannot work. It is awaited before dispatch
      when an eval's code names the grader, or a factory with this attribute.
    - `prompt_module`, the name of an imported module. A change to it makes results stale.
    """

    async def __call__(self, subject: Any, ctx: Context, /) -> Grade:
        """Raise if there is no grade to give. The check is then unavailable, never 0.

        A `usage` on the exception is counted as spent.
        """
