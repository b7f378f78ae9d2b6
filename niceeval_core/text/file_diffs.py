"""Workspace changes as people read them: with renames, in any encoding, generated files last.

Evals see `diff_lines`, which must stay as it is, since stored grades rest on it.
"""

import difflib
import io
import re
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import attrs

from niceeval_core.i18n import _
from niceeval_core.model.changes import FileChange, FileState
from niceeval_core.model.values import CUT_MARKER
from niceeval_core.text.encodings import Decoded, decoded
from niceeval_core.text.redaction import REDACTED
from niceeval_core.text.renames import renames

_GENERATED = re.compile(
    r"(^|/)(dist|vendor|node_modules|_*generated_*|__snapshots__)/"
    r"|([.-]lock(\.json|\.yaml|file)?|shrinkwrap\.json|go\.sum|\.min\.(js|css)|\.(js|css)\.map"
    r"|_pb2\.pyi?|\.pb\.go)$"
)
_CUT = re.compile(CUT_MARKER.encode())
_ONE_SIDE_GOES_ON = (["equal", "insert"], ["equal", "delete"])
# About 12 MB of memory, and about a second.
_MOST_PAIRS_OF_LINES, _MOST_LINES_TIMES_EDITS = 10**8, 5 * 10**9


@attrs.frozen(kw_only=True)
class FileDiff:
    """One file's change, for display.

    `lines` are the hunks of a unified diff of the texts `old` and `new`. Where there are none,
    `status` or `notes` say what changed: a name, a mode, an encoding or binary content.
    If it `is_cut`, the record lacks part of the file, and the lines are only those of its start.
    """

    path: str
    old_path: str
    status: Literal["added", "modified", "deleted", "renamed"]
    notes: Sequence[str]
    is_cut: bool = False
    old: str = attrs.field(default="", repr=False)
    new: str = attrs.field(default="", repr=False)
    lines: Sequence[str] = attrs.field(default=(), repr=False)

    @property
    def added(self) -> int:
        return sum(line[0] == "+" for line in self.lines)

    @property
    def removed(self) -> int:
        return sum(line[0] == "-" for line in self.lines)

    @property
    def is_generated(self) -> bool:
        """Whether its path is that of a lock file, a bundle or the like."""
        return bool(_GENERATED.search(self.path))


def file_diffs(changes: Sequence[FileChange]) -> list[FileDiff]:
    """The changes by path, generated files last. A deleted and an added file may be one rename."""
    old_paths = renames(changes)
    moved = set(old_paths.values())
    before = {change.path: change.before for change in changes}
    diffs = []
    for change in changes:
        if change.path not in moved:
            old_path = old_paths.get(change.path, change.path)
            diffs.append(_file_diff(attrs.evolve(change, before=before[old_path]), old_path))
    return sorted(diffs, key=lambda diff: (diff.is_generated, diff.path))


def _file_diff(change: FileChange, old_path: str) -> FileDiff:
    before, after = change.before, change.after
    diff = FileDiff(
        path=change.path,
        old_path=old_path,
        status=change.status if old_path == change.path else "renamed",
        notes=list(_notes_on_kind(before, after)),
    )
    old, new = (side.content if side else b"" for side in (before, after))
    sizes = {"before": before.size if before else 0, "after": after.size if after else 0}
    if old is None or new is None:
        note = _("too large to keep, or unreadable: {before:,} -> {after:,} bytes")
        return _noted(diff, note.format(**sizes))
    if cuts := [at for side in (before, after) if (at := _cut_at(side)) is not None]:
        old, new = old[: min(cuts)], new[: min(cuts)]
        note = _("cut when stored, so only its start is compared: {before:,} -> {after:,} bytes")
        diff = attrs.evolve(_noted(diff, note.format(**sizes)), is_cut=True)
    if old == new:
        return _noted(diff, _sameness(old, diff.is_cut))
    was, now = decoded(old), decoded(new)
    if was is None or now is None:
        return _noted(diff, _("binary: {before:,} -> {after:,} bytes").format(**sizes))
    diff = _noted(diff, *_notes_on_encodings([side.encoding for side in (was, now) if side.text]))
    if was.text == now.text:
        return _noted(diff, _("same text: only its encoding changed"))
    are_both_cut = diff.is_cut and len(old) == len(new)
    return _with_lines(diff, was, now, are_both_cut=are_both_cut)


def _cut_at(state: FileState | None) -> int | None:
    """Where the record left out the middle of a large file."""
    if state is None or state.content is None or len(state.content) >= state.size:
        return None
    return found.start() if (found := _CUT.search(state.content)) else None


