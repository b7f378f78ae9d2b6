"""Digests of a project's files as they are now."""

import functools
import glob
import hashlib
import os
import stat
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from niceeval_core.model.errors import ConfigError
from niceeval_core.model.identity import Input, digest_of
from niceeval_core.sandbox.transfer import upload_entries

MISSING = "missing"
_NEVER_INPUTS = frozenset(
    {".git", ".env", ".niceeval", ".DS_Store", "__pycache__", "site-packages", "dist-packages"}
)


class ProjectFiles:
    """Makes digests of a project's files and folders, by their paths from its root. Thread-safe."""

    def __init__(self, root: Path, settings_file: str | None) -> None:
        self.root = root
        self._prefix = os.path.join(root, "")
        self._excluded = {settings_file or "niceeval.toml"}
        self._digests: dict[str, tuple[tuple[int, ...], str]] = {}
        self._is_environment = functools.cache(lambda at: (root / at / "pyvenv.cfg").exists())

    def exclude(self, folder: Path) -> None:
        self._excluded.update(
            filter(None, [self.inside(folder), self.inside(tempfile.gettempdir())])
        )
        self._excluded.discard(".")

    def inside(self, path: str | os.PathLike[str]) -> str | None:
        """The path from the root, or None if it lies outside."""
        for locate in (os.path.abspath, os.path.realpath):
            if (absolute := os.path.join(locate(path), "")).startswith(self._prefix):
                return absolute.removeprefix(self._prefix).rstrip("/") or "."
        return None

    def name_of(self, path: str | os.PathLike[str]) -> str:
        return self.inside(path) or os.path.relpath(path, self.root)

    def counts(self, path: str) -> bool:
        """Whether it can be an input. Keys, settings, the record, .git and virtualenvs cannot."""
        parts = path.split("/")
        above = ("/".join(parts[:depth]) for depth in range(1, len(parts) + 1))
        return _NEVER_INPUTS.isdisjoint(parts) and not any(
            at in self._excluded or self._is_environment(at) for at in above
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
            with open(self.root / path, "rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()[:32]
        except (OSError, ValueError):
            return MISSING
        self._digests[path] = (signature, digest)
        return digest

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

    def matching(self, patterns: Iterable[str]) -> dict[str, str]:
        """The digest of each file that a glob names, or that is in a folder that it names."""
        matches = (
            self.name_of(self.root / match)
            for pattern in patterns
            for match in glob.iglob(
                pattern, root_dir=self.root, recursive=True, include_hidden=True
            )
        )
        return {file: self.content(file) for match in matches for file in self.under(match)}

    def under(self, path: str) -> Iterator[str]:
        if not self.counts(path):
            return
        if not (self.root / path).is_dir():
            yield path
            return
        for entry in os.scandir(self.root / path):
            # A link to a folder above would never end.
            if not (
                entry.is_symlink()
                and Path(entry).parent.resolve().is_relative_to(Path(entry).resolve())
            ):
                yield from self.under(os.path.normpath(f"{path}/{entry.name}"))

    def _names(self, paths: Iterable[str]) -> str:
        return digest_of("\0".join(sorted(filter(self.counts, paths))))
