"""The files that a run writes itself."""

import contextlib
import itertools
import math
import os
import re
import threading
import time
import uuid
from collections import OrderedDict
from pathlib import Path

from niceeval_core.fingerprint.files import A_FOLDER, MISSING, ProjectFiles, with_folders
from niceeval_core.model.identity import REWRITTEN, Input, InputKind, InputLog

# Checking every file after every attempt would take time by the square of their number.
_MOST_SETTLED = 32
# A file's times come from a clock that lags by up to a tick of the kernel.
_TICK_SECONDS = 0.02
_UNIQUE = re.compile(r"(?=[a-f_-]*\d)[\da-f_-]{8}")  # a time, or a random id
_CONTENTS: tuple[InputKind, ...] = ("file", "database", "settings", "tree")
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
        self._temporary: set[str] = set()
        self._expected: set[str] = set()
        self._first_child_at = math.inf
        self._maybe_changed: OrderedDict[str, None] = OrderedDict()
        self._lock = threading.Lock()  # for `_maybe_changed`, since agents run on threads
        self._first_reads: dict[tuple[InputKind, str], Input] = {}
        self._logged: set[tuple[InputKind, str]] = set()

    @property
    def has_reads(self) -> bool:
        """Whether any file has been read, and so may yet turn out to be rewritten."""
        return bool(self._first_reads)

    def was_made_here(self, path: str) -> bool:
        """Whether this run made it anew, or made a folder or a sandbox above it."""
        above = with_folders(path)
        for each in self._expected.intersection(above):
            if each not in self._made and _has_content(self._files.root / each):
                self._note_entry(each)
                self._change(each, *_CONTENTS)
                self._made.add(each)
        return not self._made.isdisjoint(above) or _SANDBOX.search(path) is not None

    def is_temporary(self, path: str) -> bool:
        return not self._temporary.isdisjoint(with_folders(path))

    def was_read(self, path: str) -> bool:
        return ("file", path) in self._first_reads

    def first_read(self, kind: InputKind, path: str) -> Input | None:
        """The first read of a file, if that is known to be rewritten."""
        return self._first_reads[kind, path] if (kind, path) in self._logged else None

    def note_read(self, entry: Input) -> None:
        first = self._first_reads.setdefault((entry.kind, entry.path), entry)
        if entry.kind == "tree" and entry.digest != first.digest:
            self._change(entry.path, "tree")  # perhaps by a file that is gone before `settle`
        if first is entry and entry.kind == "path" and entry.digest == MISSING:
            self._check_later(entry.path)  # a child or a C library may make it unseen
        elif first is entry and entry.kind == "file" and self._may_be_a_childs(entry.path):
            self._change(entry.path, "file")
        self._log(entry.kind, entry.path)

    def note_expected(self, path: str) -> None:
        """A command names a path that is absent. If it appears, that command has made it."""
        self._expected.add(path)

    def note_child(self) -> None:
        """A user's code starts a process, whose writes cannot be seen."""
        self._first_child_at = min(self._first_child_at, time.time())

    def note_temporary(self, path: str) -> None:
        self._temporary.add(path)
        self.note(path, is_new=True, is_sure=True)

    def note(self, path: str, *, is_new: bool, is_sure: bool) -> None:
        """A write that is about to happen. One that is not sure is checked by `settle`."""
        if self.was_made_here(path):
            return
        if not os.path.lexists(self._files.root / path):
            self._note_entry(path)
        if is_new or is_sure:
            self._change(path, *_CONTENTS)
            self._change(os.path.dirname(path), "path")  # it is a folder for output
        else:
            self._check_later(path)
        if is_new:
            self._made.add(path)

    def note_generated(self, path: str) -> None:
        """A file that an import writes anew. Every plan writes it again, so it can be compared."""
        if not self.was_made_here(path) and not os.path.lexists(self._files.root / path):
            self._note_entry(path)
        for kind in _CONTENTS:
            if (kind, path) in self._first_reads:
                self._change(path, kind)

    def note_folder(self, path: str, *, is_generated: bool) -> None:
        if not self.was_made_here(path) and not os.path.lexists(self._files.root / path):
            self._note_entry(path)
            # A folder such as `memory` outlasts the run, and a user may put files in it.
            if not is_generated and _UNIQUE.search(os.path.basename(path)):
                self._made.add(path)

    def note_removal(self, path: str) -> None:
        if not self.was_made_here(path) and os.path.lexists(self._files.root / path):
            self._note_entry(path)
            self.note(path, is_new=True, is_sure=True)

    def settle(self, *, for_good: bool = False) -> None:
        """Find out which files that could be written have been: the newest, and others in turn.

        With `for_good`, the run has ended and all are checked.
        """
        with self._lock:
            paths = list(itertools.islice(self._maybe_changed, None if for_good else _MOST_SETTLED))
            for path in paths:
                self._maybe_changed.move_to_end(path)
        for path in paths:
            for kind in ("file", "database", "tree", "path"):
                read = self._first_reads.get((kind, path))
                # Whoever makes a folder meanwhile, it is not taken for the run's own.
                if read and self._files.digest(kind, path) not in (read.digest, A_FOLDER):
                    with self._lock:
                        self._maybe_changed.pop(path, None)
                    self._change(path, kind)

    def _check_later(self, path: str) -> None:
        with self._lock:
            self._maybe_changed[path] = None
            self._maybe_changed.move_to_end(path, last=False)

    def _may_be_a_childs(self, path: str) -> bool:
        """Whether the file has been saved since the first child started."""
        if self._first_child_at < math.inf:
            with contextlib.suppress(OSError):
                saved_at = os.stat(self._files.root / path).st_ctime
                return saved_at >= self._first_child_at - _TICK_SECONDS
        return False

    def _note_entry(self, path: str) -> None:
        """A name comes or goes, which a probe of it or a listing of its folder would show."""
        self._change(path, "path")
        if ("listing", path) in self._first_reads:
            self._change(path, "listing")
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


def _has_content(path: Path) -> bool:
    return bool(os.listdir(path)) if os.path.isdir(path) else os.path.lexists(path)
