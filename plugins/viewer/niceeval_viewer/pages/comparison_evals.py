"""A comparison's tables of evals: those that differ, and those that are no pair."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from niceeval_core.extend import format_amount, one_line, translated, translator, verdict_word
from niceeval_core.reports import Attempt, Cell, Compared, EmptySlot, Run, Table

_ = translator(__name__).gettext

_Slots = Sequence[Attempt | EmptySlot]


def flip_tables(compared: Compared, document: Mapping[str, Any]) -> Iterator[Table]:
    """Every loss and every win, the largest first."""
    for outcome, title in (("loss", _("Losses: {count:,}")), ("win", _("Wins: {count:,}"))):
        flips = [flip for flip in document["flipped"] if flip["outcome"] == outcome]
        rows = [_flip(flip, document["metric"], compared.unit) for flip in flips]
        if rows:
            cells = [list(row.values()) for row in rows]
            yield Table(list(rows[0]), cells, title=title.format(count=len(rows)))


def unpaired_tables(compared: Compared, document: Mapping[str, Any]) -> Iterator[Table]:
    """The evals that the verdict leaves out, each with the reason and with how each side did."""
    before, after = map(_by_eval, compared.runs)
    changed = set(document["changedEvals"])
    rows: list[list[Cell | str]] = []
    for eval_id in sorted(document["unmatched"], key=lambda each: each not in changed):
        old, new = before.get(eval_id, ()), after.get(eval_id, ())
        why = _("its case or grading changed") if eval_id in changed else _why_unpaired(old, new)
        left, right = _outcome(old), _outcome(new)
        rows.append([eval_id, why, left, right, _side_by_side(left.locator, right.locator)])
    if rows:
        columns = [_("eval"), _("why"), _("base"), _("candidate"), ""]
        yield Table(columns, rows, title=_("Not compared: {count:,}").format(count=len(rows)))


def _flip(flip: Mapping[str, Any], metric: str, unit: str) -> dict[str, Cell]:
    """A row's cells, by the titles of their columns."""
    old, new = (
        Cell(format_amount(side["value"], unit), value=side["value"], locator=side["locator"])
        for side in (flip["base"], flip["candidate"])
    )
    name = Cell(flip["evalId"], tone="good" if flip["outcome"] == "win" else "bad")
    row = {_("eval"): name, _("base"): old, _("candidate"): new}
    if metric != "pass":
        gap = flip["candidate"]["value"] - flip["base"]["value"]
        row[_("difference")] = Cell(("+" if gap > 0 else "") + format_amount(gap, unit), value=gap)
    if metric in ("pass", "score"):
        row[_("unmet check or error")] = Cell(one_line(translated(flip["reason"] or "")))
    return row | {"": _side_by_side(old.locator, new.locator)}


def _side_by_side(left: str | None, right: str | None) -> Cell:
    return Cell(_("side by side"), compares=(left, right)) if left and right else Cell("")


def _by_eval(run: Run) -> Mapping[str, _Slots]:
    found: defaultdict[str, list[Attempt | EmptySlot]] = defaultdict(list)
    for slot in run.slots:
        found[slot.eval_id].append(slot)
    return found


def _why_unpaired(old: _Slots, new: _Slots) -> str:
    # The record does not say whether an eval was absent from the project, or only not selected.
    if not old:
        return _("added, or not selected in the base")
    if not new:
        return _("removed, or not selected in the candidate")
    if not _attempts(old) and not _attempts(new):
        return _("no result on either side")
    if not _attempts(old):
        return _("no result in the base")
    if not _attempts(new):
        return _("no result in the candidate")
    return _("skipped, or its value is unknown")


def _outcome(slots: _Slots) -> Cell:
    """One side's verdicts on an eval. It links to an attempt that did not pass, if one did not."""
    if not slots:
        return Cell("—", tone="muted")
    if not (attempts := _attempts(slots)):
        words = {"stale": _("stale"), "spared": _("not needed"), "missing": _("missing")}
        reasons = (words[slot.reason] for slot in slots if isinstance(slot, EmptySlot))
        return Cell(next(reasons), tone="muted")
    shown = next((each for each in attempts if each.verdict != "passed"), attempts[0])
    if all(each.verdict == shown.verdict for each in attempts):
        return Cell(verdict_word(shown.verdict), locator=shown.locator)
    passed = sum(each.verdict == "passed" for each in attempts)
    tally = _("{passed:,} of {count:,} passed").format(passed=passed, count=len(attempts))
    return Cell(tally, locator=shown.locator)


def _attempts(slots: _Slots) -> list[Attempt]:
    return [slot for slot in slots if isinstance(slot, Attempt)]
