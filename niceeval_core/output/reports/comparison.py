"""The built-in report `comparison`: the first run is the base, and the second the candidate."""

import posixpath
from collections import defaultdict
from collections.abc import Iterator, Sequence

from niceeval_core.i18n import _, ngettext
from niceeval_core.model.identity import Change
from niceeval_core.output.reports.amounts import amount, gap, tested_name, units
from niceeval_core.output.reports.blocks import Cell, Table, Text, Tone
from niceeval_core.output.reports.caveats import caveats, side_name, told_of_each_side
from niceeval_core.output.reports.figures import Value
from niceeval_core.output.reports.report import Page, Report
from niceeval_core.results.runs import Attempt
from niceeval_core.results.selection import Selection
from niceeval_core.results.statistics.comparing import compare
from niceeval_core.results.statistics.comparison import Comparison
from niceeval_core.results.statistics.pairs import Arm
from niceeval_core.text.wording import headline, one_line, p_value, tally

_MOST_FLIPS = 20
_MOST_FILES_OF_A_FOLDER = 10
_Row = list[Value]


def comparison_blocks(
    result: Comparison, selection: Selection, names: Sequence[str] = ()
) -> Iterator[Text | Table]:
    """The answer comes first. `names` are the sides', where they are not single experiments."""
    yield from answer_blocks(result, names)
    yield _sides(result, names)
    if len(result.cells) > 1:
        yield _cells(result)
    yield from _flips(result)
    yield from _changes(result)
    yield from caveat_blocks(result, selection)


def answer_blocks(result: Comparison, names: Sequence[str]) -> Iterator[Text]:
    yield _answer(result, *(names or _names(result)))
    if result.difference is not None:
        yield Text(" ".join(_evidence(result)))
    if result.remarks.notes:
        yield Text(" ".join(result.remarks.notes))


def caveat_blocks(result: Comparison, selection: Selection) -> Iterator[Text]:
    # That the sides stopped early is said already, if it was for this very comparison.
    warnings = (
        w for w in selection.warnings if not (result.sequential and w.code == "stopped-early")
    )
    messages = (message for each in warnings for message in told_of_each_side(result, each))
    for caveat in dict.fromkeys([*caveats(result), *messages]):
        yield Text(caveat, tone="warning")


def _page(selection: Selection) -> Iterator[Text | Table]:
    if len(selection.runs) < 2:
        yield Text(_("A comparison needs two runs: a base and a candidate."), tone="muted")
    else:
        base, candidate = selection.runs[:2]
        yield from comparison_blocks(compare(base, candidate), selection)


def _names(result: Comparison) -> tuple[str, str]:
    base, candidate = (arms[0].run.experiment_id for arms in (result.bases, result.candidates))
    return (base, candidate) if base != candidate else (_("the base"), _("the candidate"))


def _answer(result: Comparison, base: str, candidate: str) -> Text:
    tone: Tone = "warning"
    if reason := result.remarks.obstacle:
        return Text(_("Inconclusive: {reason}.").format(reason=reason), tone=tone)
    if result.changed and not result.paired:
        words = _("Inconclusive: {base} and {candidate} did not take the same test.")
    elif not result.paired:
        words = _("Inconclusive: no eval has a known {metric} in both {base} and {candidate}.")
    elif result.verdict == "better":
        tone = "good"
        words = _("Better: {candidate} beats {base} on {metric}, beyond chance ({tally}).")
    elif result.verdict == "worse":
        tone = "bad"
        words = _("Worse: {candidate} loses to {base} on {metric}, beyond chance ({tally}).")
    elif result.doubt == "errors":
        words = _("Inconclusive: the answer depends on attempts that errored ({tally}).")
    elif result.doubt == "skips":
        words = _("Inconclusive: the answer depends on attempts that were skipped ({tally}).")
    elif result.doubt == "uneven":
        words = _("Inconclusive: with as many attempts on each side, it could be chance ({tally}).")
    elif result.doubt == "earlier-sample":
        words = _("Inconclusive: {candidate} is ahead only since a side was run again ({tally}).")
    elif result.wins or result.losses or result.corrections or result.objections:
        words = _("Inconclusive: the difference in {metric} could be chance ({tally}).")
    else:
        words = _("Inconclusive: no eval differs in {metric} ({tally}).")
    counts = tally(result.wins, result.losses, len(result.paired))
    if result.corrections:
        evals = len(result.paired)
        counts = ngettext("{count:,} eval", "{count:,} evals", evals).format(count=evals)
    if result.is_chained:
        counts = _("{tally}, as {units}").format(tally=counts, units=units(len(result.units)))
    counts = _("{tally}, {p}").format(tally=counts, p=p_value(result.p_value))
    name = tested_name(result)
    return Text(words.format(base=base, candidate=candidate, metric=name, tally=counts), tone=tone)


