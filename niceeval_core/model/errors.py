"""The exceptions that niceeval raises on purpose."""

import os
from typing import TYPE_CHECKING

from niceeval_core.i18n import _

if TYPE_CHECKING:
    from niceeval_core.model.failures import FailureClass


class ConfigError(Exception):
    """Something that the user wrote or set up is wrong. It is shown without a traceback."""

    def __init__(
        self, *, where: str | os.PathLike[str], cause: str, fix: str, code: str = "definition-error"
    ) -> None:
        super().__init__(cause)
        self.where = os.fspath(where)
        self.cause = cause
        self.fix = fix
        self.code = code

    def __str__(self) -> str:
        place = f"{self.where}: " if self.where else ""
        return f"{place}{self.cause}\n  {_('fix')}: {self.fix}"


class SandboxError(Exception):
    """The sandbox or its provider failed. It is never the agent's fault."""

    code = "sandbox-error"


class RelayError(SandboxError):
    """A forwarded port has stopped working, at a time that may not be known."""


class SandboxLostError(SandboxError):
    """The sandbox is gone. A command in flight may or may not have run."""

    code = "sandbox-lost"


class CommandFailedError(Exception):
    """A command that had to succeed did not."""

    code = "command-failed"


class TurnFailedError(Exception):
    """The agent's provider or process failed, so there is nothing to grade."""

    code = "turn-failed"
    failure_class: "FailureClass | None" = None


class UserFailedError(Exception):
    """A simulated user gave no message. It is never the agent's fault."""

    code = "user-failed"
    failure_class: "FailureClass | None" = None


class TreatmentError(Exception):
    """A skill, MCP server or plugin that the experiment gave did not reach the agent."""

    code = "treatment-missing"
