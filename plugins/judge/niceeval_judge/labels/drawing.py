"""Drawing the sample: slots at random, each with every side's attempt and all its gradings."""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import TypeAlias

import attrs

from niceeval_core.extend import counted_attempts, translator
from niceeval_core.reports import Attempt, Run
from niceeval_judge.labels.judged import Judged, judged_in, lacks_gradings
from niceeval_judge.labels.matching import Note, match_rows
from niceeval_judge.labels.reading import Row

_ = translator(__name__).gettext
FEWEST_ATTEMPTS = 30
"""With labels, of its two sides together, for `compare --labels`."""
Slot: TypeAlias = tuple[str, int]


@attrs.frozen(kw_only=True)
class Sample:
    """The `new` rows, in random order, and how many rows of the file are `kept` in the sample."""

    new: Sequence[Judged]
    kept: int
    notes: Sequence[Note]


def draw(runs: Sequence[Run], rows: Sequence[Row], least: int, generator: random.Random) -> Sample:
    """A sample of at least `least` rows, with those of the file's `rows` that still fit.

    No grade has a say in what is drawn, or the labels could not correct the judge. The slots that
    the file already has are completed first, so that every side has the same ones.
    """
    slots: defaultdict[Slot, list[Attempt]] = defaultdict(list)
    for attempt in {a.locator: a for run in runs for a in counted_attempts(run)}.values():
        slots[attempt.eval_id, attempt.attempt].append(attempt)
    matches = match_rows(rows, (each for slot in slots.values() for each in slot)).matches
    begun = {(each.judged.attempt.eval_id, each.judged.attempt.attempt) for each in matches}
    known = {each.judged.id for each in matches} | {row.id for row in rows}
    kept = len({each.row for each in matches})

    new: list[Judged] = []
    drawn = []
    for slot in _in_random_order(slots, begun, generator):
        if slot not in begun and kept + len(new) >= least:
            break
        drawn.append(slots[slot])
        for judged in (each for attempt in slots[slot] for each in judged_in(attempt)):
            if judged.id not in known:
                known.add(judged.id)
                new.append(judged)
    generator.shuffle(new)
    notes = _notes(drawn, new, kept)
    if len(drawn) < len(slots):
        notes += _too_few_to_compare(drawn, rows=kept + len(new))
    return Sample(new=new, kept=kept, notes=notes)


def _in_random_order(
    slots: Iterable[Slot], begun: Collection[Slot], generator: random.Random
) -> list[Slot]:
    """Each eval's slots are spread evenly through it, so that few labels cover many evals.

    A slot is still as likely to be in one place as in any other.
    """
    by_eval = defaultdict(list)
    for slot in sorted(slots):
        by_eval[slot[0]].append(slot)
    places: dict[Slot, float] = {}
    for own in by_eval.values():
        generator.shuffle(own)
        own.sort(key=lambda slot: slot not in begun)
        offset = generator.random()
        places |= {slot: (rank + offset) / len(own) for rank, slot in enumerate(own)}
    return sorted(places, key=lambda slot: (slot not in begun, places[slot]))


def _too_few_to_compare(drawn: Sequence[Sequence[Attempt]], rows: int) -> list[Note]:
    """Better said before the labelling than after it."""
    sides = Counter(each.experiment_id for slot in drawn for each in slot if each.gradings())
    if len(sides) < 2 or (count := sum(n for _side, n in sides.most_common(2))) >= FEWEST_ATTEMPTS:
        return []
    message = _(
        "`compare --labels` needs labels on {least} attempts of its two sides, and these {rows}"
        " rows cover {count}. For that, run this again with --n {needed}"
    )
    needed = math.ceil(rows * FEWEST_ATTEMPTS / count)
    message = message.format(least=FEWEST_ATTEMPTS, rows=rows, count=count, needed=needed)
    return [Note("too-few-to-compare", message)]


def _notes(drawn: Sequence[Sequence[Attempt]], new: Sequence[Judged], kept: int) -> list[Note]:
    notes = []
    attempts = [attempt for slot in drawn for attempt in slot]
    if count := sum(map(lacks_gradings, attempts)):
        message = _(
            "attempts that were drawn but have no row, since the record lacks what their judge was"
            " asked: {count}. `niceeval exp --regrade --rerun all` stores that"
        )
        notes.append(Note("no-gradings", message.format(count=count)))
    if new and any(len(set(filter(None, map(_opening, slot)))) > 1 for slot in drawn):
        message = _("the experiments send different prompts, which may tell whose a row is")
        notes.append(Note("not-blind", message))
    judged_sides = {attempt.experiment_id for attempt in attempts if attempt.gradings()}
    if new and kept and {each.attempt.experiment_id for each in new} != judged_sides:
        message = _(
            "the new rows are not from every experiment, which tells whose they are. To label"
            " blind, start a new file"
        )
        notes.append(Note("not-blind", message))
    return notes


def _opening(attempt: Attempt) -> str | None:
    turns = attempt.turns()
    return turns[0].request.prompt if turns else None
