"""The address of each comparison, and which comparisons an export holds."""

import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import attrs

from niceeval_viewer.links import Links, comparison_path, slug
from niceeval_viewer.pages.comparison_sides import Side, Sides

BUILT_IN_METRICS = ("pass", "score", "cost", "agent-cost", "duration", "agent-time")
ON_REQUEST = "compare/on-request.html"
PATH = re.compile(
    r"compare/(?P<base>[a-z0-9-]+)_(?P<candidate>[a-z0-9-]+)"
    r"(?:(?:/(?P<tag>[a-z0-9-]+))?/(?P<metric>[a-z0-9-]+)(?P<lower>_lower)?)?\.html"
)

_MOST_SIDES_ALL_PAIRED = 16
_NEIGHBOURS_PAIRED = 5
_MOST_SUCCESSIVE_PAIRS = 30  # Of each experiment: as many as History has rows.
_MOST_FURTHER_PAIRS = 30
_MOST_PAIRS_IN_DETAIL = 12
# On cost or time nearly every eval differs, so such a page has a row for each.
_EVALS_IN_DETAIL = 3_000
MOST_SLICES_HELD = 20


class Pair(NamedTuple):
    """A base and a candidate."""

    base: Side
    candidate: Side

    def swapped(self) -> "Pair":
        return Pair(self.candidate, self.base)


@attrs.frozen
class View:
    """One page: a pair on one metric, over all evals or those with one tag."""

    pair: Pair
    metric: str = "pass"
    lower_is_better: bool = False
    tag: str | None = None

    @property
    def path(self) -> str:
        page = comparison_path(self.pair.base.name, self.pair.candidate.name)
        if self == View(self.pair):
            return page
        folders = [page.removesuffix(".html"), *([] if self.tag is None else [slug(self.tag)])]
        ending = "_lower.html" if self.lower_is_better else ".html"
        return "/".join([*folders, slug(self.metric) + ending])

    def but(self, **changes: object) -> "View":
        return attrs.evolve(self, **changes)  # type: ignore[arg-type]


class Held:
    """The comparisons that an export holds. The server builds any other on request.

    A page is the same in both, so it links to the others by way of `ON_REQUEST`.
    """

    def __init__(self, sides: Sides) -> None:
        self._sides = sides

    @functools.cached_property
    def pairs(self) -> Sequence[Pair]:
        """Those that have a page, the most wanted first."""
        further = itertools.islice(self._further(), _MOST_FURTHER_PAIRS)
        return list(dict.fromkeys([*self._selected(), *self._successive(), *further]))

    def link(self, links: Links, view: View) -> str:
        """To the view's own page if an export holds it, and else by way of `ON_REQUEST`."""
        return links.to(view.path) if self._holds(view) else self.link_on_request(links, view)

    def link_on_request(self, links: Links, view: View) -> str:
        name = view.path.removeprefix("compare/").removesuffix(".html")
        return f"{links.to(ON_REQUEST)}?view={name}"

    def _holds(self, view: View) -> bool:
        if view == View(view.pair):
            return view.pair in self._all
        return view.pair in self._in_detail and (view.tag is None or view.metric == "pass")

    @functools.cached_property
    def _all(self) -> set[Pair]:
        return set(self.pairs)

    @functools.cached_property
    def _in_detail(self) -> set[Pair]:
        """The pairs that have a page for each metric and for each tag."""
        sizes = (len({slot.eval_id for slot in side.run.slots}) for side in self._sides.selected)
        count = min(_MOST_PAIRS_IN_DETAIL, max(2, _EVALS_IN_DETAIL // max(sizes, default=1)))
        of_the_first = [pair for pair in self.pairs if pair.base == self.pairs[0].base]
        return set(list(dict.fromkeys([*of_the_first, *self.pairs]))[:count])

    def _selected(self) -> Iterator[Pair]:
        """Every two of the selection; of a large one, each with the first and its neighbours."""
        sides = self._sides.selected
        are_few = len(sides) <= _MOST_SIDES_ALL_PAIRED
        for (at, one), (other_at, other) in itertools.combinations(enumerate(sides), 2):
            if are_few or at == 0 or other_at - at <= _NEIGHBOURS_PAIRED:
                yield Pair(one, other)
                yield Pair(other, one)

    def _successive(self) -> Iterator[Pair]:
        """Each run against the one before it: every experiment's newest first."""
        steps = (itertools.pairwise(runs) for runs in self._sides.histories.values())
        for same_age in itertools.islice(itertools.zip_longest(*steps), _MOST_SUCCESSIVE_PAIRS):
            yield from (Pair(older, newer) for newer, older in filter(None, same_age))

    def _further(self) -> Iterator[Pair]:
        """Other pairs within one experiment, the experiments taking turns."""
        each = map(self._within, self._sides.histories)
        for turn in itertools.zip_longest(*each):
            yield from filter(None, turn)

    def _within(self, experiment_id: str) -> Iterator[Pair]:
        runs = self._sides.histories[experiment_id]
        if len(runs) < 2:
            return
        own = (side for side in self._sides.selected if side.run.experiment_id == experiment_id)
        newest_first = list(dict.fromkeys([*own, *runs]))
        for at, older in enumerate(newest_first):
            for newer in newest_first[:at]:
                yield Pair(older, newer)
                yield Pair(newer, older)
