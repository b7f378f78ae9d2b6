"""The site: a function from a path to bytes, which the server and the export share."""

import contextlib
import functools
import hashlib
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import attrs

from niceeval_core import ConfigError, reports
from niceeval_core.extend import Chosen, translator
from niceeval_core.reports import Attempt, Block, Page, Report, Run, Selection, Timeline
from niceeval_viewer import assets, lists
from niceeval_viewer.drawing import Links, attempt_path, draw

_ = translator(__name__).gettext

REVISION = "revision.txt"
_NEIGHBOURS_COMPARED = 5
_ATTEMPT = re.compile(r"attempts/([0-9A-Z]{13})\.html")
_CONTINUED = re.compile(r"(.+)\.(0|[1-9][0-9]{0,5})\.([1-9][0-9]{0,8})\.html")


class NoSuchPageError(Exception):
    pass


@attrs.frozen
class Section:
    """One page of a report. `first` numbers its first block among those of the web page."""

    page: Page
    blocks: Sequence[Block]
    first: int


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
        self._selection, self._report = selection, report
        self._theme = assets.theme(report.theme)
        first, *rest = report.pages
        self._pages = {"index.html": first} | {f"pages/{_slug(p.name)}.html": p for p in rest}
        self._runs = _named([run for run in selection.runs if run.attempts])
        self._pairs = {
            _pair_path(base, candidate): (base, candidate)
            for (i, base), (j, candidate) in itertools.permutations(enumerate(self._runs), 2)
            if 0 in (i, j) or abs(i - j) <= _NEIGHBOURS_COMPARED
        }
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
        return self._draw(links, path=path, **self._content(path))

    def files(self) -> Iterator[tuple[str, bytes]]:
        """Every page of the report and of an attempt, and all that they lead to."""
        waiting = [*map(attempt_path, (each.locator for each in self._selection.attempts))]
        waiting += [REVISION, assets.THEME, *assets.files(), *self._pages]
        known = set(waiting)
        while waiting:
            path, linked = waiting.pop(), set[str]()
            try:
                yield path, self.read(path, linked)
            except NoSuchPageError:
                yield path, self.problem(_("There is no such page"), "", root="../")
            waiting += linked - known
            known |= linked

    def problem(self, title: str, details: str, root: str = "/") -> bytes:
        return self._draw(Links(root, set()), "problem.html", title=title, details=details, path="")

    def _build(self, path: str) -> dict[str, Any]:
        if page := self._pages.get(path):
            sections = _sections(self._report, [page], self._selection)
            return {
                "template": "report.html",
                "title": page.title,
                "sections": sections,
                "selection": self._selection,
            }
        if pair := self._pairs.get(path):
            return self._comparison(*pair)
        if found := _ATTEMPT.fullmatch(path):
            return self._attempt(f"@{found[1]}")
        raise NoSuchPageError

    def _comparison(self, base: str, candidate: str) -> dict[str, Any]:
        runs = [self._runs[base], self._runs[candidate]]
        selection = attrs.evolve(self._selection.filter(runs.__contains__), runs=runs)
        return {
            "template": "comparison.html",
            "title": _("Compare"),
            "sections": self._built_in(reports.comparison, selection),
            "selection": selection,
            "runs": self._runs,
            "base": base,
            "candidate": candidate,
            "pair_path": _pair_path,
            "pairs": self._pairs,
        }

    def _attempt(self, locator: str) -> dict[str, Any]:
        try:
            selection = self._selection.record.find(locator)
        except ConfigError as error:
            if error.code in ("locator-not-found", "malformed-locator"):
                raise NoSuchPageError from None
            raise
        sections = self._built_in(reports.attempt, selection)
        # A block's attempt has the report's own prices.
        attempt = next(b.attempt for s in sections for b in s.blocks if isinstance(b, Timeline))
        return {
            "template": "attempt.html",
            "title": f"{attempt.eval_id} #{attempt.attempt}",
            "sections": sections,
            "attempt": attempt,
            "run": selection.runs[0],
            "siblings": self._by_eval.get(attempt.eval_id, {}),
        }

    @functools.cached_property
    def _by_eval(self) -> dict[str, dict[str, list[Attempt]]]:
        found: dict[str, dict[str, list[Attempt]]] = {}
        for name, run in self._runs.items():
            for attempt in run.attempts:
                found.setdefault(attempt.eval_id, {}).setdefault(name, []).append(attempt)
        return found

    def _built_in(self, report: Report, selection: Selection) -> list[Section]:
        priced = attrs.evolve(report, pricing=self._report.pricing)
        return _sections(priced, report.pages, selection)

    def _continued(self, path: str, index: int, number: int, links: Links) -> bytes:
        """A later part of one long block."""
        content = self._content(path)
        blocks = [block for section in content["sections"] for block in section.blocks]
        if index >= len(blocks) or not 1 < number <= lists.count_parts(blocks[index]):
            raise NoSuchPageError
        part = {"block": blocks[index], "index": index, "number": number}
        return self._draw(links, "continued.html", title=content["title"], path=path, **part)

    def _draw(self, links: Links, template: str, **values: Any) -> bytes:
        tabs = {path: page.title for path, page in self._pages.items()}
        if self._pairs:
            current = values["path"] in self._pairs
            tabs[values["path"] if current else next(iter(self._pairs))] = _("Compare")
        return draw(template, links=links, tabs=tabs, revision=self.revision, **values)


def _sections(report: Report, pages: Sequence[Page], selection: Selection) -> list[Section]:
    sections, first = [], 0
    for page in pages:
        if blocks := [lists.prepared(block) for block in report.blocks(page, selection)]:
            sections.append(Section(page, blocks, first))
            first += len(blocks)
    return sections


def _named(runs: Sequence[Run]) -> dict[str, Run]:
    """By the experiment alone where that is enough, so that a link outlives the next run."""
    counts = Counter(run.experiment_id for run in runs)
    return {
        run.experiment_id + (f" {run.id}" if counts[run.experiment_id] > 1 else ""): run
        for run in runs
    }


def _pair_path(base: str, candidate: str) -> str:
    return f"compare/{_slug(base)}_{_slug(candidate)}.html"


@functools.lru_cache(maxsize=1024)
def _slug(name: str) -> str:
    """Safe as a file name and in a URL, and different for different names."""
    plain = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")[:60]
    if name and plain == name:
        return name
    return f"{plain}-{hashlib.sha256(ascii(name).encode()).hexdigest()[:8]}"
