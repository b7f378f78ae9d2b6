"""The pages that compare two experiments, or two runs."""

import itertools
from collections.abc import Iterable, Mapping

import attrs

from niceeval_core import reports
from niceeval_core.extend import translator
from niceeval_core.reports import Report, Selection
from niceeval_viewer.links import comparison_path
from niceeval_viewer.names import named_runs
from niceeval_viewer.pages.content import Content, sections_of

_ = translator(__name__).gettext

_NEIGHBOURS_COMPARED = 5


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
        if path not in self._pairs:
            return None
        base, candidate = self._pairs[path]
        runs = [self._runs[base], self._runs[candidate]]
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
            tab=next(iter(self._pairs)),
        )

    def tabs(self) -> Mapping[str, str]:
        return {next(iter(self._pairs)): _("Compare")} if self._pairs else {}

    def exported(self) -> Iterable[str]:
        return self._pairs
