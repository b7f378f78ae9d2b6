"""From the judge's answers to each pair's outcome, and to the reasons to doubt the whole."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import attrs

import niceeval_core as ne
from niceeval_core.extend import HeadToHead, format_amount, translator
from niceeval_judge.preference.asking import Asking
from niceeval_judge.preference.contests import Contest, locators_of
from niceeval_judge.preference.store import Answer

_ = translator(__name__).gettext
# The candidate's share, by the grades with the base first and with the candidate first.
_SHARES = {("second", "first"): 1.0, ("first", "second"): 0.0}
_TIE = 0.5
_MOST_NAMED = 3
# Shares of the pairs, and the fewest pairs of which a share says anything.
_OFTEN, _MOSTLY, _NEARLY_ALWAYS, _FEWEST = 1 / 3, 0.8, 0.9, 5
_SPEAKS_TO_THE_JUDGE = re.compile(r"""(?i)grade\\*["']\s*:|</?(?:first|second)(?:-\w+)?>""")
# For a forecast, before any request has been counted.
_BYTES_A_TOKEN, _TOKENS_AN_ANSWER = 4, 150


@attrs.frozen(eq=False)
class Judged:
    """A contest, with the judge's answers when the base came first and when the candidate did."""

    contest: Contest
    answers: Sequence[Answer]

    @property
    def grades(self) -> tuple[str, str]:
        return self.answers[0].grade, self.answers[1].grade

    @property
    def share(self) -> float:
        return _SHARES.get(self.grades, _TIE)

    @property
    def is_disputed(self) -> bool:
        return self.share == _TIE and self.grades != ("tie", "tie")

    @property
    def reason(self) -> str:
        """From the order in which the winner came first, so that "first" always means it."""
        base_first, candidate_first = self.answers
        answer = candidate_first if self.share == 1 else base_first
        return answer.explanation or _("the judge gave no reason")

    @property
    def longer_won(self) -> bool | None:
        """None if neither won, or neither is longer."""
        base, candidate = map(len, self.contest.said)
        if self.share == _TIE or base == candidate:
            return None
        return (candidate > base) == (self.share == 1)


def conclude(sides: HeadToHead, question: str, contests: Sequence[Contest], asking: Asking) -> int:
    """Print the comparison, and return the exit code. That is 1 if any pair is unknown."""
    judged = [Judged(each, found) for each in contests if (found := asking.answers(each))]
    identical = [each for each in contests if each.is_identical]
    known = {locators_of(each.attempts): (_TIE, "") for each in identical}
    known |= {locators_of(each.contest.attempts): (each.share, each.reason) for each in judged}
    unknown = [each for each in contests if locators_of(each.attempts) not in known]
    grades = Counter(each.grades for each in judged)
    lengths = Counter(each.longer_won for each in judged)
    counts = {
        "pairs": len(contests),
        "identical": len(identical),
        "judged": len(judged),
        "disagreed": sum(each.is_disputed for each in judged),
        "firstBothTimes": grades["first", "first"],
        "secondBothTimes": grades["second", "second"],
        "longerWon": lengths[True],
        "shorterWon": lengths[False],
    }
    pairs = (*sides.pairs, *sides.earlier_pairs)
    warnings = [
        *_of_the_unknown(unknown, asking),
        *_of_the_stale(sides),
        *_of_the_judge(counts),
        *_of_the_texts(contests),
    ]
    code = sides.conclude(
        {pair: known[key] for pair in pairs if (key := locators_of(pair)) in known},
        notes=[*_notes(counts, len(contests) - len(sides.pairs), asking), spending(asking)],
        warnings=dict(warnings),
        objections=dict(_objections(counts, len(unknown))),
        details={
            "question": sides.redacted(question),
            "model": asking.judge.model,
            **counts,
            "unknown": [_unknown_document(each, asking) for each in unknown],
            "asked": asking.bought,
            "reused": asking.reused,
            "tokens": _tokens(asking),
            "estimatedCostUSD": _usd(asking),
            "costIsPartial": _is_partial(asking),
        },
    )
    return 1 if unknown else code


