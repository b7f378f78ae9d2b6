"""What all the attempts of one invocation share."""

import attrs

from niceeval_core.model.run_events import KeptSandbox
from niceeval_core.project.project import Project
from niceeval_core.record.coordination.locks import Locks
from niceeval_core.record.locators import Locators
from niceeval_core.record.publishing import Publisher
from niceeval_core.record.writer import Writer
from niceeval_core.running.context.broadcast import Broadcast
from niceeval_core.running.context.cleanup import Cleanups
from niceeval_core.running.dispatch.builds import Builds
from niceeval_core.running.dispatch.scheduler import Scheduler


@attrs.frozen(kw_only=True, eq=False)
class Services:
    invocation_id: str
    project: Project
    writer: Writer
    publisher: Publisher
    locks: Locks
    broadcast: Broadcast
    scheduler: Scheduler
    cleanups: Cleanups
    builds: Builds
    kept: list[KeptSandbox] = attrs.field(factory=list)
    locators: Locators = attrs.field(factory=Locators)
