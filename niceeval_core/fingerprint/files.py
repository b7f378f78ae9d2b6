"""Digests of files as they are now, by their paths from a project's root."""

import contextlib
import functools
import glob
import hashlib
import itertools
import json
import os
import re
import stat
import sys
import tempfile
import tomllib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from niceeval_core.model.errors import ConfigError
from niceeval_core.model.identity import Input, InputKind, digest_of
from niceeval_core.sandbox.transfer import upload_entries
from niceeval_core.text.credentials import looks_secret, secrecy
from niceeval_core.usercode.tracebacks import is_library

MISSING = "missing"
A_FOLDER = "a folder"
_A_KEY = re.compile(r"[\w.+/=-]{16,4096}")
_LONGEST_TEXT = 1 << 16
# A command may name a folder of any size, and use little of it.
_MOST_FILES_IN_A_TREE = 1000
_MOST_BYTES_IN_A_TREE = 256 << 20
_MADE_BY_TOOLS = re.compile(r"node_modules|\.\w*cache")
_NEVER_INPUTS = frozenset(
    {".git", ".env", ".niceeval", ".DS_Store", "__pycache__", "site-packages", "dist-packages"}
)
_DEVICES = ("/proc/", "/sys/", "/dev/", "/run/", "/var/run/")
_SYSTEM = ("/etc/", "/usr/", "/bin/", "/lib", "/System/", "/Library/", "/private/etc/")
_CACHE = re.compile(r"/(\.\w*cache|Caches)/")
# Closing a file drops every lock that this process has on it, SQLite's too.
_open_databases: dict[tuple[int, int], BinaryIO] = {}


def with_folders(path: str) -> list[str]:
    """For `a/b/c`, that is `a`, `a/b` and `a/b/c`."""
    parts = path.split("/")
    return ["/".join(parts[:depth]) for depth in range(1, len(parts) + 1)]


