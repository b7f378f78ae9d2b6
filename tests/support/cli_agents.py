"""Opening a CLI adapter on a local sandbox, with no runner around it."""

import uuid
from contextlib import asynccontextmanager

import trio

import niceeval_core as ne
from niceeval_core.builtin.local import LocalProvider
from niceeval_core.extend import SandboxSpec


@asynccontextmanager
async def opened(agent, ctx, seen_as=lambda provided: provided):
    provider, name = LocalProvider(), f"test-{uuid.uuid4().hex}"
    try:
        ctx.sandbox = ne.Sandbox(seen_as(await provider.create(name, SandboxSpec(), {})))
        await agent.preflight(ctx)
        async with agent.open(ctx.sandbox, ctx) as send:
            yield lambda prompt, ctx=ctx: send(prompt, ctx)
    finally:
        with trio.CancelScope(shield=True):
            await provider.destroy(name)
