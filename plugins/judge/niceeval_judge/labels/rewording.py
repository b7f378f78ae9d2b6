"""Finding the check that a row is about after its question was edited. In doubt there is none."""

import itertools
import re
from collections.abc import Collection, Iterator, Mapping, Sequence

from niceeval_judge.labels.ids import UNNAMED, Key, company_of
from niceeval_judge.labels.judged import Judged, own_words

_WORD = re.compile(r"[\u3400-\u9fff]|[^\W_\u3400-\u9fff]+")
# Nearly every question has these, so they say nothing of whether two ask the same.
_FILLER = (
    "a an and any agent answer are as at be by did do does for has in is it its of on or reply"
    " response say says that the this to was what with 是 否 吗 的 了 它 回 答 复"
)
_LEAST_SHARE_KEPT = 0.7
_MOST_GUESSES = 1000


def successors(old: Mapping[Key, str], company: str, today: Sequence[Judged]) -> dict[Key, Judged]:
    """Today's check for those of the `old` ones whose question is gone.

    `old` has the text in the `question` column of each row that one grading of an attempt gave.
    `company` stands for all the checks of that grading, whether or not the file still has them.
    """
    now = [each.id.key for each in today]
    before = _all_checks(old, company, now)
    found: dict[Key, Judged] = {}
    for subject in {key.subject for key in old}:
        asked_now = {key.question for key in now if key.subject == subject}
        asked_before = {key.question for key in before or old}
        was = [key for key in before or old if key.subject == subject]
        here = [each for each in today if each.id.key.subject == subject]
        gone = [key for key in was if key.question not in asked_now]
        # A question that the attempt already had is another check, whatever it is now asked of.
        new = [each for each in here if each.id.key.question not in asked_before]

        possible = list(itertools.product(gone, new))
        clues = [[(key, check) for key, check in possible if _is_pasted(old.get(key, ""), check)]]
        if before is not None:
            pairs = [pair for pair in possible if not _names_differ(*pair)]
            named = _one_to_one([it for it in itertools.product(was, here) if _share_a_name(*it)])
            # If a subject has gone, its check may have moved here in place of this one.
            has_kept_subjects = {key.subject for key in before} <= {key.subject for key in now}
            clues += [
                [pair for pair in named if pair in pairs],
                pairs if len(was) == len(here) == 1 and has_kept_subjects else [],
                [(key, check) for key, check in pairs if _keeps_its_words(old.get(key, ""), check)],
            ]
        for clue in clues:
            taken = set(found.values())
            still_open = [
                (key, check) for key, check in clue if key not in found and check not in taken
            ]
            found.update(_one_to_one(still_open))
    return {key: judged for key, judged in found.items() if key in old}


def _all_checks(known: Collection[Key], company: str, now: Sequence[Key]) -> list[Key] | None:
    """With those whose rows were deleted, which can be found only if they have not changed."""
    others = [key for key in now if key not in known]
    for missing in itertools.islice(_subsets(others), _MOST_GUESSES):
        if company_of([*known, *missing]) == company:
            return [*known, *missing]
    return None


def _subsets(keys: Sequence[Key]) -> Iterator[Sequence[Key]]:
    for size in range(len(keys) + 1):
        yield from itertools.combinations(keys, size)


def _one_to_one(pairs: Sequence[tuple[Key, Judged]]) -> list[tuple[Key, Judged]]:
    """The pairs of which neither half is in another."""
    keys, checks = [key for key, _judged in pairs], [judged for _key, judged in pairs]
    return [(key, check) for key, check in pairs if keys.count(key) == checks.count(check) == 1]


def _share_a_name(key: Key, judged: Judged) -> bool:
    return key.name == judged.id.key.name != UNNAMED


def _names_differ(key: Key, judged: Judged) -> bool:
    return len({key.name, judged.id.key.name} - {UNNAMED}) == 2


def _is_pasted(text: str, judged: Judged) -> bool:
    """Whether the person has put today's question into the row, to say that the label holds."""
    return own_words(text).split() == own_words(judged.question).split()


def _keeps_its_words(text: str, judged: Judged) -> bool:
    words = _telling_words(text)
    return len(words & _telling_words(judged.question)) > _LEAST_SHARE_KEPT * len(words)


def _telling_words(question: str) -> set[str]:
    return set(_WORD.findall(own_words(question).casefold())).difference(_FILLER.split())
