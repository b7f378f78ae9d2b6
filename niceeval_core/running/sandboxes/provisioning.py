"""The life of one sandbox: recorded, created, set up, used, torn down, and destroyed or kept."""

import uuid
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import attrs

from niceeval_core.i18n import _
from niceeval_core.model.abilities import supports
from niceeval_core.model.run_events import KeptSandbox
from niceeval_core.model.sandboxes import SandboxSpec
from niceeval_core.planning.environments import Environment
from niceeval_core.record.coordination import sandboxes
from niceeval_core.record.writer import Writer
from niceeval_core.running.context.state import AttemptState
from niceeval_core.sandbox.handle import Sandbox, giving_to
from niceeval_core.sandbox.provider import ProvidedSandbox, ReportsIncidents, Suspends
from niceeval_core.text.redaction import Redactor

WantsKeeping = Callable[[BaseException | None], bool]
"""Asked when a sandbox is no longer needed, with what was raised, if anything was."""


async def report_incidents(provided: ProvidedSandbox, state: AttemptState) -> None:
    if supports(provided, ReportsIncidents):
        with state.steps.cleaning_up(_("reading the sandbox's incidents"), "incidents-unknown"):
            for incident in await provided.incidents():
                state.sink.diagnose(incident)


@attrs.frozen(eq=False)
class Provisioner:
    """Creates and destroys sandboxes, each of which is in the record for as long as it may exist.

    `owner` is the invocation's id. A sandbox that is kept instead is added to `kept`.
    """

    _writer: Writer
    _owner: str
    _redactor: Redactor
    _kept: list[KeptSandbox]

    @asynccontextmanager
    async def open(
        self,
        environment: Environment,
        spec: SandboxSpec,
        state: AttemptState,
        wants_keeping: WantsKeeping = lambda _raised: False,
    ) -> AsyncIterator[Sandbox]:
        with state.timeline.phase("sandbox.create", environment.provider_name):
            name, provided = await state.retries.run(lambda: self._create(environment, spec, state))
        raised = None
        try:
            yield giving_to(Sandbox(provided, state.log), environment.agent_user)
        except BaseException as error:
            raised = error
            raise
        finally:
            await report_incidents(provided, state)
            kept = wants_keeping(raised) and await self._keep(environment, name, provided.id, state)
            if not kept:
                await self._destroy(environment, name, state)

    async def _create(
        self, environment: Environment, spec: SandboxSpec, state: AttemptState
    ) -> tuple[str, ProvidedSandbox]:
        # We pick the name, so that a sandbox that is only half made can still be destroyed.
        name = f"niceeval-{uuid.uuid4().hex[:20]}"
        origin = sandboxes.Origin(
            provider=environment.provider_name,
            settings=environment.public_settings(self._redactor),
            experiment_id=state.plan.experiment.id,
            eval_id=state.job.eval.id,
            attempt=state.attempt,
        )
        labels = await self._writer.run(sandboxes.register, name, origin, self._owner)
        try:
            return name, await environment.provider.create(name, spec, labels)
        except BaseException:
            await self._destroy(environment, name, state)
            raise

    async def _destroy(self, environment: Environment, name: str, state: AttemptState) -> None:
        """Destroy a sandbox. If that fails, its row stays, and `sandbox prune` finds it."""
        what = _("destroying {name}").format(name=name)
        with (
            state.steps.cleaning_up(what, "sandbox-leaked", essential=True),
            state.timeline.phase("sandbox.teardown", _("destroy")),
        ):
            await environment.provider.destroy(name)
            self._writer.write_soon(sandboxes.forget, name)

    async def _keep(
        self, environment: Environment, name: str, id: str, state: AttemptState
    ) -> bool:
        with (
            state.steps.cleaning_up(_("keeping {name}").format(name=name), "sandbox-not-kept"),
            state.timeline.phase("sandbox.teardown", _("keep")),
        ):
            if supports(environment.provider, Suspends):
                id = await environment.provider.suspend(id)
            await self._writer.run(sandboxes.keep, name, id)
            subject = state.job.group or state.job.eval.id
            self._kept.append(KeptSandbox(name, state.plan.experiment.id, subject, state.attempt))
            return True
        return False
