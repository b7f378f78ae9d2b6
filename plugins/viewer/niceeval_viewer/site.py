"""The site: a function from a path to bytes, which the server and the export share."""

import contextlib
import functools
import re
from collections.abc import Iterator, Sequence

import attrs

from niceeval_core.extend import Chosen, translator
from niceeval_core.reports import Report, Selection
from niceeval_viewer import assets
from niceeval_viewer.blocks.lists import Listing
from niceeval_viewer.drawing import draw
from niceeval_viewer.links import Links, rows_path
from niceeval_viewer.pages.attempt import AttemptPages
from niceeval_viewer.pages.comparison import ComparisonPages
from niceeval_viewer.pages.content import Content, Pages, with_lists_named_apart
from niceeval_viewer.pages.report import ReportPages
from niceeval_viewer.pages.side_by_side import SideBySidePages, pieces_for
from niceeval_viewer.pages.standing import Standings

_ = translator(__name__).gettext

REVISION = "revision.txt"
_CONTINUED = re.compile(r"(.+)\.(0|[1-9][0-9]{0,5})\.([1-9][0-9]{0,8})\.html")
_ROWS = re.compile(r"(.+)\.[a-z0-9-]+\.rows\.js")


class NoSuchPageError(Exception):
    pass


@contextlib.contextmanager
def open_site(chosen: Chosen, report: Report) -> Iterator["Site"]:
    # Asked first: a result that arrives in between then causes one more reload, not one fewer.
    revision = chosen.revision()
    with chosen.open() as selection:
        yield Site(selection, report, revision)


class Site:
    """One selection's pages. Each is built when it is read."""

    def __init__(self, selection: Selection, report: Report, revision: str) -> None:
        self.revision = revision
        self._theme = assets.theme(report.theme)
        standings = Standings(selection)
        self._kinds: Sequence[Pages] = [
            ReportPages(selection, report),
            ComparisonPages(selection, report),
            AttemptPages(selection, report, standings),
            SideBySidePages(selection, report, standings),
        ]
        self._tabs = {path: title for kind in self._kinds for path, title in kind.tabs().items()}
        self._content = functools.lru_cache(maxsize=8)(self._build)

    def read(self, path: str, linked: set[str] | None = None) -> bytes:
        """Adds the paths that the page links to to `linked`.

        Raises:
            NoSuchPageError: The site has no such path.
            ConfigError: The report failed.
        """
        if path == REVISION:
            return self.revision.encode()
        if path == assets.THEME:
            return self._theme
        if path in assets.files():
            return assets.files()[path].read_bytes()
        links = Links("../" * path.count("/"), set() if linked is None else linked)
        if continued := _CONTINUED.fullmatch(path):
            page, index, number = continued.groups()
            return self._continued(f"{page}.html", int(index), int(number), links)
        if rows := _ROWS.fullmatch(path):
            return self._rows(f"{rows[1]}.html", path, links)
        return self._draw(self._content(path), path, links)

    def files(self) -> Iterator[tuple[str, bytes]]:
        """Every page of the report and of an attempt, and all that they lead to."""
        waiting = [path for kind in reversed(self._kinds) for path in kind.exported()]
        waiting += [REVISION, assets.THEME, *assets.files()]
        known = set(waiting)
        while waiting:
            path, linked = waiting.pop(), set[str]()
            try:
                yield path, self.read(path, linked)
                linked.update(pieces_for(path))
            except NoSuchPageError:
                yield path, self.problem(_("There is no such page"), "", root="../")
            waiting += linked - known
            known |= linked

    def problem(self, title: str, details: str, root: str = "/") -> bytes:
        content = Content(template="pages/problem.html", title=title, values={"details": details})
        return self._draw(content, "", Links(root, set()))

    def _build(self, path: str) -> Content:
        for kind in self._kinds:
            if content := kind.content(path):
                return with_lists_named_apart(content)
        raise NoSuchPageError

    def _continued(self, path: str, index: int, number: int, links: Links) -> bytes:
        """A later part of one long block."""
        content = self._content(path)
        block = next(iter(content.blocks[index:]), None)
        if not (isinstance(block, Listing) and 1 < number <= block.parts):
            raise NoSuchPageError
        part = {"block": block, "index": index, "number": number}
        content = attrs.evolve(content, template="pages/continued.html", values=part)
        return self._draw(content, path, links)

    def _rows(self, page: str, path: str, links: Links) -> bytes:
        """All the rows of one long list."""
        for block in self._content(page).blocks:
            if isinstance(block, Listing) and rows_path(page, block.name) == path:
                return block.script(links)
        raise NoSuchPageError

    def _draw(self, content: Content, path: str, links: Links) -> bytes:
        return draw(
            content.template,
            title=content.title,
            sections=content.sections,
            path=path,
            links=links,
            tabs=self._tabs,
            current_tab=content.tab or path,
            revision=self.revision,
            **content.values,
        )
