"""A run: one experiment in one invocation."""

from collections.abc import Mapping
from typing import Any, Literal, TypeAlias

import attrs

from niceeval_core.model.usage import Share
from niceeval_core.model.values import Id

Completion: TypeAlias = Literal["complete", "incomplete", "interrupted"]
RunState: TypeAlias = Completion | Literal["going", "killed", "unfinished"]
Conclusion: TypeAlias = Literal["better", "worse", "inconclusive"]
MOST_ATTEMPTS = 1_000_000
FEWEST_EVALS = 6  # No fewer can decide anything: even five wins of five have p = 0.0625.
BUILT_IN_METRICS = ("pass", "score", "cost", "duration", "agent-time", "agent-cost")


@attrs.frozen(kw_only=True)
class Traits:
    """The tags and metadata that some evals share."""

    eval_ids: tuple[Id, ...] = attrs.field(repr=False)
    tags: tuple[str, ...] = ()
    metadata: Mapping[str, Any] = attrs.field(factory=dict)


@attrs.frozen(kw_only=True)
class RunInfo:
    """What is known when a run starts. Its slots are `eval_ids` times `attempts`.

    `timeout_seconds` is its `--timeout`, if it had one. `paired_with` is the other experiment
    of `--until-decided`. An export sets `counted_attempts` where the later ones count in no rate.
    `judge_check` is added once the judge has been tried. It is in no attempt's cost.

    Some fields are for a run from elsewhere. `producer` is the other harness that made it.
    `other_eval_ids` were known for its experiment there. `is_synthetic`: it named no experiment.
    `undated` counts its attempts that gave no start time.
    """

    id: Id
    invocation_id: Id
    experiment_id: Id
    started_at: float
    agent: str
    eval_ids: tuple[Id, ...] = attrs.field(repr=False)
    attempts: int = 1
    early_exit: bool = False
    model: str | None = None
    reasoning_effort: str | None = None
    sandbox: str | None = None
    description: str | None = None
    flags: Mapping[str, Any] = attrs.field(factory=dict)
    labels: Mapping[str, Any] = attrs.field(factory=dict)
    producer: str | None = None
    other_eval_ids: tuple[Id, ...] = attrs.field(default=(), repr=False)
    is_synthetic: bool = False
    undated: int = 0
    timeout_seconds: float | None = None
    traits: tuple[Traits, ...] = attrs.field(default=(), repr=False)
    paired_with: Id | None = None
    counted_attempts: int | None = None
    judge_check: Share | None = None


@attrs.frozen(kw_only=True)
class Decision:
    """Where `--until-decided` stands, after the first `evals` of `total_evals` in its order.

    It is `open` until the difference is `certain`, or is `out-of-reach` of the evals that are left.
    `difference` is the candidate's pass rate less the base's.
    """

    base: str
    candidate: str
    total_evals: int
    state: Literal["open", "certain", "out-of-reach"] = "open"
    verdict: Conclusion = "inconclusive"
    depends_on_errors: bool = False
    evals: int = 0
    wins: int = 0
    losses: int = 0
    difference: float | None = None
    p_value: float = 1.0


@attrs.frozen(kw_only=True)
class SkippedRun:
    """Results that are there but were not read. `where` is a folder, or a run's id."""

    where: str
    reason: Literal["incompatible-version", "malformed", "incomplete"]
    detail: str
    producer: str | None = None
    schema_version: int | None = None


@attrs.frozen(kw_only=True)
class Forecast:
    """What the attempts that will execute should take, from low to high. None is unknown.

    `partial`: some of them have no history, and are not in the ranges.
    """

    cost_usd: tuple[float, float] | None = None
    seconds: tuple[float, float] | None = None
    partial: bool = False


@attrs.frozen(kw_only=True)
class Counts:
    """How many slots ended in each way.

    total = passed + failed + errored + skipped + unstarted + early_exit. A carried attempt counts
    under its verdict too. `unstarted` includes attempts that an interruption cut short.
    """

    total: int = 0
    executed: int = 0
    carried: int = 0
    passed: int = 0
    failed: int = 0
    errored: int = 0
    skipped: int = 0
    unstarted: int = 0
    early_exit: int = 0

    def __add__(self, other: "Counts") -> "Counts":
        theirs = attrs.asdict(other)
        return Counts(**{name: n + theirs[name] for name, n in attrs.asdict(self).items()})
