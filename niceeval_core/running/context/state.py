"""An attempt in progress, as the code that gives it a sandbox and takes its turns sees it."""

import os
from collections.abc import Awaitable, Callable
from pathlib import Path

import attrs
import trio

from niceeval_core.i18n import _
from niceeval_core.model.failures import Diagnostic
from niceeval_core.model.identity import Input
from niceeval_core.model.sandboxes import CommandResult
from niceeval_core.planning.plan import ExperimentPlan, Job
from niceeval_core.project.project import Project
from niceeval_core.running.context.contexts import RunContext, Sink
from niceeval_core.running.context.retry import Retries
from niceeval_core.running.context.step_runner import StepRunner
from niceeval_core.running.context.timeline import Stopwatch, Timeline

SandboxWarning = tuple[str, str, bool]
"""The arguments of `SandboxLog.warn`."""


class SandboxLog:
    """An attempt's `SandboxObserver`. It keeps the commands that ran and the files that went in."""

    def __init__(self, project: Project, sink: Sink, retries: Retries, timeline: Timeline) -> None:
        self.commands: list[CommandResult] = []
        self.inputs: list[Input] = []
        self.warnings: list[SandboxWarning] = []
        self._files = project.files
        self._writes = project.reads.writes
        self._sink = sink
        self._timeline = timeline
        self._retries: Retries | None = retries

    def add_secret(self, value: str) -> None:
        self._sink.add_secret(value)

    def ran(self, result: CommandResult) -> None:
        self.commands.append(result)

    def warn(self, code: str, message: str, is_reusable: bool = True) -> None:
        if (code, message, is_reusable) not in self.warnings:
            self.warnings.append((code, message, is_reusable))
            self._sink.diagnose(Diagnostic(code=code, message=message))
        if not is_reusable:
            # No identity would show that the cause has been mended.
            self._sink.no_reuse_reason = message

    async def uploaded(self, path: Path, ignore: tuple[str, ...]) -> None:
        self._sink.progress(_("uploading {name}").format(name=path.name))
        name = self._files.name_of(path)
        if self._files.counts(name) and not self._writes.was_made_here(name):
            self.inputs += await trio.to_thread.run_sync(self._files.upload, name, ignore)

    async def retrying(self, work: Callable[[], Awaitable[str]]) -> str:
        async def timed() -> str:
            with self._timeline.phase("sandbox.checkout"):
                return await work()

        return await (self._retries.run(timed) if self._retries else work())

    def stop_retrying(self) -> None:
        """A shared sandbox outlives its attempt, and must not take that one's permit back."""
        self._retries = None

    def checked_out(self, repository: str, ref: str, commit: str) -> None:
        if os.path.isabs(repository):
            repository = self._files.name_of(repository)
        self._sink.installed[f"checkout {repository}"] = {"ref": ref, "commit": commit}
        self.inputs.append(Input("checkout", repository, (ref,), commit))


@attrs.frozen(kw_only=True, eq=False)
class AttemptState:
    """Which attempt is running, and where its evidence gathers. Users' code gets only `ctx`."""

    plan: ExperimentPlan
    job: Job
    attempt: int
    ctx: RunContext
    sink: Sink
    timeline: Timeline
    stopwatch: Stopwatch
    log: SandboxLog
    retries: Retries
    steps: StepRunner