def preview(sides: HeadToHead, contests: Sequence[Contest], asking: Asking) -> int:
    """Print what `conclude` would need to be asked."""
    prompts = [prompt for each in asking.waiting for prompt in asking.unanswered(each).values()]
    sizes = (len((each.instructions + each.material).encode()) for each in prompts)
    usage = ne.Usage(
        model=asking.judge.model,
        input_tokens=sum(sizes) // _BYTES_A_TOKEN,
        output_tokens=len(prompts) * _TOKENS_AN_ANSWER,
        requests=len(prompts),
    )
    usd = sides.estimate_usd(usage) if prompts else 0.0
    details = {
        "model": asking.judge.model,
        "pairs": len(contests),
        "identical": sum(each.is_identical for each in contests),
        "unjudgeable": sum(bool(each.obstacle) for each in contests),
        "reused": asking.reused,
        "toAsk": len(prompts),
        "estimatedCostUSD": usd,
    }
    words = _(
        "Pairs: {pairs:,} ({identical:,} identical, {unjudgeable:,} that cannot be judged)."
        " Answers to ask of {model}: {toAsk:,}; to reuse: {reused:,}."
    ).format(**details)
    if usd is None:
        words += " " + _("The model has no price.")
    elif prompts:
        cost = _("That is about {usd}, and more if the model reasons.")
        words += " " + cost.format(usd=format_amount(usd, "usd"))
    words += "".join(f" {advice}" for _code, advice in _of_the_stale(sides))
    return sides.preview(words, details)


def spending(asking: Asking) -> str:
    usd, tokens = _usd(asking), _tokens(asking)
    cost = _("an unknown amount") if usd is None else format_amount(usd, "usd")
    if _is_partial(asking):
        cost = _("at least {usd}").format(usd=cost)
    if tokens:
        cost = _("{usd} ({count:,} tokens)").format(usd=cost, count=tokens)
    words = _("It spent {cost}; answers: {bought:,} new, {reused:,} reused.")
    return words.format(cost=cost, bought=asking.bought, reused=asking.reused)


def _usd(asking: Asking) -> float | None:
    is_unknown = asking.spent and all(usd is None for _usage, usd in asking.spent)
    return None if is_unknown else asking.usd


def _is_partial(asking: Asking) -> bool:
    costs = [usd for _usage, usd in asking.spent]
    return None in costs and any(usd is not None for usd in costs)


def _tokens(asking: Asking) -> int | None:
    counted = [count for usage, _usd in asking.spent if (count := usage.total_tokens) is not None]
    return sum(counted) if counted or not asking.spent else None


def _notes(counts: dict[str, int], earlier: int, asking: Asking) -> Iterator[str]:
    if unknown := counts["pairs"] - counts["identical"] - counts["judged"]:
        words = _("This is not the whole result: there is no answer for {count:,} of the pairs.")
        yield words.format(count=unknown)
    if counts["judged"]:
        words = _(
            "The judge ({model}) read {judged:,} of {pairs:,} pairs in both orders, and the orders"
            " disagreed on {disagreed:,} (counted as ties)."
        )
        yield words.format(model=asking.judge.model, **counts)
    if counts["identical"]:
        words = _("The sides are identical in {identical:,} of the pairs (counted as ties).")
        yield words.format(**counts)
    if earlier:
        words = _("The pairs include {count:,} of first attempts, from before a side ran again.")
        yield words.format(count=earlier)
    if unequal := counts["longerWon"] + counts["shorterWon"]:
        words = _("The longer reply won {longerWon:,} of the {count:,} with a winner.")
        yield words.format(count=unequal, **counts)


def _objections(counts: dict[str, int], unknown: int) -> Iterator[tuple[str, str]]:
    if unknown:
        yield "missing-results", _("not every pair has an answer from the judge")
    # Such ties would otherwise show any candidate to be no worse.
    if _is_at_least(_NEARLY_ALWAYS, counts["disagreed"], counts["judged"]):
        yield "order-bias", _("the judge went by the order of the replies, so it shows nothing")


