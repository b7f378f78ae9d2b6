"""What a page holds before it is drawn, and what every kind of page must answer."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol

import attrs

from niceeval_core.reports import Block, Page, Report, Selection
from niceeval_viewer.blocks import lists


@attrs.frozen
class Section:
    """One page of a report. `first` numbers its first block among those of the web page."""

    page: Page
    blocks: Sequence[Block]
    first: int


@attrs.frozen(kw_only=True)
class Content:
    """A template, and what it is given. `tab` is the path of the tab to mark, if not its own."""

    template: str
    title: str
    sections: Sequence[Section] = ()
    values: Mapping[str, Any] = attrs.field(factory=dict)
    tab: str | None = None

    @property
    def blocks(self) -> list[Block]:
        return [block for section in self.sections for block in section.blocks]


class Pages(Protocol):
    """The pages of one kind."""

    def content(self, path: str) -> Content | None:
        """None if the path is none of these pages.

        Raises:
            ConfigError: The report failed.
        """

    def tabs(self) -> Mapping[str, str]:
        """The titles of those that the top of every page links to, by path."""

    def exported(self) -> Iterable[str]:
        """The paths that an export has even if no page links to them."""


def sections_of(report: Report, pages: Iterable[Page], selection: Selection) -> list[Section]:
    """These pages' blocks at the report's prices. A page that has no block is left out."""
    sections, first = [], 0
    for page in pages:
        blocks = [lists.prepared(each, selection.runs) for each in report.blocks(page, selection)]
        if blocks:
            sections.append(Section(page, blocks, first))
            first += len(blocks)
    return sections


def with_lists_named_apart(content: Content) -> Content:
    """The content with no two lists of one name, since names stand for lists in the address."""
    named = iter(lists.named_apart(content.blocks))
    sections = [
        attrs.evolve(section, blocks=list(itertools.islice(named, len(section.blocks))))
        for section in content.sections
    ]
    return attrs.evolve(content, sections=sections)
