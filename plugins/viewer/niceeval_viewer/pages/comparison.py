"""The pages that compare two experiments, or two runs."""

import functools
import itertools
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence

from niceeval_core import reports
from niceeval_core.extend import translator
from niceeval_core.reports import Block, Compared, Page, Report, Selection, Text
from niceeval_viewer.links import slug
from niceeval_viewer.names import short_names
from niceeval_viewer.pages.comparison_evals import flip_tables, unpaired_tables
from niceeval_viewer.pages.comparison_figures import (
    Figures,
    changes_of,
    figures_of,
    without_direction,
)
from niceeval_viewer.pages.comparison_pickers import Pickers
from niceeval_viewer.pages.comparison_sides import Side, Sides, own_metrics, tags_of
from niceeval_viewer.pages.comparison_views import (
    BUILT_IN_METRICS,
    MOST_SLICES_HELD,
    ON_REQUEST,
    PATH,
    Held,
    Pair,
    View,
)
from niceeval_viewer.pages.content import Content, Section, sections_of

_ = translator(__name__).gettext


class ComparisonPages:
    """A page for each `View`, and one that stands for those which an export lacks."""

    def __init__(self, selection: Selection, report: Report) -> None:
        self._selection, self._report = selection, report
        self._sides = Sides(selection, report)
        self._held = Held(self._sides)
        # The pages of one pair share their metrics and slices, and those of one base their ranking.
        self._compared = functools.lru_cache(maxsize=32)(self._compare)
        self._slices = functools.lru_cache(maxsize=8)(self._slice)
        self._ranking = functools.lru_cache(maxsize=64)(self._rank)

    def content(self, path: str) -> Content | None:
        if path == ON_REQUEST:
            return self._on_request()
        if not (match := PATH.fullmatch(path)) or not (view := self._view(match)):
            return None
        if self._sides.tags and not self._tags(view):
            details = _("Neither side has an eval tagged {tags}.")
            values = {"details": details.format(tags=", ".join(self._sides.tags))}
            return Content(template="pages/problem.html", title=_("Compare"), values=values)
        return self._page(view)

    def tabs(self) -> Mapping[str, str]:
        return {self._first_path: _("Compare")} if self._first_path else {}

    def exported(self) -> Iterable[str]:
        return [View(pair).path for pair in self._held.pairs]

    @functools.cached_property
    def _first_path(self) -> str | None:
        """The selection's first two sides; or else its only one, against the run before."""
        selected = self._sides.selected
        if len(selected) > 1:
            return View(Pair(*selected[:2])).path
        return View(self._held.pairs[0]).path if self._held.pairs else None

    def _view(self, match: re.Match[str]) -> View | None:
        """The view that a path names, if its sides, its metric and its tag exist."""
        base, candidate = map(self._sides.find, match.group("base", "candidate"))
        if base is None or candidate is None:
            return None
        view = View(Pair(base, candidate))
        if match["metric"] is None:
            return view
        runs = self._sides.selection_of(base, candidate).runs
        metrics = {slug(name): name for name in (*own_metrics(*runs), *BUILT_IN_METRICS)}
        tags = {None: None} | {slug(tag): tag for tag in self._slice_tags(view.pair)}
        if match["metric"] not in metrics or match["tag"] not in tags:
            return None
        if match["lower"] and match["metric"] in BUILT_IN_METRICS:
            return None
        return View(view.pair, metrics[match["metric"]], bool(match["lower"]), tags[match["tag"]])

    def _slice_tags(self, pair: Pair) -> set[str]:
        """Within `view --tag`, only those tags: `compare` cannot cut one slice by another."""
        tags = tags_of(pair.base.run, pair.candidate.run)
        return tags.intersection(self._sides.tags) if self._sides.tags else tags

    def _tags(self, view: View) -> Sequence[str]:
        if view.tag is not None:
            return [view.tag]
        return sorted(self._slice_tags(view.pair)) if self._sides.tags else []

    def _compare(self, view: View) -> Compared:
        return Compared(
            self._sides.selection_of(*view.pair),
            view.metric,
            lower_is_better=view.lower_is_better,
            tags=self._tags(view),
        )

    def _page(self, view: View) -> Content:
        compared = self._compared(view)
        document = compared.document()
        tables = [*flip_tables(compared, document), *unpaired_tables(compared, document)]
        ranking = self._ranking_for(view)
        return Content(
            template="pages/comparison.html",
            title=_("Compare"),
            sections=self._sections(evals=tables, ranking=ranking),
            values={
                "view": view,
                "held": self._held,
                "pickers": Pickers(self._sides, view),
                "answer": list(compared.answer(self._names(view.pair))),
                "caveats": [*_reversed_in_time(view.pair), *compared.caveats()],
                "document": document,
                "label": compared.label,
                "built_in": BUILT_IN_METRICS,
                "metrics": list(self._metrics(view)),
                "changes": list(changes_of(compared, list(map(self._sides.flags_of, view.pair)))),
                "slices": self._slices(view.but(tag=None)),
                "most_slices_held": MOST_SLICES_HELD,
                "command": self._command(view, view.pair),
                "ranking_command": ranking and self._command(view, self._rivals(view.pair.base)),
                "has_own_prices": bool(self._report.pricing),
            },
            tab=self._first_path,
        )

    def _sections(self, **blocks: Sequence[Block]) -> list[Section]:
        def page(name: str) -> Page:
            return Page(name, "", lambda _selection: blocks[name])

        # The blocks are at the report's prices already.
        return sections_of(reports.comparison, map(page, blocks), self._selection)

    def _names(self, pair: Pair) -> Sequence[str]:
        """What the answer calls the sides. With none, it says "the base" and "the candidate"."""
        ids = [side.run.experiment_id for side in pair]
        return list(map(self._sides.short_name, ids)) if ids[0] != ids[1] else []

    def _metrics(self, view: View) -> Iterator[Figures]:
        """Each metric that both sides have, on the same evals as this page."""

        def figures(metric: str, *, lower_is_better: bool = False) -> Figures | None:
            other = View(view.pair, metric, lower_is_better, view.tag)
            compared = self._compared(other)
            return figures_of(compared, other, compared.label)

        runs = self._compared(view).runs
        has_scores = any(each.score is not None for run in runs for each in run.attempts)
        names = [name for name in BUILT_IN_METRICS if name != "score" or has_scores]
        built_in = {name: found for name in names if (found := figures(name))}
        cost, agent_cost = built_in.get("cost"), built_in.get("agent-cost")
        # Without a judge the two costs are one, and two cards would look like two findings.
        if cost and agent_cost and view.metric != "agent-cost" and cost.has_values_of(agent_cost):
            del built_in["agent-cost"]
        yield from built_in.values()
        for name in own_metrics(*runs):
            if name not in BUILT_IN_METRICS and (if_higher := figures(name)):
                # `worse` one way is not always `better` the other: that asks more after a rerun.
                is_lower = if_higher.verdict.tone == "bad"
                if_lower = figures(name, lower_is_better=True) if is_lower else None
                yield without_direction(if_higher, if_lower)

    def _slice(self, whole: View) -> list[Figures]:
        tags = self._slice_tags(whole.pair)
        found = (
            figures_of(compared, whole.but(tag=tag), tag)
            for tag, compared in self._compared(whole).slices()
            if tag in tags
        )
        return list(filter(None, found))

    def _rivals(self, base: Side) -> list[Side]:
        return [base, *(side for side in self._sides.selected if side != base)]

    def _ranking_for(self, view: View) -> Sequence[Block]:
        """All candidates against this base, on the first page of a pair of the selection."""
        selected = self._sides.selected
        if len(selected) < 3 or view != View(view.pair) or not set(view.pair) <= set(selected):
            return []
        return self._ranking(view.pair.base)

    def _rank(self, base: Side) -> Sequence[Block]:
        """A ranking's answer, table and note. The warnings are on each candidate's own page."""
        sides = self._rivals(base)
        selection = self._sides.selection_of(*sides)
        tags = sorted(tags_of(*selection.runs).intersection(self._sides.tags))
        names = short_names(side.name for side in sides)
        blocks = Compared(selection, tags=tags).ranking(list(names.values()))
        return list(itertools.islice(blocks, 3))

    def _command(self, view: View, sides: Iterable[Side]) -> str:
        words = ["niceeval", "compare", *(side.argument for side in sides)]
        words += ["--metric", view.metric] if view.metric != "pass" else []
        words += ["--lower-is-better"] if view.lower_is_better else []
        return shlex.join([*words, *(word for tag in self._tags(view) for word in ("--tag", tag))])

    def _on_request(self) -> Content:
        """The page for a view that an export lacks. Its script turns the address into a command."""
        sides = self._sides.by_slug
        runs = [side.run for side in sides.values()]
        # Finding those of past runs too would read every attempt in the record.
        metrics = own_metrics(*self._selection.runs)
        names = {
            "side": {key: side.argument for key, side in sides.items()},
            "metric": {slug(name): name for name in (*BUILT_IN_METRICS, *metrics)},
            "tag": {slug(tag): tag for tag in sorted(tags_of(*runs))},
        }
        return Content(
            template="pages/comparison_on_request.html",
            title=_("Compare"),
            values={"names": names, "tags": self._sides.tags},
            tab=self._first_path,
        )


def _reversed_in_time(pair: Pair) -> Iterator[Text]:
    """With the older run as the candidate, a drop reads as "Better"."""
    base, candidate = (side.run.info for side in pair)
    if not (base and candidate and pair.candidate.is_a_run):
        return
    if base.experiment_id == candidate.experiment_id and candidate.started_at < base.started_at:
        yield Text(_("the candidate is the older run; swap the sides to see what changed since"))
