"""Lists of attempts: a report's `AttemptList`, and the one list of all that are selected."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import attrs

from niceeval_core.extend import (
    format_amount,
    format_duration,
    headline,
    money,
    printable,
    translator,
)
from niceeval_core.reports import Attempt, AttemptList, Block, Run
from niceeval_viewer.blocks.lists import facets
from niceeval_viewer.blocks.lists.facets import Row
from niceeval_viewer.blocks.lists.listing import (
    ROWS_A_PART,
    Column,
    Facet,
    Listing,
    Piece,
    Shown,
    name_of,
    text_cell,
)
from niceeval_viewer.blocks.lists.slots import (
    URGENCY,
    Running,
    Slot,
    most_urgent_first,
    state,
    state_word,
)
from niceeval_viewer.links import Links
from niceeval_viewer.names import named_runs, short_run_names

_ = translator(__name__).gettext

# The overview shows so many failures as a sample. A filter there would seem to search them all.
_ROWS_WITHOUT_FILTER = 8


@attrs.frozen
class AllAttempts(Block):
    """Every slot of these runs, but those that were not needed."""

    runs: Sequence[Run]


def all_attempts(runs: Sequence[Run]) -> Listing:
    short_names, running = short_run_names(runs), Running(runs)
    rows = [
        Row(name, slot, own)
        for name, run in named_runs(runs).items()
        for slot in running.marked(run.slots)
        if (own := state(slot)) != "spared"
    ]
    rows = _most_urgent_first(rows)
    menus = [
        facets.experiments(rows, short_names),
        facets.tags(rows, runs),
        facets.failed_checks(rows),
        facets.causes(rows),
    ]
    return attrs.evolve(_listing("", None, rows, menus, short_names), has_filter=True)


def some_attempts(block: AttemptList, runs: Sequence[Run]) -> Listing:
    """A report's list of attempts. One that fits on a page keeps its author's order."""
    names = {run.id: name for name, run in named_runs(runs).items()}

    def owner(slot: Slot) -> str:
        return names.get(slot.run_id, slot.experiment_id) if isinstance(slot, Attempt) else ""

    short_names = short_run_names(runs)
    rows = [Row(owner(slot), slot, state(slot)) for slot in Running(runs).marked(block.attempts)]
    if len(rows) > ROWS_A_PART:
        rows = _most_urgent_first(rows)
    menus = [facets.experiments(rows, short_names), facets.failed_checks(rows), facets.causes(rows)]
    return _listing(name_of(block.title, "attempts"), block.title, rows, menus, short_names)


def _most_urgent_first(rows: Sequence[Row]) -> list[Row]:
    return sorted(rows, key=lambda row: URGENCY[row.state])


def _listing(
    name: str,
    title: str | None,
    rows: Sequence[Row],
    menus: Sequence[Facet],
    short_names: Mapping[str, str],
) -> Listing:
    return Listing(
        name=name,
        title=title,
        style="attempts",
        rows=rows,
        has_filter=len(rows) > _ROWS_WITHOUT_FILTER,
        columns=list(_columns(rows, short_names)),
        facets=[facets.verdicts(rows), *menus],
        states=most_urgent_first(row.state for row in rows),
    )


def _columns(rows: Sequence[Row], short_names: Mapping[str, str]) -> Iterator[Column]:
    """A column that no row would fill is left out."""
    attempts = [row.slot for row in rows if isinstance(row.slot, Attempt)]
    yield Column(name="verdict", heading=Piece(_("verdict")), pick=_standing, draw=_draw_standing)
    yield Column(name="eval", heading=Piece(_("eval")), pick=lambda row: row.slot, draw=_draw_slot)
    if len({row.experiment for row in rows} - {""}) > 1:
        yield Column(
            name="experiment",
            heading=Piece(_("experiment")),
            pick=lambda row: row.experiment,
            draw=lambda name, _links: text_cell(name, short_names.get(name), "name"),
        )
    if any(each.score is not None for each in attempts):
        yield _number("score", _("score"), lambda each: each.score, format_amount)
    yield _number("time", _("time"), lambda each: each.duration_seconds, format_duration)
    if any(each.full_cost.usd is not None for each in attempts):
        cost = _("est. cost")
        yield _number("cost", cost, lambda each: each.full_cost, money, lambda cost: cost.usd)
    yield Column(
        name="reason",
        heading=Piece(_("unmet check or error")),
        pick=_reason,
        draw=lambda reason, _links: text_cell(reason, style="long muted"),
    )


def _standing(row: Row) -> tuple[str, bool]:
    return row.state, row.slot.membership == "regraded"


def _draw_standing(standing: tuple[str, bool], _links: Links) -> Shown:
    own, is_regraded = standing
    pieces = [Piece("", f"mark {own}"), Piece(state_word(own))]
    if is_regraded:
        pieces.append(Piece(_("regraded"), "tag"))
    return Shown(pieces, words=" ".join(piece.text for piece in pieces), value=URGENCY[own])


def _draw_slot(slot: Slot, links: Links) -> Shown:
    eval_id = printable(slot.eval_id)
    text = f"{eval_id} #{slot.attempt}"
    if isinstance(slot, Attempt):
        return Shown([Piece(text, "", links.attempt(slot.locator))], "name", eval_id)
    return Shown([Piece(text)], "name muted", eval_id)


def _reason(row: Row) -> str:
    if row.state != "passed" and isinstance(row.slot, Attempt):
        return headline(row.slot.result)
    return ""


def _number(
    name: str,
    title: str,
    amount_of: Callable[[Attempt], Any],
    words: Callable[[Any], str],
    value: Callable[[Any], float | None] = float,
) -> Column:
    def pick(row: Row) -> Any:
        return amount_of(row.slot) if isinstance(row.slot, Attempt) else None

    def draw(amount: Any, _links: Links) -> Shown:
        if amount is None:
            return Shown()
        return Shown([Piece(words(amount))], "number", "", value(amount))

    return Column(name=name, heading=Piece(title), pick=pick, draw=draw, style="number")
