"""One picture of a run in progress, to fit a terminal of any size."""

import io
import itertools
import math

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.text import Text

from niceeval_core.builtin.terminal.progress import Progress, Running, clock
from niceeval_core.i18n import _, translated
from niceeval_core.output.terminal.screen import MARKS, STYLES, shortened
from niceeval_core.text.wording import and_more, headline, one_line

_SPINNER = "◐◓◑◒"
_MOST_ROWS = 12


def draw(progress: Progress, now: float, width: int, height: int) -> list[str]:
    """At most `height` lines of at most `width` cells, with no escapes but those for colour."""
    console = Console(
        file=io.StringIO(), width=width, height=height, force_terminal=True, color_system="standard"
    )
    head = [_bar(progress, now, width), *_counts(progress, width)]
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
    for (_slot, row), name, experiment, time in zip(
        shown, _column(evals, width * 3 // 10), experiments, clocks, strict=True
    ):
        mark = ("↻", "yellow") if now < row.retry_at else (_SPINNER[int(now * 4) % 4], "cyan")
        time = time.rjust(len(clocks[0]))
        lines.append(Text.assemble(mark, f" {name}  ", (experiment, "dim"), f"  {time}  "))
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
        "experiment.setup": _("setting up"),
        "attempt.setup": _("setting up"),
        "agent.setup": _("setting up agent"),
        "eval.run": _("running eval"),
        "agent.run": _("agent working"),
        "workspace.diff": _("reading changes"),
        "judge": _("judging"),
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
