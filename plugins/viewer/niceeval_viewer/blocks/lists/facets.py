"""The facets of a list of attempts: verdict, experiment, tag, failed check and cause."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import attrs

from niceeval_core import Check
from niceeval_core.extend import one_line, printable, translated, translator
from niceeval_core.reports import Attempt, Run, error_groups
from niceeval_viewer.blocks.lists.listing import Facet
from niceeval_viewer.blocks.lists.slots import Slot, state_word

_ = translator(__name__).gettext

# A result with this many unmet checks may have more, which only its evidence holds.
_UNMET_IN_A_RESULT = 3
_MOST_LABELS_OF_A_LINE = 10
_LONGEST_VALUE = 200
_CALL = re.compile(r"[\w~.]+\(")

_Values = Iterator[tuple[str, ...]]


class Row(NamedTuple):
    """A slot in a list of attempts. `experiment` is its run's name, or empty if that is unknown."""

    experiment: str
    slot: Slot
    state: str


def verdicts(rows: Sequence[Row]) -> Facet:
    def values() -> _Values:
        return ((row.state,) for row in rows)

    return Facet(name="verdict", title=_("verdict"), values=values, word=state_word)


def experiments(rows: Sequence[Row], short_names: Mapping[str, str]) -> Facet:
    def values() -> _Values:
        return ((row.experiment,) if row.experiment else () for row in rows)

    def word(name: str) -> str:
        return printable(short_names.get(name, name))

    return Facet(name="experiment", title=_("experiment"), values=values, word=word)


def tags(rows: Sequence[Row], runs: Sequence[Run]) -> Facet:
    """The tags of the evals. As for `--tag`, an eval has a tag if any of the runs says so."""

    def values() -> _Values:
        by_eval: defaultdict[str, set[str]] = defaultdict(set)
        for traits in (each for run in runs if run.info for each in run.info.traits):
            for eval_id in traits.eval_ids if traits.tags else ():
                by_eval[eval_id].update(traits.tags)
        in_order = {eval_id: tuple(sorted(own)) for eval_id, own in by_eval.items()}
        return (in_order.get(row.slot.eval_id, ()) for row in rows)

    return Facet(name="tag", title=_("tag"), values=values)


def failed_checks(rows: Sequence[Row]) -> Facet:
    def values() -> _Values:
        failed = {attempt: _failed_in(attempt) for attempt in _unpassed(rows)}
        names = _names([check for checks in failed.values() for check in checks])
        by_slot: dict[Slot, tuple[str, ...]] = {
            slot: tuple(dict.fromkeys(names[check.source, check.label] for check in checks))
            for slot, checks in failed.items()
        }
        return (by_slot.get(row.slot, ()) for row in rows)

    return Facet(name="check", title=_("failed check"), values=values, word=_in_words)


def _failed_in(attempt: Attempt) -> Sequence[Check]:
    checks: Sequence[Check] = attempt.result.unmet
    if len(checks) >= _UNMET_IN_A_RESULT:
        # Of a copy, since an attempt keeps the evidence that it has read.
        checks = attrs.evolve(attempt).checks() or checks
    return [check for check in checks if check.decides and check.outcome == "failed"]


def _names(checks: Sequence[Check]) -> dict[tuple[object, str], str]:
    """What the facet calls each check, by its source and label.

    A line whose label follows the case, as `equals('4')` does, is one check.
    """
    labels: defaultdict[object, set[str]] = defaultdict(set)
    for check in checks:
        labels[check.source].add(check.label)
    names = {}
    for source, own in labels.items():
        for label in own:
            call = len(own) > _MOST_LABELS_OF_A_LINE and _CALL.match(label)
            names[source, label] = f"{call[0]}…)" if call else label[:_LONGEST_VALUE]
    return names


def causes(rows: Sequence[Row]) -> Facet:
    """The causes of errors, grouped and named as on the page of errors."""

    def values() -> _Values:
        by_attempt: dict[Slot, tuple[str]] = {}
        for group in error_groups(_unpassed(rows)):
            cause = f"{group.code}: {group.message[:_LONGEST_VALUE]}"
            by_attempt |= dict.fromkeys(group.attempts, (cause,))
        return (by_attempt.get(row.slot, ()) for row in rows)

    def word(cause: str) -> str:
        code, _colon, message = cause.partition(": ")
        return f"{printable(code)}: {_in_words(message)}"

    return Facet(name="cause", title=_("cause"), values=values, word=word)


def _unpassed(rows: Sequence[Row]) -> list[Attempt]:
    return [row.slot for row in rows if row.state != "passed" and isinstance(row.slot, Attempt)]


def _in_words(stored: str) -> str:
    return one_line(translated(stored), _LONGEST_VALUE)
