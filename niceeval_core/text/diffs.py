"""Workspace changes as a unified diff."""

import difflib
import io
from collections.abc import Iterator

from niceeval_core.i18n import _
from niceeval_core.model.changes import FileChange, FileState

# difflib can take time that is quadratic in the lines that differ.
_MOST_LINES_COMPARED = 4000


def diff_lines(change: FileChange) -> Iterator[str]:
    before, after = change.before, change.after
    yield f"--- a/{change.path}" if before else "--- /dev/null"
    yield f"+++ b/{change.path}" if after else "+++ /dev/null"
    if before and after and (before.kind, before.mode) != (after.kind, after.mode):
        yield f"{before.kind} {before.mode:o} -> {after.kind} {after.mode:o}"
    elif (state := after or before) and state.kind == "link":
        yield _("symbolic link")
    old, new = _lines(before), _lines(after)
    if old is None or new is None:
        sizes = {"before": before.size if before else 0, "after": after.size if after else 0}
        yield _("binary, or too large to keep: {before:,} -> {after:,} bytes").format(**sizes)
        return
    for line in _hunks(old, new):
        yield line.removesuffix("\n")
        if not line.endswith("\n"):
            yield "\\ No newline at end of file"


def _lines(state: FileState | None) -> list[str] | None:
    text = "" if state is None else state.text
    if text is None:
        return None
    # Unlike `str.splitlines`, this ends a line at a newline only.
    return io.StringIO(text, newline="\n").readlines()


def _hunks(old: list[str], new: list[str]) -> Iterator[str]:
    if len(set(old).symmetric_difference(new)) <= _MOST_LINES_COMPARED:
        yield from list(difflib.unified_diff(old, new))[2:]
        return
    yield f"@@ -{min(1, len(old))},{len(old)} +{min(1, len(new))},{len(new)} @@\n"
    yield from ("-" + line for line in old)
    yield from ("+" + line for line in new)
