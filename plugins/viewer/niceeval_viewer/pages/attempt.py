"""The page of each attempt."""

import functools
import re
from collections.abc import Iterable, Mapping

from niceeval_core import ConfigError, reports
from niceeval_core.reports import Attempt, Report, Selection, Timeline
from niceeval_viewer.links import attempt_path
from niceeval_viewer.names import named_runs
from niceeval_viewer.pages.content import Content, sections_of

_PATH = re.compile(r"attempts/([0-9A-Z]{13})\.html")


class AttemptPages:
    def __init__(self, selection: Selection, report: Report) -> None:
        self._selection, self._report = selection, report

    def content(self, path: str) -> Content | None:
        if not (found := _PATH.fullmatch(path)):
            return None
        try:
            selection = self._selection.record.find(f"@{found[1]}")
        except ConfigError as error:
            if error.code in ("locator-not-found", "malformed-locator"):
                return None
            raise
        sections = sections_of(self._report, reports.attempt.pages, selection)
        # A block's attempt has the report's own prices.
        attempt = next(b.attempt for s in sections for b in s.blocks if isinstance(b, Timeline))
        return Content(
            template="pages/attempt.html",
            title=f"{attempt.eval_id} #{attempt.attempt}",
            sections=sections,
            values={
                "attempt": attempt,
                "run": selection.runs[0],
                "siblings": self._by_eval.get(attempt.eval_id, {}),
            },
        )

    def tabs(self) -> Mapping[str, str]:
        return {}

    def exported(self) -> Iterable[str]:
        return (attempt_path(each.locator) for each in self._selection.attempts)

    @functools.cached_property
    def _by_eval(self) -> dict[str, dict[str, list[Attempt]]]:
        found: dict[str, dict[str, list[Attempt]]] = {}
        for name, run in named_runs(self._selection.runs).items():
            for attempt in run.attempts:
                found.setdefault(attempt.eval_id, {}).setdefault(name, []).append(attempt)
        return found
