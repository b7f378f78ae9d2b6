"""What `judge check` finds in a file of labels and some results."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import attrs

from niceeval_core.extend import counted_attempts, translator
from niceeval_core.reports import Attempt, Run, Selection
from niceeval_judge.labels.agreement import Agreement, Contrast, Ruling, contrasts
from niceeval_judge.labels.judged import Judged, work_of
from niceeval_judge.labels.marks import Mark
from niceeval_judge.labels.matching import Matching, Note, match_rows
from niceeval_judge.labels.reading import Row

_ = translator(__name__).gettext
FEWEST_LABELS, FEWEST_EVALS, FEWEST_OF_A_KIND = 30, 10, 10


class Pair(NamedTuple):
    """A label, with the judge's `grade` of the same check. `side` names the attempt's run."""

    judged: Judged
    side: str
    grade: float
    mark: Mark
    row: Row

    @property
    def ruling(self) -> Ruling:
        is_good = self.judged.is_good
        return Ruling(self.judged.attempt.eval_id, is_good(self.grade), is_good(self.mark.score))


class Grades(NamedTuple):
    """Where the person graded in degrees: both means, and how far apart the two are on average."""

    rows: int
    judge: float
    person: float
    distance: float


@attrs.frozen(kw_only=True)
class Findings:
    """`ungraded` counts the labels of checks for which the judge gave no grade.

    `doubts` say why these labels cannot tell whether to trust the judge.
    """

    matching: Matching
    ungraded: int
    overall: Agreement
    questions: Mapping[str, Agreement]
    sides: Mapping[str, Agreement]
    contrasts: Sequence[Contrast]
    grades: Grades | None
    disagreements: Sequence[Pair]
    doubts: Sequence[Note]
    warnings: Sequence[Note]


def examine(rows: Sequence[Row], selection: Selection) -> Findings:
    attempts = _attempts_by_side(selection.runs)
    side_of = {a.locator: side for side, own in reversed(attempts.items()) for a in own}
    matching = match_rows(rows, (each for own in attempts.values() for each in own))
    labelled = [(row, row.mark, judged) for row, judged in matching.matches if row.mark]
    pairs = [
        Pair(judged, side_of[judged.attempt.locator], judged.check.value, mark, row)
        for row, mark, judged in labelled
        if judged.check.value is not None
    ]
    questions, sides = defaultdict(list), defaultdict(list)
    for pair in pairs:
        questions[pair.judged.name or pair.judged.question].append(pair.ruling)
        sides[pair.side].append(pair.ruling)
    # Two runs may hold two gradings of one piece of work, which is still only one label.
    once = list({pair.row: pair for pair in reversed(pairs)}.values())
    overall = Agreement([pair.ruling for pair in once])
    by_side = {name: Agreement(rulings) for name, rulings in sides.items()}
    warnings = [Note(each.code, each.message) for each in selection.warnings] + matching.notes()
    if ungraded := len(labelled) - len(pairs):
        message = _("labels left out, since the judge gave no grade to compare with: {count}")
        warnings.append(Note("judge-unavailable", message.format(count=ungraded)))
    if len(once) < len(pairs):
        message = _("a label that fits several of the runs counts in the totals only for the first")
        warnings.append(Note("labels-shared", message))
    return Findings(
        matching=matching,
        ungraded=ungraded,
        overall=overall,
        questions={text: Agreement(rulings) for text, rulings in questions.items()},
        sides=by_side,
        contrasts=contrasts(by_side),
        grades=_grades([each for each in once if each.judged.scale and each.mark.is_grade]),
        # False passes come first, since they are what makes an agent look better than it is.
        disagreements=sorted(
            (each for each in pairs if each.ruling.judge != each.ruling.person),
            key=lambda each: (each.ruling.person, each.judged.attempt.eval_id),
        ),
        doubts=_doubts(overall),
        warnings=warnings,
    )


def _attempts_by_side(runs: Sequence[Run]) -> dict[str, list[Attempt]]:
    """Those that `compare` counts, and any later tries, whose labels are as good a check."""
    uses = Counter(run.experiment_id for run in runs)
    sides = {}
    for run in runs:
        name = run.experiment_id + (f" {run.id}" if uses[run.experiment_id] > 1 else "")
        counted = {work_of(attempt): attempt for attempt in counted_attempts(run)}
        sides[name] = list(({work_of(each): each for each in run.attempts} | counted).values())
    return sides


def _grades(pairs: Sequence[Pair]) -> Grades | None:
    if not (rows := len(pairs)):
        return None
    return Grades(
        rows=rows,
        judge=math.fsum(each.grade for each in pairs) / rows,
        person=math.fsum(each.mark.score for each in pairs) / rows,
        distance=math.fsum(abs(each.grade - each.mark.score) for each in pairs) / rows,
    )


def _doubts(overall: Agreement) -> list[Note]:
    labels, good = len(overall.rulings), sum(each.person for each in overall.rulings)
    needs = {
        "too-few-labels": (labels, FEWEST_LABELS),
        "too-few-evals": (overall.evals, FEWEST_EVALS),
        "too-few-bad": (labels - good, FEWEST_OF_A_KIND),
        "too-few-good": (good, FEWEST_OF_A_KIND),
    }
    words = {
        "too-few-labels": _("Too few labels to tell whether to trust the judge"),
        "too-few-evals": _("Too few evals to tell how it does on others"),
        "too-few-bad": _("Too few bad examples to tell whether it catches bad work"),
        "too-few-good": _("Too few good examples to tell whether it passes good work"),
    }
    message = _("{doubt}: {count}, and {least} are needed.")
    return [
        Note(code, message.format(doubt=words[code], count=count, least=least))
        for code, (count, least) in needs.items()
        if count < least
    ]
