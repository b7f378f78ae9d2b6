"""Keeping an experiment within its own budget and the invocation's."""

import math
from collections.abc import Callable, Sequence

import attrs

from niceeval_core.i18n import _
from niceeval_core.model.attempts import AttemptResult, shares_of
from niceeval_core.model.checks import GRADED
from niceeval_core.model.failures import Diagnostic
from niceeval_core.model.usage import NOTHING, Cost, Shares
from niceeval_core.planning.forecast import Estimates, reports_cost
from niceeval_core.planning.plan import Job
from niceeval_core.running.dispatch.slots import Slot
from niceeval_core.text.wording import money

# Ten attempts of $0.10 spend $1, although the floats add up to a little less.
_ROUNDING_USD = 1e-9


@attrs.define(eq=False)
class SpendingLimit:
    """One budget and what was spent of it. `promised` is the expected cost of each running slot."""

    limit_usd: float
    set_by: str
    spent_usd: float = 0.0
    promised: dict[Slot, float] = attrs.field(factory=dict)

    @property
    def left_usd(self) -> float:
        return self.limit_usd - self.spent_usd - _ROUNDING_USD


class Budget:
    """The scheduler's gate that keeps one experiment within its spending limits.

    A slot waits while those in flight may spend the rest, so one attempt at most goes over.
    With no history, one attempt runs alone to find out what an attempt costs.
    """

    def __init__(
        self,
        limits: Sequence[SpendingLimit],
        estimates: Estimates,
        warn: Callable[[Diagnostic], None],
    ) -> None:
        self._limits = limits
        self._estimates = estimates
        self._warn = warn
        self._in_flight = 0
        self._seen = 0
        self._seen_usd = 0.0
        self._forecast_usd = 0.0
        self._cannot_count: str | None = None
        self._has_warned = False

    def allows(self, slot: Slot) -> bool:
        if self._in_flight and self._expected(slot.job) is None:
            return False
        return all(math.fsum(it.promised.values()) < it.left_usd for it in self._limits)

    def enter(self, slot: Slot) -> None:
        self._in_flight += 1
        for limit in self._limits:
            limit.promised[slot] = self._expected(slot.job) or 0.0

    def leave(self, slot: Slot) -> None:
        self._in_flight -= 1
        for limit in self._limits:
            limit.promised.pop(slot, None)

    def spend(self, slot: Slot, result: AttemptResult) -> None:
        usd, is_graded = result.cost.usd, result.verdict in GRADED
        # A grader's cost must not hide that the agent's is unknown.
        own = NOTHING if result.regraded else result.agent_cost or result.cost
        experiment = self._estimates.plan.experiment
        has_worked = is_graded or (result.error and result.error.code == "timeout")
        was_promised = has_worked and result.agent_seconds and reports_cost(experiment.agent)
        is_unknown = own.usd is None and bool(result.usage.total_tokens or was_promised)
        # A turn that was cut short had no time to report its cost, so it counts as a usual one.
        usual_usd = self._expected(slot.job) if is_unknown else None
        for limit in self._limits:
            limit.spent_usd += (usd or 0.0) + (usual_usd or 0.0)
            limit.promised.pop(slot, None)
        # An error often comes early, and would make attempts look cheap.
        if not is_unknown and (is_graded or (usd and not self._seen)):
            self._seen += 1
            self._seen_usd += usd or 0.0
            self._forecast_usd += past.mean if (past := self._estimates.cost(slot.job)) else 0.0
        is_short = is_unknown or (is_graded and (usd is None or result.cost.partial))
        if own.unpriced or (is_unknown and not usual_usd and not own.lacks_only_usage):
            model = own.unpriced or result.usage.model or experiment.definition.model
            self._cannot_count = _(
                "the budget cannot be kept, as the model {model!r} has no price and the agent "
                "reported no cost; set the experiment's `model`, or add it under [pricing]"
            ).format(model=model or "?")
            is_short = False
        self._look_for_gaps(shares_of(result), is_short)

    def spend_aside(self, cost: Cost, shares: Shares) -> None:
        """Count spending that says nothing of what the next attempt will cost."""
        for limit in self._limits:
            limit.spent_usd += cost.usd or 0.0
        self._look_for_gaps(shares)

    def _look_for_gaps(self, shares: Shares, is_short: bool = False) -> None:
        user = shares.get("user")
        if user and (user.cost.unpriced or (user.cost.usd is None and user.usage.total_tokens)):
            self._cannot_count = self._cannot_count or _(
                "the budget cannot be kept, as the model {model!r} has no price and the simulated "
                "user reported no cost; add it under [pricing]"
            ).format(model=user.cost.unpriced or user.usage.model or "?")
        is_short = is_short or any(it.cost.usd is None or it.cost.partial for it in shares.values())
        # Also beside a halt, which is told only if it leaves something unstarted.
        if is_short and not self._has_warned:
            self._has_warned = True
            message = _("some spending has no reported usage or no price, and the budget misses it")
            self._warn(Diagnostic(code="budget-partial", message=message))

    def why_spent(self) -> Diagnostic | None:
        if (message := self._cannot_count) is not None:
            return Diagnostic(code="budget-without-price", message=message, level="error")
        for limit in self._limits:
            if limit.left_usd <= 0:
                message = _(
                    "the budget of {limit}, set by {where}, is spent ({spent}); "
                    "run again to go on from here"
                ).format(
                    limit=money(Cost(usd=limit.limit_usd)),
                    where=limit.set_by,
                    spent=money(Cost(usd=limit.spent_usd)),
                )
                return Diagnostic(code="budget-exhausted", message=message, level="error")
        return None

    def _expected(self, job: Job) -> float | None:
        if (past := self._estimates.cost(job)) and self._forecast_usd:
            # If today's attempts cost more than the stored ones did, so will the rest.
            return past.mean * max(1.0, self._seen_usd / self._forecast_usd)
        if self._seen:
            return self._seen_usd / self._seen
        return past.mean if past else None
