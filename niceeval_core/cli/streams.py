"""The process's stdout and stderr: keeping secrets out of them, and JSON apart from prints."""

import contextlib
import io
import os
import select
import stat
import sys
import threading
from collections.abc import Iterable
from typing import Any, TextIO, cast

from niceeval_core.text.redaction import Redactor
from niceeval_core.usercode.printing import write_or_drop


class RedactingStream:
    """A text stream that replaces secrets, also those split across writes, before `inner`."""

    def __init__(self, inner: TextIO, redactor: Redactor) -> None:
        self.inner = inner
        self._redactor = redactor
        # By thread: one that prints in the middle of another's secret must not set it free.
        self._held: dict[int, str] = {}
        self._lock = threading.RLock()

    @classmethod
    def around(cls, inner: TextIO, redactor: Redactor) -> TextIO:
        if isinstance(inner, io.TextIOWrapper):
            inner.reconfigure(errors="backslashreplace")
        return cast(TextIO, cls(inner, redactor))

    def write(self, text: str) -> int:
        with self._lock:
            thread = threading.get_ident()
            safe, held = self._redactor.split(self._held.pop(thread, "") + text)
            if held:
                self._held[thread] = held
            write_or_drop(self.inner.write, safe)
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def flush(self) -> None:
        write_or_drop(self.inner.flush)

    def release(self) -> None:
        """Write what was held back because it might have grown into a secret."""
        with self._lock:
            self.inner.write(self._redactor.text("".join(self._held.values())))
            self._held.clear()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.inner, name)


def keep_writable() -> None:
    """Put the null device in place of a stream that is closed, now or once its reader leaves.

    Children, and code that writes to the descriptor, would otherwise fail.
    """
    for descriptor, name in ((1, "stdout"), (2, "stderr")):
        if getattr(sys, name) is None:
            _discard(descriptor)
            setattr(sys, name, os.fdopen(descriptor, "w", closefd=False))
    for descriptor in (1, 2):
        mode = os.fstat(descriptor).st_mode
        if stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode):
            threading.Thread(target=_await_hang_up, args=[os.dup(descriptor)], daemon=True).start()


def _await_hang_up(pipe: int) -> None:
    poll = select.poll()
    poll.register(pipe, select.POLLHUP)
    poll.poll()
    for descriptor in (1, 2):
        with contextlib.suppress(OSError):
            if os.path.sameopenfile(descriptor, pipe):
                _discard(descriptor)


def _discard(descriptor: int) -> None:
    null = os.open(os.devnull, os.O_WRONLY)
    if null == descriptor:
        os.set_inheritable(null, True)
    else:
        os.dup2(null, descriptor)
        os.close(null)


def take_stdout() -> TextIO:
    """Return the real stdout. All else that is written to it, even by a child, goes to stderr."""
    sys.stdout.flush()
    real = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(2, 1)
    return real
