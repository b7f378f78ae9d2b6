"""`${NAME}` and `${NAME:-default}`, which come from the host."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from niceeval_harbor.messages import _, mistake

UNSET = "variable-unset"
_WHOLE = re.compile(r"\$\{([^}:]+)(?::-(.*))?\}")
_WITHIN = re.compile(r"\$\{([A-Za-z_]\w*)(?::-([^}]*))?\}")


def resolve_env(env: Mapping[str, str], where: Path) -> dict[str, str]:
    """Only a value that is nothing but a reference is replaced."""
    return {
        name: _value(found, where) if (found := _WHOLE.fullmatch(value)) else value
        for name, value in env.items()
    }


def resolve_header(value: str, where: Path) -> str:
    return _WITHIN.sub(lambda found: _value(found, where), value)


def _value(reference: re.Match[str], where: Path) -> str:
    name, default = reference.groups()
    value: str | None = os.environ.get(name, default)
    if value is None:
        cause = _("this task needs the variable {name}, which is not set").format(name=name)
        raise mistake(where, cause, _("set it in the environment or in the project's .env"), UNSET)
    return value
