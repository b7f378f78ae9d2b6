"""Giving each attempt of an experiment its sandbox: a new one, a reused one, or its group's."""

from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager

import attrs
import trio

from niceeval_core.authoring.layers import Step
from niceeval_core.i18n import _
from niceeval_core.model.abilities import supports
from niceeval_core.model.errors import SandboxError, SandboxLostError
from niceeval_core.model.failures import Diagnostic
from niceeval_core.model.identity import Input
from niceeval_core.model.sandboxes import SandboxSpec
from niceeval_core.planning.environments import Environment
from niceeval_core.planning.plan import ExperimentPlan, Job
from niceeval_core.running.context.cleanup import Held
from niceeval_core.running.context.contexts import Sink
from niceeval_core.running.context.failures import summary
from niceeval_core.running.context.state import AttemptState, SandboxWarning
from niceeval_core.running.sandboxes.images import Images
from niceeval_core.running.sandboxes.provisioning import Provisioner, WantsKeeping, report_incidents
from niceeval_core.running.steps import prepare_steps, sandbox_steps
from niceeval_core.sandbox.handle import Sandbox, giving_to
from niceeval_core.sandbox.provider import SharesHost
from niceeval_core.sandbox.workspace.reapply import restore_workdir, save_workdir
from niceeval_core.usercode.causes import causes
from niceeval_core.usercode.reads import reading_for

# Room for the clean-up that follows an attempt's time-out.
_SPARE_SECONDS = 300.0
# Cloud providers end a sandbox after a day at most.
_LONGEST_SHARED_SECONDS = 23 * 3600.0


@attrs.frozen
class _Request:
    """An attempt's request for a sandbox."""

    state: AttemptState
    environment: Environment
    wants_keeping: WantsKeeping

    def keeps(self, raised: BaseException | None) -> bool:
        return not _is_loss(raised) and self.wants_keeping(raised)


@attrs.define(kw_only=True, eq=False)
class _Shared:
    """A sandbox that serves several attempts. It reports to the `first` of them.

    `inputs` and `warnings` are those of its set-up, and so of every attempt that it serves.
    """

    key: Hashable
    first: AttemptState
    expires_at: float
    held: Held[Sandbox] = attrs.field(init=False)
    inputs: Sequence[Input] = ()
    warnings: Sequence[SandboxWarning] = ()
    archive: str | None = None
    wants_keeping: bool = False

    @asynccontextmanager
    async def lend_to(self, request: _Request) -> AsyncIterator[Sandbox]:
        state, sandbox = request.state, self.held.value
        state.log.inputs += self.inputs
        for warning in self.warnings:
            state.log.warn(*warning)
        try:
            yield giving_to(sandbox.observed_by(state.log), request.environment.agent_user)
        finally:
            await report_incidents(sandbox.provided, state)


