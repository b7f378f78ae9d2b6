"""The terminal form of what an agent changed in its workspace."""

from niceeval_core.i18n import _
from niceeval_core.model.attempts import Evidence
from niceeval_core.model.turns import changes_in
from niceeval_core.output.terminal.screen import Screen
from niceeval_core.text.diffs import diff_lines
from niceeval_core.text.wording import printable


def print_diff(screen: Screen, evidence: Evidence) -> None:
    changes = changes_in(evidence.exchanges)
    if any(turn.changes is None for turn in evidence.exchanges):
        screen.write("", _("The workspace was not compared: there was no sandbox, or it was lost."))
    elif not changes:
        screen.write("", _("The agent changed no file."))
    styles = {"+": "green", "-": "red", "@": "cyan"}
    for change in changes:
        lines = (printable(line).replace("\n", "\\n") for line in diff_lines(change))
        screen.write("", *(screen.styled(line, styles.get(line[:1])) for line in lines))
