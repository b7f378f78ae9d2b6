"""A report: named pages, each a function from a selection to blocks."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import attrs

from niceeval_core.analysis.reports.blocks import Block
from niceeval_core.analysis.selection import Selection


@attrs.frozen
class Page:
    """`name` is what `--page` takes."""

    name: str
    title: str
    build: Callable[[Selection], Iterable[Block]]


@attrs.frozen(kw_only=True)
class Report:
    """`theme` maps the viewer's colour names to CSS colours. `pricing` is as in the settings."""

    pages: Sequence[Page]
    theme: Mapping[str, str] = attrs.field(factory=dict)
    pricing: Mapping[str, Any] = attrs.field(factory=dict)

    def blocks(self, page: Page, selection: Selection) -> list[Block]:
        """Raises ConfigError if the page fails."""
        return list(page.build(selection))
