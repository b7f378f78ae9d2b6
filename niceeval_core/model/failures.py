"""Where an attempt can fail, and what a failure means for the rest of the run."""

import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Literal, TypeAlias

import attrs

from niceeval_core.model.turns import Turn
from niceeval_core.model.values import Id

Phase: TypeAlias = Literal[
    "experiment.setup",
    "sandbox.create",
    "sandbox.setup",
    "sandbox.prepare",
    "sandbox.checkout",
    "attempt.setup",
    "agent.setup",
    "eval.run",
    "agent.run",
    "workspace.diff",
    "judge",
    "user",
    "agent.teardown",
    "attempt.teardown",
    "sandbox.teardown",
    "experiment.teardown",
]
Scope: TypeAlias = Literal["attempt", "eval", "experiment"]
_GENERATED_ID = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4})+|req_\w{8,}")
# A path, or a word with a digit in it.
_PARTICULARS = re.compile(r"""(?<![^\s'"`(=])[^\s'"`(=/\\]*[/\\][^\s'"`)]*|\b[^\W\d]*\d[\w.:-]*""")
# An exit code or a signal, after a word that says so; or a number that may be an HTTP error status.
_STATUS = re.compile(
    r"""(?:(?i:\b(?:exit(?:ed)?(?: with)?|signal|errno|returned)|code|status)[\s:='"(\[]{1,4}"""
    r"(?P<named>-?\d{1,3})|(?<![\w./:@#-])(?P<bare>4[0-5]\d|499|5[0-3]\d))"
    r"(?![\w/-]|[.,]\d| ?(?:ms|s|seconds|bytes|tokens)\b)"
)
_OUT_OF_CREDIT = re.compile(
    r"(?is)insufficient[ _]quota|credit[ _]balance|(?:spend|usage)_limit_(?:exceeded|reached)"
    r"|reached your [a-z ]{0,20}API usage limits"
    # Google words a limit per minute in the same way, and then says how long to wait.
    r"|exceeded your current quota(?!.{0,4000}retry in \d)"
)
_BUSY = {408: "request_timeout", 429: "rate_limit", 503: "overloaded", 529: "overloaded"}
_FATAL = {401: "authentication", 402: "quota", 403: "permission", 407: "authentication"}


def is_out_of_credit(text: str) -> bool:
    """Whether a model API's error says that the account is empty, or at its spending limit.

    Providers answer 400 or 429 for that, and waiting does not help.
    """
    return _OUT_OF_CREDIT.search(text) is not None


@attrs.frozen(kw_only=True)
class FailureClass:
    """What a failure means: whether to try again, and how much of the run is hopeless if not."""

    retryable: bool = False
    reason: str = "unknown"
    scope: Scope = attrs.field(
        default="attempt", validator=attrs.validators.in_(("attempt", "eval", "experiment"))
    )
    retry_after_seconds: float | None = None


def classify_status(status: int, body: str = "") -> FailureClass | None:
    """What an HTTP error status from a model's API or an agent's server means for the run.

    None where that depends on what was asked: a 404 may be about the model or one conversation,
    and after a 500 only a request that is harmless to repeat may be sent again.
    """
    if status in (400, 429) and is_out_of_credit(body):
        return FailureClass(reason="quota", scope="experiment")
    if status in _FATAL:
        return FailureClass(reason=_FATAL[status], scope="experiment")
    if status in _BUSY:
        return FailureClass(retryable=True, reason=_BUSY[status])
    return None


def retry_after_seconds(headers: Mapping[str, str]) -> float | None:
    """The wait that a response asks for: `retry-after-ms`, or `Retry-After` as seconds or a date.

    None if it asks for none, or for one that cannot be read or is over.
    """
    from email.utils import parsedate_to_datetime

    given = {name.lower(): str(value) for name, value in headers.items()}
    seconds = math.nan
    # Of those that can be read, the last and most exact wins.
    with suppress(KeyError, ValueError, OverflowError):
        seconds = parsedate_to_datetime(given["retry-after"]).timestamp() - time.time()
    with suppress(KeyError, ValueError):
        seconds = float(given["retry-after"])
    with suppress(KeyError, ValueError):
        seconds = float(given["retry-after-ms"]) / 1000
    return seconds if 0 < seconds < math.inf else None


@attrs.frozen(kw_only=True)
class Failure:
    """What a classifier is asked about. `turn` is the `failed` turn, if the agent returned one."""

    text: str
    phase: Phase
    cause: BaseException | None = None
    turn: Turn | None = None


@attrs.frozen(kw_only=True)
class ErrorInfo:
    """Why an attempt is `errored`, as it is stored."""

    code: Id
    phase: Phase
    message: str
    fix: str | None = None
    traceback: str | None = None

    @property
    def cause(self) -> tuple[str, str]:
        """Equal for errors that differ only in particulars, such as an id, a path or a time."""
        return cause_of(self.code, self.message)


def cause_of(code: str, message: str) -> tuple[str, str]:
    """What errors are grouped by. Of the numbers, only exit codes and statuses tell them apart."""
    statuses = (each["named"] or each["bare"] for each in _STATUS.finditer(message[:2000]))
    words = _PARTICULARS.sub("…", _GENERATED_ID.sub("…", message[:2000]))
    # Cut after the particulars are gone, or their lengths would decide what is left.
    return code, " ".join([words[:300], *dict.fromkeys(statuses)])


@attrs.frozen(kw_only=True)
class Diagnostic:
    """A remark about a run or an attempt. It never changes a verdict."""

    code: Id
    message: str
    level: Literal["info", "warning", "error"] = "warning"


class EvalFatalError(Exception):
    """An error after which no attempt of this eval can succeed, so no more are started."""

    code = "eval-fatal"
    failure_class = FailureClass(reason="fatal", scope="eval")


class ExperimentFatalError(Exception):
    """An error after which no attempt of this experiment can succeed, so no more are started."""

    code = "experiment-fatal"
    failure_class = FailureClass(reason="fatal", scope="experiment")
