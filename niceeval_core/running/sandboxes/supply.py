"""Giving each attempt of an experiment its sandbox: a new one, a reused one, or its group's."""

from collections import Counter
from collections.abc import AsyncIterator, Callable, Hashable, Sequence
from contextlib import asynccontextmanager

import attrs
import trio

from niceeval_core.i18n import _
from niceeval_core.model.checks import Verdict
from niceeval_core.model.errors import SandboxError, SandboxLostError
from niceeval_core.model.identity import Input
from niceeval_core.planning.environments import Environment
from niceeval_core.planning.plan import ExperimentPlan
from niceeval_core.running import lifecycle
from niceeval_core.running.context.contexts import RunContext
from niceeval_core.running.context.errors import summary
from niceeval_core.running.context.held import Held
from niceeval_core.running.context.journal import Journal
from niceeval_core.running.context.retry import Retries
from niceeval_core.running.dispatch.slots import Slot
from niceeval_core.running.sandboxes.images import find_start
from niceeval_core.running.sandboxes.life import Start, open_sandbox, run_step
from niceeval_core.sandbox.handle import Sandbox
from niceeval_core.sandbox.workspace.reset import restore_workdir, save_workdir
from niceeval_core.usercode.causes import causes
from niceeval_core.usercode.reads import reading_for

# Room for the clean-up that follows an attempt's time-out.
SPARE_SECONDS = 300.0
# Cloud providers end a sandbox after a day at most.
_LONGEST_SHARED_SECONDS = 23 * 3600.0


@attrs.frozen(kw_only=True)
class Tenant:
    """An attempt that needs a sandbox. `ending` is its verdict, or None if it was interrupted."""

    slot: Slot
    environment: Environment
    ctx: RunContext
    retries: Retries
    ending: Callable[[BaseException | None], Verdict | None]

    @property
    def seconds(self) -> float:
        return self.slot.job.conditions.timeout.seconds + SPARE_SECONDS


@attrs.define(kw_only=True, eq=False)
class _Shared:
    """`inputs` went into its set-up, and so into every attempt that it serves."""

    key: Hashable
    journal: Journal
    expires_at: float
    held: Held[Sandbox] = attrs.field(init=False)
    inputs: Sequence[Input] = ()
    archive: str | None = None
    wants_keeping: bool = False


