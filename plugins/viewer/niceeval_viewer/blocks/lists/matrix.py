"""A report's `Matrix` as a list: a row for each eval, and a mark for each of its slots."""

import functools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from niceeval_core.extend import translator
from niceeval_core.reports import Matrix
from niceeval_viewer.blocks.lists.listing import (
    Column,
    Facet,
    Listing,
    Piece,
    Shown,
    distinct_names,
    name_of,
    text_cell,
)
from niceeval_viewer.blocks.lists.slots import (
    URGENCY,
    Running,
    Slot,
    mark,
    marks,
    most_urgent_first,
    state,
    state_word,
)
from niceeval_viewer.links import Links
from niceeval_viewer.names import short_names

_ = translator(__name__).gettext

_ByEval = Mapping[str, Sequence[Slot]]


def matrix(block: Matrix, running: Running) -> Listing:
    """A list whose rows are eval ids. Those with a failure come first."""
    columns = {name: running.marked(slots) for name, slots in block.columns.items()}
    by_name = {name: _by_eval(slots) for name, slots in columns.items()}
    worst: dict[str, int] = {}
    states = set()
    for slots in columns.values():
        for slot in slots:
            states.add(own := state(slot))
            if URGENCY[own] < worst.get(slot.eval_id, len(URGENCY)):
                worst[slot.eval_id] = URGENCY[own]
    rows = sorted(worst, key=worst.__getitem__)

    def states_of_rows() -> Iterator[tuple[str, ...]]:
        for eval_id in rows:
            slots = (slot for by_eval in by_name.values() for slot in by_eval.get(eval_id, ()))
            yield tuple(most_urgent_first(map(state, slots)))

    return Listing(
        name=name_of(block.title, "matrix"),
        title=block.title,
        style="matrix",
        rows=rows,
        columns=list(_columns(by_name)),
        facets=[Facet(name="verdict", title=_("verdict"), values=states_of_rows, word=state_word)],
        states=most_urgent_first(states),
    )


def _by_eval(slots: Sequence[Slot]) -> _ByEval:
    found: defaultdict[str, list[Slot]] = defaultdict(list)
    for slot in slots:
        found[slot.eval_id].append(slot)
    return found


def _columns(by_name: Mapping[str, _ByEval]) -> Iterator[Column]:
    short = short_names(by_name)
    first, *names = distinct_names(["eval", *by_name])
    yield Column(name=first, heading=Piece(_("eval")), pick=str, draw=_draw_eval)
    for name, (title, by_eval) in zip(names, by_name.items(), strict=True):
        [heading] = text_cell(title, short[title]).pieces
        draw = functools.partial(_draw_marks, by_eval)
        yield Column(name=name, heading=heading, pick=str, draw=draw)


def _draw_eval(eval_id: str, _links: Links) -> Shown:
    return text_cell(eval_id)


def _draw_marks(by_eval: _ByEval, eval_id: str, links: Links) -> Shown:
    slots = by_eval.get(eval_id, ())
    pieces = [mark(slot, links) for slot in marks(slots)]
    if len(pieces) < len(slots):
        pieces.append(Piece("…", "muted"))
    states = [state(slot) for slot in slots]
    passed = states.count("passed")
    counted = passed + states.count("failed") + states.count("errored")
    if counted > 1:
        pieces.append(Piece(f"{passed}/{counted}", "tally"))
    return Shown(pieces, "slots", value=passed / counted if counted else None)
