"""The pages of the report that `view` was given."""

from collections.abc import Iterable, Mapping

from niceeval_core.reports import Report, Selection
from niceeval_viewer.links import slug
from niceeval_viewer.pages.content import Content, sections_of
from niceeval_viewer.pages.progress import progress_of


class ReportPages:
    def __init__(self, selection: Selection, report: Report) -> None:
        self._selection, self._report = selection, report
        first, *rest = report.pages
        self._pages = {"index.html": first} | {f"pages/{slug(p.name)}.html": p for p in rest}

    def content(self, path: str) -> Content | None:
        if (page := self._pages.get(path)) is None:
            return None
        return Content(
            template="pages/report.html",
            title=page.title,
            sections=sections_of(self._report, [page], self._selection),
            values={"selection": self._selection, "progress": progress_of(self._selection)},
        )

    def tabs(self) -> Mapping[str, str]:
        return {path: page.title for path, page in self._pages.items()}

    def exported(self) -> Iterable[str]:
        return self._pages
