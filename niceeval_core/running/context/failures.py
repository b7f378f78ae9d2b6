"""What an exception means: the error that an attempt stores, and whether to retry or to halt."""

import contextlib
import functools
import re
import traceback
from collections.abc import Iterator
from operator import attrgetter
from typing import Any

import attrs

from niceeval_core.fingerprint import hooks
from niceeval_core.i18n import _
from niceeval_core.interfaces.agent import ClassifiesFailures
from niceeval_core.interfaces.classifier import Classifier, HasFailureClass
from niceeval_core.model.abilities import supports
from niceeval_core.model.durations import format_duration
from niceeval_core.model.errors import (
    CommandFailedError,
    ConfigError,
    SandboxError,
    TreatmentError,
    TurnFailedError,
    UserFailedError,
)
from niceeval_core.model.failures import (
    ErrorInfo,
    EvalFatalError,
    ExperimentFatalError,
    Failure,
    FailureClass,
    Phase,
    retry_after_seconds,
)
from niceeval_core.model.turns import Turn
from niceeval_core.planning.plan import TimeLimit
from niceeval_core.project.experiments import LoadedExperiment
from niceeval_core.registry import drivers
from niceeval_core.text.values import error_text
from niceeval_core.usercode.causes import causes, innermost
from niceeval_core.usercode.tracebacks import is_library, raised_at, shown_path

_UNKNOWN = FailureClass()
_RETRY_AFTER = re.compile(
    r"(?i)(?:retry[- _]after|retry in|try again in)\W{0,4}(\d+(?:\.\d+)?)\s*(ms|milli)?"
)


class ClassifiedError(Exception):
    """An error that stands for its cause, with that one's class and how its retries ended."""

    def __init__(self, message: str, failure_class: FailureClass) -> None:
        super().__init__(message)
        self.failure_class = failure_class

    @property
    def code(self) -> str:
        return self.__cause__.code if isinstance(self.__cause__, _SELF_EXPLAINING) else "exception"


_SELF_EXPLAINING = (
    *(SandboxError, CommandFailedError, TurnFailedError, TreatmentError, UserFailedError),
    *(EvalFatalError, ExperimentFatalError, ClassifiedError),
)
_SIGNS_OF_ASYNCIO = (
    *("no running event loop", "no current event loop", "unrecognized yield message"),
    "Timeout context manager should be used inside a task",
)


def summary(error: BaseException) -> str:
    """The error in a sentence, with its type unless it is one of niceeval's own."""
    error = innermost(error)
    return str(error) if isinstance(error, (ConfigError, *_SELF_EXPLAINING)) else error_text(error)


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
        # The hooks stand in for built-in functions, which have no frame.
        frames = [
            f for f in traceback.extract_tb(link.__traceback__) if f.filename != hooks.__file__
        ]
        if isinstance(link, TurnFailedError | UserFailedError | ClassifiedError) and link.__cause__:
            continue
        kept = [frame for frame in frames[:-1] if not is_library(frame.filename)]
        if frames and not (isinstance(link, _SELF_EXPLAINING) and is_library(frames[-1].filename)):
            kept.append(frames[-1])
        lines = (
            f"{shown_path(f.filename)}:{f.lineno} in {f.name}\n    {f.line}" for f in kept[-20:]
        )
        return "\n".join(lines) or None
    return None


def classify(
    error: BaseException,
    phase: Phase,
    experiment: LoadedExperiment,
    *,
    can_retry: bool,
    turn: Turn | None = None,
) -> FailureClass:
    """An error's class: the one that it carries, or else the first classifier's answer.

    The adapter is asked only about a turn, and the default only where a retry is possible.
    """
    chain = list(causes(error))
    carried = (_by_structure(e.failure_class) for e in chain if supports(e, HasFailureClass))
    found = next(filter(None, carried), None)
    text = summary(error)
    if found is None:
        # A failed turn wraps what the agent raised, and that is what a classifier knows by type.
        cause = error.__cause__ if phase == "agent.run" and error.__cause__ else chain[0]
        failure = Failure(text=text, phase=phase, cause=cause, turn=turn)
        answers = (_ask(each, failure) for each in _classifiers(experiment, phase, can_retry))
        found = next(filter(None, answers), _UNKNOWN)
    if found.retryable and found.retry_after_seconds is None:
        return attrs.evolve(found, retry_after_seconds=_retry_after(chain, text))
    return found


def _classifiers(
    experiment: LoadedExperiment, phase: Phase, can_retry: bool
) -> Iterator[Classifier]:
    yield from experiment.classifiers
    if can_retry and phase == "agent.run" and supports(experiment.agent, ClassifiesFailures):
        yield experiment.agent.classify
    if can_retry:
        yield _default()


@functools.cache
def _default() -> Classifier:
    return drivers.get_classifier("default")


def _ask(classifier: Classifier, failure: Failure) -> FailureClass | None:
    try:
        return _by_structure(classifier(failure))
    except (Exception, SystemExit):
        return None


def _by_structure(value: object) -> FailureClass | None:
    """The class that a value stands for, so that a library need not import niceeval for one."""
    if value is None or isinstance(value, FailureClass):
        return value
    names = attrs.fields_dict(FailureClass)
    given = value if isinstance(value, dict) else {n: getattr(value, n, None) for n in names}
    known: dict[str, Any] = {name: given[name] for name in names if given.get(name) is not None}
    with contextlib.suppress(ValueError, TypeError):
        return FailureClass(**known) if known else None
    return None


def _retry_after(chain: list[BaseException], text: str) -> float | None:
    """The seconds that a server asks for: in the headers on an error, or else in its message."""
    for error in chain:
        for find_headers in (attrgetter("response.headers"), attrgetter("headers")):
            # These are any library's objects, and what they raise must not replace the error.
            with contextlib.suppress(Exception):
                if seconds := retry_after_seconds(find_headers(error)):
                    return seconds
    if said := _RETRY_AFTER.search(text):
        return float(said[1]) / (1000 if said[2] else 1)
    return None
