"""An allowlist for a part of an attempt."""

from collections.abc import Iterable
from contextlib import AbstractAsyncContextManager

import niceeval_core as ne
from niceeval_gateway.hosts import read_allowlist


class Phase:
    """A stretch of an attempt that has an allowlist of its own, for plugins that run tasks.

    Its hosts replace those of the phase around it, and are added to those of `Gateway(allow=)`.
    They come with a task, not from the operator, so they lead to public addresses only.

    `for_agent` marks a phase in which the agent works. A process that started before a phase gets
    only those of its hosts that the latest such phase had too, so that nothing which the agent left
    running can use the hosts of the tests.
    """

    def __init__(self, *, allow: Iterable[str], for_agent: bool = False) -> None:
        self._entries = read_allowlist(allow)
        self._is_agents = for_agent

    def open(self, sandbox: ne.Sandbox, ctx: ne.Context) -> AbstractAsyncContextManager[None]:
        """For a sandbox with `network=False`. A connection ends once it is no longer allowed."""
        # Imported here, with its HTTP libraries, so that `exp --dry` and `show` stay quick.
        from niceeval_gateway.allowing import in_phase

        return in_phase(self._entries, sandbox, ctx, for_agent=self._is_agents)
