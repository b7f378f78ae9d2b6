"""What a sandbox starts from: its image, and a snapshot of its cached set-up."""

import functools
import json
from collections.abc import Awaitable, Callable, Hashable, Sequence
from contextlib import AsyncExitStack
from typing import TypeVar

import attrs
import trio

from niceeval_core.authoring.layers import Step
from niceeval_core.fingerprint.collecting import Collector
from niceeval_core.fingerprint.construction import construction_of
from niceeval_core.fingerprint.reach import Reach
from niceeval_core.i18n import _
from niceeval_core.model.abilities import supports
from niceeval_core.model.durations import format_duration
from niceeval_core.model.errors import SandboxError
from niceeval_core.model.failures import Diagnostic
from niceeval_core.model.identity import Input, digest_of
from niceeval_core.model.sandboxes import SandboxSpec
from niceeval_core.planning.environments import Environment
from niceeval_core.planning.inputs import as_of_today
from niceeval_core.project.project import Project
from niceeval_core.record.coordination import sandboxes
from niceeval_core.record.writer import Writer
from niceeval_core.running.context.contexts import RunContext
from niceeval_core.running.context.state import AttemptState, SandboxWarning
from niceeval_core.running.dispatch.builds import Builds
from niceeval_core.running.sandboxes.provisioning import Provisioner
from niceeval_core.running.steps import layer_steps
from niceeval_core.sandbox import caches
from niceeval_core.sandbox.handle import settle_ownership
from niceeval_core.sandbox.provider import KnowsImages, PreparesImages, TakesSnapshots
from niceeval_core.text.credentials import secrecy
from niceeval_core.usercode.reads import reading_for, untracked_reads

T = TypeVar("T")
_BUILD_SECONDS = 3600.0


