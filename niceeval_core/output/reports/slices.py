"""The pages that take the results apart: by tag, and by check."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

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
        yield b.Text(_("These results have no tags. `tags=` gives an eval some."), tone="muted")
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
            measured = check.value if check.at_least is None else None
            self.met.append((eval_id, float(bool(check)) if measured is None else measured))


@attrs.define
class _Line:
    """The checks that one line of an eval made, by label and by experiment.

    They are one check whose label follows the case, unless one attempt gave it several labels.
    """

    source: Source | None
    tallies: defaultdict[str, defaultdict[str, _Tally]] = attrs.field(
        factory=lambda: defaultdict(lambda: defaultdict(_Tally))
    )
    has_several: bool = False


class _Place(NamedTuple):
    """What tells one check from another. Its line number does not: an edit above would split it."""

    path: str | None
    code: str | None
    section: str | None
    name: str

    @classmethod
    def of(cls, check: Check) -> "_Place":
        """A label that is a call, such as `equals('4')`, counts without its arguments."""
        name = call[0] if (call := re.match(r"[\w~.]+\(", check.label)) else check.label
        path, code = (check.source.path, check.source.text) if check.source else (None, None)
        return cls(path, code, check.section, name)


def by_check(selection: Selection) -> Iterator[b.Block]:
    yield from warning_blocks(selection)
    runs = named_runs(selection)
    rows: list[list[Value]] = []
    for place, line in _lines(runs).items():
        checks = {translated(label): [own] for label, own in line.tallies.items()}
        if len(checks) > 1 and not line.has_several:
            checks = {f"{place.name}…)": list(line.tallies.values())}
        for name, parts in checks.items():
            cells = (_cell([part[run] for part in parts]) for run in runs)
            title = one_line(f"{place.section} / {name}" if place.section else name, 70)
            rows.append([title, str(line.source or ""), *cells])
    if not rows:
        yield b.Text(_("No check was made."), tone="muted")
        return
    yield b.Table([_("check"), _("where"), *runs], rows)
    yield b.Text(_("A rate is over the n evals that got as far as the check."), tone="muted")
    yield _exploratory()


def _lines(runs: Mapping[str, Run]) -> dict[_Place, _Line]:
    lines: dict[_Place, _Line] = {}
    for name, run in runs.items():
        for attempt in fair_sample(run, run.attempts):
            # Not through the attempt, which would keep every one's evidence in memory.
            evidence = reader_of_attempt(attempt).evidence(attempt.locator)
            first_labels: dict[_Place, str] = {}
            for check in filter(_can_fail, evidence.checks if evidence else ()):
                line = lines.setdefault(place := _Place.of(check), _Line(check.source))
                line.has_several |= first_labels.setdefault(place, check.label) != check.label
                line.tallies[check.label][name].add(attempt.eval_id, check)
    return lines


def _can_fail(check: Check) -> bool:
    """All can but those of `t.score`, which only adds points."""
    compares_nothing = check.expected is None and check.actual is None
    return not (check.outcome == "passed" and check.points is not None and compares_nothing)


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
