"""An attempt's `t.judge` checks, each with the id that a row about it has."""

import re
from collections import defaultdict

import attrs

import niceeval_core as ne
from niceeval_core.reports import Attempt
from niceeval_judge import prompts
from niceeval_judge.labels.ids import UNNAMED, Key, RowId, company_of, digest
from niceeval_judge.labels.marks import SCALES
from niceeval_judge.skills import grader

_LABEL_OF_A_GRADER = re.compile(r"(closed_qa|factuality|summarizes|rubric): ")


@attrs.frozen(kw_only=True, eq=False)
class Judged:
    """One `t.judge` check. `place` is its index among the checks, and `name` its `label=`."""

    id: RowId
    attempt: Attempt
    check: ne.Check
    place: int
    name: str | None
    question: str
    subject: str

    @property
    def scale(self) -> prompts.Scale | None:
        """None for a question that is not graded in degrees, or that is another grader's."""
        return next((scale for scale in SCALES if self.question.startswith(scale.task)), None)

    @property
    def is_an_expectation(self) -> bool:
        """Whether it is one of a skill suite's, each of which is worth a point."""
        return self.question.startswith(grader.QUESTION)

    def is_good(self, score: float) -> bool:
        """Whether a grade, the judge's or a person's, counts as a pass.

        With no bar, the check itself is met by any grade over 0, which would call "little" good.
        """
        return score >= self.check.at_least if self.check.at_least else score > 0.5


def work_of(attempt: Attempt) -> str:
    """The same for every regrading of an attempt, each of which names the very first."""
    return digest("work", attempt.regraded_from or attempt.locator)


def judged_in(attempt: Attempt) -> list[Judged]:
    checks, gradings = attempt.checks() or (), attempt.gradings() or ()
    twins = defaultdict(list)
    for grading in gradings:
        if grading.check < len(checks):
            subject = _without_workdir(grading.subject, attempt)
            twins[digest("subject", subject), grading.question].append(grading)
    keyed = {}
    for (subject, question), alike in twins.items():
        # Checks that ask the same of the same text are numbered, by what survives a reordering.
        alike.sort(key=lambda grading: _traits(checks[grading.check]))
        for number, grading in enumerate(alike):
            name = _name(checks[grading.check], question)
            asked = digest("question", [question, number, len(alike)])
            keyed[Key(subject, asked, digest("name", name) if name else UNNAMED)] = grading, name
    work, company = work_of(attempt), company_of(keyed)
    found = [
        Judged(
            id=RowId(work, key, company),
            attempt=attempt,
            check=checks[grading.check],
            place=grading.check,
            name=name,
            question=grading.question,
            subject=grading.subject,
        )
        for key, (grading, name) in keyed.items()
    ]
    return sorted(found, key=lambda each: each.place)


def lacks_gradings(attempt: Attempt) -> bool:
    """Whether a judge was, or may have been, asked something that the record does not hold."""
    if attempt.gradings():
        return False
    if (evidence := attempt.evidence()) is None:
        return True
    return (
        attempt.result.judge_usage is not None
        or any(span.phase == "judge" for span in evidence.spans)
        or any(each.code == "evidence-left-out" for each in evidence.diagnostics)
        or any(_LABEL_OF_A_GRADER.match(check.label) for check in evidence.checks)
    )


def own_words(question: str) -> str:
    """What the eval's author wrote, without the task that a grader puts before it."""
    for scale in SCALES:
        if question.startswith(scale.task):
            return question.removeprefix(scale.task).strip().partition(": ")[2]
    return question.removeprefix(grader.QUESTION)


def _name(check: ne.Check, question: str) -> str | None:
    is_given = check.label != own_words(question) and not _LABEL_OF_A_GRADER.match(check.label)
    return check.label if is_given else None


def _traits(check: ne.Check) -> tuple[str, float, str]:
    return check.label, check.at_least or 0, check.source.text if check.source else ""


def _without_workdir(subject: str, attempt: Attempt) -> str:
    """A regrading on `local` has another workdir, and puts that into the replies that name it."""
    for turn in attempt.turns() or ():
        if turn.workspace and turn.workspace.workdir:
            subject = subject.replace(turn.workspace.workdir, "\0")
    return subject
