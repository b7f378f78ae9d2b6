"""Starting a process in which no code of the project has run, without Python's start-up time."""

import os
import signal
import socket
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection

_PATIENCE_SECONDS = 3.0


class Forker:
    """A copy of this process as it is now, of which `start` makes further copies that call `work`.

    Make it before any thread or database connection, which a fork cannot take along. Each copy
    ends the one before it, and all end when this process does, even if it is killed.
    """

    def __init__(self, work: Callable[[Connection], None]) -> None:
        self._requests, theirs = socket.socketpair()
        sys.stdout.flush()
        sys.stderr.flush()
        self._pid = os.fork()
        if self._pid == 0:
            self._requests.close()
            # Ctrl-C reaches every process of the terminal, and only the first is to act on it.
            signal.signal(signal.SIGINT, lambda _number, _frame: None)
            work(_fork_on_request(theirs))
            sys.exit()  # Not `os._exit`: the project may have left things to clean up at exit.
        theirs.close()

    def start(self) -> Connection:
        """Start a copy, and give the connection to it. Closing that asks the copy to end."""
        ours, theirs = socket.socketpair()
        with theirs:
            socket.send_fds(self._requests, [b"."], [theirs.fileno()])
        return Connection(ours.detach())

    def close(self) -> None:
        self._requests.close()
        os.waitpid(self._pid, 0)


def _fork_on_request(requests: socket.socket) -> Connection:
    """Make a copy for each request until they end. It returns only in the copies."""
    current = None
    while descriptors := socket.recv_fds(requests, 1, 1)[1]:
        os.set_inheritable(descriptors[0], False)
        previous, current = current, os.fork()
        if current == 0:
            requests.close()
            return Connection(descriptors[0])
        os.close(descriptors[0])
        if previous is not None:
            _end(previous)
    if current is not None:
        _end(current)
    os._exit(0)


def _end(pid: int) -> None:
    """Wait for a copy that has been asked to end, and kill it if it is stuck."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while os.waitpid(pid, os.WNOHANG)[0] == 0:
        if time.monotonic() > deadline:
            os.kill(pid, signal.SIGKILL)
        time.sleep(0.01)
