"""Where an attempt can fail, and what a failure means for the rest of the run."""

import re
from typing import Literal, TypeAlias

import attrs

from niceeval_core.model.values import Id

Phase: TypeAlias = Literal[
    "experiment.setup",
    "sandbox.create",
    "sandbox.setup",
    "sandbox.prepare",
    "attempt.setup",
    "agent.setup",
    "eval.run",
    "agent.run",
    "workspace.diff",
    "judge",
    "agent.teardown",
    "attempt.teardown",
    "sandbox.teardown",
    "experiment.teardown",
]
_GENERATED_ID = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4})+|req_\w{8,}")
_OUT_OF_CREDIT = re.compile(
    r"(?is)insufficient[ _]quota|credit[ _]balance|(?:spend|usage)_limit_(?:exceeded|reached)"
    r"|reached your [a-z ]{0,20}API usage limits"
    # Google words a limit per minute in the same way, and then says how long to wait.
    r"|exceeded your current quota(?!.{0,4000}retry in \d)"
)
Scope: TypeAlias = Literal["attempt", "eval", "experiment"]


def is_out_of_credit(text: str) -> bool:
    """Whether a model API's error says that the account is empty, or at its spending limit.

    Providers answer 400 or 429 for that, and waiting does not help.
    """
    return _OUT_OF_CREDIT.search(text) is not None


@attrs.frozen(kw_only=True)
class FailureClass:
    """Whether to try again, and how much of the run is hopeless if the failure is final."""

    retryable: bool = False
    reason: str = "unknown"
    scope: Scope = attrs.field(
        default="attempt", validator=attrs.validators.in_(("attempt", "eval", "experiment"))
    )
    retry_after_seconds: float | None = None


@attrs.frozen(kw_only=True)
class Failure:
    """What a classifier is asked about."""

    text: str
    phase: Phase
    cause: BaseException | None = None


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
        """Equal for errors that differ only in a generated id, such as a sandbox's name."""
        return self.code, _GENERATED_ID.sub("…", self.message)


@attrs.frozen(kw_only=True)
class Diagnostic:
    """A remark about a run or an attempt. It never changes a verdict."""

    code: Id
    message: str
    level: Literal["info", "warning", "error"] = "warning"


class EvalFatalError(Exception):
    """No attempt of this eval can succeed, so no more are started."""

    code = "eval-fatal"
    failure_class = FailureClass(reason="fatal", scope="eval")


class ExperimentFatalError(Exception):
    """No attempt of this experiment can succeed, so no more are started."""

    code = "experiment-fatal"
    failure_class = FailureClass(reason="fatal", scope="experiment")
