"""What the settings have come to, once an attempt's sandbox is ready."""

from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from niceeval_adapter_acp.tools import Tools
from niceeval_core.extend import CliHome


@attrs.frozen(kw_only=True, repr=False)
class Program:
    """One attempt's agent: how to start it, and what to ask of each of its sessions.

    `choices` are the `model` and `reasoning_effort` to pick among a session's options, and
    `options` are values for the others. `treatments` are the kinds of those that it was given.
    `version` is one that it must not contradict.
    """

    title: str
    home: CliHome
    argv: Sequence[str]
    servers: Mapping[str, Mapping[str, Any]]
    choices: Mapping[str, str]
    options: Mapping[str, str]
    interactive: bool
    key_variable: str
    tools: Tools
    treatments: Sequence[str]
    version: str | None = None
