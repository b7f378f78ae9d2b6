"""Finding the judge's own answer in its reply, which may also quote one that the agent wrote."""

import json
import re
from collections.abc import Container, Iterable, Iterator
from typing import Any

from niceeval_core.extend import translator
from niceeval_judge.apis import Reply
from niceeval_judge.failures import JudgeError, excerpt
from niceeval_judge.prompts import Prompt
from niceeval_judge.truncation import least_tokens, was_cut

_ = translator(__name__).gettext
# Some servers leave a model's reasoning in its reply.
_WRAPPING = re.compile(r"(?s)(?:<think>.*?</think>)?\s*(?:```(?:json)?)?(.*?)(?:```)?")
_ESCAPE = re.compile(r"\\+(?:u([0-9a-fA-F]{4})|[nrt])")
_WORD = re.compile(r"[a-z]+|[^\W_a-z]+")
_MOST_WORDS_BETWEEN = 5
# A key of the judge's object, however it is quoted.
_KEY = re.compile(r"""(?i)(?:grade|explanation)\\*["'”’]\s*:|\{\s*(?:grade|explanation)\s*:""")


def checked_answer(reply: Reply, prompt: Prompt, grades: Container[str]) -> dict[str, Any]:
    """The judge's object, if it read the whole prompt and gave one of these grades."""
    if was_cut(prompt.material, reply.tokens_read):
        message = _(
            "the judge's server read {read:,} tokens of a prompt that has at least {least:,}, "
            "so it seems to have cut the subject; give the model a larger context window"
        ).format(read=reply.tokens_read, least=least_tokens(prompt.material))
        raise JudgeError(message, usage=reply.usage)
    answer = read_answer(reply.text, prompt.material)
    if reply.problem or grade_in(answer) not in grades:
        problem = reply.problem or _("the judge's reply has no grade")
        raise JudgeError(f"{problem}: {excerpt(reply.text)!r}", usage=reply.usage)
    return answer


def read_answer(reply: str, material: str) -> dict[str, Any]:
    """The object with the judge's grade. Empty if there is none, or if it is in doubt."""
    unwrapped = _WRAPPING.fullmatch(reply.strip())
    text = unwrapped[1].strip() if unwrapped else reply
    shown = _words(material)
    found = list(_graded_objects(text))
    # A key that is left over belongs to an object that is broken, and may be the real answer.
    if not found or _KEY.search(_without(text, (source for source, _answer in found))):
        return {}
    *earlier, (source, answer) = found
    grade = grade_in(answer)
    if _words(source) in shown:
        return {}
    if source == text:
        return answer
    # Amid prose the judge may also quote loosely, or weigh several grades.
    others = {grade_in(other) for quoted, other in earlier if _words(quoted) not in shown}
    suggested = rf" grade (?:\S+ ){{0,{_MOST_WORDS_BETWEEN}}}{re.escape(grade)} "
    return {} if others - {grade} or re.search(suggested, shown) else answer


def grade_in(answer: dict[str, Any]) -> str:
    # Not `str(None)`, which is a rubric's lowest grade.
    return str(answer.get("grade") or "").strip().lower()


def _graded_objects(text: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each outermost JSON object that has a grade, after its source."""
    decoder = json.JSONDecoder(strict=False, object_pairs_hook=_with_one_grade)
    end = 0
    while (start := text.find("{", end)) >= 0:
        try:
            found, end = decoder.raw_decode(text, start)
        except ValueError:
            end = start + 1
        except RecursionError:
            return
        else:
            if "grade" in found:
                yield text[start:end], found


def _without(text: str, parts: Iterable[str]) -> str:
    for part in parts:
        text = text.replace(part, " ", 1)
    return text


def _with_one_grade(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A quotation that the judge did not escape can put a second grade in its object."""
    grades = {str(value) for name, value in pairs if name == "grade"}
    return {"grade": None} if len(grades) > 1 else dict(pairs)


def _words(text: str) -> str:
    """Only the words, each between spaces, so that no escape or punctuation hides a quotation."""
    plain = _ESCAPE.sub(lambda escape: chr(int(escape[1], 16)) if escape[1] else " ", text)
    return f" {' '.join(_WORD.findall(plain.lower()))} "
