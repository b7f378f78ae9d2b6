"""The terminal reporter: a live view, or lines for a log. Both end with a summary."""

import os
import re
import sys
from collections import Counter
from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import ExitStack, asynccontextmanager
from typing import TextIO

import trio

from niceeval_core.builtin.terminal.decision import decision_words
from niceeval_core.builtin.terminal.progress import Progress, clock
from niceeval_core.builtin.terminal.summary import (
    HALTS,
    Findings,
    about,
    print_summary,
    slot_name,
    subject_of,
)
from niceeval_core.i18n import _, for_people, ngettext, translated
from niceeval_core.interfaces.reporter import Report
from niceeval_core.model import run_events as events
from niceeval_core.model.attempts import AttemptResult
from niceeval_core.model.durations import format_duration
from niceeval_core.output.terminal.screen import Screen
from niceeval_core.text.wording import excerpt, forecast_words, headline, money, one_line

# In a larger run, a line for each pass would bury the rest.
_MOST_PASSES_LISTED = 200
_MOST_OF_A_KIND = 5
_HEARTBEAT_SECONDS = 30
# GitHub's runner obeys `::` after any indent, and its older `##[` anywhere in a line.
_WORKFLOW_COMMAND = re.compile(r"^[^\S\n]*:(?=:)|##(?=\[)", re.MULTILINE)


class TerminalReporter:
    """The reporter that people read: a live view, or a log where there is no terminal.

    `command` is how the user calls niceeval, for the commands that the summary suggests.
    """

    def __init__(self, *, stream: TextIO | None = None, command: str = "niceeval") -> None:
        self._stream = stream or sys.stdout
        self._command = command
        self.wants_progress = Screen(self._stream).is_terminal

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Report]:
        screen, findings = _Output(self._stream), Findings()
        log = _Log(screen)
        with for_people(), ExitStack() as while_running:
            follow = log.follow
            if screen.is_terminal:
                from niceeval_core.builtin.terminal.live import Live

                live = while_running.enter_context(Live(self._stream))
                follow, screen.divert = live.add, live.write

            async def report(event: events.RunEvent) -> None:
                findings.add(event)
                log.announce(event)
                follow(event)
                if isinstance(event, events.Receipt):
                    log.heart.cancel()
                    while_running.close()
                    screen.divert = None
                    print_summary(screen, findings, event, self._command)

            async with trio.open_nursery() as nursery:
                if not screen.is_terminal:
                    nursery.start_soon(log.beat)
                yield report
                log.heart.cancel()


class _Output(Screen):
    """The reporter's screen. While the live view is open, `divert` takes all that is written."""

    def __init__(self, stream: TextIO) -> None:
        super().__init__(stream)
        self.divert: Callable[[str], None] | None = None
        self.written_at = trio.current_time()
        self._is_on_github = bool({"GITHUB_ACTIONS", "GITHUB_STEP_SUMMARY"} & os.environ.keys())

    def write(self, *lines: str) -> None:
        self.written_at = trio.current_time()
        text = "\n".join(lines)
        if self._is_on_github:
            text = _WORKFLOW_COMMAND.sub(r"\g<0> ", text)
        if self.divert:
            self.divert(text + "\n")
        else:
            super().write(text)


