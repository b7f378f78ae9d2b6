"""The pages that compare two experiments, or two runs."""

import itertools
import re
from collections.abc import Iterable, Mapping

import attrs

from niceeval_core import reports
from niceeval_core.extend import translator
from niceeval_core.reports import Report, Selection
from niceeval_viewer.links import comparison_path, slug
from niceeval_viewer.names import named_runs
from niceeval_viewer.pages.content import Content, sections_of

_ = translator(__name__).gettext

_NEIGHBOURS_COMPARED = 5
_PATH = re.compile(r"compare/([a-z0-9-]+)_([a-z0-9-]+)\.html")


class ComparisonPages:
    def __init__(self, selection: Selection, report: Report) -> None:
        self._selection, self._report = selection, report
        self._runs = named_runs([run for run in selection.runs if run.attempts])
        self._pairs = {
            comparison_path(base, candidate): (base, candidate)
            for (i, base), (j, candidate) in itertools.permutations(enumerate(self._runs), 2)
            if 0 in (i, j) or abs(i - j) <= _NEIGHBOURS_COMPARED
        }

    def content(self, path: str) -> Content | None:
        if not (match := _PATH.fullmatch(path)):
            return None
        known = {run.id: run for run in self._selection.record.runs if run.id} | self._runs
        names = {slug(name): name for name in known}
        if not names.keys() >= set(match.groups()):
            return None
        base, candidate = (names[each] for each in match.groups())
        runs = [known[base], known[candidate]]
        selection = attrs.evolve(self._selection.filter(runs.__contains__), runs=runs)
        return Content(
            template="pages/comparison.html",
            title=_("Compare"),
            sections=sections_of(self._report, reports.comparison.pages, selection),
            values={
                "runs": self._runs,
                "base": base,
                "candidate": candidate,
                "pair_path": comparison_path,
                "pairs": self._pairs,
            },
            tab=next(iter(self._pairs), None),
        )

    def tabs(self) -> Mapping[str, str]:
        return {next(iter(self._pairs)): _("Compare")} if self._pairs else {}

    def exported(self) -> Iterable[str]:
        return self._pairs
