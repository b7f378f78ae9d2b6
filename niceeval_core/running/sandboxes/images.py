"""What a sandbox starts from: its image, and a snapshot of its cached set-up."""

import functools
import itertools
import json
from collections.abc import Awaitable, Callable, Hashable, Sequence
from typing import TypeVar

import attrs
import trio

from niceeval_core.authoring.layers import Step
from niceeval_core.i18n import _
from niceeval_core.model.durations import format_duration
from niceeval_core.model.errors import SandboxError
from niceeval_core.model.failures import Diagnostic
from niceeval_core.model.identity import Input, InputLog, digest_of
from niceeval_core.model.sandboxes import SandboxSpec
from niceeval_core.planning.environments import Environment
from niceeval_core.planning.inputs import as_of_today
from niceeval_core.record.coordination import sandboxes
from niceeval_core.running.context.contexts import RunContext
from niceeval_core.running.context.retry import Retries
from niceeval_core.running.sandboxes.life import Start, created, run_step
from niceeval_core.sandbox.provider import PreparesImages, TakesSnapshots
from niceeval_core.text.redaction import looks_secret
from niceeval_core.usercode.reads import reading_for

T = TypeVar("T")
_BUILD_SECONDS = 3600.0


async def find_start(environment: Environment, ctx: RunContext, retries: Retries) -> Start:
    provider, spec, steps = environment.provider, environment.spec, environment.steps_of("setup")
    journal = ctx.journal
    if isinstance(provider, PreparesImages):
        image = (environment.provider_name, spec.image, spec.dockerfile, spec.context)
        ask = functools.partial(provider.prepare, spec, journal.progress)
        key = (id(provider), repr(spec))
        spec = await _once(key, image, lambda: journal.retrying(ask), ctx, retries)
    # A step after one that runs every time may rely on what that one started.
    cached = list(itertools.takewhile(lambda step: step.cache, steps))
    if not isinstance(provider, TakesSnapshots):
        return Start(spec=spec, steps=steps)
    if any(step.cache for step in steps[len(cached) :]):
        message = _("`cache=True` has no effect on a step that follows one without it")
        journal.services.broadcast.diagnose_once(Diagnostic(code="cache-ignored", message=message))
    if not cached:
        return Start(spec=spec, steps=steps)
    recipe = _recipe(environment, spec, cached, ctx)
    take = functools.partial(_snapshot, provider, environment, spec, cached, recipe, ctx)
    snapshot, inputs = await _once((id(provider), recipe), recipe, take, ctx, retries)
    return Start(
        spec=attrs.evolve(spec, snapshot=snapshot), steps=steps[len(cached) :], inputs=inputs
    )


async def _once(
    key: Hashable,
    subject: Hashable,
    build: Callable[[], Awaitable[T]],
    ctx: RunContext,
    retries: Retries,
) -> T:
    async def within_limit() -> T:
        with trio.move_on_after(_BUILD_SECONDS), reading_for(None):
            return await build()
        message = _("the image was not ready after {limit}")
        raise SandboxError(message.format(limit=format_duration(_BUILD_SECONDS)))

    builds = ctx.journal.services.builds
    if key in builds.done:
        built: T = builds.done[key]
        return built
    with ctx.journal.phase("sandbox.create", _("image")):
        async with retries.standing_aside():
            return await builds.once(key, subject, within_limit)


def _recipe(
    environment: Environment, spec: SandboxSpec, steps: Sequence[Step], ctx: RunContext
) -> str:
    """A digest of all that decides a snapshot, but for the files that its steps turn out to use."""
    project, experiment = ctx.journal.services.project, ctx.plan.experiment
    env = {name: value for name, value in spec.env.items() if not looks_secret(name)}
    with reading_for(None):
        described = [
            step.action
            if isinstance(step.action, str)
            # A function may also look at its `ctx`.
            else [
                project.fingerprints.value("step", step.action, experiment.path),
                ctx.flags,
                ctx.model,
            ]
            for step in steps
        ]
    start = attrs.asdict(attrs.evolve(spec, env=env))
    parts = [environment.provider_name, environment.provider.identity(), start, described]
    return digest_of(json.dumps(parts, sort_keys=True, default=str))


async def _snapshot(
    provider: TakesSnapshots,
    environment: Environment,
    spec: SandboxSpec,
    steps: Sequence[Step],
    recipe: str,
    ctx: RunContext,
) -> tuple[str, Sequence[Input]]:
    journal, services = ctx.journal, ctx.journal.services
    only_scripts = all(isinstance(step.action, str) for step in steps)
    used = [] if only_scripts else await services.writer.run(sandboxes.snapshot_inputs, recipe)
    if used is not None:
        today = await trio.to_thread.run_sync(as_of_today, services.project, used)
        find = functools.partial(provider.find_snapshot, _key(recipe, today))
        if found := await journal.retrying(find):
            return found, today
    # The snapshot serves every eval, so its steps are not told of this one.
    shared_ctx = RunContext(journal, ctx.plan)
    shared_ctx.eval_id = shared_ctx.attempt = None
    read, uploaded_before = InputLog(recipe), len(journal.inputs)
    lasting = attrs.evolve(spec, lifetime_seconds=_BUILD_SECONDS)
    async with created(environment, lasting, shared_ctx, lambda _raised: False) as sandbox:
        with reading_for(read):
            for step in steps:
                await run_step(step, "sandbox.setup", sandbox, shared_ctx)
        at_import = (
            ()
            if only_scripts
            else [e for log in services.project.reads.at_import for e in log.entries]
        )
        used = [*journal.inputs[uploaded_before:], *read.entries, *at_import]
        with journal.phase("sandbox.setup", _("snapshot")):
            snapshot = await provider.snapshot(sandbox.id, _key(recipe, used))
    await services.writer.run(sandboxes.note_snapshot, recipe, used)
    return snapshot, used


def _key(recipe: str, inputs: Sequence[Input]) -> str:
    return digest_of(json.dumps([recipe, sorted(set(inputs))]))
