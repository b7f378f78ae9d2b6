"""Any two attempts side by side.

A page for each pair would make an export quadratic. So there is one page, which the browser fills
from one piece for each attempt. A piece is a script, since a page on disk can load nothing else.
"""

import re
from collections.abc import Iterable, Mapping

from niceeval_core.extend import translator
from niceeval_core.reports import Report, Selection
from niceeval_viewer.links import SIDE_BY_SIDE
from niceeval_viewer.pages.content import Content

_ = translator(__name__).gettext

_ATTEMPT = re.compile(r"attempts/([0-9A-Z]{13})\.html")


def pieces_for(path: str) -> list[str]:
    """The piece that an export must have if it has this page."""
    return []


class SideBySidePages:
    def __init__(self, selection: Selection, report: Report) -> None:
        self._selection, self._report = selection, report

    def content(self, path: str) -> Content | None:
        if path == SIDE_BY_SIDE:
            return Content(template="pages/side_by_side.html", title=_("Two attempts"))
        return None

    def tabs(self) -> Mapping[str, str]:
        return {}

    def exported(self) -> Iterable[str]:
        return [SIDE_BY_SIDE]
