"""From pairs of stored attempts to what the judge is shown of them."""

import re
from collections.abc import Sequence

import attrs

import niceeval_core as ne
from niceeval_core.extend import HeadToHead, translator
from niceeval_core.reports import Attempt
from niceeval_judge.preference.prompt import write_prompt
from niceeval_judge.prompts import Prompt

_ = translator(__name__).gettext
_CUT_MARKER = re.compile(r"\[\.\.\. [\d,]+ \w+ cut \.\.\.\]")
# The record keeps more than this of what it cuts. A shorter text only imitates the marker.
_SHORTEST_CUT_TEXT = 100_000


@attrs.frozen(kw_only=True, eq=False)
class Contest:
    """A pair of attempts as the judge is to see it. All that comes in twos has the base's first.

    `texts` are replies to `request`, or whole conversations where that is None. `said` is the
    agents' own words in them. With an `obstacle`, which says why, the pair cannot be judged.
    """

    attempts: tuple[Attempt, Attempt]
    question: str
    request: str | None = None
    texts: Sequence[str] = ()
    said: Sequence[str] = ()
    has_two_prompts: bool = False
    obstacle: str | None = None

    @property
    def is_identical(self) -> bool:
        return not self.obstacle and self.texts[0].strip() == self.texts[1].strip()

    def prompts(self) -> list[Prompt]:
        """With the base first, and then with the candidate first. Empty if none is needed."""
        if self.obstacle or self.is_identical:
            return []
        orders = (self.texts, self.texts[::-1])
        return [write_prompt(self.question, self.request, *texts) for texts in orders]


def locators_of(pair: tuple[Attempt, Attempt]) -> tuple[str, str]:
    return pair[0].locator, pair[1].locator


def contests_of(sides: HeadToHead, question: str, *, as_transcripts: bool) -> list[Contest]:
    pairs = {locators_of(pair): pair for pair in (*sides.pairs, *sides.earlier_pairs)}
    return [_contest(pair, question, as_transcripts) for pair in pairs.values()]


def _contest(pair: tuple[Attempt, Attempt], question: str, as_transcripts: bool) -> Contest:
    transcripts = [found for attempt in pair if (found := attempt.transcript())]
    if len(transcripts) < len(pair):
        obstacle = _("the record has no turn of one of the attempts")
        return Contest(attempts=pair, question=question, obstacle=obstacle)
    turns = [turn for attempt in pair for turn in attempt.turns() or ()]
    openings = {each.messages[0].text for each in transcripts}
    request = None
    if len(turns) == len(pair) and len(openings) == 1 and not as_transcripts:
        (request,) = openings
        texts = said = [(_agents_words(each) or [""])[-1] for each in transcripts]
    else:
        texts = [each.text for each in transcripts]
        said = ["\n".join(_agents_words(each)) for each in transcripts]
    has_gap = request is None and any(turn.gap for turn in turns)
    is_cut = has_gap or any(map(_is_cut, (*texts, request or "")))
    # A simulated user opens each conversation in other words, and that is nobody's treatment.
    is_simulated = any(attempt.result.user_usage is not None for attempt in pair)
    return Contest(
        attempts=pair,
        question=question,
        request=request,
        texts=texts,
        said=said,
        has_two_prompts=len(openings) > 1 and not is_simulated,
        obstacle=_("the record has only part of the text") if is_cut else None,
    )


def _agents_words(transcript: ne.Transcript) -> list[str]:
    return [message.text for message in transcript.messages if message.role == "assistant"]


def _is_cut(text: str) -> bool:
    return len(text) >= _SHORTEST_CUT_TEXT and _CUT_MARKER.search(text) is not None