def _sameness(content: bytes, is_cut: bool) -> str:
    if is_cut:
        return _("its start is the same")
    if REDACTED.encode() in content:
        return _("same content, but for redacted secrets, which may differ")
    return _("same content") if content else _("empty file")


def _noted(diff: FileDiff, *notes: str) -> FileDiff:
    return attrs.evolve(diff, notes=[*diff.notes, *notes])


def _notes_on_encodings(encodings: list[str]) -> Iterator[str]:
    names = " -> ".join(dict.fromkeys(encodings))
    # The same bytes are valid in many legacy encodings.
    if not all(each.startswith("UTF") for each in encodings):
        note = _("encoding: {names} (a guess, so letters beyond ASCII may be wrong)")
        yield note.format(names=names)
    elif names != "UTF-8":
        yield _("encoding: {names}").format(names=names)


def _notes_on_kind(before: FileState | None, after: FileState | None) -> Iterator[str]:
    if before and after and (before.kind, before.mode) != (after.kind, after.mode):
        kinds = {"file": _("file"), "link": _("symbolic link")}
        yield f"{kinds[before.kind]} {before.mode:o} -> {kinds[after.kind]} {after.mode:o}"
    elif (state := after or before) and state.kind == "link":
        yield _("symbolic link")


def _with_lines(diff: FileDiff, was: Decoded, now: Decoded, *, are_both_cut: bool) -> FileDiff:
    old, new = was.text, now.text
    # Line ends are shown only where they differ, since they may then be the change.
    if all(text.count("\r\n") == text.count("\n") for text in (old, new)):
        old, new = (text.replace("\r\n", "\n") for text in (old, new))
    # Unlike `str.splitlines`, this ends a line at a newline only.
    before, after = (io.StringIO(text, newline="\n").readlines() for text in (old, new))
    if diff.is_cut:
        before, after = ([line for line in side if line[-1] == "\n"] for side in (before, after))
    if (edits := _edits(_as_bytes(before, was.encoding), _as_bytes(after, now.encoding))) is None:
        edits = [("replace", 0, len(before), 0, len(after))]
        diff = _noted(diff, _("too many lines differ to match them up, so all count as replaced"))
    if are_both_cut and [edit[0] for edit in edits[-2:]] in _ONE_SIDE_GOES_ON:
        # The cuts fall at different lines, which is no change of the agent's.
        edits.pop()
    return attrs.evolve(diff, old=old, new=new, lines=list(_hunks(before, after, edits)))


def _as_bytes(lines: list[str], encoding: str) -> list[bytes]:
    """Lines are matched as bytes, so that a wrong guess can neither hide a change nor add one."""
    mark = "".encode(encoding)  # The byte-order mark, which would be put before every line.
    return [line.encode(encoding, "backslashreplace").removeprefix(mark) for line in lines]


def _edits(old: list[bytes], new: list[bytes]) -> list[Any] | None:
    """As difflib's opcodes. difflib itself takes quadratic time on, say, a file that was sorted."""
    from rapidfuzz.distance import Indel, Levenshtein

    # The first finds the shortest diff, but its memory grows with the pairs of lines.
    if len(old) * len(new) <= _MOST_PAIRS_OF_LINES:
        return Indel.opcodes(old, new).as_list()
    most = _MOST_LINES_TIMES_EDITS // min(len(old), len(new))
    if (count := Levenshtein.distance(old, new, score_cutoff=most)) <= most:
        return Levenshtein.opcodes(old, new, score_hint=count).as_list()
    return None


class _KnownEdits(difflib.SequenceMatcher[str]):
    """Has difflib group into hunks the edits that it did not find itself."""

    def __init__(self, edits: list[Any]) -> None:
        super().__init__()
        self._edits = edits

    def get_opcodes(self) -> list[Any]:
        return self._edits


def _hunks(old: list[str], new: list[str], edits: list[Any]) -> Iterator[str]:
    for hunk in _KnownEdits(edits).get_grouped_opcodes():
        first, last = hunk[0], hunk[-1]
        yield f"@@ -{_range(first[1], last[2])} +{_range(first[3], last[4])} @@"
        added: list[str] = []
        for tag, old_start, old_end, new_start, new_end in hunk:
            if tag == "equal":
                yield from _signed("+", added)
                yield from _signed(" ", old[old_start:old_end])
                added = []
            else:
                yield from _signed("-", old[old_start:old_end])
                added += new[new_start:new_end]
        yield from _signed("+", added)


def _range(start: int, end: int) -> str:
    if end - start == 1:
        return str(end)
    return f"{min(start + 1, end)},{end - start}"


def _signed(sign: str, lines: list[str]) -> Iterator[str]:
    for line in lines:
        yield sign + line.removesuffix("\n")
        if not line.endswith("\n"):
            yield "\\ " + _("No newline at end of file")
