"""What the experiments of one invocation share."""

from typing import TYPE_CHECKING

import attrs
import trio

from niceeval_core.model import run_events as events
from niceeval_core.model.failures import Diagnostic
from niceeval_core.planning.plan import ExperimentPlan
from niceeval_core.project.project import Project
from niceeval_core.record.coordination.locks import Locks
from niceeval_core.record.database import RecordError
from niceeval_core.record.publishing import Publisher
from niceeval_core.record.writer import Writer
from niceeval_core.running.context.broadcast import Broadcast
from niceeval_core.running.context.cleanup import Cleanups
from niceeval_core.running.context.contexts import Sink
from niceeval_core.running.dispatch.budget import SpendingLimit
from niceeval_core.running.dispatch.builds import Builds
from niceeval_core.running.dispatch.lockstep import Lockstep
from niceeval_core.running.dispatch.scheduler import Scheduler

if TYPE_CHECKING:
    from niceeval_core.running.sandboxes.supply import Supply


@attrs.frozen(kw_only=True, eq=False)
class Invocation:
    """What the experiments of one invocation share. Each hands its parts only what they use."""

    id: str
    project: Project
    writer: Writer
    publisher: Publisher
    locks: Locks
    broadcast: Broadcast
    scheduler: Scheduler
    cleanups: Cleanups
    builds: Builds
    budget: SpendingLimit | None
    lockstep: Lockstep | None
    kept: list[events.KeptSandbox] = attrs.field(factory=list)

    def stop_for(self, error: RecordError) -> None:
        """Dispatch nothing more, as nothing could be stored."""
        self.scheduler.stop()
        self.broadcast.diagnose_once(Diagnostic(code=error.code, message=str(error), level="error"))

    def abandon_lockstep(self, experiment_id: str) -> None:
        if self.lockstep is not None:
            self.lockstep.abandon(experiment_id)

    def supply(self, plan: ExperimentPlan, sink: Sink, nursery: trio.Nursery) -> "Supply | None":
        """Where one experiment gets its sandboxes, if it needs any."""
        if not any(job.conditions.environment for job in plan.jobs):
            return None
        # Imported here so that a run with no sandbox starts sooner.
        from niceeval_core.running.sandboxes.images import Images
        from niceeval_core.running.sandboxes.provisioning import Provisioner
        from niceeval_core.running.sandboxes.supply import Supply

        warn_once = self.broadcast.diagnose_once
        provisioner = Provisioner(self.writer, self.id, self.project.redactor, self.kept)
        return Supply(
            plan=plan,
            provisioner=provisioner,
            images=Images(self.project, self.writer, self.builds, provisioner, warn_once),
            nursery=nursery,
            # What a shared sandbox's set-up reads is an input of every eval, as the agent's are.
            shared_reads=plan.experiment.agent,
            sink=sink,
            warn_once=warn_once,
        )
