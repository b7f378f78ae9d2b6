"""Noticing which of a project's files its code reads, through Python's audit hook."""

import functools
import opcode
import os
import sys
import traceback
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from niceeval_core.authoring.evaluation import Evaluation, is_eval_file
from niceeval_core.fingerprint.files import ProjectFiles
from niceeval_core.model.identity import GRADING, Input, InputKind, InputLog
from niceeval_core.usercode.reads import current_reader, untracked_reads

_EVENTS = frozenset({"open", "os.listdir", "os.scandir", "tempfile.mkdtemp", "tempfile.mkstemp"})
_MACHINERY = ("importlib", "_frozen_importlib", "linecache", "pkgutil")
_STORE_GLOBAL = opcode.opmap["STORE_GLOBAL"]


def _new_log(prefix: str = "") -> InputLog:
    return InputLog(prefix + uuid.uuid4().hex)


class Reads:
    """The logs of the files that a project's code has read in this process.

    Loaders cache, so a log belongs to an eval function or an agent, not to one attempt.
    `shared` has what any attempt may be using: reads at import, by threads with no owner, and
    by functions that are seen to cache. `at_import` adds those that an eval file made.
    """

    def __init__(self, files: ProjectFiles, module_digest: Callable[[str], str]) -> None:
        self.shared = _new_log()
        self._shared_by_evals = _new_log(GRADING)
        self.at_import = (self.shared, self._shared_by_evals)
        self._files = files
        self._module_digest = module_digest
        self._logs: dict[int, InputLog] = {}
        self._seen: set[tuple[str, Input]] = set()
        self._made: set[str] = set()
        self._written_in: set[str] = set()

    def log_of(self, owner: object) -> InputLog:
        if id(owner) not in self._logs:
            self._logs[id(owner)] = _new_log(GRADING if isinstance(owner, Evaluation) else "")
        return self._logs[id(owner)]

    def was_made_here(self, path: str) -> bool:
        """Whether this process wrote it, or a temporary folder above it. Then it is no input."""
        parts = path.split("/")
        return any("/".join(parts[:depth]) in self._made for depth in range(1, len(parts) + 1))

    @contextmanager
    def watching(self) -> Iterator[None]:
        _install_hook()
        _watchers.append(self)
        try:
            with untracked_reads():
                yield
        finally:
            _watchers.remove(self)

    def imported(self, path: str) -> None:
        """Log a module as it loads: one imported by a computed name is known no sooner."""
        if (log := current_reader.get(self.shared)) is not None:
            with untracked_reads():
                self._add(log, "module", path, self._module_digest(path))

    def _observe(self, event: str, arguments: tuple[Any, ...], frame: FrameType) -> None:
        log = current_reader.get(self.shared)
        if log is None or isinstance(arguments[0], int):
            return
        with untracked_reads():
            given = os.fsdecode(arguments[0] or ".")
            if event.startswith("tempfile"):
                self._made.add(self._files.name_of(given))
            elif (path := self._files.inside(given)) and self._files.counts(path):
                if event == "open":
                    self._opened(log, path, arguments[2], frame)
                elif self._is_listing_an_input(path, frame):
                    self._add(self._owner(log, frame), "listing", path, self._files.listing(path))

    def _opened(self, log: InputLog, path: str, flags: int, frame: FrameType) -> None:
        if flags & os.O_ACCMODE != os.O_RDONLY:
            self._written_in.add(os.path.dirname(path) or ".")
        if flags & (os.O_TRUNC | os.O_EXCL):
            self._made.add(path)
        is_read = flags & os.O_ACCMODE != os.O_WRONLY and not self.was_made_here(path)
        # Python's own machinery reads source to import it, or to show a traceback.
        if is_read and not (path.endswith(".py") and _called_by_machinery(frame)):
            self._add(self._owner(log, frame), "file", path, self._files.content(path))

    def _is_listing_an_input(self, path: str, frame: FrameType) -> bool:
        if path in self._written_in or self.was_made_here(path) or _called_by_machinery(frame):
            return False
        # An eval file often lists a folder to make its cases, and other cases must not count.
        return not any(
            each.f_code.co_name == "<module>" and "cases" in _keywords(each)
            for each in self._project_frames(frame)
        )

    def _owner(self, log: InputLog, frame: FrameType) -> InputLog:
        """The log for a read: a shared one if the code that reads may keep what it read."""
        for each in self._project_frames(frame):
            code = each.f_code
            is_memoised = hasattr(each.f_globals.get(code.co_name), "cache_info")
            if is_memoised or code.co_name == "<module>" or _STORE_GLOBAL in code.co_code[::2]:
                is_evals = is_eval_file(os.path.basename(code.co_filename))
                return self._shared_by_evals if is_evals else self.shared
        return log

    def _project_frames(self, frame: FrameType) -> Iterator[FrameType]:
        """The project's own frames on the stack, from the inside out, as far as the runner."""
        for each, _line in traceback.walk_stack(frame):
            if each.f_globals.get("__name__", "").startswith("niceeval_core."):
                return
            if each.f_code.co_filename.startswith(f"{self._files.root}/"):
                yield each

    def _add(self, log: InputLog, kind: InputKind, path: str, digest: str) -> None:
        entry = Input(kind, path, (), digest)
        if (log.id, entry) not in self._seen:
            log.entries.append(entry)
            self._seen.add((log.id, entry))


def _called_by_machinery(frame: FrameType) -> bool:
    nearest = filter(None, (frame, frame.f_back))
    return any(each.f_globals.get("__name__", "").startswith(_MACHINERY) for each in nearest)


def _keywords(frame: FrameType) -> set[object]:
    """The names of the keyword arguments in a frame's calls, which bytecode keeps in tuples."""
    tuples = (constant for constant in frame.f_code.co_consts if isinstance(constant, tuple))
    return {name for names in tuples for name in names}


_watchers: list[Reads] = []


@functools.cache
def _install_hook() -> None:
    """Once for the process, since an audit hook cannot be removed."""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _EVENTS and _watchers:
            try:
                frame = sys._getframe(1)
                _watchers[-1]._observe(event, arguments, frame)
            except (OSError, ValueError, TypeError):
                pass  # a bad path is for the call itself to report

    sys.addaudithook(hook)
