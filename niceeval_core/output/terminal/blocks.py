"""The terminal form of each block."""

import itertools
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from string import ascii_uppercase

from rich.cells import cell_len

from niceeval_core.i18n import _
from niceeval_core.model.durations import format_duration
from niceeval_core.output.reports import blocks as b
from niceeval_core.output.terminal.attempt import print_evidence
from niceeval_core.output.terminal.screen import MARKS, STYLES, Cell, Screen, shortened
from niceeval_core.results.runs import Attempt, EmptySlot, Slot
from niceeval_core.text.wording import (
    and_more,
    format_amount,
    from_to,
    headline,
    money,
    one_line,
    printable,
)

_TONES = {"plain": None, "good": "green", "bad": "red", "warning": "yellow", "muted": "dim"}
# By whether a place is within a bar, and whether it is within the bar's interval.
_SHADES = {(False, False): "·", (False, True): "░", (True, False): "█", (True, True): "▓"}
_ATTEMPT_COLUMNS = ("mark", "experiment", "eval", "time", "cost", "locator", "why")
_MOST_ROWS = 200
_MOST_EVALS = 10
_MOST_MARKS = 10
_PLOT_HEIGHT = 8


def print_blocks(screen: Screen, blocks: Iterable[b.Block], *, continues: bool = False) -> None:
    """If it `continues` other output, an empty line comes first."""
    groups: list[list[b.Block]] = []
    for block in (each for each in blocks if not each.web_only):
        last = groups[-1][-1] if groups else None
        if type(block) is type(last) and isinstance(block, b.Text | b.Figure) and not block.title:
            groups[-1].append(block)
        else:
            groups.append([block])
    for number, group in enumerate(groups):
        first = group[0]
        # The forms of an attempt's evidence start with an empty line of their own.
        if (number or continues) and (first.title or not isinstance(first, b.EvidenceBlock)):
            screen.write("")
        if first.title:
            _print_heading(screen, first.title, "bold")
        if figures := [block for block in group if isinstance(block, b.Figure)]:
            rows: list[list[Cell]] = [
                [f.label, (f.value, _TONES[f.tone]), (f.note or "", "dim")] for f in figures
            ]
            screen.table((), rows, fit=True)
        else:
            for block in group:
                _print_block(screen, block)


def _print_heading(screen: Screen, text: str, style: str) -> None:
    screen.write(screen.styled(shortened(one_line(text, screen.width), screen.width), style))


def _print_block(screen: Screen, block: b.Block) -> None:
    match block:
        case b.Text():
            lines = printable(block.text).split("\n")
            if screen.is_terminal and not block.verbatim:
                wrap = textwrap.TextWrapper(screen.width, break_on_hyphens=False).wrap
                lines = [part for line in lines for part in wrap(line) or [""]]
            screen.write(*(screen.styled(line, _TONES[block.tone]) for line in lines))
        case b.Table():
            _print_table(screen, block)
        case b.BarChart():
            _print_bars(screen, block)
        case b.Scatter() if block.points:
            _print_scatter(screen, block)
        case b.Matrix():
            _print_matrix(screen, block)
        case b.AttemptList():
            _print_attempts(screen, block.attempts)
        case b.EvidenceBlock():
            print_evidence(screen, block)


def _note_the_rest(screen: Screen, count: int) -> None:
    if count > 0:
        screen.write(screen.styled(and_more(count), "dim"))


def _amount(value: float | None, unit: b.Unit = "number") -> str:
    return "-" if value is None else format_amount(value, unit)


def _print_table(screen: Screen, table: b.Table) -> None:
    def shown(cell: b.Cell | str | float | None) -> Cell:
        if isinstance(cell, b.Cell):
            is_named = cell.locator is None or cell.locator in cell.text
            return cell.text if is_named else f"{cell.text} {cell.locator}", _TONES[cell.tone]
        return cell if isinstance(cell, str) else _amount(cell)

    rows = table.rows[:_MOST_ROWS]
    numbers = {
        index
        for row in rows
        for index, cell in enumerate(row)
        if isinstance(cell.value if isinstance(cell, b.Cell) else cell, int | float)
    }
    screen.table(table.columns, ([*map(shown, row)] for row in rows), numbers=numbers, fit=True)
    _note_the_rest(screen, len(table.rows) - len(rows))


