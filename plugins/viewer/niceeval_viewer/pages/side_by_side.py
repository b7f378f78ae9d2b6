"""Any two attempts side by side.

A page for each pair would make an export quadratic. So there is one page, which the browser fills
from one piece for each attempt. A piece is a script, since a page on disk can load nothing else.
"""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping

from markupsafe import Markup

from niceeval_core.extend import translator
from niceeval_core.reports import Attempt, Conversation, Page, Report, Selection
from niceeval_viewer.blocks import tests
from niceeval_viewer.links import SIDE_BY_SIDE
from niceeval_viewer.pages.attempt import PAGE_OF_AN_ATTEMPT, attempt_at
from niceeval_viewer.pages.content import Content
from niceeval_viewer.pages.standing import Standings

_ = translator(__name__).gettext

# Beside the page, so that the links in a piece lead to the same places.
_PIECE = re.compile(r"compare/([0-9A-Z]{13})\.js")
_CONVERSATION = Page("conversation", "", lambda one: [Conversation(one.attempts[0])])


def pieces_for(path: str) -> list[str]:
    """The piece that an export must have if it has this page."""
    return [f"compare/{found[1]}.js"] if (found := PAGE_OF_AN_ATTEMPT.fullmatch(path)) else []


class SideBySidePages:
    """The one page for two attempts, and each attempt's piece of it."""

    def __init__(self, selection: Selection, report: Report, standings: Standings) -> None:
        self._selection, self._report, self._standings = selection, report, standings

    def content(self, path: str) -> Content | None:
        if path == SIDE_BY_SIDE:
            return Content(template="pages/side_by_side.html", title=_("Two attempts"))
        one = attempt_at(path, _PIECE, self._selection)
        return None if one is None else self._piece(one)

    def tabs(self) -> Mapping[str, str]:
        return {}

    def exported(self) -> Iterable[str]:
        return [SIDE_BY_SIDE]

    def _piece(self, one: Selection) -> Content:
        # A block's attempt has the report's own prices.
        [block] = self._report.blocks(_CONVERSATION, one)
        assert isinstance(block, Conversation)
        attempt = block.attempt
        return Content(
            template="pages/side_by_side_piece.html",
            title=attempt.locator,
            values={
                "attempt": attempt,
                "conversation_block": block,
                "run": one.runs[0],
                "remarks": list(self._standings.remarks(attempt)),
                # A check that stands for tests is among the tests.
                "checks": [it for it in attempt.checks() or () if not tests.tests_in_check(it)],
                "tests": tests.tests_of(attempt),
                "outcomes": _outcomes_of_files(attempt),
                "digest": _digest,
                "as_script": _as_script,
            },
        )


def _outcomes_of_files(attempt: Attempt) -> dict[str, str]:
    """A digest of each change, by path. Where some content is missing, it matches no other's."""
    outcomes = {}
    for change in attempt.changes() or ():
        sides = [side for side in (change.before, change.after) if side]
        is_whole = all(it.content is not None and len(it.content) == it.size for it in sides)
        contents = [hashlib.sha256(side.content or b"").digest() for side in sides]
        outcomes[change.path] = _digest((change, contents)) if is_whole else attempt.locator
    return outcomes


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]


def _as_script(html: Markup) -> Markup:
    return Markup(f"takeAttemptPiece({json.dumps(html.strip(), ensure_ascii=False)});\n")
