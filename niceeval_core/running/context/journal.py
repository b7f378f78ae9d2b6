"""What is noted down while an attempt, or an experiment's set-up, goes on."""

import functools
import os
from collections.abc import Awaitable, Callable
from pathlib import Path
from types import TracebackType
from typing import Any, TypeVar

import trio

from niceeval_core.i18n import _
from niceeval_core.model.attempts import Span
from niceeval_core.model.failures import Diagnostic, Phase
from niceeval_core.model.identity import Input
from niceeval_core.model.run_events import AttemptProgressed
from niceeval_core.model.sandboxes import CommandResult
from niceeval_core.model.values import Json
from niceeval_core.running.context.services import Services
from niceeval_core.usercode.causes import drop_tracebacks, innermost
from niceeval_core.usercode.threads import current_inbox

T = TypeVar("T")
_LONGEST_DETAIL = 200


class Journal:
    """It is also the observer of the attempt's sandbox."""

    def __init__(
        self,
        services: Services,
        experiment_id: str,
        eval_id: str | None = None,
        attempt: int | None = None,
    ) -> None:
        self.services = services
        self.experiment_id = experiment_id
        self.eval_id = eval_id
        self.attempt = attempt
        self.spans: list[Span] = []
        self.diagnostics: list[Diagnostic] = []
        self.commands: list[CommandResult] = []
        self.retry: Callable[[Phase, Callable[[], Awaitable[Any]]], Awaitable[Any]] | None = None
        self.inputs: list[Input] = []
        self.installed: dict[str, Json] = {}
        self.no_reuse_reason: str | None = None
        self._now = trio.lowlevel.current_clock().current_time
        self._began = self._now()
        self._open: list[_OpenSpan] = []
        self._blamed: list[tuple[BaseException, Phase]] = []
        self._inbox = current_inbox()

    def phase(self, phase: Phase, detail: str = "") -> "_OpenSpan":
        """A context manager that times a phase, and remembers what was raised in it."""
        return _OpenSpan(self, phase, detail)

    def close(self) -> None:
        """The attempt is over. Left to the cycle collector, its output would pile up for long."""
        self.retry = None
        # An error of building an image may be shared with other attempts.
        drop_tracebacks(error for error, phase in self._blamed if not phase.startswith("sandbox."))
        self._blamed.clear()
        self.commands.clear()

    def blame(self, error: BaseException, phase: Phase) -> None:
        self._blamed.append((innermost(error), phase))

    def phase_of(self, error: BaseException | None, default: Phase) -> Phase:
        """Where an exception was first seen. None stands for the latest cancellation."""
        if error is None:
            cancellations = (e for e, _phase in self._blamed[::-1] if isinstance(e, trio.Cancelled))
            error = next(cancellations, None)
        wanted = error and innermost(error)
        return next((phase for seen, phase in self._blamed if seen is wanted), default)

    def progress(self, text: str) -> None:
        """Safe from any thread, as `diagnose` is."""
        if self.services.broadcast.wants_progress:
            self._inbox.post(self._show, text)

    def diagnose(self, code: str, message: str) -> None:
        diagnostic = Diagnostic(code=code, message=message)
        self.diagnostics.append(diagnostic)
        broadcast = self.services.broadcast
        self._inbox.post(broadcast.diagnose, diagnostic, self.experiment_id, self.eval_id)

    def cleanup_warning(self, what: str, code: str = "teardown-failed") -> Callable[[str], None]:
        return functools.partial(self._warn_of_cleanup, code, what)

    def _warn_of_cleanup(self, code: str, what: str, problem: str) -> None:
        self.diagnose(code, _("{what} failed: {problem}").format(what=what, problem=problem))

    def add_secret(self, value: str) -> None:
        self.services.project.redactor.add(value)

    def ran(self, result: CommandResult) -> None:
        self.commands.append(result)

    async def uploaded(self, path: Path, ignore: tuple[str, ...]) -> None:
        self.progress(_("uploading {name}").format(name=path.name))
        project = self.services.project
        name = project.files.name_of(path)
        if project.files.counts(name) and not project.reads.was_made_here(name):
            self.inputs += await trio.to_thread.run_sync(project.files.upload, name, ignore)

    async def retrying(self, work: Callable[[], Awaitable[T]]) -> T:
        phase = self._open[-1].phase if self._open else "eval.run"
        return await (work() if self.retry is None else self.retry(phase, work))

    def checked_out(self, repository: str, ref: str, commit: str) -> None:
        if os.path.isabs(repository):
            repository = self.services.project.files.name_of(repository)
        self.installed[f"checkout {repository}"] = {"ref": ref, "commit": commit}
        self.inputs.append(Input("checkout", repository, (ref,), commit))

    def _show(self, detail: str) -> None:
        if self._open and self.eval_id is not None and self.attempt is not None:
            safe = self.services.project.redactor.text(detail)[:_LONGEST_DETAIL]
            self.services.broadcast.progress(
                AttemptProgressed(
                    experiment_id=self.experiment_id,
                    eval_id=self.eval_id,
                    attempt=self.attempt,
                    phase=self._open[-1].phase,
                    detail=safe,
                )
            )


class _OpenSpan:
    __slots__ = ("_depth", "_journal", "_start", "detail", "phase")

    def __init__(self, journal: Journal, phase: Phase, detail: str) -> None:
        self._journal = journal
        self.phase: Phase = phase
        self.detail = detail

    def __enter__(self) -> None:
        journal = self._journal
        self._start = journal._now()
        self._depth = len(journal._open)
        journal._open.append(self)
        if journal.services.broadcast.wants_progress:
            journal._show(self.detail)

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        journal = self._journal
        journal._open.remove(self)
        journal.spans.append(
            Span(
                phase=self.phase,
                detail=self.detail,
                start=self._start - journal._began,
                seconds=journal._now() - self._start,
                depth=self._depth,
            )
        )
        if error is not None:
            journal.blame(error, self.phase)
        if journal._open and journal.services.broadcast.wants_progress:
            journal._show(journal._open[-1].detail)
