"""Keeping a frame at the foot of a terminal, with all other output scrolling by above it."""

import codecs
import contextlib
import os
import re
import sys
import threading
import time
from typing import TextIO

from niceeval_core.builtin.terminal.progress import Progress
from niceeval_core.i18n import for_people
from niceeval_core.model.run_events import Planned, RunEvent
from niceeval_core.text.wording import printable

_FRAME_SECONDS = 0.25
_LONGEST_HELD_LINE = 65536
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
# The space is for tmux, which copies the screen to its history when erased from the very corner.
_ERASE = "\r \x1b[J\r"


class Live:
    """The live view: a frame that is redrawn at the foot of a terminal.

    While it is open, whatever is written to this terminal through stdout or stderr, by a child
    process too, goes through a pipe and comes out above the frame. `sys.stdout` is not replaced,
    so it redacts as before.

    Threads do the work, so clocks tick and prints show even while an eval blocks the loop.

    Between frames the cursor is visible and rests on a blank line above the frame. Then a resize
    that rewraps the frame cannot misplace the next one, and a kill leaves no mode switched on.
    """

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._progress: Progress | None = None
        self._printed: list[str] = []
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._is_closed = False
        self._error: Exception | None = None

    def __enter__(self) -> "Live":
        self._flush()
        self._terminal = os.dup(self._stream.fileno())
        same = {self._stream.fileno(), *filter(self._is_this_terminal, (1, 2))}
        self._saved = {fd: os.dup(fd) for fd in same}
        source, sink = os.pipe()
        for fd in same:
            os.dup2(sink, fd)
        os.close(sink)
        self._reader = threading.Thread(target=self._read, args=[source], daemon=True)
        self._painter = threading.Thread(target=self._paint, daemon=True)
        self._reader.start()
        self._painter.start()
        return self

    def __exit__(self, *_exception: object) -> None:
        self._closing.set()
        self._painter.join()
        self._flush()
        for fd, saved in self._saved.items():
            os.dup2(saved, fd)
            os.close(saved)
        # A child that an eval left behind may hold the pipe open for ever.
        self._reader.join(_FRAME_SECONDS)
        with self._lock, open(self._terminal, "wb") as terminal:
            self._is_closed = True
            terminal.write(self._encoded(_ERASE + "".join(self._printed)))
        if self._error is not None:
            raise self._error

    def add(self, event: RunEvent) -> None:
        with self._lock:
            if isinstance(event, Planned):
                self._progress = Progress(event, time.monotonic())
            elif self._progress is not None:
                self._progress.add(event, time.monotonic())

    def write(self, text: str) -> None:
        """Whole, printable lines, to go above the frame."""
        with self._lock:
            if self._is_closed:
                with contextlib.suppress(OSError, ValueError):
                    self._stream.write(text)
            else:
                self._printed.append(text)

    def _is_this_terminal(self, fd: int) -> bool:
        return os.isatty(fd) and os.path.sameopenfile(fd, self._terminal)

    def _flush(self) -> None:
        for stream in (self._stream, sys.stdout, sys.stderr):
            with contextlib.suppress(OSError, ValueError):
                stream.flush()

    def _encoded(self, text: str) -> bytes:
        return text.encode(self._stream.encoding, "replace")

    def _read(self, source: int) -> None:
        decoder = codecs.getincrementaldecoder(self._stream.encoding)("replace")
        held = ""
        while chunk := os.read(source, _LONGEST_HELD_LINE):
            *lines, held = (held + decoder.decode(chunk)).split("\n")
            if len(held) > _LONGEST_HELD_LINE:
                lines, held = [*lines, held], ""
            self.write("".join(map(_tamed, lines)))
        os.close(source)
        if held:
            self.write(_tamed(held))

    @for_people()
    def _paint(self) -> None:
        while not self._closing.wait(_FRAME_SECONDS):
            try:
                with self._lock:
                    above, self._printed = "".join(self._printed), []
                with open(self._terminal, "wb", closefd=False) as terminal:
                    terminal.write(self._encoded(_ERASE + above + self._frame()))
            except Exception as error:
                self._error = error

    def _frame(self) -> str:
        from niceeval_core.builtin.terminal.frame import draw

        columns, rows = os.get_terminal_size(self._terminal)
        width, height = max((columns or 80) - 1, 1), max((rows or 24) - 2, 1)
        with self._lock:
            if self._progress is None:
                return ""
            lines = draw(self._progress, time.monotonic(), width, height)
        # Wrapping is off, in case the terminal finds a letter wider than we do.
        return "\x1b[?25l\x1b[?7l\n" + "\n".join(lines) + f"\x1b[{len(lines)}A\r\x1b[?7h\x1b[?25h"


def _tamed(line: str) -> str:
    """A printed line without its colours, and of a line that was redrawn, the last state."""
    return printable(_COLOUR.sub("", line).rstrip("\r").rpartition("\r")[2]) + "\n"
