"""An agent whose model is reached through the gateway, and whose turns the gateway vouches for."""

import contextlib
from collections.abc import AsyncIterator
from typing import Any, cast
from urllib.parse import urlsplit

import attrs

import niceeval_core as ne
from niceeval_core.extend import (
    Agent,
    CallsModel,
    CliAgent,
    HasPreflight,
    ModelAccess,
    Send,
    supports,
)
from niceeval_gateway import surroundings
from niceeval_gateway.treatments import Treatments

# For what an agent still asks after its last turn, such as a summary to remember.
_AFTERTHOUGHT_SECONDS = 5.0


@attrs.frozen
class GatedAgent:
    """Opens an agent with a token in place of its key. All else about it is the agent's own."""

    _agent: Agent
    max_cost: float | None = attrs.field(kw_only=True)
    is_offline: bool = attrs.field(kw_only=True)

    needs_network = False

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._agent, name)

    def limited_to(self, max_cost: float | None) -> "GatedAgent":
        lowest = min(filter(None, [max_cost, self.max_cost]), default=None)
        return attrs.evolve(self, max_cost=lowest)

    async def preflight(self, ctx: ne.Context) -> None:
        """Also refuses a login that the gateway cannot stand in for."""
        if supports(self._agent, HasPreflight):
            await self._agent.preflight(ctx)
        _usable_access(cast(CallsModel, self._agent), ctx)

    @contextlib.asynccontextmanager
    async def open(self, sandbox: ne.Sandbox | None, ctx: ne.Context) -> AsyncIterator[Send]:
        # Imported here, with their HTTP libraries, so that `exp --dry` and `show` stay quick.
        from niceeval_gateway.door import open_door
        from niceeval_gateway.ledger import LAST_WORDS_SECONDS, Ledger
        from niceeval_gateway.provider import Provider
        from niceeval_gateway.turns import Turns

        agent = cast(CallsModel, self._agent)
        access = _usable_access(agent, ctx)
        treatments = Treatments(self._agent, ctx)
        ledger = Ledger(ctx, treatments, max_cost=self.max_cost, is_offline=self.is_offline)
        async with contextlib.AsyncExitStack() as stack:
            door = await stack.enter_async_context(open_door(sandbox, ctx))
            provider = Provider(access, door.token, ledger)
            stack.push_async_callback(provider.aclose)
            stack.callback(ledger.close)
            stack.push_async_callback(ledger.wait_for_all, 2 * LAST_WORDS_SECONDS)
            door.to_model = provider.handle
            stack.callback(setattr, door, "to_model", None)
            routed = agent.with_model_access(
                ModelAccess(url=door.origin + provider.path, key=door.token)
            )
            if sandbox is not None and isinstance(routed, CliAgent):
                await surroundings.prepare(routed, sandbox, ctx, key=access.key, port=door.port)
            send = await stack.enter_async_context(routed.open(sandbox, treatments.listening()))
            yield Turns(self, send, ledger, treatments).take
            await ledger.wait_for_all(_AFTERTHOUGHT_SECONDS)


def _usable_access(agent: CallsModel, ctx: ne.Context) -> ModelAccess:
    try:
        access = agent.model_access(ctx.model)
    except ne.ConfigError as error:
        raise ne.ExperimentFatalError(f"{error.cause}\n  fix: {error.fix}") from None
    ctx.add_secret(access.key)
    if urlsplit(access.url).scheme not in ("http", "https"):
        raise ne.ExperimentFatalError("the agent's base URL is not a URL. Start it with https://")
    if not (access.key.isascii() and access.key.isprintable()):
        raise ne.ExperimentFatalError(
            "the agent's key has a character that no key has. Copy it again"
        )
    return access
