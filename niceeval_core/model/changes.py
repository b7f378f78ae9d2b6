"""What an agent changed in its workspace."""

from collections.abc import Iterable, Mapping
from typing import Literal

import attrs

from niceeval_core.model.values import Id


@attrs.frozen(kw_only=True)
class FileState:
    """A file, or a symbolic link, whose content is then its target.

    `content` is None where it was too large to hold. `mode` has the permission bits only.
    """

    kind: Literal["file", "link"] = "file"
    mode: int = 0o644
    size: int
    content: bytes | None = attrs.field(repr=False)

    @property
    def text(self) -> str | None:
        """The content as text, or None if it is binary or was not kept."""
        if self.content is None or b"\0" in self.content:
            return None
        return self.content.decode(errors="replace")


@attrs.frozen(kw_only=True)
class FileChange:
    """A file before and after a turn. `path` is from the workdir, with forward slashes."""

    path: str
    before: FileState | None
    after: FileState | None

    @property
    def status(self) -> Literal["added", "modified", "deleted"]:
        if self.before is None:
            return "added"
        return "deleted" if self.after is None else "modified"


@attrs.frozen(kw_only=True)
class WorkspaceNotes:
    """What a replay of a turn needs beside its changed files.

    `started_from` is a digest of the workdir before it. `unrecorded` names what changed and is
    not among those files, such as `node_modules`. `prepared_by` is a digest of what the eval had
    done to the sandbox by then, which may lie outside the workdir.
    """

    started_from: Id
    new_folders: tuple[str, ...] = ()
    gone_folders: tuple[str, ...] = ()
    unrecorded: tuple[str, ...] = ()
    folder_modes: Mapping[str, int] = attrs.field(factory=dict)
    workdir: str | None = None
    prepared_by: Id | None = None


def net_changes(changes: Iterable[FileChange]) -> list[FileChange]:
    """Fold the changes of several turns into one a path, without those that were undone."""
    net: dict[str, FileChange] = {}
    for change in changes:
        before = net.get(change.path, change).before
        net[change.path] = FileChange(path=change.path, before=before, after=change.after)
    return [change for _path, change in sorted(net.items()) if not _undone(change)]


def _undone(change: FileChange) -> bool:
    """Not if the content is absent or was cut, since the change may be in what is missing."""
    after = change.after
    if change.before != after:
        return False
    return after is None or (after.content is not None and len(after.content) >= after.size)