@attrs.frozen(eq=False)
class Images:
    """Builds each image and takes each snapshot once, for all the attempts that need it."""

    _project: Project
    _writer: Writer
    _builds: Builds
    _provisioner: Provisioner
    _warn_once: Callable[[Diagnostic], None]

    async def find(
        self, environment: Environment, state: AttemptState, lifetime_seconds: float
    ) -> tuple[SandboxSpec, Sequence[Step]]:
        """The spec to create a sandbox from, and the set-up that it will still need."""
        provider, spec = environment.provider, environment.spec
        if supports(provider, PreparesImages):
            image = (environment.provider_name, spec.image, spec.dockerfile, spec.context)
            ask = functools.partial(provider.prepare, spec, state.sink.progress)
            key: Hashable = (id(provider), repr(spec))
            spec = await self._once(key, image, lambda: state.retries.run(ask), state)
        if supports(provider, KnowsImages):
            # Asked once the image is there, which it may not have been when the plan was made.
            name = functools.partial(trio.to_thread.run_sync, provider.image_ids, environment.spec)
            key = (KnowsImages, id(provider), repr(environment.spec))
            ids = await self._once(key, key, name, state)
            state.log.inputs += (Input("image", each, (), id) for each, id in ids.items())
        cached = environment.cached_steps
        rest = environment.steps_of("setup")[len(cached) :]
        if supports(provider, TakesSnapshots):
            if any(step.cache for step in rest):
                message = _("`cache=True` has no effect on a step that follows one without it")
                self._warn_once(Diagnostic(code="cache-ignored", message=message))
            if cached:
                caches.hold(caches.SNAPSHOTS)
                recipe, reach = self._recipe(environment, spec, state)
                take = functools.partial(
                    self._snapshot, provider, environment, spec, recipe, reach, state
                )
                key = (id(provider), recipe)
                snapshot, inputs, warnings = await self._once(key, recipe, take, state)
                state.log.inputs += inputs
                for warning in warnings:
                    state.log.warn(*warning)
                spec = attrs.evolve(spec, snapshot=snapshot)
        return attrs.evolve(spec, lifetime_seconds=lifetime_seconds), rest

    async def _once(
        self,
        key: Hashable,
        subject: Hashable,
        build: Callable[[], Awaitable[T]],
        state: AttemptState,
    ) -> T:
        async def within_limit() -> T:
            with trio.move_on_after(_BUILD_SECONDS), untracked_reads():
                return await build()
            message = _("the image was not ready after {limit}")
            raise SandboxError(message.format(limit=format_duration(_BUILD_SECONDS)))

        if key in self._builds.done:
            built: T = self._builds.done[key]
            return built
        with state.timeline.phase("sandbox.create", _("image")):
            async with state.retries.standing_aside():
                return await self._builds.once(key, subject, within_limit)

    def _recipe(
        self, environment: Environment, spec: SandboxSpec, state: AttemptState
    ) -> tuple[str, Reach]:
        """A digest of all that decides a snapshot, but for what its steps use; and their code."""
        prints, experiment, reach = self._project.fingerprints, state.plan.experiment, Reach()

        def described(action: object) -> object:
            if isinstance(action, str):
                return action
            code = prints.value("step", action, experiment.path, reach)
            return [code, state.ctx.flags, state.ctx.model]  # it may also look at its `ctx`

        with untracked_reads():
            steps = [described(step.action) for step in environment.cached_steps]
            if built := construction_of(
                prints, experiment.path, experiment.definition.source, reach
            ):
                steps.append(built)
        steps += [each for each in reach.hidden if secrecy(*each) != "credential"]
        env = {n: value for n, value in spec.env.items() if secrecy(n, value) != "credential"}
        start = attrs.asdict(attrs.evolve(spec, env=env))
        parts = [environment.provider_name, environment.provider.identity(), start, steps]
        user = environment.agent_user
        if user and not all(isinstance(step.action, str) for step in environment.cached_steps):
            parts.append(user)  # who owns what they put there
        return digest_of(json.dumps(parts, sort_keys=True, default=str)), reach

    async def _snapshot(
        self,
        provider: TakesSnapshots,
        environment: Environment,
        spec: SandboxSpec,
        recipe: str,
        reach: Reach,
        state: AttemptState,
    ) -> tuple[str, Sequence[Input], Sequence[SandboxWarning]]:
        """Find the snapshot, or take it. Returns it with what went into it, and its warnings."""
        only_scripts = all(isinstance(step.action, str) for step in environment.cached_steps)
        used = [] if only_scripts else await self._writer.run(sandboxes.snapshot_inputs, recipe)
        if used is not None:
            today = await trio.to_thread.run_sync(as_of_today, self._project, used)
            find = functools.partial(provider.find_snapshot, _key(recipe, today))
            if found := await state.retries.run(find):
                return found, today, ()
        # The snapshot serves every eval, so its steps are not told of this one.
        ctx = RunContext(state.sink, state.plan)
        reader, uploaded_before = object(), len(state.log.inputs)
        warned_before = len(state.log.warnings)
        lasting = attrs.evolve(spec, lifetime_seconds=_BUILD_SECONDS)
        async with AsyncExitStack() as stack:
            opening = self._provisioner.open(environment, lasting, state)
            sandbox = await stack.enter_async_context(opening)
            with reading_for(reader):
                steps = layer_steps(environment.cached_steps, "sandbox.setup")
                await state.steps.take(steps, stack, sandbox, ctx)
            await settle_ownership(sandbox)
            # No later run would hear these, so none is to find a snapshot that has any.
            warnings = state.log.warnings[warned_before:]
            used = state.log.inputs[uploaded_before:]
            if not only_scripts:
                reads, prints = self._project.reads, self._project.fingerprints
                importers = [state.plan.experiment.path]
                collector = Collector(reads, prints, reach, readers=[reader], importers=importers)
                used += collector.update().entries
            with state.timeline.phase("sandbox.setup", _("snapshot")):
                snapshot = await provider.snapshot(sandbox.id, _key(recipe, used, bool(warnings)))
        await self._writer.run(sandboxes.note_snapshot, recipe, used)
        return snapshot, used, warnings


def _key(recipe: str, inputs: Sequence[Input], is_flawed: bool = False) -> str:
    if is_flawed:
        recipe += " flawed"
    elif any(each.kind == "checkout" for each in inputs):
        recipe += " whole"  # unlike those of versions that brought no submodules
    plain = {each.without_checksum() for each in inputs}
    return digest_of(json.dumps([recipe, sorted(plain)]))