class ProjectFiles:
    """Makes digests of a project's files and folders, by their paths from its root. Thread-safe."""

    def __init__(self, root: Path, settings_file: str | None) -> None:
        self.root = root
        self._prefix = os.path.join(root, "")
        self._excluded = {settings_file or "niceeval.toml"}
        self._digests: dict[str, tuple[tuple[int, ...], str]] = {}
        self._touched: set[str] = set()
        self._databases: set[str] = set()
        self._temporary = os.path.join(os.path.realpath(tempfile.gettempdir()), "")
        self._home = Path(os.path.expanduser("~"))
        self._name_of = functools.lru_cache(maxsize=4096)(self._name_of_absolute)
        self._is_environment = functools.cache(lambda at: (root / at / "pyvenv.cfg").exists())

    def exclude(self, folder: Path) -> None:
        self._excluded.update(filter(None, [self.name_of(folder), self.inside(self._temporary)]))
        self._excluded -= {".", ".."}

    def inside(self, path: str | os.PathLike[str]) -> str | None:
        """The path from the root, or None if it lies outside."""
        for locate in (os.path.abspath, os.path.realpath):
            if (absolute := os.path.join(locate(path), "")).startswith(self._prefix):
                return absolute.removeprefix(self._prefix).rstrip("/") or "."
        return None

    def name_of(self, path: str | os.PathLike[str]) -> str:
        return self._name_of(os.path.abspath(path))

    def _name_of_absolute(self, path: str) -> str:
        return self.inside(path) or os.path.relpath(path, self.root)

    def anchor_of(self, path: str) -> tuple[str, ...]:
        """For a file that is far from the project, its path from the home folder or from `/`."""
        if not path.startswith("../"):
            return ()
        absolute, home = Path(os.path.normpath(self.root / path)), self._home
        shared = Path(os.path.commonpath([absolute, self.root]))
        if absolute.is_relative_to(home) and home.is_relative_to(shared):
            return (f"~/{absolute.relative_to(home)}",)
        return (str(absolute),) if shared == shared.parent else ()

    def path_today(self, entry: Input) -> str:
        """Where a stored file is now. One that is far away stays behind if the project moves."""
        for anchor in entry.detail:
            if anchor.startswith(("~/", "/")) and not os.path.lexists(self.root / entry.path):
                return self.name_of(os.path.expanduser(anchor))
        return entry.path

    def is_temporary(self, path: str) -> bool:
        return os.path.realpath(self.root / path).startswith(self._temporary)

    def is_the_machines(self, path: str, *, to_a_library: bool) -> bool:
        """Whether a path lies outside the project, and belongs to the machine and not to a user.

        For its own ends, a library also reads the system's settings, caches and temporary files.
        """
        if not path.startswith(".."):
            return False
        absolute = os.path.normpath(self.root / path)
        if absolute.startswith(_DEVICES) or is_library(absolute):
            return True
        hidden = os.path.join(self._home, ".")
        return to_a_library and (
            absolute.startswith((*_SYSTEM, f"{sys.base_prefix}/"))
            or _CACHE.search(path) is not None
            or (absolute.startswith(hidden) and not self._prefix.startswith(hidden))
            or (self.is_temporary(path) and not self.is_temporary("."))
        )

    def kind_of(self, path: str) -> InputKind | None:
        """How a file that was read counts, if it does."""
        folder, name = os.path.split(path)
        if folder.endswith((".egg-info", ".dist-info")) and name != "entry_points.txt":
            return None  # the rest changes with each install
        if name == "pyproject.toml" or ".env" in (os.path.splitext(name)[0], name[-4:]):
            return "settings" if not folder or self.counts(folder) else None
        return "file" if self.counts(path) and not self._holds_a_key(path) else None

    def _holds_a_key(self, path: str) -> bool:
        """Whether it is named like a credential, and is one long word."""
        if not looks_secret(name := Path(path).stem):
            return False
        key = self.start_of(path).strip()
        return bool(_A_KEY.fullmatch(key)) and secrecy(name, key) == "credential"

    def digest(self, kind: InputKind, path: str) -> str:
        match kind:
            case "path":
                if os.path.isdir(self.root / path):
                    return A_FOLDER
                return "a file" if os.path.exists(self.root / path) else MISSING
            case "link":
                is_link = os.path.islink(self.root / path)
                return self.name_of(os.path.realpath(self.root / path)) if is_link else "no link"
            case "listing":
                return self.listing(path)
            case "handover":
                return ""
            case "tree":
                return self._tree(path)
            case "settings":
                return self._settings(path)
            case "database":
                return self._database(path)
            case "upload":
                return self.as_uploaded(path)
        return self.content(path)

    def counts(self, path: str) -> bool:
        """Whether it can be an input. Keys, settings, the record, .git and virtualenvs cannot."""
        return _NEVER_INPUTS.isdisjoint(path.split("/")) and not any(
            at in self._excluded or self._is_environment(at) for at in with_folders(path)
        )

    def content(self, path: str) -> str:
        try:
            status = os.stat(self.root / path)
            if not stat.S_ISREG(status.st_mode):
                return "not a file"
            # Remembered only for this process, and an edit cannot keep its file's ctime.
            signature = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            if (known := self._digests.get(path)) and known[0] == signature:
                return known[1]
            if known:
                self._touched.add(path)
            digest = self._hash(path, status)
        except (OSError, ValueError):
            return MISSING
        self._digests[path] = (signature, digest)
        return digest

    def start_of(self, path: str) -> str:
        """Enough of a script or a template to find the names in it."""
        if path in self._databases or not os.path.isfile(self.root / path):
            return ""
        with contextlib.suppress(OSError), open(self.root / path, encoding="latin-1") as file:
            return file.read(_LONGEST_TEXT)
        return ""

    def has_been_touched(self, path: str) -> bool:
        """Whether `content` has found the file saved again, with the same bytes or others."""
        return path in self._touched

    def _hash(self, path: str, status: os.stat_result) -> str:
        if path not in self._databases:
            with open(self.root / path, "rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()[:32]
        if (key := (status.st_dev, status.st_ino)) not in _open_databases:
            _open_databases[key] = open(self.root / path, "rb")  # noqa: SIM115
        sha, position = hashlib.sha256(), 0
        while block := os.pread(_open_databases[key].fileno(), 1 << 20, position):
            sha.update(block)
            position += len(block)
        return sha.hexdigest()[:32]

    def note_connection(self, path: str) -> None:
        """From now on SQLite may hold locks on this file."""
        self._databases.add(path)

    def _database(self, path: str) -> str:
        """A database's digest, with its write-ahead log, which holds the newest rows."""
        log = os.path.realpath(self.root / path) + "-wal"
        if os.path.isfile(log) and os.path.getsize(log):
            return digest_of(self.content(path) + self.content(log))
        return self.content(path)

    def _settings(self, path: str) -> str:
        """A digest without niceeval's table in pyproject.toml, or an .env file's credentials."""
        from dotenv import dotenv_values

        try:
            if path.endswith(".toml"):
                values = tomllib.loads((self.root / path).read_text("utf-8-sig"))
                values.setdefault("tool", {}).pop("niceeval", None)
            else:
                named = dotenv_values(self.root / path, interpolate=False).items()
                values = {n: v for n, v in named if secrecy(n, v or "") != "credential"}
        except (OSError, ValueError, AttributeError):
            return self.content(path)
        return digest_of(json.dumps(values, sort_keys=True, default=str))

    def as_uploaded(self, path: str) -> str:
        """A digest of what an upload carries: content, a link's target, the executable bit."""
        file = self.root / path
        if file.is_symlink():
            return digest_of(os.readlink(file) + self.content(path))
        is_executable = file.is_file() and file.stat().st_mode & stat.S_IXUSR
        return self.content(path) + ("x" if is_executable else "")

    def listing(self, path: str) -> str:
        try:
            names = os.listdir(self.root / path)
        except (OSError, ValueError):
            return MISSING
        return self._names(os.path.normpath(f"{path}/{name}") for name in names)

    def is_a_nearby_folder(self, path: str) -> bool:
        """Whether it is a folder in the project or beside it, and does not hold the project."""
        holds_the_project = set(path.split("/")) <= {".", ".."}
        return not holds_the_project and not self.anchor_of(path) and (self.root / path).is_dir()

    def _tree(self, path: str) -> str:
        if not (self.root / path).is_dir():
            return MISSING
        digests, size = {}, 0
        for file in itertools.islice(self.walk(path), _MOST_FILES_IN_A_TREE):
            with contextlib.suppress(OSError):
                size += os.path.getsize(self.root / file)
            if kind := self.kind_of(file):
                digests[file] = self.digest(kind, file) if size <= _MOST_BYTES_IN_A_TREE else ""
        return digest_of(json.dumps(digests))

    def walk(self, path: str) -> Iterator[str]:
        """The files under a folder in a fixed order, without caches and installed packages."""
        for folder, folders, names in os.walk(self.root / path):
            at = os.path.relpath(folder, self.root)
            wanted = (each for each in folders if not _MADE_BY_TOOLS.fullmatch(each))
            folders[:] = sorted(n for n in wanted if self.counts(os.path.normpath(f"{at}/{n}")))
            yield from (os.path.normpath(f"{at}/{name}") for name in sorted(names))

    def upload(self, path: str, ignore: tuple[str, ...]) -> list[Input]:
        """The inputs that an upload of this path makes. The first is for the path itself."""
        if not (self.root / path).is_dir():
            return [Input("upload", path, (), self.as_uploaded(path))]
        try:
            entries = upload_entries(self.root / path, ignore)
        except (OSError, ConfigError):
            return [Input("folder", path, ignore, MISSING)]
        named = {os.path.normpath(f"{path}/{name}"): file for name, file in entries.items()}
        files = (name for name, file in named.items() if file.is_symlink() or not file.is_dir())
        return [
            Input("folder", path, ignore, self._names(named)),
            *(Input("upload", f, (), self.as_uploaded(f)) for f in files if self.counts(f)),
        ]

    def matching(self, pattern: str) -> dict[str, str]:
        """The digest of each file that a glob names, or that is in a folder that it names."""
        files = (file for match in self._glob(pattern) for file in self.under(match))
        return {file: self.content(file) for file in files}

    def env_files(self, pattern: str) -> list[Input]:
        """If a glob ends in `.env`, that file in each of its folders, present or not."""
        above, name = os.path.split(pattern)
        if name != ".env":
            return []
        folders = filter(self.counts, self._glob(os.path.join(".", above, "")))
        paths = sorted(os.path.normpath(f"{folder}/.env") for folder in folders)
        return [Input("settings", path, (), self._settings(path)) for path in paths]

    def _glob(self, pattern: str) -> Iterator[str]:
        matches = glob.iglob(pattern, root_dir=self.root, recursive=True, include_hidden=True)
        return (self.name_of(self.root / match) for match in matches)

    def under(self, path: str) -> Iterator[str]:
        if not self.counts(path):
            return
        if not (self.root / path).is_dir():
            yield path
            return
        for entry in os.scandir(self.root / path):
            # A link to a folder above would never end.
            here = Path(entry)
            if not (entry.is_symlink() and here.parent.resolve().is_relative_to(here.resolve())):
                yield from self.under(os.path.normpath(f"{path}/{entry.name}"))

    def _names(self, paths: Iterable[str]) -> str:
        return digest_of("\0".join(sorted(filter(self.counts, paths))))
