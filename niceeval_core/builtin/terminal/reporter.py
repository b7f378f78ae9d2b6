"""A line for each attempt as it ends, and a summary after the last."""

import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TextIO

from niceeval_core.analysis.screen import Screen
from niceeval_core.analysis.wording import excerpt, headline, money
from niceeval_core.builtin.terminal.summary import Summary, slot_name
from niceeval_core.i18n import _, ngettext
from niceeval_core.interfaces.reporter import Report
from niceeval_core.model.attempts import AttemptResult
from niceeval_core.model.durations import format_duration
from niceeval_core.model.run_events import AttemptFinished, Diagnosed, Planned, Receipt, RunEvent

# In a larger run, a line for each pass would bury the rest.
_MOST_PASSES_LISTED = 200
_MOST_DIAGNOSTICS_OF_A_KIND = 5


class TerminalReporter:
    """`command` is how the user calls niceeval, for the commands that the summary suggests."""

    def __init__(self, *, stream: TextIO | None = None, command: str = "niceeval") -> None:
        self._stream = stream
        self._command = command

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Report]:
        yield _Log(Screen(self._stream or sys.stdout), self._command).report


class _Log:
    def __init__(self, screen: Screen, command: str) -> None:
        self._screen = screen
        self._summary = Summary(screen, command)
        self._lists_passes = True
        self._diagnostics: dict[str, set[str]] = {}

    async def report(self, event: RunEvent) -> None:
        if isinstance(event, AttemptFinished):
            self._summary.add(event.result)
            if not event.carried and (self._lists_passes or event.result.verdict != "passed"):
                self._finished(event.result)
        elif isinstance(event, Planned):
            self._planned(event)
        elif isinstance(event, Diagnosed):
            self._diagnosed(event)
        elif isinstance(event, Receipt):
            self._summary.show(event)

    def _planned(self, plan: Planned) -> None:
        self._summary.plan = plan
        self._lists_passes = plan.total - plan.carried <= _MOST_PASSES_LISTED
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

    def _finished(self, result: AttemptResult) -> None:
        screen = self._screen
        facts = [format_duration(result.duration_seconds)]
        if result.cost.usd is not None:
            facts.append(money(result.cost))
        facts.append(result.locator)
        name = slot_name(result, self._summary.plan)
        line = f"{screen.mark(result.verdict)} {name}  {screen.styled('  '.join(facts), 'dim')}"
        screen.write(f"{line}  {headline(result)}".rstrip())

    def _diagnosed(self, event: Diagnosed) -> None:
        diagnostic = event.diagnostic
        about = " ".join(filter(None, (event.experiment_id, event.eval_id)))
        message = f"{about}: {diagnostic.message}" if about else diagnostic.message
        said = self._diagnostics.setdefault(diagnostic.code, set())
        is_enough = diagnostic.level != "error" and len(said) >= _MOST_DIAGNOSTICS_OF_A_KIND
        if message in said or is_enough:
            return
        said.add(message)
        word, style = {
            "info": (_("note"), "cyan"),
            "warning": (_("warning"), "yellow"),
            "error": (_("error"), "red"),
        }[diagnostic.level]
        first, *rest = excerpt(message, 12)
        self._screen.write(f"{self._screen.styled(word, style)}: {first}", *rest)
