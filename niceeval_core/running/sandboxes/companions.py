"""A further sandbox that an eval opens for a while, out of its agent's reach."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import attrs

from niceeval_core.i18n import _
from niceeval_core.running.context.contexts import RunContext
from niceeval_core.running.context.retry import Retries
from niceeval_core.running.sandboxes.images import find_start
from niceeval_core.running.sandboxes.life import created, run_step, tear_down
from niceeval_core.running.sandboxes.supply import SPARE_SECONDS
from niceeval_core.sandbox.handle import Sandbox
from niceeval_core.usercode.arguments import mistake


@asynccontextmanager
async def open_companion(name: str, ctx: RunContext, retries: Retries) -> AsyncIterator[Sandbox]:
    assert ctx.job is not None
    conditions = ctx.job.conditions
    environment = conditions.environment and conditions.environment.companions.get(name)
    if environment is None:
        raise mistake(
            _("this eval's sandbox has no companion {name!r}").format(name=name),
            _("describe it in `ne.Layer(companions=...)`"),
        )
    start = await find_start(environment, ctx, retries)
    ctx.journal.inputs += start.inputs
    spec = attrs.evolve(start.spec, lifetime_seconds=conditions.timeout.seconds + SPARE_SECONDS)
    async with created(environment, spec, ctx, lambda _raised: False) as sandbox:
        try:
            for step in (*start.steps, *environment.steps_of("prepare")):
                await run_step(step, "sandbox.setup", sandbox, ctx)
            yield sandbox
        finally:
            await tear_down(environment, sandbox, ctx)
