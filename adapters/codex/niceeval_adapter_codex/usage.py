"""Codex's token counts, in which the input includes what was cached."""

from collections.abc import Mapping
from typing import Any

import niceeval_core as ne
from niceeval_core.extend import json_fields as fields

_KEYS = (
    "input_tokens",
    "cached_input_tokens",
    "cache_write_input_tokens",
    "output_tokens",
    "reasoning_output_tokens",
)


def usage_of(counts: Mapping[str, Any], since: Mapping[str, Any] | None = None) -> ne.Usage:
    """`since` is the earlier value of a running total."""
    now = [fields.count(counts.get(key)) for key in _KEYS]
    before = [fields.count((since or {}).get(key)) or 0 for key in _KEYS]
    # A total that fell has started again from zero.
    if all(n is None or n >= earlier for n, earlier in zip(now, before, strict=True)):
        now = [None if n is None else n - earlier for n, earlier in zip(now, before, strict=True)]
    whole_input, read, written, output, reasoning = now
    return ne.Usage(
        input_tokens=whole_input and max(0, whole_input - (read or 0) - (written or 0)),
        cache_read_tokens=read,
        cache_write_tokens=written,
        output_tokens=output,
        reasoning_tokens=reasoning,
    )
