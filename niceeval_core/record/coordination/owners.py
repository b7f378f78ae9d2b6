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

from niceeval_core.model.runs import RunState
from niceeval_core.record.coordination import copies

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
    """List an owner. This is also its heartbeat, so that one taken for dead comes back."""
    if not connection.execute("SELECT 1 FROM owners WHERE id=?", (owner,)).fetchone():
        copies.settle(connection)
    now = time.time()
    row = (owner, this_process().encode(), now)
    connection.execute("INSERT OR REPLACE INTO owners VALUES (?, ?, ?)", row)
    offset = (f"clock {owner}", now - time.monotonic())
    connection.execute("INSERT OR REPLACE INTO meta VALUES (?, ?)", offset)


def remove(connection: sqlite3.Connection, owner: str) -> None:
    connection.execute("DELETE FROM locks WHERE owner=?", (owner,))
    connection.execute("DELETE FROM owners WHERE id=?", (owner,))
    connection.execute("DELETE FROM meta WHERE key=?", (f"clock {owner}",))


def live_owners(connection: sqlite3.Connection) -> set[str]:
    statement = (
        "SELECT id, process, beat_at, CAST(value AS REAL)"
        " FROM owners LEFT JOIN meta ON key = 'clock ' || id"
    )
    rows = [] if copies.is_fresh_copy(connection) else connection.execute(statement).fetchall()
    return {owner for owner, *signs in rows if _is_alive(*signs)}


def state_of_unfinished(connection: sqlite3.Connection, owner: str) -> RunState:
    """The state of a run with no completion. Only its own record can tell that it was killed."""
    if owner in live_owners(connection):
        return "going"
    is_listed = connection.execute("SELECT 1 FROM owners WHERE id=?", (owner,)).fetchone()
    return "killed" if is_listed and not copies.is_fresh_copy(connection) else "unfinished"


def _is_alive(process: str, beat_at: float, offset: float | None) -> bool:
    """`offset` is how far the wall clock was ahead of the monotonic one at the last beat."""
    if (is_running := OwnerProcess.decode(process).is_running()) is not None:
        return is_running
    silence = time.time() - beat_at
    if offset is None:
        return silence <= SILENT_SECONDS
    # Containers share the monotonic clock, which is never set and stands still during sleep.
    steady_silence = time.monotonic() - (beat_at - offset)
    return min(abs(silence), abs(steady_silence)) <= SILENT_SECONDS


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
        # Unlike `create_time()`, the time in psutil's own identity stays when the clock is set.
        # That is so from psutil 7.1 on.
        started = getattr(process, "_ident", (pid, None))[1] or process.create_time()
        return None if process.status() == psutil.STATUS_ZOMBIE else repr(started)
    except psutil.NoSuchProcess:
        return None
    except psutil.AccessDenied as error:
        raise PermissionError(str(error)) from error
