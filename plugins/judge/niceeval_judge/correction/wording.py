"""What `compare --labels` says."""

import math
import shlex
from collections.abc import Sequence
from statistics import fmean

from niceeval_core.extend import format_amount, p_value, translator
from niceeval_judge.correction.enough import (
    FEWEST_UNITS,
    labels_lacking,
    lacking_on,
    narrowest,
)
from niceeval_judge.correction.estimate import Estimate, Outcome
from niceeval_judge.correction.sample import Sample, Scale
from niceeval_judge.labels.drawing import FEWEST_ATTEMPTS
from niceeval_judge.labels.judged import Judged

_ = translator(__name__).gettext
ngettext = translator(__name__).ngettext


def judge_alone(scale: Scale, difference: float, p: float) -> str:
    words = _("By the judge alone, the difference is {difference} ({p}).")
    return words.format(difference=_change(scale, difference / scale.span), p=p_value(p))


def effect(scale: Scale, found: Estimate) -> str:
    words = _(
        "Labels on {count:,} of {total:,} judged attempts move the base from {base} by {base_by},"
        " and the candidate from {candidate} by {candidate_by}."
    )
    return words.format(
        count=found.labelled,
        total=found.labelled + found.unlabelled,
        base=_amount(scale, found.base.graded),
        base_by=_change(scale, found.base.rate - found.base.graded),
        candidate=_amount(scale, found.candidate.graded),
        candidate_by=_change(scale, found.candidate.rate - found.candidate.graded),
    )


def nothing_judged() -> str:
    return _("No check of the judge's bears on this figure: labels change nothing.")


def to_decide(scale: Scale, found: Estimate, more: int | None) -> str:
    if more is None:
        words = _(
            "Labelling the rest would narrow the interval to about ±{size}; a smaller difference"
            " needs more evals."
        )
        size = _change(scale, math.ceil(narrowest(found) * 100) / 100)
        return words.format(size=size.replace("+", "", 1))
    if more == found.unlabelled:
        words = _(
            "Too few labels to tell: if it is real, labelling the other {count:,} may show it."
        )
    else:
        words = _(
            "Too few labels to tell: if it is real, labels on about {count:,} more attempts would"
            " show it."
        )
    return words.format(count=more)


def too_few(sample: Sample, found: Estimate) -> tuple[str, str]:
    """The cause and the fix, as in the functions below."""
    more = labels_lacking(found)
    if sample.blank:
        fix = _("Fill in the blank rows: at least {count:,} more of the attempts must have labels.")
    else:
        fix = _("Label at least {count:,} more of the attempts: `{command}` adds rows.")
    growth = (found.labelled + more) / found.labelled if found.labelled else 1
    fix = fix.format(count=more, command=_sample_command(sample, growth))
    sides = zip(sample.names, (found.base, found.candidate), strict=True)
    short = [(name, side) for name, side in sides if lacking_on(side)]
    if len(short) == 1 or found.labelled >= FEWEST_ATTEMPTS:
        name, side = short[0]
        words = _(
            "too few labels to correct the judge: {name} has them in {count:,} of its evals or"
            " chains, and each side needs them in {least}, or on every attempt"
        )
        return words.format(name=name, count=side.labelled_units, least=FEWEST_UNITS), fix
    words = _(
        "too few labels to correct the judge: {count:,} attempts have all their checks labelled,"
        " and it takes {least:,}"
    )
    return words.format(count=found.labelled, least=found.labelled + more), fix


def uneven_grades(sample: Sample, name: str, outcomes: Sequence[Outcome]) -> tuple[str, str]:
    labelled = [each.graded for each in outcomes if each.labelled is not None]
    cause = _(
        "the labelled attempts of {name} are not typical: the judge gave them {labelled}, and all"
        " of them {all}"
    ).format(
        name=name,
        labelled=_amount(sample.scale, fmean(labelled)),
        all=_amount(sample.scale, fmean(each.graded for each in outcomes)),
    )
    return cause, _by_chance(sample, _("If you skipped or deleted rows, label those too."))


def gap(sample: Sample, name: str, count: int, total: int) -> tuple[str, str]:
    cause = _(
        "the labels are not spread over the attempts of {name}: {count:,} in a row, of {total:,},"
        " have none"
    ).format(name=name, count=count, total=total)
    fix = _("If the sample is of some evals only, or older than some attempts, sample a new file.")
    return cause, _by_chance(sample, fix)


def _by_chance(sample: Sample, otherwise: str) -> str:
    words = _(
        "If not, you did nothing wrong: a few random samples in 1,000 are like this. Add rows"
        " with `{command}`, and label them."
    )
    return f"{otherwise} {words.format(command=_sample_command(sample, 2))}"


def _sample_command(sample: Sample, growth: float) -> str:
    rows = math.ceil(round(len(sample.matching.rows) * growth, 6))
    return f"niceeval judge sample {shlex.quote(str(sample.path))} --n {rows}"


def unsettled(forks: Sequence[Judged]) -> str:
    words = _(
        "attempts that the labels do not settle: {count:,}. The eval stops at, or may act on, a"
        " grade that your label contradicts ({place}), so what it would have checked next is"
        " unknown. The verdict and the interval allow for any result. To settle them, write a plain"
        " `await t.judge(...)` with no `stop`, and run `exp --regrade`"
    )
    return words.format(count=len(forks), place=forks[0].check.source or forks[0].attempt.eval_id)


def unknown_gradings(count: int) -> tuple[str, str]:
    cause = ngettext(
        "{count:,} attempt cannot be labelled, as the record lacks what its judge read",
        "{count:,} attempts cannot be labelled, as the record lacks what their judge read",
        count,
    )
    return cause.format(count=count), _("Run `niceeval exp --regrade --rerun all`.")


def blanks(scale: Scale, count: int, low: float, high: float) -> str:
    words = ngettext(
        "{count:,} sampled attempt lacks a label, and is taken to be like the others; with one,"
        " the corrected difference could be from {low} to {high}",
        "{count:,} sampled attempts lack labels, and are taken to be like the others; with them,"
        " the corrected difference could be from {low} to {high}",
        count,
    )
    return words.format(count=count, low=_change(scale, low), high=_change(scale, high))


def _amount(scale: Scale, share: float) -> str:
    return format_amount(scale.value(share), "percent" if scale.is_a_rate else "number")


def _change(scale: Scale, share: float) -> str:
    """With its sign."""
    number = round(share * 100, 1) if scale.is_a_rate else float(f"{share * scale.span:.3g}")
    signed = f"{number:+g}" if round(share, 9) and number else "0"
    return _("{number} points").format(number=signed) if scale.is_a_rate else signed
