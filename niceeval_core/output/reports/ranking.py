"""Several candidates against one base, as blocks."""

from collections.abc import Iterator

from niceeval_core.i18n import _
from niceeval_core.output.reports.amounts import amount, gap, gaps, tested_name
from niceeval_core.output.reports.blocks import Cell, Table, Text, Tone
from niceeval_core.output.reports.caveats import caveats
from niceeval_core.output.reports.figures import Value
from niceeval_core.results.selection import Selection
from niceeval_core.results.statistics.comparison import Comparison
from niceeval_core.results.statistics.ranking import Ranking
from niceeval_core.text.wording import p_value

_TONES: dict[str, Tone] = {"better": "good", "worse": "bad", "inconclusive": "muted"}


def ranking_blocks(ranking: Ranking, selection: Selection) -> Iterator[Text | Table]:
    """The answer comes first."""
    results = ranking.comparisons
    first = next(iter(results.values()))
    yield _answer(ranking, tested_name(first))
    columns = ["", _("candidate"), _("base"), tested_name(first), _("difference")]
    columns += [_("95% interval"), "n", _("corrected p"), _("verdict")]
    rows: list[list[Value]] = [
        [place, name, *figures_of(result)]
        for place, (name, result) in enumerate(results.items(), 1)
    ]
    yield Table(columns, rows)
    note = _(
        "Each p allows for trying {count} candidates (Holm's method); the intervals do not. The"
        " lead of the best is flattered by picking it."
    )
    yield Text(note.format(count=len(results)), tone="muted")
    for name, result in results.items():
        obstacles = [f"{result.remarks.obstacle}."] if result.remarks.obstacle else []
        if notes := [*obstacles, *result.remarks.notes]:
            yield Text(" ".join([f"{name}:", *notes]))
    own = (f"{name}: {each}" for name, result in results.items() for each in caveats(result))
    for caveat in dict.fromkeys([*own, *(each.message for each in selection.warnings)]):
        yield Text(caveat, tone="warning")


def _answer(ranking: Ranking, metric: str) -> Text:
    if ranking.winner is None:
        words = _("No winner: no candidate is shown to beat {base} on {metric}.")
        return Text(words.format(base=ranking.base, metric=metric), tone="warning")
    if ranking.lead is None:
        words = _("Best: {winner} beats {base} on {metric}, beyond chance.")
    elif ranking.lead.verdict == "better":
        words = _("Best: {winner} beats both {base} and {other} on {metric}, beyond chance.")
    else:
        words = _(
            "{winner} ranks first of those that beat {base} on {metric}, but is not shown to beat"
            " {other}."
        )
    names = {"winner": ranking.winner, "base": ranking.base, "other": ranking.runner_up}
    return Text(words.format(metric=metric, **names), tone="good")


def figures_of(result: Comparison) -> list[Value]:
    """The base's and the candidate's means, the difference, its interval, n, p and the verdict."""
    words = {"better": _("better"), "worse": _("worse"), "inconclusive": _("inconclusive")}
    metric, difference = result.metric, result.difference
    return [
        *(amount(metric, each) for each in result.means),
        None if difference is None else Cell(gap(metric, difference), value=difference),
        gaps(metric, result.interval),
        len(result.paired),
        Cell(p_value(result.deciding_p_value).lstrip("p ="), value=result.deciding_p_value),
        Cell(words[result.verdict], tone=_TONES[result.verdict]),
    ]
