"""A job summary for GitHub Actions, in Markdown."""

import os
import re
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager

from niceeval_core.builtin.terminal.summary import (
    LINES_A_VALUE,
    Findings,
    count_titles,
    rulings,
    shares_spent,
    slot_name,
)
from niceeval_core.i18n import _, for_people
from niceeval_core.interfaces.reporter import Report
from niceeval_core.model.errors import ConfigError
from niceeval_core.model.run_events import Receipt, RunEvent
from niceeval_core.output.terminal.screen import MARKS
from niceeval_core.text.wording import and_more, money, one_line, what_went_wrong

# GitHub drops the whole of a step's summary when it is larger.
_MOST_BYTES = 1024 * 1024
_MOST_ROWS = 200
_LONGEST_BLOCK = 10_000


class GitHubReporter:
    """Appends a run's summary to `path`, which is `GITHUB_STEP_SUMMARY` unless given."""

    def __init__(self, *, path: str | os.PathLike[str] | None = None) -> None:
        self._path = path or os.environ.get("GITHUB_STEP_SUMMARY", "")
        if not self._path:
            raise ConfigError(
                where="github",
                cause=_("GITHUB_STEP_SUMMARY is not set, so this reporter has nowhere to write"),
                fix=_("set it to a file, or leave the reporter out: GitHub Actions turns it on"),
            )

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Report]:
        findings = Findings()

        async def report(event: RunEvent) -> None:
            findings.add(event)
            if isinstance(event, Receipt):
                self._append(_blocks(findings, event))

        with for_people():
            yield report

    def _append(self, blocks: Iterator[str]) -> None:
        cut = f"\n{_('The rest does not fit in a job summary. See the log.')}\n".encode()
        with open(self._path, "ab") as file:
            room = _MOST_BYTES - os.fstat(file.fileno()).st_size - len(cut)
            for block in blocks:
                data = f"\n{block}\n".encode()
                if len(data) >= room:
                    file.write(cut if room > 0 else b"")
                    return
                room -= file.write(data)
            # Or else what the step appends next would become a row of our table.
            file.write(b"\n")


def _blocks(findings: Findings, receipt: Receipt) -> Iterator[str]:
    word, sentence = findings.last_word(receipt)
    yield f"## {'✅' if receipt.ok else '❌'} niceeval\n\n**{word}**: {sentence}"
    titles = count_titles(receipt)
    rows = [
        [_("experiment"), *titles.values(), _("spent (est.)")],
        ["---", *["--:"] * (len(titles) + 1)],
    ]
    for run in receipt.runs[:_MOST_ROWS]:
        counts = (f"{getattr(run.counts, name):,}" for name in titles)
        rows.append([_code(run.experiment_id).replace("|", "\\|"), *counts, money(run.cost)])
    yield "\n".join(f"| {' | '.join(row)} |" for row in rows)
    if len(receipt.runs) > _MOST_ROWS:
        yield and_more(len(receipt.runs) - _MOST_ROWS)
    yield from shares_spent(receipt)
    if lines := [words for words, _style in rulings(receipt)][:_MOST_ROWS]:
        yield _fenced(lines)
    if unstarted := findings.why_unstarted(receipt):
        yield _fenced(unstarted)
    for result, alike in findings.problems():
        why = list(what_went_wrong(result, LINES_A_VALUE))
        name = _code(slot_name(result, findings.plan))
        title = f"{MARKS[result.verdict]} {name} {_code(result.locator)} {alike}"
        yield f"#### {title.rstrip()}\n\n{_fenced(why)}"
    if findings.left_out:
        yield and_more(findings.left_out)


def _ticks(text: str, least: int) -> str:
    """More backticks than the text has in a row, so that it cannot close its own quotation."""
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _code(text: str) -> str:
    line = one_line(text, 200)
    return f"{_ticks(line, 1)} {line} {_ticks(line, 1)}"


def _fenced(lines: list[str]) -> str:
    text = "\n".join(lines)
    if len(text) > _LONGEST_BLOCK:
        text = f"{text[: _LONGEST_BLOCK // 2]}\n…\n{text[-_LONGEST_BLOCK // 2 :]}"
    return f"{_ticks(text, 3)}text\n{text}\n{_ticks(text, 3)}"
