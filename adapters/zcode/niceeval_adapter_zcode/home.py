"""The HOMEs of resident servers on this machine: their locks, pidfiles and orphans. It blocks."""

import fcntl
import json
import os
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from niceeval_adapter_zcode import timing
from niceeval_core.extend import json_fields as fields

MOST_HOMES = 8
# A start time is worked out from the time of boot, which is known to a second.
_CLOCK_ERROR_MS = 1000


def root() -> Path:
    cache = os.environ.get("XDG_CACHE_HOME", "")
    return (Path(cache) if os.path.isabs(cache) else Path.home() / ".cache") / "niceeval/zcode"


class Home:
    """Locked until `release`, or until this process dies."""

    def __init__(self, path: Path, lock: int) -> None:
        self.path, self._lock = path, lock
        self._pidfile = path / "appserver.pid"

    def note_server(self, pid: int) -> None:
        with suppress(psutil.Error):
            found = {"pid": pid, "startedAt": round(psutil.Process(pid).create_time() * 1000)}
            draft = self._pidfile.with_suffix(".new")
            draft.write_text(json.dumps(found))
            draft.replace(self._pidfile)

    def release(self) -> None:
        # The lock's file stays: were it removed, two takers could each lock a file of their own.
        with suppress(OSError):
            self._pidfile.unlink(missing_ok=True)
            os.ftruncate(self._lock, 0)
        os.close(self._lock)

    def reap_orphan(self) -> None:
        """An id alone proves nothing, since ids are used again."""
        noted = _read(self._pidfile)
        with suppress(psutil.Error):
            if (process := _alive(noted)) and _is_server(process, noted):
                family = [process, *process.children(recursive=True)]
                process.terminate()
                _wait([process], timing.ORPHAN_GRACE)
                _kill(family)
        self._pidfile.unlink(missing_ok=True)


def take_home() -> Home | None:
    """The first that is free, if any is."""
    for number in range(1, MOST_HOMES + 1):
        path = root() / ("home-appserver" if number == 1 else f"home-appserver-{number}")
        path.mkdir(0o700, parents=True, exist_ok=True)
        lock = os.open(path / "lockfile", os.O_RDWR | os.O_CREAT, 0o600)
        if not _take(lock, path / "lockfile"):
            os.close(lock)
            continue
        home = Home(path, lock)
        home.reap_orphan()
        # ZCode looks for a .env from here upwards, and would come to the user's own.
        (path / ".env").write_text("")
        return home
    return None


def _take(lock: int, path: Path) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    noted = _read(path)
    with suppress(psutil.Error):
        since = fields.amount(noted.get("acquiredAt")) or time.time() * 1000
        if (owner := _alive(noted)) and owner.create_time() * 1000 <= since + _CLOCK_ERROR_MS:
            return False
    os.ftruncate(lock, 0)
    os.write(lock, json.dumps({"pid": os.getpid(), "acquiredAt": int(time.time() * 1000)}).encode())
    return True


def kill_strays(home: Path, workdir: str, spared: Collection[int] = ()) -> None:
    """Kill what a resident server started in one workdir. That sandbox does not know of them."""
    found = []
    for pid in set(psutil.pids()).difference(spared):
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            is_there = Path(process.cwd()).is_relative_to(workdir)
            if is_there and process.environ().get("ZCODE_DATA_BASE_DIR") == str(home):
                is_server = pid == _read(home / "appserver.pid").get("pid")
                found += [] if is_server else [process, *process.children(recursive=True)]
    _kill(found)


def running_now() -> set[int]:
    return set(psutil.pids())


def _read(path: Path) -> dict[str, Any]:
    try:
        return fields.mapping(json.loads(path.read_bytes()))
    except (OSError, ValueError):
        return {}


def _alive(noted: dict[str, Any]) -> psutil.Process | None:
    pid = fields.count(noted.get("pid"))
    process = psutil.Process(pid) if pid and pid < 2**31 else None
    return process if process and process.status() != psutil.STATUS_ZOMBIE else None


def _is_server(process: psutil.Process, noted: dict[str, Any]) -> bool:
    is_same = round(process.create_time() * 1000) == noted.get("startedAt")
    # Newer builds rename themselves, which replaces their whole command line.
    words = " ".join(process.cmdline()).split()
    return is_same and ("app-server" in words or "zcode-cli" in words)


def _kill(processes: list[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
    _wait(processes, timing.ORPHAN_GRACE)


def _wait(processes: list[psutil.Process], limit: float) -> None:
    deadline = time.monotonic() + timing.scaled(limit)
    for process in processes:
        with suppress(psutil.Error):
            while process.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                time.sleep(0.01)
