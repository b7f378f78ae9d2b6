"""The gate that CI puts on a comparison: what it asks, and why it fails."""

import math
from collections.abc import Iterator, Sequence

import attrs

from niceeval_core.i18n import _, ngettext
from niceeval_core.model.errors import ConfigError
from niceeval_core.results.chains import by_unit
from niceeval_core.results.statistics.comparison import Comparison
from niceeval_core.results.statistics.distributions import beta_quantile
from niceeval_core.results.statistics.pairs import Arm
from niceeval_core.results.statistics.sign_flips import LEVEL
from niceeval_core.results.statistics.totals import mean, means_by_eval, weighted
from niceeval_core.results.warnings import SelectionWarning
from niceeval_core.text.wording import against_bar


@attrs.frozen(kw_only=True)
class Gate:
    """What `compare --gate` asks. A `margin`, in the metric's unit, means `--require no-worse`.

    `candidates` is how many it is put on, which share its risk.
    """

    requires_better: bool = False
    margin: float | None = None
    min_pass_rate: float | None = None
    max_errored: int = 0
    allows_changed: bool = False
    candidates: int = 1

    def objections(
        self, result: Comparison, warnings: Sequence[SelectionWarning] = ()
    ) -> dict[str, str]:
        """Each reason to fail, as a message under its code."""
        found = dict(self._to_the_verdict(result))
        if result.first_sample and not found:
            words = _("{reason} on the first attempts, which were run again")
            if result.corrections:
                words = _("{reason} on the uncorrected first attempts, which were run again")
            earlier = self._to_the_verdict(result.first_sample)
            found = {code: words.format(reason=reason) for code, reason in earlier}
        found |= self._to_the_results(result)
        found |= result.objections
        codes = {warning.code for warning in warnings}
        if "grid-incomplete" in codes:
            found.setdefault("missing-results", _("the grid is incomplete"))
        if "project-unreadable" in codes:
            found["project-unreadable"] = _("the project did not load, so the results may be stale")
        return found

    def largest_loss(self, result: Comparison) -> float | None:
        """How much worse the candidate may be, at 95% on one side and in every view."""
        if not all(result.differences) or result.remarks.obstacle:
            return None
        if result.verdict == "better":
            return 0.0
        # Stopping where the sides looked alike favours the candidate, so it gets half the risk.
        level = LEVEL / self.candidates / (2 if result.was_cut_short else 1)
        if result.corrections:
            intervals = [each.interval(1 - 2 * level) for each in result.corrections]
            losses = [-end * result.metric.sign for ends in intervals for end in ends or ()]
            return max(0.0, *losses) if all(intervals) else None
        # A rate can lose all. For other metrics, a loss as large as any value seen is allowed for.
        sizes = (abs(each) for pair in result.values.values() for each in pair)
        worst = -1.0 if result.metric.is_a_rate else -max(sizes)
        samples = set()
        for view in result.differences:
            units = by_unit(view, result.chains)
            gains = tuple(each * result.metric.sign for each in weighted(units))
            # The worst that a unit can do is for the longest chain to lose all.
            samples.add((gains, worst * (max(map(len, units)) * len(units) / len(view))))
        loss = max(0.0, *(-lower_bound(gains, least, level) for gains, least in samples))
        return min(loss, 1.0) if result.metric.is_a_rate else loss

    def _to_the_verdict(self, result: Comparison) -> Iterator[tuple[str, str]]:
        if self.margin is not None:
            if (loss := self.largest_loss(result)) is None or loss >= self.margin:
                yield "not-within-margin", _("the candidate is not shown to be within the margin")
        elif result.verdict == "worse":
            yield "worse", _("the candidate is worse")
        elif self.requires_better and result.verdict != "better":
            yield "not-better", _("the candidate is not shown to be better")
        if self.min_pass_rate is None:
            return
        for arm in result.candidates:
            rate = _corrected_pass_rate(result, arm) if result.corrections else _pass_rate(arm)
            if rate is not None and rate < self.min_pass_rate - 1e-12:
                words = _("the pass rate of {experiment} is {rate}")
                shown = against_bar(rate, self.min_pass_rate, "percent")
                yield (
                    "below-min-pass-rate",
                    words.format(experiment=arm.run.experiment_id, rate=shown),
                )

    def _to_the_results(self, result: Comparison) -> Iterator[tuple[str, str]]:
        # Otherwise a candidate could pass by leaving out the evals that it fails.
        count = sum(
            cell.base.missing + cell.candidate.missing + cell.evaded() for cell in result.cells
        )
        if count:
            message = ngettext(
                "{count:,} result is missing or skipped",
                "{count:,} results are missing or skipped",
                count,
            )
            yield "missing-results", message.format(count=count)
        elif result.sequential and result.sequential.state == "open":
            yield "missing-results", _("--until-decided has not reached its decision")
        elif not result.paired and (self.allows_changed or not result.changed):
            yield "missing-results", _("no eval has a result on both sides")
        if (count := len(result.changed)) and not self.allows_changed:
            message = ngettext(
                "{count:,} eval changed between the sides, and --allow-changed is not set",
                "{count:,} evals changed between the sides, and --allow-changed is not set",
                count,
            )
            yield "changed-evals", message.format(count=count)
        if (count := sum(arm.errored for arm in result.candidates)) > self.max_errored:
            message = ngettext(
                "{count:,} attempt of the candidate errored, and --max-errored is {most}",
                "{count:,} attempts of the candidate errored, and --max-errored is {most}",
                count,
            )
            yield "too-many-errored", message.format(count=count, most=self.max_errored)


def lower_bound(values: Sequence[float], worst: float, level: float) -> float:
    """A bound that the true mean of such values lies below with a chance of at most `level`.

    This is Gaffke's bound: one more value, the `worst` possible, joins the sample, and the mean is
    taken under all weightings alike. That mean is near a beta distribution, and for two distinct
    values it is one, which gives Clopper-Pearson's bound. Student's would let ten ties prove that
    nothing is lost, though a loss on one eval in ten gives ten ties 35% of the time.
    """
    low, high = min(worst, *values), max(values)
    if low == high:
        return low
    scaled = [0.0, *((value - low) / (high - low) for value in values)]
    centre = math.fsum(scaled) / len(scaled)
    variance = math.dist(scaled, [centre] * len(scaled)) ** 2 / len(scaled) / (len(scaled) + 1)
    size = centre * (1 - centre) / variance - 1
    return low + (high - low) * beta_quantile(level, centre * size, (1 - centre) * size)


def _corrected_pass_rate(result: Comparison, arm: Arm) -> float | None:
    is_whole = all(id in result.paired or arm.value(id) is None for id in arm.readings)
    if result.metric.name != "pass" or not is_whole:
        raise ConfigError(
            where="--min-pass-rate",
            cause=_("the pass rate is corrected only under --metric pass, with every eval paired"),
            fix=_("leave this flag out, or compare pass rates on the same evals"),
        )
    return result.means[1]


def _pass_rate(arm: Arm) -> float | None:
    """Over all of its evals, paired or not."""
    ran = (each for own in arm.attempts.values() for each in own if each.verdict != "skipped")
    rates = means_by_eval([(each.eval_id, float(each.verdict == "passed")) for each in ran])
    return mean(list(rates.values()))
