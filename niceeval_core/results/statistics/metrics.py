"""What a comparison measures: a built-in figure of each attempt, or one that the evals named."""

from collections.abc import Sequence

import attrs

from niceeval_core.i18n import _
from niceeval_core.model.errors import ConfigError
from niceeval_core.model.runs import BUILT_IN_METRICS
from niceeval_core.results.runs import Attempt, Run, agent_cost_of, agent_seconds_of
from niceeval_core.usercode.arguments import suggestion

_UNITS = {
    "pass": "percent",
    "cost": "usd",
    "agent-cost": "usd",
    "duration": "seconds",
    "agent-time": "seconds",
}


@attrs.frozen
class Metric:
    """A number that attempts have. Less time and less money are always better.

    One that `is_head_to_head` is each side's share of the wins, as a plugin decided them.
    """

    name: str = "pass"
    lower_is_better: bool = False
    is_head_to_head: bool = False

    @property
    def unit(self) -> str:
        return "percent" if self.is_head_to_head else _UNITS.get(self.name, "number")

    @property
    def is_a_rate(self) -> bool:
        return self.unit == "percent"

    @property
    def sign(self) -> int:
        """The sign of a change for the better."""
        return -1 if self.lower_is_better or self.unit in ("usd", "seconds") else 1

    def of(self, attempt: Attempt) -> float | None:
        """An attempt's value. None if it is unknown, or is a cost that is only partial."""
        match self.name:
            case "pass":
                return float(attempt.verdict == "passed")
            case "score":
                return attempt.score
            case "duration":
                return attempt.duration_seconds
            case "agent-time":
                return agent_seconds_of(attempt)
            case "cost" | "agent-cost":
                cost = attempt.full_cost if self.name == "cost" else agent_cost_of(attempt)
                return None if cost.partial else cost.usd
        return attempt.metrics.get(self.name)


PASS = Metric()


def require_metric(name: str, runs: Sequence[Run]) -> None:
    if name in BUILT_IN_METRICS:
        return
    recorded = {each for run in runs for attempt in run.attempts for each in attempt.metrics}
    if name not in recorded:
        known = [*BUILT_IN_METRICS, *sorted(recorded)]
        raise ConfigError(
            where="--metric",
            cause=_("no attempt has recorded the metric {name!r}").format(name=name),
            fix=suggestion(name, known) + _("use one of: {names}").format(names=", ".join(known)),
        )
