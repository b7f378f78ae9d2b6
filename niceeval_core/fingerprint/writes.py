"""The files that a run writes itself."""

import os
import re
import uuid

from niceeval_core.fingerprint.files import ProjectFiles
from niceeval_core.model.identity import REWRITTEN, Input, InputKind, InputLog

_SANDBOX = re.compile(r"niceeval-[0-9a-f]{20}")


class Writes:
    """What this process has written, by path from the project's root.

    What it made from nothing is no input. What it read and also changed would be stale after every
    run, so `log` names it, and a change to it is only drift. Its entry's kind is that of the read.
    """

    def __init__(self, files: ProjectFiles) -> None:
        self.log = InputLog(REWRITTEN + uuid.uuid4().hex)
        self._files = files
        self._made: set[str] = set()
        self._changed: set[tuple[InputKind, str]] = set()
        self._maybe_changed: set[str] = set()
        self._first_reads: dict[tuple[InputKind, str], Input] = {}
        self._logged: set[tuple[InputKind, str]] = set()

    @property
    def has_reads(self) -> bool:
        """Whether any file has been read, and so may yet turn out to be rewritten."""
        return bool(self._first_reads)

    def was_made_here(self, path: str) -> bool:
        """Whether this process wrote it anew, or a temporary folder or a sandbox above it."""
        parts = path.split("/")
        above = ("/".join(parts[:depth]) for depth in range(1, len(parts) + 1))
        return not self._made.isdisjoint(above) or _SANDBOX.search(path) is not None

    def first_read(self, kind: InputKind, path: str) -> Input | None:
        """Of a file that is known to be rewritten."""
        return self._first_reads[kind, path] if (kind, path) in self._logged else None

    def note_read(self, entry: Input) -> None:
        self._first_reads.setdefault((entry.kind, entry.path), entry)
        self._log(entry.kind, entry.path)

    def note(self, path: str, *, is_new: bool, is_sure: bool) -> None:
        """A write that is about to happen. One that is not sure is checked by `settle`."""
        if self.was_made_here(path):
            return
        if not os.path.lexists(self._files.root / path):
            self._note_entry(path)
        if is_new or is_sure:
            self._change(path, "file", "database", "settings")
        else:
            self._maybe_changed.add(path)
        if is_new:
            self._made.add(path)

    def note_folder(self, path: str) -> None:
        if not self.was_made_here(path) and not os.path.lexists(self._files.root / path):
            self._note_entry(path)

    def note_removal(self, path: str) -> None:
        if not self.was_made_here(path) and os.path.lexists(self._files.root / path):
            self._note_entry(path)
            self.note(path, is_new=True, is_sure=True)

    def settle(self) -> None:
        """Find out which of the files that could be written have been."""
        for path in list(self._maybe_changed):
            for kind in ("file", "database"):
                read = self._first_reads.get((kind, path))
                if read and self._files.digest(kind, path) != read.digest:
                    self._maybe_changed.discard(path)
                    self._change(path, kind)

    def _note_entry(self, path: str) -> None:
        """A name comes or goes, which a probe of it or a listing of its folder would show."""
        self._change(path, "path", "listing")
        self._change(os.path.dirname(path) or ".", "listing")

    def _change(self, path: str, *kinds: InputKind) -> None:
        for kind in kinds:
            self._changed.add((kind, path))
            self._log(kind, path)

    def _log(self, kind: InputKind, path: str) -> None:
        key = (kind, path)
        if key in self._changed and key in self._first_reads and key not in self._logged:
            self._logged.add(key)
            self.log.entries.append(Input(kind, path, (), ""))
