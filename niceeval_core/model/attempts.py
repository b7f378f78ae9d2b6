"""A finished attempt: a small result that is always at hand, and evidence that loads on demand."""

from collections.abc import Mapping
from typing import Any, Literal, TypeAlias

import attrs

from niceeval_core.model.chains import Link, SavedState
from niceeval_core.model.checks import Check, Verdict
from niceeval_core.model.failures import Diagnostic, ErrorInfo, Phase
from niceeval_core.model.sandboxes import CommandResult
from niceeval_core.model.turns import Exchange, UserTurn
from niceeval_core.model.usage import (
    UNKNOWN_COST,
    UNKNOWN_USAGE,
    Cost,
    Share,
    Shares,
    Spender,
    Usage,
    total_cost,
)
from niceeval_core.model.values import Id

Membership: TypeAlias = Literal[
    "executed", "carried", "accepted", "regraded", "not-dispatched", "interrupted"
]
RerunFor: TypeAlias = Literal["failure", "unversioned-agent"]
MOST_UNMET = 5
"""How many unmet checks a result holds. Its evidence has them all."""


@attrs.frozen(kw_only=True)
class Regraded:
    """Where a regraded attempt's turns came from: the `original`'s locator, and their cost."""

    original: Id
    agent_cost: Cost = UNKNOWN_COST
    user_cost: Cost | None = None


@attrs.frozen(kw_only=True)
class AttemptResult:
    """How one attempt ended: its verdict, score, time and cost.

    `started_at` is in Unix seconds. `duration_seconds` leaves out waiting that is not timed.
    `unmet` has the first few deciding checks that were not met, so that a report of the failure
    needs no evidence. `no_reuse_reason` is what was given to `ctx.forbid_reuse`. One that is
    `regraded` has its original's duration, and only its graders' cost.

    `usage` is the agent's alone, and `cost` includes the judge's and the simulated user's.
    `agent_seconds` is the time of its turns, and `agent_cost` their cost if those two added to
    `cost`. `has_lost_grade`: a check for points was unavailable, so it has no score. `rerun_for`
    says why a slot that had a result was executed, where that matters to a comparison.

    In a chain, `link` names what it left, and `follows` is the link that it started from.
    """

    locator: Id
    run_id: Id
    experiment_id: Id
    eval_id: Id
    attempt: int
    verdict: Verdict
    started_at: float
    duration_seconds: float
    score: float | None = None
    usage: Usage = UNKNOWN_USAGE
    cost: Cost = UNKNOWN_COST
    error: ErrorInfo | None = None
    retries: int = 0
    skip_reason: str | None = None
    no_reuse_reason: str | None = None
    unmet: tuple[Check, ...] = ()
    regraded: Regraded | None = None
    agent_seconds: float | None = None
    agent_cost: Cost | None = None
    metrics: Mapping[str, float] = attrs.field(factory=dict, hash=False)
    has_lost_grade: bool = False
    rerun_for: RerunFor | None = None
    link: Link | None = None
    follows: Link | None = None
    judge_usage: Usage | None = None
    judge_cost: Cost | None = None
    user_usage: Usage | None = None
    user_cost: Cost | None = None

    @property
    def full_cost(self) -> Cost:
        """What its result took: for a regraded attempt, with the turns that it replayed."""
        if self.regraded is None:
            return self.cost
        own = self.cost if self.cost.usd != 0 else None
        return total_cost(filter(None, (self.regraded.agent_cost, self.regraded.user_cost, own)))

    @property
    def may_have_spent(self) -> bool:
        """False for a skip that used nothing, whose unknown cost makes no total partial."""
        return self.verdict != "skipped" or self.cost.usd is not None or self.usage != UNKNOWN_USAGE


def shares_of(result: AttemptResult) -> Shares:
    """What the judge and the simulated user added to its `cost`."""
    shares: dict[Spender, Share] = {}
    if result.judge_usage and result.judge_cost:
        shares["judge"] = Share(result.judge_usage, result.judge_cost)
    if result.user_usage and result.user_cost:
        shares["user"] = Share(result.user_usage, result.user_cost)
    return shares


@attrs.frozen(kw_only=True)
class TraceSpan:
    """A stretch of a turn by the agent's own account, in seconds from the start of that turn."""

    name: str
    id: str
    parent: str | None = None
    start: float
    seconds: float
    failed: bool = False
    attributes: Mapping[str, Any] = attrs.field(factory=dict)


@attrs.frozen(kw_only=True)
class Span:
    """A stretch of an attempt, in seconds from its dispatch. Spans nest by `depth`.

    A turn that was traced has its `trace`, and in `turn` its place among the exchanges.
    """

    phase: Phase
    detail: str = ""
    start: float
    seconds: float
    depth: int = 0
    turn: int | None = None
    trace: tuple[TraceSpan, ...] = ()


@attrs.frozen(kw_only=True)
class Grading:
    """What a grader was asked, and about which text. `check` is its place among the checks.

    `spent` is of all its tries, and None if it reported no usage.
    """

    check: int
    question: str
    subject: str
    spent: Share | None = None


@attrs.frozen(kw_only=True)
class Evidence:
    """All that was kept of an attempt beside its result.

    `sources` holds the text of each file that a check was made in, as it was then. `commands` are
    those that the eval and the steps ran. `installed` is the agent's own account of what it was
    given: sources, refs, versions and digests. `has_stand_ins`: a value that is not JSON was stored
    as text. `state` is what it left for the next eval of its chain, and is never exported.
    """

    checks: tuple[Check, ...] = ()
    exchanges: tuple[Exchange, ...] = ()
    commands: tuple[CommandResult, ...] = ()
    spans: tuple[Span, ...] = ()
    diagnostics: tuple[Diagnostic, ...] = ()
    installed: Mapping[str, Any] = attrs.field(factory=dict)
    sources: Mapping[Id, bytes] = attrs.field(factory=dict)
    has_stand_ins: bool = False
    state: SavedState | None = None
    gradings: tuple[Grading, ...] = ()
    user_turns: tuple[UserTurn, ...] = ()


def timed_turns(evidence: Evidence) -> list[Exchange]:
    """Its turns. Format 1 stored no time with a turn, so there it is taken from the spans."""
    turns = evidence.exchanges
    spans = [span for span in evidence.spans if span.phase == "agent.run"]
    if len(spans) < len(turns):
        return list(turns)
    # Any spans before these are of tries that failed and were repeated.
    return [
        attrs.evolve(turn, seconds=span.seconds) if turn.seconds is None else turn
        for turn, span in zip(turns, spans[len(spans) - len(turns) :], strict=True)
    ]
