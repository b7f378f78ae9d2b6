"""Emptying the user's caches, which all projects share, without disturbing a run that uses one."""

import contextlib
import fcntl
import os
import re
import shutil
from pathlib import Path
from typing import IO

from niceeval_core.sandbox.host import user_cache

_DOOMED = ".removing"
_OUR_NAMES = {"checkouts": r"[0-9a-f]{32}", "programs": r".+-\d.*-[0-9a-f]{16}"}
FOLDER_CACHES = tuple(_OUR_NAMES)
SNAPSHOTS = "snapshots"
"""Those of every provider. They are in no folder here, and have only a lock."""
_held: dict[Path, IO[bytes]] = {}


def hold(cache: str) -> None:
    """Keep a cache from being emptied until this process ends. Call it before looking in it."""
    # A cache that cannot be written to cannot be emptied either.
    with contextlib.suppress(OSError, RuntimeError):
        if (folder := user_cache(cache)) not in _held:
            _held[folder] = _lock(cache, fcntl.LOCK_SH)


def lock_out_runs(cache: str) -> IO[bytes]:
    """Make runs wait for a cache until this is closed. Raises `BlockingIOError` if one holds it."""
    return _lock(cache, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _lock(cache: str, operation: int) -> IO[bytes]:
    path = user_cache(f"{cache}.lock")
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    file = path.open("ab")
    try:
        fcntl.flock(file, operation)
    except BaseException:
        file.close()
        raise
    return file


def entries(cache: str) -> dict[str, int]:
    """The bytes in each folder that niceeval made there, by its name."""
    ours = re.compile(rf"{_OUR_NAMES[cache]}({re.escape(_DOOMED)})?")
    found = (path for path in user_cache(cache).glob("*") if ours.fullmatch(path.name))
    return {path.name: _bytes_in(path) for path in found if path.is_dir() and not path.is_symlink()}


def remove(cache: str, name: str) -> None:
    folder = user_cache(cache) / name
    if not name.endswith(_DOOMED):
        # Renamed first, so that a kill leaves nothing that a run could take for whole.
        shutil.rmtree(f"{folder}{_DOOMED}", ignore_errors=True)
        folder = folder.rename(f"{folder}{_DOOMED}")
    with contextlib.suppress(FileNotFoundError):
        shutil.rmtree(folder)


def _bytes_in(folder: Path) -> int:
    files = (Path(parent, name) for parent, _folders, names in os.walk(folder) for name in names)
    return sum(file.lstat().st_size for file in files)
