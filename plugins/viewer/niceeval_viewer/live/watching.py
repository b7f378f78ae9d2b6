"""The files and folders that a process has used, and whether they still are as it found them.

This is wider than a result's identity: it takes in settings, reports and what was only looked for.
"""

import contextlib
import functools
import importlib.util
import os
import stat
import sys
import sysconfig
from collections.abc import Callable
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

_plain_stat = os.stat
_NOT_WATCHED = (
    *(os.path.join(sysconfig.get_path(name), "") for name in ("stdlib", "purelib", "platlib")),
    *("/proc/", "/sys/", "/dev/"),
)
# Even reading the record changes these. It has a revision instead.
_RECORD_FILE = "record.sqlite"


class Use(NamedTuple):
    """A path that was used. What a folder holds matters only if it `is_listed`."""

    path: str
    is_listed: bool = False


class Sighting(NamedTuple):
    """How a path was just before its use. `signature` is None while the process writes it."""

    use: Use
    signature: tuple[int, ...] | None

    def is_outdated(self) -> bool:
        return self.signature is not None and self.signature != _signature_of(self.use)


def _signature_of(use: Use) -> tuple[int, ...]:
    try:
        status = _plain_stat(use.path)
    except (OSError, ValueError):
        return ()
    if use.path.endswith("-wal"):
        # Even those who only read a database make an empty log, and move a log's ctime.
        return (status.st_size, status.st_mtime_ns) if status.st_size else ()
    if use.is_listed or stat.S_ISREG(status.st_mode):
        # An edit can keep a file's size and mtime, but not its ctime.
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return (status.st_ino,)


class Watcher:
    """Reports each path on this process's first use of it. It cannot be removed once it is made.

    It runs inside the project's code, where the core would take anything that it opened or listed
    for an input of the results. So it calls nothing but the plain `stat`.

    `has_asked_outside`: the process has used a program or a socket, whose answers no file shows.
    """

    def __init__(self, report: Callable[[Sighting], None]) -> None:
        self.has_asked_outside = False
        self._report = report
        self._pid = os.getpid()
        self._seen: set[Use] = set()
        self._written: set[Use] = set()
        self._handlers: dict[str, Callable[..., None]] = {
            "open": self._opened,
            "os.listdir": self._listed,
            "os.scandir": self._listed,
            "os.mkdir": self._wrote,
            "os.remove": self._wrote,
            "os.rmdir": self._wrote,
            "os.rename": self._renamed,
            "sqlite3.connect": self._connected,
            "subprocess.Popen": self._asked_outside,
            "os.system": self._asked_outside,
            "socket.connect": self._asked_outside,
        }
        sys.addaudithook(self._hear)
        # Python has no audit event for these, with which code learns that a file is absent.
        for name in ("stat", "lstat"):
            setattr(os, name, self._probing(getattr(os, name)))

    def settle(self) -> None:
        """Take what the process itself has written as it is now, or it would outdate itself."""
        written, self._written = self._written, set()
        for use in written & self._seen:
            self._report(Sighting(use, _signature_of(use)))

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in self._handlers:
            self._handlers[event](*arguments)

    def _probing(self, probe: Callable[..., os.stat_result]) -> Callable[..., os.stat_result]:
        @functools.wraps(probe)
        def probing(path: Any, **options: Any) -> os.stat_result:
            self._used(path)
            return probe(path, **options)

        # `shutil` looks a function up in these to learn what it can do.
        for functions in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
            if probe in functions:
                functions.add(probing)
        return probing

    def _opened(self, given: object, _mode: object, flags: int) -> None:
        if flags & os.O_ACCMODE != os.O_RDONLY:
            self._wrote(given)
        if flags & os.O_ACCMODE != os.O_WRONLY:
            self._used(given)

    def _listed(self, given: object) -> None:
        self._used(given or ".", is_listed=True)

    def _renamed(self, source: object, target: object, *_folders: object) -> None:
        self._wrote(source)
        self._wrote(target)

    def _connected(self, given: object) -> None:
        if isinstance(given, str) and given.startswith("file:"):
            given = unquote(urlsplit(given).path)
        if path := self._path_of(given):
            self._wrote(f"{path}-shm")
            self._used(path)
            self._used(f"{path}-wal")

    def _asked_outside(self, *_arguments: object) -> None:
        self.has_asked_outside = True

    def _used(self, given: object, *, is_listed: bool = False) -> None:
        path = self._path_of(given)
        if path is None or os.path.basename(path).startswith(_RECORD_FILE):
            return
        # A listing of the installed packages is kept, since it shows an install or an upgrade.
        if path.startswith(_NOT_WATCHED) and not (is_listed and path in sys.path):
            return
        use = Use(_source_of(path), is_listed)
        if use not in self._seen:
            self._seen.add(use)
            self._report(Sighting(use, None if use in self._written else _signature_of(use)))

    def _wrote(self, given: object, *_rest: object) -> None:
        if path := self._path_of(given):
            for use in {Use(path), Use(os.path.dirname(path), is_listed=True)} - self._written:
                self._written.add(use)
                if use in self._seen:
                    self._report(Sighting(use, None))

    def _path_of(self, given: Any) -> str | None:
        """None for an open file, for a bad argument, and in a process that the project forked."""
        with contextlib.suppress(TypeError, OSError):
            return os.path.abspath(os.fsdecode(given)) if os.getpid() == self._pid else None
        return None


def _source_of(path: str) -> str:
    """Python opens only the bytecode of a module that it has compiled before."""
    if path.endswith(".pyc"):
        with contextlib.suppress(ValueError):
            return importlib.util.source_from_cache(path)
    return path
