"""The pages of the report that `view` was given."""

from collections.abc import Iterable, Iterator, Mapping

import attrs

from niceeval_core import reports
from niceeval_core.extend import translator
from niceeval_core.reports import Block, Report, Selection, standard
from niceeval_viewer.blocks.lists import AllAttempts
from niceeval_viewer.links import slug
from niceeval_viewer.names import short_run_names
from niceeval_viewer.pages.content import Content, sections_of
from niceeval_viewer.pages.progress import progress_of

_ = translator(__name__).gettext

_LIST_FOR_EACH_RUN = next(page.build for page in standard.pages if page.name == "attempts")
_BUILT_IN = [page.build for page in (*standard.pages, *reports.run.pages)]


class ReportPages:
    def __init__(self, selection: Selection, report: Report) -> None:
        self._selection, self._report = selection, report
        first, *rest = report.pages
        self._pages = {"index.html": first} | {f"pages/{slug(p.name)}.html": p for p in rest}

    def content(self, path: str) -> Content | None:
        if (page := self._pages.get(path)) is None:
            return None
        shown = _without_unfinished(self._selection) if page.build in _BUILT_IN else self._selection
        if page.build is _LIST_FOR_EACH_RUN:
            page = attrs.evolve(page, build=_one_list)
        return Content(
            template="pages/report.html",
            title=page.title,
            sections=sections_of(self._report, [page], shown),
            values={
                "selection": self._selection,
                "progress": progress_of(self._selection),
                "shortened": short_run_names(self._selection.runs),
                "why_empty": _why_empty(self._selection),
            },
        )

    def tabs(self) -> Mapping[str, str]:
        return {path: page.title for path, page in self._pages.items()}

    def exported(self) -> Iterable[str]:
        return self._pages


def _one_list(selection: Selection) -> Iterator[Block]:
    """The page of attempts. A terminal has a list for each run, since it cannot filter."""
    warnings_alone = attrs.evolve(selection, runs=[])
    yield from _LIST_FOR_EACH_RUN(warnings_alone)
    yield AllAttempts(selection.runs)


def _without_unfinished(selection: Selection) -> Selection:
    """Without the warning that a run is unfinished, which the panel of progress gives in full."""
    warnings = [each for each in selection.warnings if each.code != "run-incomplete"]
    return attrs.evolve(selection, warnings=warnings)


def _why_empty(selection: Selection) -> str | None:
    runs = selection.runs
    if any(run.attempts or run.state == "going" for run in runs):
        return None
    if any(slot.reason == "stale" for run in runs for slot in run.empty_slots):
        return _("No result holds for the project as it is now. `niceeval exp` runs it again.")
    if any(run.id for run in runs):
        return _("None of the stored results is of these evals. `niceeval exp` runs them.")
    return _("There are no results yet. `niceeval exp` runs the experiments.")
