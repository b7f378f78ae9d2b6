"""The reasons to read a comparison with care."""

from collections.abc import Iterator, Sequence

from niceeval_core.i18n import _, ngettext
from niceeval_core.output.reports.amounts import metric_name, units
from niceeval_core.results.runs import is_named
from niceeval_core.results.statistics.comparison import Comparison
from niceeval_core.results.statistics.pairs import Arm
from niceeval_core.results.statistics.totals import exited_early
from niceeval_core.results.warnings import SelectionWarning, run_warnings

_MOST_NAMES = 5


def side_name(result: Comparison, arm: Arm) -> str:
    """Its experiment's id; with its run's, where both sides are of one experiment."""
    run = arm.run
    is_one_experiment = result.bases[0].run.experiment_id == result.candidates[0].run.experiment_id
    is_a_run = is_one_experiment and is_named(run)
    return f"{run.experiment_id} {run.id}" if is_a_run else run.experiment_id


def told_of_each_side(result: Comparison, warning: SelectionWarning) -> list[str]:
    """A warning's message, in which two runs of one experiment are named apart."""
    id, sides = warning.experiment_id or "", (result.bases[0], result.candidates[0])
    if not warning.message.startswith(id) or any(arm.run.experiment_id != id for arm in sides):
        return [warning.message]
    names = [side_name(result, arm) for arm in sides if warning in run_warnings(arm.run)]
    return [name + warning.message.removeprefix(id) for name in names or [id]]


def comparison_warnings(result: Comparison) -> Iterator[SelectionWarning]:
    """The caveats that are warnings in the JSON too, since no other key of it tells them."""
    for code, message in result.remarks.warnings.items():
        yield SelectionWarning(code=code, message=message)
    if result.corrections:
        message = _("wins, losses and each eval's values are as graded, with no correction")
        yield SelectionWarning(code="corrected", message=message)
    if count := len(result.changed):
        parts = sorted({part for cell in result.cells for part in cell.test_changes})
        message = ngettext(
            "{count:,} eval is left out, as its case or grading differs ({parts}): {names}",
            "{count:,} evals are left out, as their case or grading differs ({parts}): {names}",
            count,
        ).format(count=count, parts=_some(parts), names=_some(result.changed))
        yield SelectionWarning(code="changed-evals", message=message)
    for arm in (arm for arm in (*result.bases, *result.candidates) if arm.replaced):
        message = ngettext(
            "{experiment}: {count:,} slot was run again, so its first graded attempt counts",
            "{experiment}: {count:,} slots were run again, so their first graded attempts count",
            len(arm.replaced),
        ).format(experiment=side_name(result, arm), count=len(arm.replaced))
        yield SelectionWarning(code="first-attempts", message=message)
    if result.is_chained:
        message = _("the evals of a chain count together, so {evals:,} evals are {units}").format(
            evals=len(result.paired), units=units(len(result.units))
        )
        yield SelectionWarning(code="chained-evals", message=message)
    if result.first_sample:
        message = _(
            "a side was run again, so `better` and the gate must also hold on its first attempts;"
            " to compare two runs by themselves, name both by their run ids"
        )
        yield SelectionWarning(code="run-again", message=message)
    if result.unreached and result.sequential and result.sequential.state != "open":
        message = _(
            "it stopped early, which flatters the size of an effect: trust the verdict more than"
            " the difference"
        )
        yield SelectionWarning(code="flattered-effect", message=message)


def caveats(result: Comparison) -> Iterator[str]:
    yield from (each.message for each in comparison_warnings(result))
    if valueless := sorted(set(result.unmatched).difference(result.changed)):
        yield ngettext(
            "{count:,} eval is left out, as a side has no value for it: {names}",
            "{count:,} evals are left out, as a side has no value for them: {names}",
            len(valueless),
        ).format(count=len(valueless), names=_some(valueless))
    if result.differences.even != result.paired:
        yield _("the sides have unequal numbers of attempts, so equal numbers were tested too")
    if (old := _locators(result.bases)) and old == _locators(result.candidates):
        yield _("both sides are the very same attempts, so nothing could differ")
    for arm in (*result.bases, *result.candidates):
        if count := arm.missing:
            yield ngettext(
                "{experiment}: {count:,} result is missing; `niceeval exp` runs what is missing",
                "{experiment}: {count:,} results are missing; `niceeval exp` runs what is missing",
                count,
            ).format(experiment=side_name(result, arm), count=count)
        if count := len(arm.unknown()):
            words = ngettext(
                "{experiment}: {count:,} attempt is left out: {metric} unknown or partial",
                "{experiment}: {count:,} attempts are left out: {metric} unknown or partial",
                count,
            )
            name = metric_name(result.metric)
            yield words.format(experiment=side_name(result, arm), count=count, metric=name)
        if exited_early(arm.run):
            words = _("{experiment} stops at an eval's first pass, so only first attempts count")
            yield words.format(experiment=side_name(result, arm))


def _locators(arms: Sequence[Arm]) -> set[str]:
    return {each.locator for arm in arms for own in arm.attempts.values() for each in own}


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:_MOST_NAMES]) + (", …" if len(names) > _MOST_NAMES else "")
