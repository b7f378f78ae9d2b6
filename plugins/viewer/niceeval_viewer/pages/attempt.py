"""The page of each attempt."""

import re
from collections.abc import Iterable, Mapping

import attrs

from niceeval_core import ConfigError, reports
from niceeval_core.extend import file_diffs
from niceeval_core.reports import Attempt, Report, Selection, Timeline
from niceeval_viewer.links import attempt_path
from niceeval_viewer.pages.content import Content, Section, sections_of
from niceeval_viewer.pages.standing import Standings, best_partner

PAGE_OF_AN_ATTEMPT = re.compile(r"attempts/([0-9A-Z]{13})\.html")


def attempt_at(path: str, pattern: re.Pattern[str], selection: Selection) -> Selection | None:
    """The attempt that the pattern finds in the path, if the record has it: selected or not."""
    if not (found := pattern.fullmatch(path)):
        return None
    try:
        return selection.record.find(f"@{found[1]}")
    except ConfigError as error:
        if error.code in ("locator-not-found", "malformed-locator"):
            return None
        raise


class AttemptPages:
    """A page for each attempt of the record, selected or not."""

    def __init__(self, selection: Selection, report: Report, standings: Standings) -> None:
        self._selection, self._report, self._standings = selection, report, standings

    def content(self, path: str) -> Content | None:
        if (selection := attempt_at(path, PAGE_OF_AN_ATTEMPT, self._selection)) is None:
            return None
        sections = sections_of(self._report, reports.attempt.pages, selection)
        # A block's attempt has the report's own prices.
        attempt = next(b.attempt for s in sections for b in s.blocks if isinstance(b, Timeline))
        siblings = self._standings.siblings(attempt)
        return Content(
            template="pages/attempt.html",
            title=f"{attempt.eval_id} #{attempt.attempt}",
            sections=_without_the_table_of_files(sections, attempt),
            values={
                "attempt": attempt,
                "run": selection.runs[0],
                "files": file_diffs(attempt.changes() or ()),
                "remarks": list(self._standings.remarks(attempt)),
                "siblings": siblings,
                "partner": best_partner(attempt, (it.partner for it in siblings if it.partner)),
            },
        )

    def tabs(self) -> Mapping[str, str]:
        return {}

    def exported(self) -> Iterable[str]:
        return (attempt_path(each.locator) for each in self._selection.attempts)


def _without_the_table_of_files(sections: list[Section], attempt: Attempt) -> list[Section]:
    """The summary ends in one if a file changed. The page has its own, with links."""
    if not attempt.changes():
        return sections
    summary, *others = sections
    numbered = [attrs.evolve(each, first=each.first - 1) for each in others]
    return [attrs.evolve(summary, blocks=summary.blocks[:-1]), *numbered]
