"""The object that goes in `plugins=[...]`."""

import math
from collections.abc import Iterable
from contextlib import AbstractAsyncContextManager
from typing import Any

import niceeval_core as ne
from niceeval_core.extend import Agent, CallsModel, SandboxSpec, supports
from niceeval_gateway.agent import GatedAgent
from niceeval_gateway.hosts import read_standing


class Gateway:
    """Carries an agent's requests to its model, so that they are counted and the key stays here.

    Once an attempt has spent `max_cost` dollars on its model, its turn is `stopped`. In a sandbox
    with `network=False`, the hosts in `allow` can be reached through the gateway, and no others.
    """

    def __init__(self, *, allow: Iterable[str] = (), max_cost: float | None = None) -> None:
        if max_cost is not None and not (
            type(max_cost) in (int, float) and 0 < max_cost < math.inf
        ):
            raise ne.ConfigError(
                where="",
                cause=f"the gateway's `max_cost` cannot be {max_cost!r}",
                fix="give a number of US dollars above 0, or leave it out",
            )
        self._allow = read_standing(allow)
        self._restricts = allow != ()  # An empty list asks for no host at all.
        self._max_cost = None if max_cost is None else float(max_cost)

    def wrap(self, agent: Agent) -> Agent:
        """An agent to `open` in place of this one, whose model is reached through the gateway.

        A run does this by itself. It is for an adapter that always wants it, and for tests.
        """
        if self._restricts:
            raise ne.ConfigError(
                where="",
                cause="a gateway that only wraps an agent cannot keep to `allow`",
                fix="put it in the experiment's `plugins=[...]`",
            )
        return self._gated(agent, is_offline=False)

    def niceeval_identity(self) -> dict[str, Any]:
        return {"allow": [*map(str, self._allow)], "max_cost": self._max_cost}

    def niceeval_wrap_agent(self, agent: Agent, spec: SandboxSpec | None) -> Agent | None:
        is_offline = spec is not None and spec.network is False
        if self._restricts and not is_offline:
            raise ne.ConfigError(
                where="",
                cause="the gateway's `allow` would restrict nothing: this eval has a network",
                fix="give it a sandbox with `network=False`, or leave out `allow`",
            )
        # An agent that calls no model, such as the oracle, may still need the allowed hosts.
        if self._max_cost is None and not supports(agent, CallsModel):
            return None
        return self._gated(agent, is_offline=is_offline)

    def niceeval_wrap_attempt(
        self, sandbox: ne.Sandbox | None, ctx: ne.Context
    ) -> AbstractAsyncContextManager[None] | None:
        if not (self._allow and sandbox):
            return None
        # Imported here, with its HTTP libraries, so that `exp --dry` and `show` stay quick.
        from niceeval_gateway.allowing import allowing

        return allowing(self._allow, sandbox, ctx)

    # Hidden tests run in a copy, and need the hosts that the agent's own run of them had.
    niceeval_wrap_copy = niceeval_wrap_attempt

    def _gated(self, agent: Agent, *, is_offline: bool) -> GatedAgent:
        if isinstance(agent, GatedAgent):  # the experiment and the eval each have a gateway
            return agent.limited_to(self._max_cost)
        if not supports(agent, CallsModel):
            raise ne.ConfigError(
                where="",
                cause=f"the gateway cannot see what the agent {agent.name!r} asks of its model",
                fix="use the adapter of a coding-agent CLI, or leave out `max_cost`",
            )
        return GatedAgent(agent, max_cost=self._max_cost, is_offline=is_offline)