@attrs.define(kw_only=True, eq=False)
class Supply:
    """The sandboxes of one experiment. Those that attempts share are held in `nursery`.

    What their set-up reads goes into `shared_reads`, and their failed clean-up into `sink`.
    `lost_groups` lost their sandbox, and are not to go on.
    """

    _plan: ExperimentPlan
    _provisioner: Provisioner
    _images: Images
    _nursery: trio.Nursery
    _shared_reads: object
    _sink: Sink
    _warn_once: Callable[[Diagnostic], None]
    lost_groups: set[str] = attrs.field(init=False, factory=set)
    _idle: list[_Shared] = attrs.field(init=False, factory=list)
    _in_use: int = attrs.field(init=False, default=0)
    _of_group: dict[str, _Shared] = attrs.field(init=False, factory=dict)
    _group_seconds: Counter[str | None] = attrs.field(init=False, factory=Counter)

    def __attrs_post_init__(self) -> None:
        for job in self._plan.jobs:
            self._group_seconds[job.group] += int(_lifetime(job))

    @asynccontextmanager
    async def use(
        self,
        state: AttemptState,
        environment: Environment,
        wants_keeping: WantsKeeping,
        restore: Callable[[Sandbox, AttemptState], Awaitable[None]] | None = None,
    ) -> AsyncIterator[Sandbox]:
        """The attempt's sandbox: set up, given to `restore`, and prepared."""
        request = _Request(state, environment, wants_keeping)
        if state.job.group is not None:
            opening = self._the_groups(request, state.job.group)
        elif self._plan.experiment.definition.reuse_sandbox:
            opening = self._reused(request)
        else:
            spec, setup = await self._images.find(environment, state, _lifetime(state.job))
            opening = self._new(request, spec, setup, request.keeps)
        async with opening as sandbox, AsyncExitStack() as stack:
            if restore is not None:
                await restore(sandbox, state)
            await state.steps.take(prepare_steps(environment), stack, sandbox, state.ctx)
            yield sandbox

    @asynccontextmanager
    async def companion(
        self, state: AttemptState, environment: Environment
    ) -> AsyncIterator[Sandbox]:
        """A further sandbox that an eval opens for a while, out of its agent's reach."""
        spec, setup = await self._images.find(environment, state, _lifetime(state.job))
        steps = sandbox_steps(environment, [*setup, *environment.steps_of("prepare")], None)
        opening = self._provisioner.open(environment, spec, state)
        async with opening as sandbox, AsyncExitStack() as stack:
            await state.steps.take(steps, stack, sandbox, state.ctx)
            yield sandbox

    async def close_group(self, group: str) -> None:
        if shared := self._of_group.pop(group, None):
            await self._close(shared)

    async def close(self) -> None:
        everything, self._idle, self._of_group = [*self._idle, *self._of_group.values()], [], {}
        with trio.CancelScope(shield=True):
            async with trio.open_nursery() as nursery:
                for shared in everything:
                    nursery.start_soon(self._close, shared)

    @asynccontextmanager
    async def _new(
        self, request: _Request, spec: SandboxSpec, setup: Sequence[Step], keeps: WantsKeeping
    ) -> AsyncIterator[Sandbox]:
        state, environment = request.state, request.environment
        opening = self._provisioner.open(environment, spec, state, keeps)
        async with opening as sandbox, AsyncExitStack() as stack:
            holds_the_agent = self._plan.experiment.agent.capabilities.needs_sandbox
            if holds_the_agent and supports(sandbox.provided, SharesHost):
                self._warn_once(_not_isolated(environment))
            steps = sandbox_steps(environment, setup, state.job.conditions.hooks)
            await state.steps.take(steps, stack, sandbox, state.ctx)
            yield sandbox

    @asynccontextmanager
    async def _the_groups(self, request: _Request, group: str) -> AsyncIterator[Sandbox]:
        """The group's sandbox. Each round has its own, or it would find the last one's work."""
        state, shared = request.state, self._of_group.get(group)
        if shared is None or shared.key != state.attempt:
            await self.close_group(group)
            shared = await self._open_shared(request, state.attempt, self._group_seconds[group])
            self._of_group[group] = shared
        raised = None
        try:
            async with shared.lend_to(request) as sandbox:
                yield sandbox
        except BaseException as error:
            raised = error
            raise
        finally:
            shared.wants_keeping |= request.keeps(raised)
            if _is_loss(raised):
                shared.wants_keeping = False
                definition = state.job.eval.definition.group
                if definition and definition.on_lost == "stop":
                    self.lost_groups.add(group)
                await self.close_group(group)

    @asynccontextmanager
    async def _reused(self, request: _Request) -> AsyncIterator[Sandbox]:
        self._in_use += 1
        shared, raised = None, None
        try:
            shared = await self._take_idle(request) or await self._open_for_reuse(request)
            if shared.archive is None:
                with request.state.timeline.phase("sandbox.setup", _("saving the workdir")):
                    shared.archive = await save_workdir(shared.held.value)
            async with shared.lend_to(request) as sandbox:
                yield sandbox
        except BaseException as error:
            raised = error
            raise
        finally:
            self._in_use -= 1
            if shared is not None:
                shared.wants_keeping = request.keeps(raised)
                # After an error, nobody knows what state it is in.
                if raised is None and not shared.wants_keeping:
                    self._idle.append(shared)
                else:
                    await self._close(shared)

    async def _take_idle(self, request: _Request) -> _Shared | None:
        state, key = request.state, _reuse_key(request)
        while shared := next((each for each in self._idle if each.key == key), None):
            self._idle.remove(shared)
            lasts = trio.current_time() + _lifetime(state.job) <= shared.expires_at
            is_ready = False
            try:
                if shared.archive and lasts:
                    with state.timeline.phase("sandbox.prepare", _("restoring the workdir")):
                        await restore_workdir(shared.held.value, shared.archive)
                    is_ready = True
                    return shared
            except SandboxError:
                pass  # that is no fault of this attempt, which gets another
            finally:
                if not is_ready:
                    await self._close(shared)
        return None

    async def _open_for_reuse(self, request: _Request) -> _Shared:
        while self._idle and len(self._idle) + self._in_use > self._plan.max_concurrency:
            await self._close(self._idle.pop(0))
        for_one = _lifetime(request.state.job)
        seconds = max(for_one, min(for_one * self._plan.total, _LONGEST_SHARED_SECONDS))
        return await self._open_shared(request, _reuse_key(request), seconds)

    async def _open_shared(self, request: _Request, key: Hashable, seconds: float) -> _Shared:
        spec, setup = await self._images.find(request.environment, request.state, seconds)
        shared = _Shared(key=key, first=request.state, expires_at=trio.current_time() + seconds)

        def keeps(raised: BaseException | None) -> bool:
            return shared.wants_keeping if raised is None else request.keeps(raised)

        with reading_for(self._shared_reads):
            shared.held = await Held.enter(self._nursery, self._new(request, spec, setup, keeps))
        shared.inputs = tuple(request.state.log.inputs)
        shared.warnings = tuple(request.state.log.warnings)
        return shared

    async def _close(self, shared: _Shared) -> None:
        if error := await shared.held.close():
            shared.first.steps.warn(_("a sandbox's clean-up"), summary(error))
        self._sink.diagnostics += shared.first.sink.failed_cleanups()


def _lifetime(job: Job) -> float:
    """For how many seconds one attempt needs its sandbox, at most."""
    return job.conditions.timeout.seconds + _SPARE_SECONDS


def _reuse_key(request: _Request) -> Hashable:
    """Equal for the attempts that one sandbox can serve: the same set-up, plugins and user."""
    hooks = request.state.job.conditions.hooks
    wrappers = hooks.hook.niceeval_wrap_sandbox.get_hookimpls() if hooks else []
    user = request.environment.agent_user
    return request.environment.sharing_key, user, tuple(id(each.plugin) for each in wrappers)


def _is_loss(raised: BaseException | None) -> bool:
    return raised is not None and any(isinstance(e, SandboxLostError) for e in causes(raised))


def _not_isolated(environment: Environment) -> Diagnostic:
    message = _(
        "the `{name}` sandbox is a temporary folder, not isolation: "
        "the agent can read and change whatever you can"
    )
    return Diagnostic(
        code="sandbox-not-isolated", message=message.format(name=environment.provider_name)
    )
