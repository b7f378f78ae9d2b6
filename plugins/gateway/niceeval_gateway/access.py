"""Who may reach what through an attempt's proxy, from one phase to the next."""

import contextlib
import secrets
from collections.abc import Iterator, Sequence

import attrs
import trio

from niceeval_gateway import hosts, tokens
from niceeval_gateway.hosts import Address, Entry, Target


@attrs.frozen(eq=False)
class _Use:
    token: str
    target: Target
    scope: trio.CancelScope


class Access:
    """The tokens of one proxy, and the hosts that each of them opens just now.

    `standing` entries are the operator's: they hold throughout, and only they can name a private
    address. A phase adds its own while it lasts. A process keeps the token that it started with,
    so an earlier token opens only what the agent's latest phase had as well.
    """

    def __init__(self) -> None:
        self.standing: list[Entry] = []
        self._tokens: list[str] = []
        self._current: Sequence[Entry] = ()
        self._current_token: str | None = None
        self._agents: Sequence[Entry] | None = None
        self._uses: set[_Use] = set()

    def new_token(self) -> str:
        self._tokens.append(tokens.new_token())
        return self._tokens[-1]

    def find_token(self, offered: bytes) -> str | None:
        found = (each for each in self._tokens if secrets.compare_digest(each.encode(), offered))
        return next(found, None)

    @contextlib.contextmanager
    def phase(self, entries: Sequence[Entry], *, for_agent: bool) -> Iterator[str]:
        """Put these in place of the outer phase's entries, and give the phase's own token."""
        outer, token = self._current, self.new_token()
        if for_agent:
            self._agents = entries
        self._change(entries, token)
        try:
            yield token
        finally:
            self._change(outer, None)

    def revoke(self) -> None:
        self.standing, self._tokens = [], []
        self._change((), None)

    def _change(self, entries: Sequence[Entry], token: str | None) -> None:
        self._current, self._current_token = entries, token
        for use in self._uses:
            if not self.listing(use.token, use.target):
                use.scope.cancel()

    def listing(self, token: str, target: Target) -> list[Entry]:
        """The entries that let this token ask for this target. With none, it is refused."""
        found = [each for each in self._current if each.lists(target)]
        is_earlier = token != self._current_token
        if is_earlier and self._agents is not None:
            found = found if any(each.lists(target) for each in self._agents) else []
        return [*found, *(each for each in self.standing if each.lists(target))]

    def is_named(self, address: Address, port: int) -> bool:
        return any(each.names(address, port) for each in self.standing)

    def may_reach(self, address: Address, port: int) -> bool:
        return hosts.is_public(address) or self.is_named(address, port)

    @contextlib.contextmanager
    def using(self, token: str, target: Target) -> Iterator[trio.CancelScope]:
        """A block that is cancelled once a new phase no longer allows it."""
        use = _Use(token, target, trio.CancelScope())
        self._uses.add(use)
        try:
            with use.scope:
                yield use.scope
        finally:
            self._uses.remove(use)
