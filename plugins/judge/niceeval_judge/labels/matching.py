"""Putting each row of a file on the check that it is about, and saying what fits none."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple, TypeAlias

import attrs

from niceeval_core.extend import one_line, translator
from niceeval_core.reports import Attempt
from niceeval_judge.labels.ids import Key, RowId
from niceeval_judge.labels.judged import Judged, judged_in, lacks_gradings, own_words, work_of
from niceeval_judge.labels.reading import Row
from niceeval_judge.labels.rewording import successors

_ = translator(__name__).gettext
Reason: TypeAlias = Literal[
    "not-an-id", "other-work", "no-gradings", "other-subject", "other-question", "labelled-again"
]
_MOST_REWORDINGS = 5


class Note(NamedTuple):
    """Something that the reader must know. The `code` is never translated."""

    code: str
    message: str


class Match(NamedTuple):
    row: Row
    judged: Judged

    @property
    def is_reworded(self) -> bool:
        return self.row.id is None or self.row.id.key.question != self.judged.id.key.question


@attrs.frozen(kw_only=True)
class Matching:
    """`matches` has at most one row for each check. Blank rows are matched too.

    `unmatched` leaves out blank rows, which are in `blank` whether or not they fit.
    """

    rows: Sequence[Row]
    matches: Sequence[Match]
    unmatched: Sequence[tuple[Row, Reason]]

    @property
    def blank(self) -> int:
        return sum(row.id is not None and row.mark is None for row in self.rows)

    @property
    def labelled(self) -> int:
        """How many rows have a label that is used."""
        return len(self.rows) - self.blank - len(self.unmatched)

    @property
    def reworded(self) -> list[Match]:
        return [match for match in self.matches if match.row.mark and match.is_reworded]

    def notes(self) -> list[Note]:
        notes = []
        if self.blank:
            message = _(
                "rows with no label: {count} of {rows}. Label them all, since leaving out the hard"
                " ones flatters the judge"
            )
            notes.append(
                Note("labels-blank", message.format(count=self.blank, rows=len(self.rows)))
            )
        for reason, count in Counter(reason for _row, reason in self.unmatched).items():
            first = next(row for row, why in self.unmatched if why == reason)
            message = _("rows left out: {count}, such as {id!r:.40}. {why}")
            message = message.format(count=count, id=first.id_text, why=_explained(reason))
            notes.append(Note(f"labels-{reason}", message))
        if reworded := self.reworded:
            notes.append(Note("labels-reworded", _about_rewording(reworded)))
        return notes


def match_rows(rows: Sequence[Row], attempts: Iterable[Attempt]) -> Matching:
    by_work: defaultdict[str, dict[RowId, Row]] = defaultdict(dict)
    for row in rows:
        if row.id:
            by_work[row.id.work][row.id] = row
    matches: list[Match] = []
    reasons: dict[Row, Reason] = {}
    for attempt in {attempt.locator: attempt for attempt in attempts}.values():
        # Evidence is slow to read, so only that of the attempts in the file is.
        if own := by_work.get(work_of(attempt)):
            found, left = _match_attempt(own, attempt)
            matches += found
            reasons |= left
    used = {match.row for match in matches}
    unmatched: list[tuple[Row, Reason]] = [
        (row, reasons.get(row, "other-work") if row.id else "not-an-id")
        for row in rows
        if row not in used and (row.mark or row.id is None)
    ]
    return Matching(rows=rows, matches=matches, unmatched=unmatched)


def _match_attempt(
    rows: dict[RowId, Row], attempt: Attempt
) -> tuple[list[Match], dict[Row, Reason]]:
    """The matches, and for every row the reason that holds if it is in none of them."""
    if lacks_gradings(attempt):
        return [], dict.fromkeys(rows.values(), "no-gradings")
    today = judged_in(attempt)
    exact = {(each.id.key.subject, each.id.key.question): each for each in today}
    by_company: defaultdict[str, dict[Key, str]] = defaultdict(dict)
    for id, row in rows.items():
        by_company[id.company][id.key] = row.question
    moved = {company: successors(old, company, today) for company, old in by_company.items()}

    subjects = {each.id.key.subject for each in today}
    rivals: defaultdict[Judged, list[Match]] = defaultdict(list)
    reasons: dict[Row, Reason] = {}
    for id, row in rows.items():
        if judged := exact.get((id.key.subject, id.key.question)) or moved[id.company].get(id.key):
            rivals[judged].append(Match(row, judged))
            reasons[row] = "labelled-again"
        else:
            reasons[row] = "other-question" if id.key.subject in subjects else "other-subject"
    return [best for each in rivals.values() if (best := _best(each))], reasons


def _best(rivals: Sequence[Match]) -> Match | None:
    """Of the rows about one check, a label for today's wording goes first. None if they clash."""
    labelled = [each for each in rivals if each.row.mark] or rivals
    closest = [each for each in labelled if not each.is_reworded] or labelled
    scores = {each.row.mark and each.row.mark.score for each in closest}
    return closest[0] if len(scores) == 1 else None


def _explained(reason: Reason) -> str:
    return {
        "not-an-id": _("Their ids are missing, or are not as `judge sample` wrote them"),
        "other-work": _(
            "They are about work that is not among these results: of another experiment, stale"
            " until `exp --regrade`, or replaced when the agent ran again"
        ),
        "no-gradings": _("The record lacks what the judge was asked about their attempts"),
        "other-subject": _(
            "No check reads their subject now: the eval builds it differently, or no longer"
            " judges it"
        ),
        "other-question": _(
            "Their check was removed, or reworded so that it cannot be told from a new one. If a"
            " label still holds, paste today's question into its row"
        ),
        "labelled-again": _("Another row has a label for the same check"),
    }[reason]


def _about_rewording(matches: Sequence[Match]) -> str:
    message = _(
        "labels that were given for another wording of their question: {count}. They hold only if"
        " it still asks the same; if not, sample and label a new file"
    ).format(count=len(matches))
    changes = Counter((each.row.question, each.judged.question) for each in matches)
    lines = [_change(*wordings) for wordings, _count in changes.most_common(_MOST_REWORDINGS)]
    if len(changes) > len(lines):
        lines.append("  " + _("and {count} more").format(count=len(changes) - len(lines)))
    return "\n".join([message, *lines])


def _change(*wordings: str) -> str:
    """Long ones are shown from just before their first difference."""
    old, new = (" ".join(own_words(each).split()) for each in wordings)
    shared = next((at for at, letter in enumerate(old) if new[at : at + 1] != letter), len(old))
    if shared > 60:
        old, new = ("…" + each[shared - 30 :] for each in (old, new))
    return f"  {brief(old) or '?'} → {brief(new)}"


def brief(question: str, width: int = 100) -> str:
    """A question on one line."""
    return one_line(own_words(question), width)
