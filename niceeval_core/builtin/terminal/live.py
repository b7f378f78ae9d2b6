"""The live view: a frame at the foot of a terminal, with all other output scrolling above it."""

import codecs
import contextlib
import io
import itertools
import math
import os
import re
import sys
import threading
import time
from typing import TextIO

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.text import Text

from niceeval_core.builtin.terminal.decision import decision_words
from niceeval_core.builtin.terminal.progress import Progress, Running, clock
from niceeval_core.i18n import _, for_people, translated
from niceeval_core.model.run_events import Planned, RunEvent
from niceeval_core.output.terminal.screen import MARKS, STYLES, shortened
from niceeval_core.text.wording import and_more, headline, one_line, printable

_FRAME_SECONDS = 0.25
_LONGEST_HELD_LINE = 65536
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
# The space is for tmux, which copies the screen to its history when erased from the very corner.
_ERASE = "\r \x1b[J\r"
_SPINNER = "◐◓◑◒"
_MOST_ROWS = 12


class Live:
    """Redraws the frame four times a second.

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


def draw(progress: Progress, now: float, width: int, height: int) -> list[str]:
    """At most `height` lines of at most `width` cells, with no escapes but those for colour."""
    console = Console(
        file=io.StringIO(), width=width, height=height, force_terminal=True, color_system="standard"
    )
    head = [_bar(progress, now, width), *_counts(progress, width)]
    if progress.decision is not None:
        head.append(Text(decision_words(progress.decision), "bold"))
    if progress.is_interrupted:
        stopping = _("Stopping and cleaning up. Finished attempts are kept.")
        again = _("Ctrl-C again hurries; a third leaves without clean-up.")
        head += [Text(stopping, "bold yellow"), Text(again, "yellow")]
    failures = _failures(progress, width) if height - len(head) >= 10 else []
    room = min(height - len(head) - len(failures) - 1, _MOST_ROWS)
    lines = [*head, *_rows(progress, now, width, room), *failures][:height]
    with console.capture() as capture:
        for line in lines:
            console.print(line, no_wrap=True, overflow="ellipsis")
    return capture.get().splitlines()


def _bar(progress: Progress, now: float, width: int) -> Text:
    total = max(progress.plan.total, 1)
    count = f"{progress.done:,}/{progress.plan.total:,}"
    length = max(min(width - 2 * len(f"{total:,}") - 31, 50), 5)
    parts = [(progress.verdicts[name], STYLES[name]) for name in ("passed", "failed", "errored")]
    parts.append((progress.verdicts["skipped"] + progress.dropped, "blue"))
    bar, so_far = Text(), 0
    for amount, style in parts:
        so_far += amount
        # One failure among thousands still gets a cell.
        cells = max(length * so_far // total - len(bar), 1 if amount else 0)
        bar.append("━" * cells, style)
    bar.append("─" * (length - len(bar)), "dim")
    return Text.assemble(bar, "  ", (count, "bold"), "  ", (progress.times(now), "dim"))


def _counts(progress: Progress, width: int) -> list[Text]:
    lines: list[Text] = []
    for words, style in progress.counts():
        if lines and lines[-1].cell_len + 3 + cell_len(words) <= width:
            lines[-1].append(" · ", "dim")
        else:
            lines.append(Text())
        lines[-1].append(words, style)
    return lines or [Text(_("setting up"), "dim")]


def _rows(progress: Progress, now: float, width: int, room: int) -> list[Text]:
    """The oldest attempts come first, because one of them is what holds a run up."""
    running = progress.running
    if not running or room < 1:
        return []
    shown = list(itertools.islice(running.items(), room if len(running) <= room else room - 1))
    repeats = any(run.attempts > 1 for run in progress.plan.runs)
    evals = [f"{slot[1]} #{slot[2]}" if repeats else slot[1] for slot, _row in shown]
    experiments = _column([slot[0] for slot, _row in shown], width // 5)
    clocks = [clock(now - row.since) for _slot, row in shown]
    lines = [Text()]
    for (_slot, row), name, experiment, elapsed in zip(
        shown, _column(evals, width * 3 // 10), experiments, clocks, strict=True
    ):
        mark = ("↻", "yellow") if now < row.retry_at else (_SPINNER[int(now * 4) % 4], "cyan")
        elapsed = elapsed.rjust(len(clocks[0]))
        lines.append(Text.assemble(mark, f" {name}  ", (experiment, "dim"), f"  {elapsed}  "))
        lines[-1].append(_doing(row, now))
    if hidden := len(running) - len(shown):
        lines.append(Text("  " + and_more(hidden), "dim"))
    return lines


def _doing(row: Running, now: float) -> Text:
    if row.retry and now < row.retry_at:
        words = _("retry {retry} in {seconds}s").format(
            retry=row.retry.retry, seconds=math.ceil(row.retry_at - now)
        )
        reason = one_line(translated(row.retry.reason))
        return Text.assemble((words, "yellow"), "  ", (reason, "dim"))
    phase = {
        None: _("starting"),
        "sandbox.create": _("creating sandbox"),
        "sandbox.setup": _("preparing sandbox"),
        "sandbox.prepare": _("preparing sandbox"),
        "sandbox.checkout": _("checking out"),
        "experiment.setup": _("setting up"),
        "attempt.setup": _("setting up"),
        "agent.setup": _("setting up agent"),
        "eval.run": _("running eval"),
        "agent.run": _("agent working"),
        "workspace.diff": _("reading changes"),
        "judge": _("judging"),
        "user": _("user writing"),
    }.get(row.phase, _("cleaning up"))
    retried = " " + _("(retry {retry})").format(retry=row.retry.retry) if row.retry else ""
    detail = one_line(translated(row.detail))
    return Text.assemble((phase, "cyan"), (retried, "yellow"), "  ", (detail, "dim"))


def _failures(progress: Progress, width: int) -> list[Text]:
    latest = progress.latest_failures
    evals = _column([result.eval_id for result in latest], width // 4)
    experiments = _column([result.experiment_id for result in latest], width // 5)
    lines = [
        Text.assemble(
            (MARKS[result.verdict], STYLES[result.verdict]),
            f" {name}  ",
            (experiment, "dim"),
            f"  {result.locator}  ",
            (_("not met:") + " " if result.error is None else "", "dim"),
            (headline(result), STYLES[result.verdict]),
        )
        for result, name, experiment in zip(latest, evals, experiments, strict=True)
    ]
    return [Text(), Text(_("Latest failures"), "bold"), *lines] if lines else []


def _column(names: list[str], most: int) -> list[str]:
    """The names, made equally wide and no wider than `most`."""
    fitted = [shortened(one_line(name, 2000), most, keep_end=True) for name in names]
    widest = max(map(cell_len, fitted), default=0)
    return [set_cell_size(name, widest) for name in fitted]