def _place(value: float, low: float, high: float, steps: int) -> int:
    # Halved, as the distance between two finite numbers may not be finite.
    span = high / 2 - low / 2
    return round((value / 2 - low / 2) / span * steps) if span else 0


def _print_bars(screen: Screen, chart: b.BarChart) -> None:
    bars, unit = chart.bars[:_MOST_ROWS], chart.unit
    ends = [0, *(end for bar in bars for end in (bar.value or 0, *(bar.interval or ())))]
    low, high = min(ends), max(ends)
    if unit == "percent" and low == 0:
        high = max(high, 1)
    # The table would cut a bar that is too wide for it, so labels and notes give way.
    width = max(10, min(40, (screen.width - 16) // 3))

    def stretch(*ends: float) -> range:
        return range(*sorted(_place(end, low, high, width) for end in ends))

    rows: list[list[Cell]] = []
    for bar in bars:
        filled, unsure = stretch(0, bar.value or 0), stretch(*bar.interval or (0, 0))
        track = "".join(_SHADES[at in filled, at in unsure] for at in range(width))
        note = bar.note or ""
        if bar.interval:
            note = from_to(*(_amount(end, unit) for end in bar.interval)) + "  " + note
        rows.append([bar.label, (track, "cyan"), _amount(bar.value, unit), (note.strip(), "dim")])
    screen.table((), rows, numbers=(2,), fit=True)
    _note_the_rest(screen, len(chart.bars) - len(bars))


def _print_scatter(screen: Screen, chart: b.Scatter) -> None:
    xs = [point.x for point in chart.points]
    ys = [y for point in chart.points for y in (point.y, *(point.interval or ()))]
    if chart.y_unit == "percent":
        ys += [0, 1]
    left, right, bottom, top = min(xs), max(xs), min(ys), max(ys)
    ticks = {_PLOT_HEIGHT - 1: _amount(top, chart.y_unit), 0: _amount(bottom, chart.y_unit)}
    margin = max(map(cell_len, ticks.values()))
    width = max(10, min(60, screen.width - margin - 3))

    def spot(x: float, y: float) -> tuple[int, int]:
        return _place(x, left, right, width - 1), _place(y, bottom, top, _PLOT_HEIGHT - 1)

    groups: defaultdict[str, list[b.Point]] = defaultdict(list)
    for point in chart.points:
        groups[point.series or ("" if chart.connected else point.label)].append(point)
    has_key = len(groups) <= len(ascii_uppercase) and any(groups)
    letters = dict(zip(groups, ascii_uppercase if has_key else itertools.repeat("●"), strict=False))
    lines: dict[tuple[int, int], str] = {}
    marks: dict[tuple[int, int], str] = {}
    for name, points in groups.items():
        spots = sorted({spot(point.x, point.y) for point in points})
        marks |= {at: letters[name] if at not in marks or not has_key else "*" for at in spots}
        for (x0, y0), (x1, y1) in itertools.pairwise(spots if chart.connected else ()):
            lines |= {(x, y0 + _place(x, x0, x1, y1 - y0)): "·" for x in range(x0, x1)}
        for point in () if chart.connected else points:
            (x, y0), (x, y1) = (spot(point.x, y) for y in point.interval or (point.y, point.y))
            lines |= {(x, y): "╎" for y in range(y0, y1 + 1)}
    drawn = {at: screen.styled(line, "dim") for at, line in lines.items()}
    drawn |= {at: screen.styled(mark, "cyan") for at, mark in marks.items()}
    if chart.y_label:
        _print_heading(screen, chart.y_label, "dim")
    for y in reversed(range(_PLOT_HEIGHT)):
        row = "".join(drawn.get((x, y), " ") for x in range(width))
        screen.write(f"{ticks.get(y, ''):>{margin}} {'┤' if y in ticks else '│'} {row}".rstrip())
    first, last = _amount(left, chart.x_unit), _amount(right, chart.x_unit) if right > left else ""
    room = max(3, width - cell_len(first + last))
    name = shortened(one_line(chart.x_label), room - 2)
    axis = first + name.center(room + len(name) - cell_len(name)) + last
    screen.write(f"{'':{margin}} └{'─' * (width + 1)}", f"{'':{margin}}   {axis}".rstrip())
    key: list[list[Cell]] = []
    for name, (point, *others) in groups.items() if has_key else ():
        where = f"{_amount(point.x, chart.x_unit)}, {_amount(point.y, chart.y_unit)}"
        key.append([(letters[name], "cyan"), name, ("" if others else where, "dim")])
    if "*" in marks.values():
        key.append([("*", "cyan"), _("several at one place"), ""])
    screen.table((), key, fit=True)


def _outcome(slot: Slot) -> str:
    return slot.verdict if isinstance(slot, Attempt) else slot.reason


def _print_matrix(screen: Screen, matrix: b.Matrix) -> None:
    """Where evals must be left out, those that something did not pass come first."""
    slots = [slot for column in matrix.columns.values() for slot in column]
    evals = shown = list(dict.fromkeys([slot.eval_id for slot in slots]))
    if len(evals) > _MOST_EVALS:
        bad = [slot.eval_id for slot in slots if _outcome(slot) in ("failed", "errored")]
        shown = list(dict.fromkeys([*bad, *evals[:_MOST_EVALS]]))[:_MOST_EVALS]
    rows: dict[str, list[Cell]] = {id: [id] for id in shown}
    for column in matrix.columns.values():
        own = [slot for slot in column if slot.eval_id in rows and _outcome(slot) != "spared"]
        for id, row in rows.items():
            found = [_outcome(slot) for slot in own if slot.eval_id == id]
            marks = [MARKS.get(outcome, "·") for outcome in found]
            if len(marks) > _MOST_MARKS:
                marks = [f"{mark}×{n:,} " for mark, n in Counter(marks).items()]
            worst = next((each for each in ("errored", "failed", "passed") if each in found), "")
            row.append(("".join(marks).strip(), STYLES.get(worst, "dim")))
    screen.table([_("eval"), *matrix.columns], rows.values(), fit=True)
    _note_the_rest(screen, len(evals) - len(rows))


def _print_attempts(screen: Screen, slots: Sequence[Slot]) -> None:
    shown = slots[:_MOST_ROWS]
    attempts = [slot for slot in shown if isinstance(slot, Attempt)]
    repeats = any(slot.attempt for slot in shown)
    is_wide = screen.width >= 110
    is_wanted = {
        "experiment": len({attempt.experiment_id for attempt in attempts}) > 1,
        "time": is_wide,
        "cost": is_wide and any(attempt.full_cost.usd is not None for attempt in attempts),
    }
    columns = [name for name in _ATTEMPT_COLUMNS if is_wanted.get(name, True)]
    reasons = {"missing": _("missing"), "stale": _("stale"), "spared": _("not needed")}

    def row(slot: Slot) -> list[Cell]:
        cells: dict[str, Cell] = {
            "eval": f"{slot.eval_id} #{slot.attempt}" if repeats else slot.eval_id
        }
        if isinstance(slot, EmptySlot):
            cells |= {"mark": ("·", "dim"), "locator": (reasons[slot.reason], "dim")}
        else:
            cells["mark"] = MARKS[slot.verdict], STYLES[slot.verdict]
            cells["time"] = format_duration(slot.duration_seconds), "dim"
            cells["cost"] = money(slot.full_cost), "dim"
            cells |= {
                "experiment": slot.experiment_id,
                "locator": slot.locator,
                "why": headline(slot.result),
            }
        return [cells.get(name, "") for name in columns]

    numbers = [at for at, name in enumerate(columns) if name in ("time", "cost")]
    screen.table((), map(row, shown), numbers=numbers, fit=True)
    _note_the_rest(screen, len(slots) - len(shown))
