"""The pages that take the results apart: by tag, and by check."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import attrs

from niceeval_core.i18n import _, translated
from niceeval_core.model.checks import Check, Source
from niceeval_core.output.reports import blocks as b
from niceeval_core.output.reports.figures import Value, named_runs, table_of_figures, warning_blocks
from niceeval_core.results.runs import Run, reader_of_attempt
from niceeval_core.results.selection import Selection
from niceeval_core.results.slices import slices_by_tag
from niceeval_core.results.statistics.totals import (
    Totals,
    fair_sample,
    mean,
    means_by_eval,
    summarize,
)
from niceeval_core.text.wording import one_line, percent


def by_tag(selection: Selection) -> Iterator[b.Block]:
    yield from warning_blocks(selection)
    names = {run: name for name, run in named_runs(selection).items()}
    rows: list[tuple[dict[str, Value], Totals]] = [
        (
            {_("tag"): _("(none)") if tag is None else tag, _("experiment"): names[run]},
            summarize(part),
        )
        for tag, run, part in slices_by_tag(selection.runs)
    ]
    if not rows:
        yield b.Text(_("No eval has a tag. Give them some with `tags=`."), tone="muted")
        return
    yield table_of_figures(rows, costs=False)
    yield _exploratory()


@attrs.define
class _Tally:
    """One check under one experiment: each time that it was made, the eval and the outcome."""

    met: list[tuple[str, float]] = attrs.field(factory=list)
    unavailable: int = 0

    def add(self, eval_id: str, check: Check) -> None:
        if check.outcome == "unavailable":
            self.unavailable += 1
        else:
            # A measurement with no bar is met by anything above 0, so its value says more.
            is_bare = check.value is not None and check.at_least is None
            self.met.append((eval_id, check.value or 0.0 if is_bare else float(bool(check))))


@attrs.define
class _Line:
    """The checks that one line of an eval made, by label and by experiment.

    They are one check whose label follows the case, unless one attempt gave it several.
    """

    tallies: defaultdict[str, defaultdict[str, _Tally]] = attrs.field(
        factory=lambda: defaultdict(lambda: defaultdict(_Tally))
    )
    has_several: bool = False


def by_check(selection: Selection) -> Iterator[b.Block]:
    yield from warning_blocks(selection)
    runs = named_runs(selection)
    rows: list[list[Value]] = []
    for (source, section), line in _lines(runs).items():
        checks = {translated(label): [own] for label, own in line.tallies.items()}
        if source and len(checks) > 1 and not line.has_several:
            checks = {source.text: list(line.tallies.values())}
        for name, parts in checks.items():
            cells = (_cell([part[run] for part in parts]) for run in runs)
            title = one_line(f"{section} / {name}" if section else name, 70)
            rows.append([title, str(source or ""), *cells])
    if not rows:
        yield b.Text(_("No check was made."), tone="muted")
        return
    yield b.Table([_("check"), _("where"), *runs], rows)
    yield b.Text(_("A rate is over the n evals that got as far as the check."), tone="muted")
    yield _exploratory()


def _lines(runs: Mapping[str, Run]) -> dict[tuple[Source | None, str | None], _Line]:
    lines: defaultdict[tuple[Source | None, str | None], _Line] = defaultdict(_Line)
    for name, run in runs.items():
        for attempt in fair_sample(run, run.attempts):
            # Not through the attempt, which would keep every one's evidence in memory.
            evidence = reader_of_attempt(attempt).evidence(attempt.locator)
            first_labels: dict[object, str] = {}
            for check in evidence.checks if evidence else ():
                line = lines[place := (check.source, check.section)]
                line.has_several |= first_labels.setdefault(place, check.label) != check.label
                line.tallies[check.label][name].add(attempt.eval_id, check)
    return lines


def _cell(tallies: Sequence[_Tally]) -> b.Cell | None:
    by_eval = means_by_eval([each for tally in tallies for each in tally.met])
    rate = mean(list(by_eval.values()))
    words = [] if rate is None else [f"{percent(rate)} (n={len(by_eval):,})"]
    if count := sum(tally.unavailable for tally in tallies):
        words.append(_("{count:,} unavailable").format(count=count))
    return b.Cell(", ".join(words), value=rate) if words else None


def _exploratory() -> b.Text:
    words = _("These figures are exploratory: of many slices, some differ by chance.")
    return b.Text(words, tone="muted")
