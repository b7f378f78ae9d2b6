"""What `mine` prints: progress on stderr, and its findings on stdout."""

import json
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from niceeval_coding.messages import _
from niceeval_coding.mining.miner import Finding
from niceeval_coding.tasks.reading import read_folder
from niceeval_core.extend import format_duration, printable

_LONGEST_SUBJECT = 50
_WORD_WIDTH = 10


class Display:
    """A line for each commit that is tested, under a bar where there is a terminal."""

    def __init__(self, *, as_json: bool) -> None:
        self._as_json = as_json
        self._began = time.monotonic()
        self._console = Console(
            stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True
        )
        self._bar = Progress(
            BarColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.description}", markup=False),
            console=self._console,
            transient=True,
            disable=not self._console.is_terminal,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._row = self._bar.add_task("", total=None)
        self._seen = self._kept = self._commits = 0
        self._limit: int | None = None

    def __enter__(self) -> None:
        self._bar.start()

    def __exit__(self, *raised: object) -> None:
        self._end_bar()

    def _end_bar(self) -> None:
        if self._bar.live.is_started:
            self._bar.stop()

    def say(self, doing: str) -> None:
        self._bar.update(self._row, description=printable(doing))

    def warn(self, message: str, indent: str = "") -> None:
        word = _("warning")
        self._console.print(printable(f"{indent}{word}: {message}"), style="yellow")

    def begin(self, commits: int, limit: int | None) -> None:
        self._commits, self._limit = commits, limit
        self._update()

    def show(self, finding: Finding) -> None:
        self._seen += 1
        self._kept += finding.folder is not None
        self._update()
        name = f"{finding.commit.hash[:8]} {finding.commit.subject[:_LONGEST_SUBJECT]}"
        if finding.folder:
            task = _described(finding, finding.folder)
            counts = _("{fixed} to fix, {kept} to keep passing").format(
                fixed=len(task["failToPass"]), kept=len(task["passToPass"])
            )
            self._print_line(_("kept"), f"{name}: {counts}", "green")
            for warning in task["warnings"]:
                self.warn(warning, indent=" " * _WORD_WIDTH)
        elif finding.is_candidate:
            lines = finding.reason.splitlines()
            reason = ": ".join(dict.fromkeys([lines[0], lines[-1].strip()]))
            self._print_line(_("rejected"), f"{name}: {reason}", "dim")

    def _print_line(self, word: str, text: str, style: str) -> None:
        self._console.print(printable(word.ljust(_WORD_WIDTH) + text), style=style)

    def _update(self) -> None:
        self.say(
            _("{kept} kept, {seen} of {commits} commits").format(
                kept=self._kept, seen=self._seen, commits=self._commits
            )
        )
        done, total = (self._kept, self._limit) if self._limit else (self._seen, self._commits)
        self._bar.update(self._row, completed=done, total=total)

    def conclude(self, findings: Sequence[Finding], out: Path) -> None:
        self._end_bar()
        kept = [_described(each, each.folder) for each in findings if each.folder]
        rejected = [each for each in findings if not each.folder]
        if self._as_json:
            reasons = [{"commit": each.commit.hash, "reason": each.reason} for each in rejected]
            click.echo(json.dumps({"kept": kept, "rejected": reasons}))
            return
        summary = _("Kept {kept} of {commits} commits in {time}, as tasks in {out}/").format(
            kept=len(kept),
            commits=len(findings),
            time=format_duration(time.monotonic() - self._began),
            out=out,
        )
        lines = ["", summary]
        kinds = Counter(each.reason.partition("\n")[0].partition(":")[0] for each in rejected)
        lines += (f"{count:7,}  {kind}" for kind, count in kinds.most_common())
        if warned := sum(bool(each["warnings"]) for each in kept):
            words = _("Statements with a warning: {count}. Edit them, or add --writer MODEL.")
            lines.append(words.format(count=warned))
        if kept and not out.is_relative_to("evals"):
            lines.append(_("They are not under evals/, so give that folder to `load_tasks`."))
        elif kept:
            lines.append(_("Next: {command}").format(command="niceeval init --ab SKILL-OR-FILE"))
        click.echo("\n".join(map(printable, lines)))


def _described(finding: Finding, folder: Path) -> dict[str, Any]:
    """The task as it is on disk, with whatever a person has changed."""
    task = read_folder(folder, {})
    return {
        "evalId": folder.as_posix().removeprefix("evals/")
        if folder.parts[0] == "evals"
        else folder.name,
        "commit": finding.commit.hash,
        "failToPass": task.FAIL_TO_PASS,
        "passToPass": task.PASS_TO_PASS,
        "warnings": (task.model_extra or {}).get("warnings", []),
    }