def _evidence(result: Comparison) -> Iterator[str]:
    difference = gap(result.metric, result.difference or 0.0)
    if result.interval is None:
        yield _("The difference is {difference}.").format(difference=difference)
    else:
        low, high = (gap(result.metric, end) for end in result.interval)
        words = _("The difference is {difference} (95% interval: {low} to {high}).")
        yield words.format(difference=difference, low=low, high=high)
    if (test := result.sequential) and test.state != "open":
        if result.verdict == "inconclusive":
            words = _("It gave up after {count:,} of {total:,} evals, with no verdict in reach.")
        else:
            words = _(
                "It was decided after {count:,} of {total:,} evals, by a test that may stop early."
            )
        if test.evals < test.total or result.verdict != "inconclusive":
            yield words.format(count=test.evals, total=test.total)
    if any(arm.errored for arm in (*result.bases, *result.candidates)):
        shown = p_value(result.p_values.without_errored)
        yield _("Without the errored attempts, {p}.").format(p=shown)
    if result.doubt == "errors":
        yield _("Fix their cause and run them again.")
    elif result.is_chained and result.units_needed is not None:
        words = _(
            "If it is real, about {count:,} such units would show it: {more:,} more. Add chains,"
            " not evals to a chain."
        )
        yield words.format(count=result.units_needed, more=result.units_needed - len(result.units))
    elif result.evals_needed is not None:
        words = _("If it is real, about {count:,} evals would show it: {more:,} more.")
        yield words.format(count=result.evals_needed, more=result.evals_needed - len(result.paired))


def _sides(result: Comparison, names: Sequence[str]) -> Table:
    def row(side: str, name: str, arms: Sequence[Arm], value: float | None) -> _Row:
        count = sum(arm.errored for arm in arms)
        errored = Cell(f"{count:,}", value=count, tone="warning" if count else "plain")
        missing = sum(arm.missing for arm in arms)
        return [side, name, amount(result.metric, value), len(result.paired), errored, missing]

    names = names or [side_name(result, arms[0]) for arms in (result.bases, result.candidates)]
    return Table(
        ["", _("experiment"), tested_name(result), "n", _("errored"), _("missing")],
        [
            row(_("base"), names[0], result.bases, result.means[0]),
            row(_("candidate"), names[1], result.candidates, result.means[1]),
        ],
    )


def _cells(result: Comparison) -> Table:
    def row(base: Arm, candidate: Arm) -> _Row:
        own = compare(base.run, candidate.run, result.metric)
        before, after = (amount(result.metric, each) for each in own.means)
        difference = None if own.difference is None else gap(result.metric, own.difference)
        names = base.run.experiment_id, candidate.run.experiment_id
        return [names[0], before, names[1], after, difference, len(own.paired)]

    columns = [_("base"), "", _("candidate"), "", _("difference"), "n"]
    title = _("Pair by pair (exploratory: only the pooled difference is tested)")
    return Table(columns, list(map(row, result.bases, result.candidates)), title=title)


def _flips(result: Comparison) -> Iterator[Text | Table]:
    def link(attempt: Attempt) -> Cell:
        return Cell(attempt.locator, locator=attempt.locator)

    flips = result.flips()
    for is_win, title in ((False, _("Losses")), (True, _("Wins"))):
        own = [flip for flip in flips if flip.is_win == is_win]
        rows: list[_Row] = [
            [
                Cell(flip.eval_id, tone="good" if is_win else "bad"),
                amount(result.metric, flip.base),
                link(flip.base_attempt),
                amount(result.metric, flip.candidate),
                link(flip.candidate_attempt),
                one_line(flip.reason or headline(flip.worse_attempt.result), 100),
            ]
            for flip in own[:_MOST_FLIPS]
        ]
        if rows:
            why = _("reason") if result.metric.is_head_to_head else _("unmet check or error")
            columns = [_("eval"), _("base"), "", _("candidate"), "", why]
            has_reasons = result.metric.is_a_rate or result.metric.name == "score"
            width = 6 if has_reasons and any(row[-1] for row in rows) else 5
            shown = _("{title}, as graded").format(title=title) if result.corrections else title
            yield Table(columns[:width], [row[:width] for row in rows], title=shown)
        if len(own) > len(rows):
            more = _("… and {count:,} more; compare --json has them all")
            yield Text(more.format(count=len(own) - len(rows)), tone="muted")


def _changes(result: Comparison) -> Iterator[Text | Table]:
    rows = [
        [change.part, *_from_first_difference(change.before or "-", change.after or "-")]
        if change.before or change.after
        else [change.part, "", _("differs")]
        for change in by_folder(result.changes)
    ]
    if rows:
        yield Table([_("part"), _("base"), _("candidate")], rows, title=_("What differs"))


def by_folder(changes: Sequence[Change]) -> Iterator[Change]:
    """Many files of a folder that differ alike become one, or they would bury what else differs."""
    groups: dict[tuple[str | None, ...], list[Change]] = defaultdict(list)
    for change in changes:
        top, slash, _rest = change.part.partition("/")
        groups[top + slash, change.before, change.after].append(change)
    for group in groups.values():
        if len(group) <= _MOST_FILES_OF_A_FOLDER:
            yield from group
            continue
        shared = posixpath.commonprefix([change.part for change in group])
        folder = shared[: shared.rfind("/") + 1]
        part = _("{folder} ({count:,} files)").format(folder=folder, count=len(group))
        yield Change(part, group[0].before, group[0].after)


def _from_first_difference(*sides: str) -> list[str]:
    unlike = (at for at, (old, new) in enumerate(zip(*sides, strict=False)) if old != new)
    start = next(unlike, min(map(len, sides))) - 10
    return [one_line(f"…{side[start:]}" if start > 10 else side, 40) for side in sides]


comparison = Report(pages=[Page("comparison", _("Comparison"), _page)])
"""The built-in report of a candidate against a base."""
