"""The terminal form of what an agent changed in its workspace."""

from collections.abc import Iterator

from niceeval_core.i18n import _
from niceeval_core.model.attempts import Evidence
from niceeval_core.model.turns import changes_in
from niceeval_core.output.terminal.screen import Screen
from niceeval_core.text.file_diffs import FileDiff, file_diffs
from niceeval_core.text.wording import printable

_STYLES = {"+": "green", "-": "red", "@": "cyan"}


def print_diff(screen: Screen, evidence: Evidence) -> None:
    changes = changes_in(evidence.exchanges)
    if any(turn.changes is None for turn in evidence.exchanges):
        screen.write("", _("The workspace was not compared: there was no sandbox, or it was lost."))
    elif not changes:
        screen.write("", _("The agent changed no file."))
    for diff in file_diffs(changes):
        lines = (printable(line).replace("\n", "\\n") for line in _lines(diff))
        screen.write("", *(screen.styled(line, _STYLES.get(line[:1])) for line in lines))


def _lines(diff: FileDiff) -> Iterator[str]:
    yield "--- /dev/null" if diff.status == "added" else f"--- a/{diff.old_path}"
    yield "+++ /dev/null" if diff.status == "deleted" else f"+++ b/{diff.path}"
    if diff.status == "renamed":
        yield _("renamed")
    yield from diff.notes
    yield from diff.lines
