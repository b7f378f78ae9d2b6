"""Tables, matrices and lists of attempts: their order, and their division into parts."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import attrs

from niceeval_core.extend import format_amount, translator, verdict_word
from niceeval_core.reports import Attempt, AttemptList, Block, Cell, EmptySlot, Matrix, Table

_ = translator(__name__).gettext

ROWS_A_PART = 200
_MARKS_A_CELL = 20
_STATES = ("failed", "errored", "stale", "missing", "passed", "skipped", "spared")
_URGENCY = {state: rank for rank, state in enumerate(_STATES)}

Slot = Attempt | EmptySlot


@attrs.frozen
class _SortedMatrix(Matrix):
    rows: Sequence[tuple[str, list[list[Slot]]]]


@attrs.frozen
class Part:
    rows: Sequence[Any]
    number: int
    count: int
    first: int
    total: int


def state(slot: Slot) -> str:
    return slot.verdict if isinstance(slot, Attempt) else slot.reason


def state_word(state: str) -> str:
    empty = {"missing": _("missing"), "stale": _("stale"), "spared": _("not needed")}
    return empty.get(state) or verdict_word(state)


def urgency(slot: Slot) -> int:
    return _URGENCY[state(slot)]


def prepared(block: Block) -> Block:
    """Sorted once for all its parts. A list that fits on a page keeps its author's order."""
    if isinstance(block, AttemptList) and len(block.attempts) > ROWS_A_PART:
        return attrs.evolve(block, attempts=sorted(block.attempts, key=urgency))
    if not isinstance(block, Matrix):
        return block
    cells: dict[str, list[list[Slot]]] = {}
    worst: dict[str, int] = {}
    for column, slots in enumerate(block.columns.values()):
        for slot in slots:
            if (eval_id := slot.eval_id) not in cells:
                cells[eval_id] = [[] for _name in block.columns]
            cells[eval_id][column].append(slot)
            worst[eval_id] = min(worst.get(eval_id, len(_STATES)), urgency(slot))
    rows = sorted(cells.items(), key=lambda row: worst[row[0]])
    return _SortedMatrix(block.columns, rows, title=block.title)


def _rows(block: Block) -> Sequence[Any]:
    if isinstance(block, Table | _SortedMatrix):
        return block.rows
    return block.attempts if isinstance(block, AttemptList) else ()


def count_parts(block: Block) -> int:
    return max(1, math.ceil(len(_rows(block)) / ROWS_A_PART))


def part(block: Block, number: int) -> Part:
    rows, start = _rows(block), (number - 1) * ROWS_A_PART
    return Part(rows[start : start + ROWS_A_PART], number, count_parts(block), start + 1, len(rows))


def states(slots: Sequence[Slot]) -> list[str]:
    return sorted(set(map(state, slots)), key=_URGENCY.__getitem__)


def states_in(block: Block, part: Part) -> list[str]:
    if isinstance(block, Matrix):
        return states([slot for _eval_id, cells in part.rows for slots in cells for slot in slots])
    return states(part.rows) if isinstance(block, AttemptList) else []


def marks(slots: Sequence[Slot]) -> Sequence[Slot]:
    return slots if len(slots) <= _MARKS_A_CELL else sorted(slots, key=urgency)[:_MARKS_A_CELL]


def tally(slots: Sequence[Slot]) -> tuple[int, int]:
    """Passes, and attempts that were not skipped."""
    counts = Counter(map(state, slots))
    return counts["passed"], counts["passed"] + counts["failed"] + counts["errored"]


def cell(value: Cell | str | float | None) -> Cell:
    if isinstance(value, Cell):
        return value
    if isinstance(value, str):
        return Cell(value)
    if value is None:
        return Cell("—", tone="muted")
    return Cell(format_amount(value), value=value)


def number_columns(rows: Sequence[Sequence[Cell | str | float | None]]) -> set[int]:
    return {at for row in rows for at, each in enumerate(row) if cell(each).value is not None}
