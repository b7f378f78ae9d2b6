"""The ruling of `compare --gate`, in words."""

from collections.abc import Iterator, Mapping

from niceeval_core.i18n import _
from niceeval_core.model.runs import FEWEST_EVALS
from niceeval_core.output.reports.amounts import size, tested_name
from niceeval_core.output.reports.blocks import Text, Tone
from niceeval_core.results.statistics.comparison import Comparison
from niceeval_core.results.statistics.gate import Gate
from niceeval_core.text.wording import told_apart


def gate_block(gate: Gate, result: Comparison, objections: Mapping[str, str], name: str) -> Text:
    """`name` is the candidate's, where there are several."""
    tone: Tone = "bad" if objections else "good"
    before, after = result.means
    looks_worse = (result.difference or 0) * result.metric.sign < 0
    if objections:
        ruling = _("Gate failed: {reasons}.").format(reasons="; ".join(objections.values()))
    elif looks_worse and gate.margin is None and before is not None and after is not None:
        tone, (old, new) = "warning", told_apart(before, after, result.metric.unit)
        ruling = _(
            "Gate passed, but only for want of evidence: {metric} went from {before} to {after}."
            " `--require no-worse` asks for evidence instead."
        ).format(metric=tested_name(result), before=old, after=new)
    else:
        ruling = _("Gate passed.")
    limits = detectable_words(result) if gate.margin is None else _against_margin(gate, result)
    return Text(" ".join([*([f"{name}:"] if name else []), ruling, *limits]), tone=tone)


def _against_margin(gate: Gate, result: Comparison) -> Iterator[str]:
    if gate.margin is None or (loss := gate.largest_loss(result)) is None:
        return
    if loss:
        words = _(
            "The candidate may be up to {loss} worse (95%, one-sided); the margin is {margin}."
        )
    else:
        words = _("The candidate is no worse at all (95%, one-sided); the margin is {margin}.")
    yield words.format(loss=size(result.metric, loss), margin=size(result.metric, gate.margin))


def detectable_words(result: Comparison) -> Iterator[str]:
    if result.corrections:
        return
    is_decided = result.verdict != "inconclusive"
    if result.detectable is not None:
        if result.metric.sign < 0:
            words = _("The smallest rise that these evals would reliably detect is about {amount}.")
        else:
            words = _("The smallest drop that these evals would reliably detect is about {amount}.")
        yield words.format(amount=size(result.metric, result.detectable))
        if result.verdict == "worse" and abs(result.difference or 0) < result.detectable:
            yield _("A smaller one, like this, is detected only some of the time.")
    elif len(result.units) < FEWEST_EVALS and not is_decided:
        if result.is_chained:
            words = _(
                "With fewer than {count} independent units, no change could have been detected."
            )
        else:
            words = _("With fewer than {count} evals, no change could have been detected.")
        yield words.format(count=FEWEST_EVALS)
    elif not is_decided:
        yield _("With so few evals, only a change in nearly all of them could have been detected.")