class Supply:
    """`journal` is the experiment's. `lost_groups` lost their sandbox, and are not to go on."""

    def __init__(self, plan: ExperimentPlan, journal: Journal, nursery: trio.Nursery) -> None:
        self.lost_groups: set[str] = set()
        self._plan = plan
        self._journal = journal
        self._nursery = nursery
        self._idle: list[_Shared] = []
        self._in_use = 0
        self._of_group: dict[str, _Shared] = {}
        self._group_seconds: Counter[str | None] = Counter()
        for job in plan.jobs:
            self._group_seconds[job.group] += int(job.conditions.timeout.seconds + SPARE_SECONDS)

    @asynccontextmanager
    async def use(self, tenant: Tenant) -> AsyncIterator[Sandbox]:
        if tenant.slot.job.group is not None:
            opening = self._the_groups(tenant, tenant.slot.job.group)
        elif self._plan.experiment.definition.reuse_sandbox:
            opening = self._reused(tenant)
        else:
            start = await self._start(tenant, tenant.seconds)
            opening = open_sandbox(
                tenant.environment, start, tenant.ctx, lambda raised: self._keeps(tenant, raised)
            )
        async with opening as sandbox:
            for step in tenant.environment.steps_of("prepare"):
                await run_step(step, "sandbox.prepare", sandbox, tenant.ctx)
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
    async def _the_groups(self, tenant: Tenant, group: str) -> AsyncIterator[Sandbox]:
        """Each round of attempts has its own, or a second attempt would find the first's work."""
        shared = self._of_group.get(group)
        if shared is None or shared.key != tenant.slot.attempt:
            await self.close_group(group)
            shared = await self._open(tenant, tenant.slot.attempt, self._group_seconds[group])
            self._of_group[group] = shared
        raised = None
        try:
            yield self._lend(shared, tenant)
        except BaseException as error:
            raised = error
            raise
        finally:
            shared.wants_keeping |= self._keeps(tenant, raised)
            if _is_loss(raised):
                shared.wants_keeping = False
                definition = tenant.slot.job.eval.definition.group
                if definition and definition.on_lost == "stop":
                    self.lost_groups.add(group)
                await self.close_group(group)

    @asynccontextmanager
    async def _reused(self, tenant: Tenant) -> AsyncIterator[Sandbox]:
        self._in_use += 1
        shared, raised = None, None
        try:
            shared = await self._take_idle(tenant) or await self._open_for_reuse(tenant)
            if shared.archive is None:
                with tenant.ctx.journal.phase("sandbox.setup", _("saving the workdir")):
                    shared.archive = await save_workdir(shared.held.value)
            yield self._lend(shared, tenant)
        except BaseException as error:
            raised = error
            raise
        finally:
            self._in_use -= 1
            if shared is not None:
                shared.wants_keeping = self._keeps(tenant, raised)
                # After an error, nobody knows what state it is in.
                if raised is None and not shared.wants_keeping:
                    self._idle.append(shared)
                else:
                    await self._close(shared)

    async def _take_idle(self, tenant: Tenant) -> _Shared | None:
        key = _reuse_key(tenant)
        while shared := next((each for each in self._idle if each.key == key), None):
            self._idle.remove(shared)
            is_ready = False
            try:
                if shared.archive and trio.current_time() + tenant.seconds <= shared.expires_at:
                    with tenant.ctx.journal.phase("sandbox.prepare", _("restoring the workdir")):
                        await restore_workdir(shared.held.value, shared.archive)
                    is_ready = True
                    return shared
            except SandboxError:
                pass  # that is no fault of this attempt, which gets another
            finally:
                if not is_ready:
                    await self._close(shared)
        return None

    async def _open_for_reuse(self, tenant: Tenant) -> _Shared:
        while self._idle and len(self._idle) + self._in_use > self._plan.max_concurrency:
            await self._close(self._idle.pop(0))
        seconds = max(
            tenant.seconds, min(tenant.seconds * self._plan.total, _LONGEST_SHARED_SECONDS)
        )
        return await self._open(tenant, _reuse_key(tenant), seconds)

    async def _open(self, tenant: Tenant, key: Hashable, seconds: float) -> _Shared:
        journal = tenant.ctx.journal
        start = await self._start(tenant, seconds)
        shared = _Shared(key=key, journal=journal, expires_at=trio.current_time() + seconds)

        def wants_keeping(raised: BaseException | None) -> bool:
            return shared.wants_keeping if raised is None else self._keeps(tenant, raised)

        opening = open_sandbox(tenant.environment, start, tenant.ctx, wants_keeping)
        # What its set-up reads is an input of other evals too, as the agent's reads are.
        with reading_for(journal.services.project.reads.log_of(self._plan.experiment.agent)):
            shared.held = await Held.enter(self._nursery, opening)
        shared.inputs = tuple(journal.inputs)
        return shared

    async def _start(self, tenant: Tenant, seconds: float) -> Start:
        start = await find_start(tenant.environment, tenant.ctx, tenant.retries)
        tenant.ctx.journal.inputs += start.inputs
        return attrs.evolve(start, spec=attrs.evolve(start.spec, lifetime_seconds=seconds))

    def _lend(self, shared: _Shared, tenant: Tenant) -> Sandbox:
        tenant.ctx.journal.inputs += shared.inputs
        return shared.held.value.observed_by(tenant.ctx.journal)

    async def _close(self, shared: _Shared) -> None:
        if error := await shared.held.close():
            shared.journal.cleanup_warning(_("a sandbox's clean-up"))(summary(error))
        self._journal.diagnostics += lifecycle.failed_cleanups(shared.journal)

    def _keeps(self, tenant: Tenant, raised: BaseException | None) -> bool:
        if self._plan.keep_sandbox is None or _is_loss(raised):
            return False
        verdict = tenant.ending(raised)
        return verdict in ("failed", "errored") or (
            bool(verdict) and self._plan.keep_sandbox == "all"
        )


def _reuse_key(tenant: Tenant) -> Hashable:
    plugins = tenant.slot.job.conditions.plugins
    wrappers = tuple(id(each) for each in plugins if hasattr(each, "niceeval_wrap_sandbox"))
    return tenant.environment.sharing_key, wrappers


def _is_loss(raised: BaseException | None) -> bool:
    return raised is not None and any(isinstance(e, SandboxLostError) for e in causes(raised))