class _Log:
    """Writes the lines that tell how a run goes, and a heartbeat when there are none."""

    def __init__(self, screen: _Output) -> None:
        self.heart = trio.CancelScope()
        self._screen = screen
        self._progress: Progress | None = None
        self._is_large = False
        self._tenths_told = 0
        self._diagnostics: dict[str, set[str]] = {}
        self._halted: dict[str, str] = {}
        self._repeats: Counter[Hashable] = Counter()

    def announce(self, event: events.RunEvent) -> None:
        """Write the lines that stay on a terminal too."""
        if isinstance(event, events.Planned):
            self._planned(event)
        elif isinstance(event, events.Diagnosed):
            self._diagnosed(event)

    def follow(self, event: events.RunEvent) -> None:
        """Write the lines that stand in for the live view."""
        if self._progress is None:
            return
        self._progress.add(event, trio.current_time())
        if isinstance(event, events.AttemptFinished) and not event.carried:
            if not (self._is_large and event.result.verdict == "passed"):
                self._finished(event.result, self._progress.plan)
        elif isinstance(event, events.AttemptRetrying):
            words = _("retry {retry} in {delay}: {reason}").format(
                retry=event.retry,
                delay=format_duration(event.delay_seconds),
                reason=one_line(translated(event.reason)),
            )
            self._write_few(event.reason, f"↻ {slot_name(event, self._progress.plan)}  {words}")
        elif isinstance(event, events.DecisionUpdated) and event.decision.state == "open":
            tenths = 10 * event.decision.evals // event.decision.total_evals
            if tenths > self._tenths_told:
                self._tenths_told = tenths
                self._screen.write(f"… {decision_words(event.decision)}")
        elif isinstance(event, events.Interrupted):
            self._screen.write(_("Stopping and cleaning up. Finished attempts are kept."))

    async def beat(self) -> None:
        with self.heart:
            while True:
                written_at = self._screen.written_at
                await trio.sleep_until(written_at + _HEARTBEAT_SECONDS)
                if self._screen.written_at == written_at:
                    self._screen.write(self._standing(trio.current_time()))

    def _standing(self, now: float) -> str:
        if (progress := self._progress) is None:
            return "… " + _("setting up")
        done = _("{done:,}/{total:,} done").format(done=progress.done, total=progress.plan.total)
        words = ", ".join([done, *(text for text, _style in progress.counts())])
        line = f"… {progress.times(now)}: {words}"
        if oldest := next(iter(progress.running.items()), None):
            (experiment_id, eval_id, _attempt), row = oldest
            line += "; " + _("longest: {name}, {time}").format(
                name=one_line(f"{experiment_id} {eval_id}"), time=clock(now - row.since)
            )
        return line

    def _write_few(self, kind: Hashable, line: str) -> None:
        self._repeats[kind] += 1
        if self._repeats[kind] < _MOST_OF_A_KIND:
            self._screen.write(line)
        elif self._repeats[kind] == _MOST_OF_A_KIND:
            self._screen.write(line, "  " + _("more with this cause are counted, not listed"))

    def _planned(self, plan: events.Planned) -> None:
        self._progress = Progress(plan, trio.current_time())
        self._is_large = plan.total - plan.carried > _MOST_PASSES_LISTED
        attempts = ngettext("{count:,} attempt", "{count:,} attempts", plan.total)
        experiments = ngettext("{count} experiment", "{count} experiments", len(plan.runs))
        line = _("{attempts} in {experiments}, {concurrency} at a time").format(
            attempts=attempts.format(count=plan.total),
            experiments=experiments.format(count=len(plan.runs)),
            concurrency=plan.max_concurrency,
        )
        self._screen.write(self._screen.styled(line, "bold"))
        if plan.carried:
            split = _("{carried:,} carried from earlier runs, {left:,} to run")
            self._screen.write(split.format(carried=plan.carried, left=plan.total - plan.carried))
        if plan.total > plan.carried:
            self._screen.write(self._screen.styled(forecast_words(plan.forecast), "dim"))

    def _finished(self, result: AttemptResult, plan: events.Planned) -> None:
        screen = self._screen
        facts = [format_duration(result.duration_seconds)]
        if result.cost.usd is not None:
            facts.append(money(result.cost))
        facts.append(result.locator)
        name = slot_name(result, plan)
        line = f"{screen.mark(result.verdict)} {name}  {screen.styled('  '.join(facts), 'dim')}"
        line = f"{line}  {headline(result)}".rstrip()
        if result.error is None:
            screen.write(line)
        else:
            self._write_few(result.error.cause, line)

    def _diagnosed(self, event: events.Diagnosed) -> None:
        diagnostic = event.diagnostic
        message = about(event)
        said = self._diagnostics.setdefault(diagnostic.code, set())
        is_vital = diagnostic.level == "error" and diagnostic.code not in HALTS
        is_enough = not is_vital and len(said) >= _MOST_OF_A_KIND
        if message in said or is_enough:
            return
        said.add(message)
        if diagnostic.code in HALTS:
            # A missing key halts every experiment, in the same words.
            first_halted = self._halted.setdefault(diagnostic.message, subject_of(event))
            if first_halted != subject_of(event):
                words = _("{subject}: stopped for the same reason as {other}")
                message = words.format(subject=subject_of(event), other=first_halted)
        word, style = {
            "info": (_("note"), "cyan"),
            "warning": (_("warning"), "yellow"),
            "error": (_("error"), "red"),
        }[diagnostic.level]
        first, *rest = excerpt(message, 12)
        self._screen.write(f"{self._screen.styled(word, style)}: {first}", *rest)
