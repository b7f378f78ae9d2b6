"""Turning an exception into the error that an attempt stores."""

import traceback

from niceeval_core.i18n import _
from niceeval_core.model.durations import format_duration
from niceeval_core.model.errors import (
    CommandFailedError,
    ConfigError,
    SandboxError,
    TreatmentError,
    TurnFailedError,
)
from niceeval_core.model.failures import (
    ErrorInfo,
    EvalFatalError,
    ExperimentFatalError,
    FailureClass,
    Phase,
)
from niceeval_core.planning.plan import TimeLimit
from niceeval_core.usercode.causes import causes, innermost
from niceeval_core.usercode.tracebacks import is_library, raised_at, shown_path


class ClassifiedError(Exception):
    """An error that stands for its cause, with that one's class and how its retries ended."""

    def __init__(self, message: str, failure_class: FailureClass) -> None:
        super().__init__(message)
        self.failure_class = failure_class

    @property
    def code(self) -> str:
        return self.__cause__.code if isinstance(self.__cause__, _SELF_EXPLAINING) else "exception"


_SELF_EXPLAINING = (
    *(SandboxError, CommandFailedError, TurnFailedError, TreatmentError),
    *(EvalFatalError, ExperimentFatalError, ClassifiedError),
)
_SIGNS_OF_ASYNCIO = (
    *("no running event loop", "no current event loop", "unrecognized yield message"),
    "Timeout context manager should be used inside a task",
)


def summary(error: BaseException) -> str:
    error = innermost(error)
    if isinstance(error, (ConfigError, *_SELF_EXPLAINING)):
        return str(error)
    try:
        return f"{type(error).__name__}: {error}".removesuffix(": ")
    except Exception:
        return type(error).__name__


def describe_error(error: BaseException, phase: Phase) -> ErrorInfo:
    error = innermost(error)
    if isinstance(error, ConfigError):
        message = f"{where}: " if (where := error.where or raised_at(error)) else ""
        return ErrorInfo(code=error.code, phase=phase, message=message + error.cause, fix=error.fix)
    message = summary(error)
    if isinstance(error, RuntimeError | TypeError) and any(s in message for s in _SIGNS_OF_ASYNCIO):
        return _asyncio_under_trio(error, phase)
    code = error.code if isinstance(error, _SELF_EXPLAINING) else "exception"
    return ErrorInfo(code=code, phase=phase, message=message, traceback=_users_frames(error))


def timed_out(limit: TimeLimit, phase: Phase) -> ErrorInfo:
    message = _("timed out after {limit}: the attempt's `timeout`, set by {where}")
    return ErrorInfo(
        code="timeout",
        phase=phase,
        message=message.format(limit=format_duration(limit.seconds), where=limit.set_by),
        fix=_("raise `timeout`, or set `turn_timeout` to grade an agent that runs out of time"),
    )


def _asyncio_under_trio(error: BaseException, phase: Phase) -> ErrorInfo:
    source = raised_at(error)
    message = _("{where}: this awaits asyncio code, but evals, steps and plugins run on trio")
    return ErrorInfo(
        code="asyncio-under-trio",
        phase=phase,
        message=message.format(where=source or phase) + (f"\n    {source.text}" if source else ""),
        fix=_("move it into an `async def`, and run that with `await t.call(fn)` or `ctx.call`"),
    )


def _users_frames(error: BaseException) -> str | None:
    """The user's own lines that led to the error, and the line that raised it."""
    for link in causes(error):
        frames = traceback.extract_tb(link.__traceback__)
        if isinstance(link, TurnFailedError | ClassifiedError) and link.__cause__:
            continue
        kept = [frame for frame in frames[:-1] if not is_library(frame.filename)]
        if frames and not (isinstance(link, _SELF_EXPLAINING) and is_library(frames[-1].filename)):
            kept.append(frames[-1])
        lines = (
            f"{shown_path(f.filename)}:{f.lineno} in {f.name}\n    {f.line}" for f in kept[-20:]
        )
        return "\n".join(lines) or None
    return None
