"""What a matcher answers, and the three-valued logic that combines answers."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from niceeval_core.i18n import _
from niceeval_core.text.values import literal


class Match(NamedTuple):
    """A matcher's answer about one value.

    `score` is True, False, a measurement, or None where the evidence does not say.
    A `misfit` is a value of the wrong kind. It meets neither a matcher nor its negation.
    """

    score: float | None
    detail: str | None = None
    misfit: bool = False


MET = Match(True)
NOT_MET = Match(False)


def all_of(matches: Iterable[Match]) -> Match:
    """The lowest score. One sure miss decides, whatever else is unknown."""
    lowest = MET
    for match in matches:
        if match.score == 0:
            return match
        if lowest.score is not None and (match.score is None or match.score < lowest.score):
            lowest = match
    return lowest


def any_of(matches: Iterable[Match]) -> Match:
    """The highest score. One sure hit decides, whatever else is unknown."""
    highest = None
    for match in matches:
        if match.score == 1:
            return match
        if highest is None or (
            highest.score is not None and (match.score is None or match.score > highest.score)
        ):
            highest = match
    return highest or NOT_MET


def negation(match: Match) -> Match:
    return match if match.score is None or match.misfit else Match(1 - match.score)


def misfit(value: object, wanted: str) -> Match:
    detail = _("expected {expected}, got {actual}")
    return Match(False, detail.format(expected=wanted, actual=type(value).__name__), misfit=True)


def measured(score: Any) -> Match:
    # Comparing first lets through the numbers of numpy, Decimal and Fraction, and stops NaN.
    try:
        if 0 <= score <= 1:
            return Match(float(score))
    except (TypeError, ValueError, ArithmeticError):
        pass
    return Match(None, _("{score} is not a number from 0 to 1").format(score=literal(score)))
