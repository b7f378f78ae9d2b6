"""One comparison and a file of labels, made into a correction or into the reason for none."""

import math
from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import Any

import niceeval_core as ne
from niceeval_core.extend import Correction, EvalPair, sign_flip_test, translator
from niceeval_judge.correction import enough, randomness, wording
from niceeval_judge.correction.estimate import Estimate, Eval, Outcome, estimate
from niceeval_judge.correction.sample import LabelsFile, Sample, read_sample
from niceeval_judge.labels.agreement import LEVEL

_ = translator(__name__).gettext

# Labels are not taken for a random sample if one would look so less often than this.
_UNLIKELY = 0.001


def correct(file: LabelsFile, pairs: Sequence[EvalPair], metric: str) -> Correction:
    if metric not in ("pass", "score"):
        cause = _("labels can correct only the pass rate or the score, and not {metric!r}")
        raise ne.ConfigError(
            where="--labels",
            cause=cause.format(metric=metric),
            fix=_("leave out --labels to compare that, or leave out --metric"),
        )
    sample = read_sample(file, pairs, metric)
    scale, evals = sample.scale, sample.evals()
    found = estimate(evals)
    # Adding 0.0 turns a -0.0 into 0.0.
    as_graded = round(scale.span * (found.candidate.graded - found.base.graded), 12) + 0.0
    graded_p = _tested(evals, by_labels=False)
    own = wording.judge_alone(scale, as_graded, graded_p)
    details = _details(sample, found) | {"judge": {"difference": as_graded, "pValue": graded_p}}
    warnings = {note.code: note.message for note in sample.matching.notes()}
    if refusal := next(_refusals(sample, found), None):
        code, obstacle, advice = refusal
        lacking = enough.labels_lacking(found) if code == "too-few-labels" else None
        return Correction(
            obstacle=obstacle,
            notes=[advice, own],
            warnings=warnings,
            details=details | {"obstacle": code, "moreNeeded": lacking},
        )

    # The verdict must hold whichever way the attempts went that the labels leave unsettled.
    ways = [sample.evals(sample.forks, way) for way in (False, True)] if sample.forks else [evals]
    ends = [estimate(way) for way in ways]
    p_value = _p_value(ways, ends)
    notes = [own, wording.effect(scale, found) if found.labelled else wording.nothing_judged()]
    more = None
    if p_value >= LEVEL and found.unlabelled and not sample.forks:
        more = enough.labels_to_decide(found)
        notes.append(wording.to_decide(scale, found, more))

    def interval(confidence: float) -> tuple[float, float]:
        bounds = [bound for each in ends for bound in each.uncertainty.interval(confidence)]
        return scale.span * min(bounds), scale.span * max(bounds)

    # These count the whole file's rows, and one file serves several comparisons.
    warnings = {k: v for k, v in warnings.items() if k not in ("labels-other-work", "labels-blank")}
    return Correction(
        difference=scale.span * found.difference,
        means=(scale.value(found.base.rate), scale.value(found.candidate.rate)),
        p_value=p_value,
        interval=interval,
        notes=notes,
        warnings=warnings | dict(_gaps_in_the_labels(sample)),
        details=details | {"obstacle": None, "moreNeeded": more},
    )


def _details(sample: Sample, found: Estimate) -> dict[str, Any]:
    """The counts for the JSON, which are given with or without an estimate."""
    return {
        "file": str(sample.path),
        "labelled": found.labelled,
        "unlabelled": found.unlabelled,
        "blank": len(sample.blank),
        "unsettled": len(sample.forks),
        "unmatchedRows": len(sample.matching.unmatched),
        **{
            name: {
                "judged": it.judged,
                "labelled": it.labelled,
                "judgeMean": sample.scale.value(it.graded),
            }
            for name, it in (("base", found.base), ("candidate", found.candidate))
        },
    }


def _refusals(sample: Sample, found: Estimate) -> Iterator[tuple[str, str, str]]:
    """Each reason to give no estimate: its code, the cause and the fix."""
    if sample.unknown:
        yield "gradings-unknown", *wording.unknown_gradings(sample.unknown)
    if enough.labels_lacking(found):
        yield "too-few-labels", *wording.too_few(sample, found)
    for name, judged in zip(sample.names, sample.judged, strict=True):
        outcomes = list(judged.values())
        if randomness.chance_of_grades(outcomes) < _UNLIKELY:
            yield "not-random", *wording.uneven_grades(sample, name, outcomes)
        for order in (attrgetter("eval_id", "attempt"), attrgetter("started_at")):
            gap, chance = randomness.longest_gap([judged[a] for a in sorted(judged, key=order)])
            if chance < _UNLIKELY:
                yield "not-random", *wording.gap(sample, name, gap, len(judged))


def _gaps_in_the_labels(sample: Sample) -> Iterator[tuple[str, str]]:
    if sample.forks:
        yield "labels-unsettled", wording.unsettled(list(sample.forks.values()))
    if sample.blank:
        low, high = (estimate(sample.evals(sample.blank, way)).difference for way in (False, True))
        yield "blank-labels-matter", wording.blanks(sample.scale, len(sample.blank), low, high)


def _p_value(ways: Sequence[Sequence[Eval]], ends: Sequence[Estimate]) -> float:
    """The largest, of each way that the evals may have gone and its estimate."""
    if ends[0].difference * ends[-1].difference < 0:
        return 1.0
    if ends[0].unlabelled:
        return max(each.uncertainty.p_value for each in ends)
    # With nothing left to estimate, the exact test of a plain `compare` applies.
    return max(_tested(evals, by_labels=True) for evals in ways)


def _tested(evals: Sequence[Eval], *, by_labels: bool) -> float:
    """The p-value of a plain `compare`."""

    def mean(outcomes: Sequence[Outcome]) -> float:
        values = (
            o.labelled if by_labels and o.labelled is not None else o.graded for o in outcomes
        )
        return math.fsum(values) / len(outcomes)

    sums = dict.fromkeys((each.unit for each in evals), 0.0)
    for each in evals:
        sums[each.unit] += mean(each.candidate) - mean(each.base)
    return sign_flip_test([round(each, 12) for each in sums.values()]).p_value
