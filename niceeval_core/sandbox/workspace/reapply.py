"""Restoring a workdir: to how a stored turn left it, or to how it was before an attempt."""

import io
import itertools
import os
import tarfile
from collections.abc import Iterator, Sequence

from niceeval_core.i18n import _
from niceeval_core.model.changes import FileChange, WorkspaceNotes
from niceeval_core.sandbox.commands import batched, run_lines, run_script
from niceeval_core.sandbox.handle import Sandbox
from niceeval_core.sandbox.provider import ProvidedSandbox
from niceeval_core.sandbox.transfer import Member, extract

_RESTORE = """tar -tf "$1" >/dev/null || exit
chmod u+rwx . 2>/dev/null
find . -type d ! -perm -700 -exec chmod u+rwx {} \\; 2>/dev/null
find . ! -name . -prune -exec rm -rf {} + && tar -xpf "$1"
"""


async def save_workdir(sandbox: Sandbox) -> str:
    """Archive the workdir within the sandbox, so that restoring moves no data. Returns the path."""
    archive = f"{await sandbox.scratch('workdir')}/start.tar"
    await run_script(sandbox.provided, 'tar -cf "$1" .', archive, doing=_("save the workdir"))
    return archive


async def restore_workdir(sandbox: Sandbox, archive: str) -> None:
    await run_script(sandbox.provided, _RESTORE, archive, doing=_("restore the workdir"))


def stays_inside(changes: Sequence[FileChange], notes: WorkspaceNotes) -> bool:
    """Whether no path leads out of the workdir or through a link, as an imported turn's might."""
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
    """Make a turn's changes in a workdir that is as it was before that turn."""
    doing = _("replay the workspace's changes")
    gone = [*(each.path for each in changes if each.before), *notes.gone_folders]
    paths = [*gone, *notes.new_folders, *(each.path for each in changes)]
    paths += (f"{path}/" for path in notes.folder_modes)
    parents = sorted({f"./{path[:at]}" for path in paths for at in _slashes(path)})
    lines = [
        "set -e",
        # A link in the place of a folder goes first, so that nothing is done through it.
        'unlink_all() { for p do [ ! -L "$p" ] || rm -f "$p"; done; }',
        *batched("unlink_all", parents),
        *batched("rm -rf", (f"./{path}" for path in gone)),
        *batched("mkdir -p", (f"./{path}" for path in notes.new_folders)),
        # The agent may have opened a folder in order to write in it.
        *batched("chmod u+rwx", (f"./{path}" for path in notes.folder_modes)),
    ]
    has_members = any(each.after for each in changes)
    await extract(provided, lines, _members(changes) if has_members else None, doing=doing)
    # Inner folders go first, while they can still be reached.
    modes = sorted(notes.folder_modes.items(), reverse=True)
    lines = [
        line
        for mode, same in itertools.groupby(modes, key=lambda each: each[1])
        for line in batched(f"chmod {mode:05o}", (f"./{path}" for path, _mode in same))
    ]
    if lines:
        await run_lines(provided, ["set -e", *lines], doing=doing)


def _members(changes: Sequence[FileChange]) -> Iterator[Member]:
    for change in changes:
        if (state := change.after) is None or state.content is None:
            continue
        member = tarfile.TarInfo(f"./{change.path}")
        member.mode = state.mode
        if state.kind == "link":
            member.type, member.linkname = tarfile.SYMTYPE, os.fsdecode(state.content)
        else:
            member.size = len(state.content)
        yield member, io.BytesIO(state.content)
