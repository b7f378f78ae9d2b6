"""What may stand in the `label` column. A label is a grade from 0 to 1, as the judge's is."""

import re
from typing import NamedTuple

from niceeval_judge import prompts

SCALES = (prompts.FACTUALITY, prompts.SUMMARIZES, prompts.RUBRIC)
# A spreadsheet saves TRUE and FALSE in its own language.
_YES = "yes y pass passed true t good wahr vrai verdadero vero verdadeiro waar ✓ ✔ 是 对 通过"
_NO = "no n fail failed false f bad falsch faux falso onwaar ✗ ✘ 否 错 不通过"
_NUMBER = re.compile(r"([0-9]+(?:[.,][0-9]*)?|[.,][0-9]+) ?(%?)")
_ANSWERS = dict.fromkeys(_YES.split(), 1.0) | dict.fromkeys(_NO.split(), 0.0)
_GRADES = {name: score for scale in SCALES for name, (score, _meaning) in scale.grades.items()}


class Mark(NamedTuple):
    """A label. Unless it `is_grade` it is a yes or a no, which says only if the work will do."""

    score: float
    is_grade: bool


def parse_mark(text: str) -> Mark | None:
    """None for what is no label."""
    word = text.strip().casefold().rstrip(".。")
    if word in _ANSWERS:
        return Mark(_ANSWERS[word], is_grade=False)
    if word in _GRADES:
        return Mark(_GRADES[word], is_grade=True)
    if found := _NUMBER.fullmatch(word):
        score = float(found[1].replace(",", ".")) / (100 if found[2] else 1)
        return Mark(score, is_grade=True) if score <= 1 else None
    return None
