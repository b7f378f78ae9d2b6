"""Making a turn's stored changes again, in another sandbox."""

import io
import itertools
import os
import time
from collections.abc import Sequence
from typing import IO

from niceeval_core.i18n import _
from niceeval_core.model.changes import FileChange, WorkspaceNotes
from niceeval_core.sandbox.commands import batched, run_script, written_by
from niceeval_core.sandbox.provider import ProvidedSandbox


def stays_inside(changes: Sequence[FileChange], notes: WorkspaceNotes) -> bool:
    """A real turn's do. An imported one's might name a path outside, or one through a link."""
    links = {each.path for each in changes if each.after and each.after.kind == "link"}
    made = [*notes.new_folders, *(each.path for each in changes if each.after)]
    made += (f"{path}/" for path in notes.folder_modes)
    paths = [*notes.new_folders, *notes.gone_folders, *(each.path for each in changes)]
    paths += notes.folder_modes
    return not any(
        "\0" in path or {"", ".", ".."}.intersection(path.split("/")) for path in paths
    ) and not any(path[:at] in links for path in made for at in _slashes(path))


def _slashes(path: str) -> list[int]:
    return [at for at, letter in enumerate(path) if letter == "/"]


async def apply_changes(
    provided: ProvidedSandbox, changes: Sequence[FileChange], notes: WorkspaceNotes
) -> None:
    """The workdir must be as it was before that turn, and all contents must be there."""
    doing = _("replay the workspace's changes")
    gone = [*(each.path for each in changes if each.before), *notes.gone_folders]
    paths = [*gone, *notes.new_folders, *(each.path for each in changes)]
    paths += (f"{path}/" for path in notes.folder_modes)
    parents = sorted({f"./{path[:at]}" for path in paths for at in _slashes(path)})
    lines = [
        # A link in the place of a folder goes first, so that nothing is done through it.
        'unlink_all() { for p do [ ! -L "$p" ] || rm -f "$p"; done; }',
        *batched("unlink_all", parents),
        *batched("rm -rf", (f"./{path}" for path in gone)),
        *batched("mkdir -p", (f"./{path}" for path in notes.new_folders)),
        # The agent may have opened a folder in order to write in it.
        *batched("chmod u+rwx", (f"./{path}" for path in notes.folder_modes)),
    ]
    await _run_lines(provided, lines, doing)
    if any(each.after for each in changes):
        archive = written_by(lambda file: _pack(changes, file))
        await run_script(provided, "tar -xpof -", stdin=archive, doing=doing)
    # Inner folders go first, while they can still be reached.
    modes = sorted(notes.folder_modes.items(), reverse=True)
    lines = [
        line
        for mode, same in itertools.groupby(modes, key=lambda each: each[1])
        for line in batched(f"chmod {mode:05o}", (f"./{path}" for path, _mode in same))
    ]
    if lines:
        await _run_lines(provided, lines, doing)


async def _run_lines(provided: ProvidedSandbox, lines: Sequence[str], doing: str) -> None:
    script = os.fsencode("\n".join(["set -e", *lines, ""]))
    await run_script(provided, "exec sh", stdin=script, doing=doing)


def _pack(changes: Sequence[FileChange], file: IO[bytes]) -> None:
    import tarfile

    with tarfile.open(fileobj=file, mode="w|", format=tarfile.GNU_FORMAT) as archive:
        for change in changes:
            if (state := change.after) is None or state.content is None:
                continue
            member = tarfile.TarInfo(f"./{change.path}")
            member.mode, member.mtime = state.mode, int(time.time())
            if state.kind == "link":
                member.type, member.linkname = tarfile.SYMTYPE, os.fsdecode(state.content)
            else:
                member.size = len(state.content)
            archive.addfile(member, io.BytesIO(state.content))
