"""A finished comparison, made anew with a plugin's corrections or with its values."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

import attrs

from niceeval_core.i18n import _
from niceeval_core.model.checks import GRADED
from niceeval_core.model.errors import ConfigError
from niceeval_core.results.runs import Attempt
from niceeval_core.results.statistics.comparing import common_sign, tested
from niceeval_core.results.statistics.comparison import Comparison
from niceeval_core.results.statistics.corrections import Correction, Corrector, EvalPair
from niceeval_core.results.statistics.metrics import Metric
from niceeval_core.results.statistics.pairs import Pairs, Reading, Views, differences_of, views_of
from niceeval_core.results.statistics.sign_flips import LEVEL

WinShares: TypeAlias = Mapping[tuple[Attempt, Attempt], tuple[float, str]]
"""For each pair of attempts, the candidate's share of the win, and the reason."""
_LEAST_COUNTED_FIRST = ("skipped", "errored", "failed", "passed")


def corrected_by(plugin: str, correct: Corrector, result: Comparison) -> Comparison:
    """Each view is corrected. A first sample is not, and can only take a verdict away."""
    if result.was_cut_short:
        cause = _("results that --until-decided cut short cannot be corrected")
        raise ConfigError(where=plugin, cause=cause, fix=_("run the rest with `niceeval exp`"))
    (cell,) = result.cells
    samples: list[list[EvalPair]] = [[] for _view in Views._fields]
    for id in cell.differences:
        views = views_of(cell.base.readings[id], cell.candidate.readings[id])
        for sample, sides in zip(samples, views, strict=True):
            old, new = (tuple((r.attempt, r.value or 0.0) for r in s if r.attempt) for s in sides)
            if old and new:
                unit = result.chains.get(id, id)
                sample.append(EvalPair(eval_id=id, unit=unit, base=old, candidate=new))
    found = {
        sample: correct(sample, result.metric.name) if sample else Correction()
        for sample in dict.fromkeys(map(tuple, samples))
    }
    corrections = Views(*(found[tuple(sample)] for sample in samples))
    return attrs.evolve(
        result,
        p_values=Views(*(each.p_value for each in corrections)),
        sign=common_sign(each.difference or 0 for each in corrections),
        is_exact=False,
        sequential=None,
        plugin=plugin,
        corrections=corrections,
        remarks=corrections.plain,
        objections={"not-corrected": reason} if (reason := corrections.plain.obstacle) else {},
    )


def contested_pairs(result: Comparison) -> list[tuple[Attempt, Attempt]]:
    """The matches in which both attempts were graded. The others need no deciding."""
    matches = _matches(result.cells[0])
    return [pair for old, new, pair in matches if old.verdict in GRADED and new.verdict in GRADED]


def head_to_head(result: Comparison, metric: Metric, shares: WinShares) -> Comparison:
    """The same evals, tested on the candidate's share of each match.

    Which shares are unknown can depend on the replies, so a verdict must also hold with each of
    them given to the side that is behind.
    """
    (cell,) = result.cells
    known = _contested(cell, metric, shares, None)
    if known.sign and known.candidates[0].unknown():
        worst = _contested(cell, metric, shares, float(known.sign < 0))
        p_values = Views(*(p if worst.sign == known.sign else 1.0 for p in worst.p_values))
        is_lost = known.deciding_p_value < LEVEL <= max(p_values)
        obstacle = _("the answer depends on pairs whose winner is unknown") if is_lost else None
        known = attrs.evolve(known, p_values=p_values, remarks=Correction(obstacle=obstacle))
    first_sample = result.first_sample and head_to_head(result.first_sample, metric, shares)
    return attrs.evolve(known, first_sample=first_sample, plugin=metric.name)


def _contested(cell: Pairs, metric: Metric, shares: WinShares, default: float | None) -> Comparison:
    """An attempt that errored or was skipped loses to one that was graded, as it has not passed."""
    sides: Sequence[defaultdict[str, list[Reading]]] = defaultdict(list), defaultdict(list)
    for old, new, match in _matches(cell):
        # A view that leaves out an errored or skipped attempt must leave out its opponent too.
        verdict = min(old.verdict, new.verdict, key=_LEAST_COUNTED_FIRST.index)
        share, reason = shares.get(match, (default if verdict in GRADED else None, None))
        if verdict not in GRADED and not old.verdict == new.verdict == "skipped":
            share = 0.5 + ((new.verdict in GRADED) - (old.verdict in GRADED)) / 2
        is_whole = old.is_in_a_whole_round and new.is_in_a_whole_round
        values = (None, None) if share is None else (1 - share, share)
        for side, attempt, value in zip(sides, match, values, strict=True):
            side[attempt.eval_id].append(Reading(verdict, value, is_whole, attempt, reason))
    valued = attrs.evolve(
        cell,
        base=attrs.evolve(cell.base, readings=dict(sides[0])),
        candidate=attrs.evolve(cell.candidate, readings=dict(sides[1])),
        differences={id: differences_of(sides[0][id], sides[1][id]) for id in cell.differences},
        as_graded=cell,
    )
    return tested([valued], metric)


def _matches(cell: Pairs) -> Iterator[tuple[Reading, Reading, tuple[Attempt, Attempt]]]:
    """Each eval's attempts, matched in order. None is in two matches, so none counts twice."""
    for id in cell.differences:
        for old, new in zip(cell.base.readings[id], cell.candidate.readings[id], strict=False):
            if old.attempt and new.attempt:
                yield old, new, (old.attempt, new.attempt)
