"""What a plugin is given to correct a comparison, and what it gives back."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import attrs

from niceeval_core.model.values import Json
from niceeval_core.results.runs import Attempt


@attrs.frozen(kw_only=True)
class EvalPair:
    """One eval's attempts that count on each side of a comparison, each with its value.

    Evals of one chain are not independent, and share their `unit`.
    """

    eval_id: str
    unit: str
    base: Sequence[tuple[Attempt, float]]
    candidate: Sequence[tuple[Attempt, float]]


@attrs.frozen(kw_only=True)
class Correction:
    """A plugin's estimate of the candidate less the base, from which the verdict follows.

    `means` are the base's and the candidate's. `p_value` is two-sided, like the `interval`, which
    is a function of the confidence. With an `obstacle`, which says why, there is no estimate.
    `notes` are sentences, `warnings` are messages by code, and `details` go in the JSON.
    """

    difference: float | None = None
    means: tuple[float, float] | None = None
    p_value: float = 1.0
    interval: Callable[[float], tuple[float, float] | None] = lambda _confidence: None
    obstacle: str | None = None
    notes: Sequence[str] = ()
    warnings: Mapping[str, str] = attrs.field(factory=dict)
    details: Json = None


Corrector: TypeAlias = Callable[[Sequence[EvalPair], str], Correction]
