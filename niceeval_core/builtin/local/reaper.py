"""Finding and killing what commands have started.

Run as a script this is the watcher, so it imports nothing of niceeval's.
"""

import contextlib
import os
import signal
import sys
import time
from collections.abc import Mapping

# Every command inherits a mark under this name, which finds children that left its session.
MARK = "NICEEVAL_COMMAND"
RUNNING, LEADERLESS, GONE = "running", "leaderless", "gone"
_PATIENCE_SECONDS = 10


def kill_all(mark: str, sessions: Mapping[int, str]) -> None:
    """Kill the processes that are in these sessions or have `mark` in theirs, and their trees."""
    import psutil

    # Once a leader has been reaped, a process with its id belongs to somebody else.
    ours = {s for s, state in sessions.items() if state == RUNNING or not psutil.pid_exists(s)}
    deadline = time.monotonic() + _PATIENCE_SECONDS
    stopped: set[int] = set()
    # Stopped first: a dead parent's children cannot be traced, and a live one makes more.
    while (found := _find(mark, ours, stopped) - stopped) and time.monotonic() < deadline:
        _signal(found, signal.SIGSTOP)
        stopped |= found
    for pid in _signal(stopped | found, signal.SIGKILL):
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(pid)
            while process.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                time.sleep(0.001)


def _find(mark: str, sessions: set[int], known: set[int]) -> set[int]:
    """The processes in these sessions, with the mark, or whose parent or leader is `known`."""
    import psutil

    found = set()
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error, OSError):
            session = os.getsid(pid)
            if session in sessions or session in known:
                found.add(pid)
            # Each command has a session of its own, so ours and the kernel's hold none of them.
            elif session not in (0, os.getsid(0)):
                process = psutil.Process(pid)
                if (known and process.ppid() in known) or mark in process.environ().get(MARK, ""):
                    found.add(pid)
    return found


def _signal(pids: set[int], number: int) -> list[int]:
    reached = []
    for pid in pids:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)
            reached.append(pid)
    return reached


def _watch(mark: str) -> None:
    sessions = {}
    for line in sys.stdin:
        session, state = line.split()
        sessions[int(session)] = state
        if state == GONE:
            del sessions[int(session)]
    kill_all(mark, sessions)


if __name__ == "__main__":
    _watch(sys.argv[1])
