"""Where a run stands, worked out from its events."""

from collections import Counter, deque

import attrs

from niceeval_core.i18n import _, ngettext
from niceeval_core.model import run_events as events
from niceeval_core.model.attempts import AttemptResult
from niceeval_core.model.checks import GRADED
from niceeval_core.model.failures import Phase
from niceeval_core.model.runs import Decision
from niceeval_core.model.usage import Cost
from niceeval_core.text.wording import money

_AboutAnAttempt = events.AttemptStarted | events.AttemptProgressed | events.AttemptRetrying


@attrs.define
class Running:
    """An attempt that is under way: since when, and what it is doing."""

    since: float
    phase: Phase | None = None
    detail: str = ""
    retry: events.AttemptRetrying | None = None
    retry_at: float = 0.0


def clock(seconds: float) -> str:
    minutes, second = divmod(int(max(seconds, 0)), 60)
    hours, minute = divmod(minutes, 60)
    return f"{hours}:{minute:02}:{second:02}" if hours else f"{minute}:{second:02}"


class Progress:
    """The running attempts and the counts so far, which the live view and the log show."""

    def __init__(self, plan: events.Planned, now: float) -> None:
        self.plan = plan
        self.since = now
        self.running: dict[tuple[str, str, int], Running] = {}
        self.verdicts: Counter[str] = Counter()
        self.latest_failures: deque[AttemptResult] = deque(maxlen=3)
        self.carried = self.dropped = self.retries = 0
        self.is_interrupted = False
        self.decision: Decision | None = None
        self._cost: Cost | None = None
        self._timed, self._timed_seconds = 0, 0.0

    @property
    def done(self) -> int:
        return self.verdicts.total() + self.dropped

    def add(self, event: events.RunEvent, now: float) -> None:
        if isinstance(event, events.AttemptStarted):
            self.running.setdefault(_slot(event), Running(now))
        elif isinstance(event, events.AttemptProgressed):
            if row := self.running.get(_slot(event)):
                row.phase, row.detail = event.phase, event.detail
        elif isinstance(event, events.AttemptRetrying):
            self.retries += 1
            if row := self.running.get(_slot(event)):
                row.retry, row.retry_at = event, now + event.delay_seconds
        elif isinstance(event, events.AttemptFinished):
            self._finished(event.result, event.carried, now)
        elif isinstance(event, events.SlotsDropped):
            self.dropped += event.count
            if event.started:
                self.running.pop((event.experiment_id, *event.started), None)
        elif isinstance(event, events.DecisionUpdated):
            self.decision = event.decision
        elif isinstance(event, events.Interrupted):
            self.is_interrupted = True

    def _finished(self, result: AttemptResult, carried: bool, now: float) -> None:
        self.verdicts[result.verdict] += 1
        row = self.running.pop(_slot(result), None)
        if carried:
            self.carried += 1
            return
        if result.may_have_spent:
            self._cost = result.cost if self._cost is None else self._cost + result.cost
        if result.verdict in ("failed", "errored"):
            self.latest_failures.append(result)
        # An error is often instant, and says little of how long the work takes.
        if row and result.verdict in GRADED:
            self._timed += 1
            self._timed_seconds += now - row.since

    def seconds_left(self, now: float) -> float | None:
        """None without grounds, and once the estimate has run out."""
        forecast = self.plan.forecast
        left = 0.0
        if self._timed and self.running:
            usual = self._timed_seconds / self._timed
            rests = [max(usual - (now - row.since), 0) for row in self.running.values()]
            yet_to_carry = max(self.plan.carried - self.carried, 0)
            queued = max(self.plan.total - self.done - len(rests) - yet_to_carry, 0)
            left = max((queued * usual + sum(rests)) / len(rests), *rests)
        elif forecast.seconds and not forecast.partial:
            left = forecast.seconds[1] - (now - self.since)
        return left if left >= 1 and not self.is_interrupted else None

    def counts(self) -> list[tuple[str, str]]:
        """Words and their style, for each count that is not zero."""
        retries = ngettext("{count:,} retry", "{count:,} retries", self.retries)
        counts = [
            (_("{count:,} passed"), self.verdicts["passed"], "green"),
            (_("{count:,} failed"), self.verdicts["failed"], "red"),
            (_("{count:,} errored"), self.verdicts["errored"], "yellow"),
            (_("{count:,} skipped"), self.verdicts["skipped"], "dim"),
            (_("{count:,} will not run"), self.dropped, "dim"),
            (_("{count:,} running"), len(self.running), "cyan"),
            (retries, self.retries, "yellow"),
        ]
        words = [(text.format(count=count), style) for text, count, style in counts if count]
        if self._cost is not None and self._cost.usd is not None:
            spent = _("{cost} spent") if self.plan.budget_usd is None else _("{cost} of {budget}")
            budget = money(Cost(usd=self.plan.budget_usd))
            words.append((spent.format(cost=money(self._cost), budget=budget), ""))
        return words

    def times(self, now: float) -> str:
        elapsed, left = clock(now - self.since), self.seconds_left(now)
        if left is None:
            return elapsed
        return _("{elapsed}, about {left} left").format(elapsed=elapsed, left=clock(left))


def _slot(about: AttemptResult | _AboutAnAttempt) -> tuple[str, str, int]:
    return about.experiment_id, about.eval_id, about.attempt
