"""What a row shows the person who labels it, as text that a spreadsheet leaves alone."""

import json
import re

from niceeval_core.extend import printable
from niceeval_judge.labels.judged import Judged

COLUMNS = ("id", "question", "asked", "subject", "choices", "label", "note")
MOST_CHARACTERS = 32_767
"""Excel's limit for a cell, in UTF-16 units."""
_FORMULA_OR_ERROR = re.compile(r"\s*[-=+@＝＋－＠]|#[A-Z/0]+[!?]?$")
# A spreadsheet reads a value into text that has no words but these: 007, 1e5, 3 May, 2pm, TRUE.
_WORD_OF_A_VALUE = re.compile(
    r"[etz年月日]|[ap]m|true|false|jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?"
    r"|aug(ust)?|sep(t|tember)?|oct(ober)?|(nov|dec)(ember)?",
    re.IGNORECASE,
)


def texts_of(judged: Judged) -> dict[str, str]:
    """By column. Nothing here may depend on the experiment's name or on the judge's grade."""
    return {
        "id": str(judged.id),
        "question": judged.question,
        "asked": _asked(judged),
        "subject": judged.subject,
        "choices": _choices(judged),
    }


def as_cell(text: str) -> str:
    """With an apostrophe first where a spreadsheet would otherwise not take it for text."""
    text = printable(text)
    words = (found[0] for found in re.finditer(r"[^\W\d_]+", text))
    is_value = bool(text.strip()) and all(map(_WORD_OF_A_VALUE.fullmatch, words))
    return f"'{text}" if is_value or _FORMULA_OR_ERROR.match(text) else text


def fits(cell: str) -> bool:
    return len(cell.encode("utf-16-le")) // 2 <= MOST_CHARACTERS


def _choices(judged: Judged) -> str:
    if (scale := judged.scale) is None:
        is_own_grader = judged.question == judged.check.label
        return "yes / no / a number from 0 to 1" if is_own_grader else "yes / no"
    # Not translated, as these are the words that the judge was given.
    lines = [f"{name}: {meaning}" for name, (_score, meaning) in scale.grades.items()]
    good = [name for name, (score, _meaning) in scale.grades.items() if judged.is_good(score)]
    return "\n".join([*lines, f"(or yes for {' / '.join(good)}, and no for less)"])


def _asked(judged: Judged) -> str:
    """The user's messages, unless the subject shows them."""
    turns = list(judged.attempt.turns() or ())
    replies = [at for at, turn in enumerate(turns) if turn.message == judged.subject]
    if replies:
        # What was sent after the reply is not its context, and may follow from its grade.
        sessions = {turns[at].request.session for at in replies}
        turns = [turn for turn in turns[: replies[-1] + 1] if turn.request.session in sessions]
    sent = [
        text for turn in turns for text in turn.request.responses.values() or [turn.request.prompt]
    ]
    if not replies and all(_quotes(judged.subject, text) for text in sent):
        return ""
    if len(sent) == 1:
        return sent[0]
    return "\n\n".join(f"[{number}] {text}" for number, text in enumerate(sent, 1))


def _quotes(subject: str, message: str) -> bool:
    """Whether it has the whole message as a string of JSON, or as a transcript's entry."""
    in_transcript = "User: " + " ".join(message.split())
    as_json = json.dumps(message, ensure_ascii=False)
    return as_json in subject or in_transcript in " ".join(subject.split())