def _of_the_unknown(unknown: Sequence[Contest], asking: Asking) -> Iterator[tuple[str, str]]:
    if asking.halted and asking.waiting:
        words = _("it stopped, as {why}; the same command asks for only what is missing")
        yield "judging-halted", words.format(why=asking.halted)
    by_reason: defaultdict[str, list[Contest]] = defaultdict(list)
    # Those that failed come before those that were then not asked.
    not_asked = set(asking.waiting)
    for contest in sorted(unknown, key=lambda each: each in not_asked):
        by_reason[asking.why_unknown(contest)].append(contest)
    if by_reason:
        causes = [f"{_names(own)}: {reason}" for reason, own in by_reason.items()]
        words = _(
            "pairs with no answer are left out of the figures, and the p-value counts them against"
            " the side that is ahead. {causes}"
        )
        yield "pairs-unknown", words.format(causes=_some(causes, "; "))


def _of_the_stale(sides: HeadToHead) -> Iterator[tuple[str, str]]:
    if any(slot.reason == "stale" for run in sides.runs for slot in run.empty_slots):
        words = _(
            "Stale replies are not judged. If only a check or the judge changed, `niceeval exp"
            " --regrade` brings them back without calling an agent, and their answers are reused."
        )
        yield "regrade-first", words


def _of_the_judge(counts: dict[str, int]) -> Iterator[tuple[str, str]]:
    if _is_at_least(_OFTEN, counts["disagreed"], counts["judged"]):
        words = _(
            "the judge's grade changed with the order in {disagreed:,} of {judged:,} pairs (the"
            " first reply won both times in {firstBothTimes:,}, the second in {secondBothTimes:,}),"
            " and such ties can hide a difference; try a sharper question or another judge"
        )
        yield "order-bias", words.format(**counts)
    if _is_at_least(_MOSTLY, counts["longerWon"], counts["longerWon"] + counts["shorterWon"]):
        words = _("the longer reply mostly won, and judges tend to favour length; read a few pairs")
        yield "longer-won", words


def _of_the_texts(contests: Sequence[Contest]) -> Iterator[tuple[str, str]]:
    concerns = {
        "prompts-differ": (
            _("the sides were asked different things, which the judge saw too: {names}"),
            [each for each in contests if each.has_two_prompts],
        ),
        "repeated-pairs": (
            _("other evals have the very same texts, so one answer counts for several: {names}"),
            _repeated(contests),
        ),
        "empty-replies": (
            _("a side replied with nothing: {names}"),
            [each for each in contests if not all(said.strip() for said in each.said)],
        ),
        "redacted-text": (
            _("the record has [redacted] in place of a secret, and so did the judge: {names}"),
            [each for each in contests if any("[redacted]" in text for text in each.texts)],
        ),
        "addresses-judge": (
            _("a reply imitates a grade or a quotation, and may have swayed the judge: {names}"),
            [each for each in contests if any(map(_SPEAKS_TO_THE_JUDGE.search, each.said))],
        ),
    }
    for code, (words, found) in concerns.items():
        if found:
            yield code, words.format(names=_names(found))


def _repeated(contests: Sequence[Contest]) -> list[Contest]:
    """Those that share their answers with another eval's, and so are no independent evidence."""
    alike: defaultdict[object, list[Contest]] = defaultdict(list)
    for each in contests:
        if not each.obstacle and not each.is_identical:
            alike[each.request, frozenset(each.texts)].append(each)
    shared = (own for own in alike.values() if len({each.attempts[0].eval_id for each in own}) > 1)
    return [each for own in shared for each in own]


def _is_at_least(share: float, count: int, whole: int) -> bool:
    return whole >= _FEWEST and count >= share * whole


def _unknown_document(contest: Contest, asking: Asking) -> dict[str, Any]:
    base, candidate = contest.attempts
    return {
        "evalId": base.eval_id,
        "base": base.locator,
        "candidate": candidate.locator,
        "reason": asking.why_unknown(contest),
    }


def _names(contests: Sequence[Contest]) -> str:
    return _some(list(dict.fromkeys(each.attempts[0].eval_id for each in contests)), ", ")


def _some(words: Sequence[str], separator: str) -> str:
    shown, more = separator.join(words[:_MOST_NAMED]), len(words) - _MOST_NAMED
    return _("{names} and {count:,} more").format(names=shown, count=more) if more > 0 else shown
