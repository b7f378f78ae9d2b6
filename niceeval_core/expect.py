"""Matchers for `t.check` and the checks on tool calls and files."""

from typing import TYPE_CHECKING

from niceeval_core.lazy import exports

if TYPE_CHECKING:
    from niceeval_core.authoring.matchers.base import Matcher
    from niceeval_core.authoring.matchers.commands import command, succeeded
    from niceeval_core.authoring.matchers.text import (
        excludes,
        has_sections,
        includes,
        includes_url,
        mentions_path,
        pattern,
        similarity,
    )
    from niceeval_core.authoring.matchers.values import conforms, equals, has, measure, satisfies
else:
    __getattr__ = exports(__name__)

__all__ = [
    "Matcher",
    "command",
    "conforms",
    "equals",
    "excludes",
    "has",
    "has_sections",
    "includes",
    "includes_url",
    "measure",
    "mentions_path",
    "pattern",
    "satisfies",
    "similarity",
    "succeeded",
]
