"""Text for people."""

import os

import niceeval_core as ne
from niceeval_core.extend import translator

_ = translator(__name__).gettext

UNSUPPORTED = "task-unsupported"


def mistake(
    where: str | os.PathLike[str], cause: str, fix: str, code: str = "definition-error"
) -> Exception:
    return ne.ConfigError(where=where, cause=cause, fix=fix, code=code)


def unsupported(where: str | os.PathLike[str], what: str) -> Exception:
    """It stops only a run that selects the task."""
    cause = _("this task needs {what}, which niceeval cannot honour").format(what=what)
    return mistake(
        where, cause, _("leave the task out with the experiment's `evals=`"), UNSUPPORTED
    )
