"""What an attempt asked the proxy for and did not get."""

from collections import Counter

import niceeval_core as ne
from niceeval_gateway.hosts import Target

_MOST_HOSTS = 20


class Traffic:
    """It keeps the first hosts of each kind, so that no agent can fill the record."""

    def __init__(self) -> None:
        self._refused: Counter[Target | None] = Counter()  # None stands for all further hosts
        self._unreachable: dict[Target, str] = {}

    def refused(self, target: Target) -> None:
        is_kept = target in self._refused or len(self._refused) < _MOST_HOSTS
        self._refused[target if is_kept else None] += 1

    def unreachable(self, target: Target, why: str) -> None:
        if len(self._unreachable) < _MOST_HOSTS:
            self._unreachable.setdefault(target, why)

    def report(self, ctx: ne.Context) -> None:
        if self._refused:
            hosts = ", ".join(
                f"{target or 'other hosts'} ({count})" for target, count in self._refused.items()
            )
            ctx.diagnostic("host-refused", f"the gateway refused requests for {hosts}")
        if self._unreachable:
            hosts = ", ".join(f"{target} ({why})" for target, why in self._unreachable.items())
            reason = f"the gateway could not reach what is allowed: {hosts}"
            ctx.forbid_reuse(reason, unless_passed=True)
            message = f"{reason}; a failure may not be the agent's, so only a pass is reused"
            ctx.diagnostic("host-unreachable", message)
