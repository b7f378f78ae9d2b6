"""The invocations that are at work on a record, and whether each is still alive."""

import functools
import json
import os
import sqlite3
import sys
import time
from contextlib import suppress
from pathlib import Path

import attrs

BEAT_SECONDS = 10.0
SILENT_SECONDS = 30.0


@attrs.frozen(kw_only=True)
class OwnerProcess:
    """The process of an invocation, as the record names it.

    `pid` and `started` mean something only within one `space`: a boot and a pid namespace.
    """

    host: str
    space: str | None
    pid: int
    started: str | None

    def encode(self) -> str:
        return json.dumps(attrs.asdict(self))

    @staticmethod
    def decode(text: str) -> "OwnerProcess":
        try:
            process = OwnerProcess(**json.loads(text))
            if isinstance(process.pid, int) and 0 < process.pid < 2**31:
                return process
        except (ValueError, TypeError):
            pass
        return OwnerProcess(host="?", space=None, pid=0, started=None)

    def is_running(self) -> bool | None:
        """A paused process is running. None if that cannot be told from here."""
        here = this_process()
        if self.space is None or self.space != here.space:
            return None
        try:
            return self == here or _start_time(self.pid) == self.started
        except OSError:
            return None


def this_process() -> OwnerProcess:
    return _describe(os.getpid())


def register(connection: sqlite3.Connection, owner: str) -> None:
    """This is also the heartbeat, so that an owner that was taken for dead comes back."""
    row = (owner, this_process().encode(), time.time())
    connection.execute("INSERT OR REPLACE INTO owners VALUES (?, ?, ?)", row)


def remove(connection: sqlite3.Connection, owner: str) -> None:
    connection.execute("DELETE FROM locks WHERE owner=?", (owner,))
    connection.execute("DELETE FROM owners WHERE id=?", (owner,))


def live_owners(connection: sqlite3.Connection) -> set[str]:
    rows = connection.execute("SELECT id, process, beat_at FROM owners").fetchall()
    return {owner for owner, process, beat_at in rows if _is_alive(process, beat_at)}


def _is_alive(process: str, beat_at: float) -> bool:
    is_running = OwnerProcess.decode(process).is_running()
    return time.time() - beat_at <= SILENT_SECONDS if is_running is None else is_running


@functools.cache
def _describe(pid: int) -> OwnerProcess:
    host = os.uname().nodename
    try:
        space = _linux_space(pid) if sys.platform == "linux" else f"{sys.platform} {host}"
        return OwnerProcess(host=host, space=space, pid=pid, started=_start_time(pid))
    except OSError:
        return OwnerProcess(host=host, space=None, pid=pid, started=None)


def _linux_space(pid: int) -> str | None:
    own = Path("/proc/self")
    if own.readlink().name != str(pid):
        return None  # this /proc shows another namespace's processes
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    clock = own / "ns/time"  # start times are shown as the reader's time namespace sees them
    return f"{boot} {(own / 'ns/pid').readlink()} {clock.readlink() if clock.exists() else ''}"


def _start_time(pid: int) -> str | None:
    """None if the process has ended. Raises OSError if it is hidden from this user."""
    if sys.platform != "linux":
        return _start_time_by_psutil(pid)
    try:
        # Ticks since boot: psutil's create_time would move whenever the clock is set.
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        with suppress(ProcessLookupError):
            os.kill(pid, 0)  # PermissionError, where /proc hides the processes of other users
        return None
    return None if fields[0] in (b"Z", b"X") else fields[19].decode()


def _start_time_by_psutil(pid: int) -> str | None:
    import psutil

    try:
        process = psutil.Process(pid)
        return None if process.status() == psutil.STATUS_ZOMBIE else repr(process.create_time())
    except psutil.NoSuchProcess:
        return None
    except psutil.AccessDenied as error:
        raise PermissionError(str(error)) from error
