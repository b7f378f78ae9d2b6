"""A comparison's attempts, each with what the labels make of it."""

import functools
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import attrs

from niceeval_core.extend import EvalPair
from niceeval_core.reports import Attempt
from niceeval_judge.correction.estimate import Eval, Outcome
from niceeval_judge.correction.relabelling import Relabelled, relabel, score_range
from niceeval_judge.labels.judged import Judged, lacks_gradings
from niceeval_judge.labels.matching import Matching, match_rows
from niceeval_judge.labels.reading import Row, read_rows


class LabelsFile:
    """A file of labels. It is read once, for every view of every candidate's comparison."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @functools.cached_property
    def rows(self) -> list[Row]:
        return read_rows(self.path)


class Scale(NamedTuple):
    """The range of the metric's values. The estimate is made on their shares of it."""

    low: float = 0.0
    span: float = 1.0
    is_a_rate: bool = True

    def share(self, value: float) -> float:
        return (value - self.low) / self.span

    def value(self, share: float) -> float:
        """An estimate outside the range is the nearer end."""
        return round(self.low + self.span * min(1.0, max(0.0, share)), 12)


@attrs.frozen(kw_only=True)
class Sample:
    """The `outcomes` of the attempts in some `pairs`, and the rows that gave them.

    `blank` attempts have a row that lacks a label. `unknown` ones can have no row, since the
    record does not hold what their judge read. For `forks`, see `Relabelled`.
    """

    path: Path
    pairs: Sequence[EvalPair]
    scale: Scale
    matching: Matching
    outcomes: Mapping[Attempt, Outcome]
    blank: Collection[Attempt]
    unknown: int
    forks: Mapping[Attempt, Judged]

    @property
    def names(self) -> tuple[str, str]:
        first = self.pairs[0]
        return first.base[0][0].experiment_id, first.candidate[0][0].experiment_id

    @property
    def judged(self) -> list[dict[Attempt, Outcome]]:
        """The base's attempts that a label could change, and the candidate's."""
        sides = (
            [attempt for pair in self.pairs for attempt, _value in pair.base],
            [attempt for pair in self.pairs for attempt, _value in pair.candidate],
        )
        return [{a: self.outcomes[a] for a in own if self.outcomes[a].is_judged} for own in sides]

    def evals(self, open_ones: Collection[Attempt] = (), for_candidate: bool = False) -> list[Eval]:
        """With the `open_ones` all going the base's way, or all the candidate's."""

        def side(own: Sequence[tuple[Attempt, float]], wins: bool) -> list[Outcome]:
            return [
                self.outcomes[attempt]._replace(labelled=float(wins))
                if attempt in open_ones
                else self.outcomes[attempt]
                for attempt, _value in own
            ]

        return [
            Eval(p.unit, side(p.base, not for_candidate), side(p.candidate, for_candidate))
            for p in self.pairs
        ]


def read_sample(file: LabelsFile, pairs: Sequence[EvalPair], metric: str) -> Sample:
    graded = dict(each for pair in pairs for each in (*pair.base, *pair.candidate))
    matching = match_rows(file.rows, graded)
    labels: defaultdict[str, dict[int, float]] = defaultdict(dict)
    for row, judged in matching.matches:
        if row.mark:
            labels[judged.attempt.locator][judged.place] = row.mark.score
    found = {a: relabel(a, metric, value, labels[a.locator]) for a, value in graded.items()}
    scale = Scale() if metric == "pass" else _scale_of_scores(graded)
    sampled = {match.judged.attempt.locator for match in matching.matches}
    unlabelled = [a for a, each in found.items() if each.is_judged and each.value is None]
    return Sample(
        path=file.path,
        pairs=pairs,
        scale=scale,
        matching=matching,
        outcomes={a: _outcome(graded[a], each, scale) for a, each in found.items()},
        blank={attempt for attempt in unlabelled if attempt.locator in sampled},
        unknown=sum(map(lacks_gradings, unlabelled)),
        forks={attempt: each.fork for attempt, each in found.items() if each.fork},
    )


def _outcome(graded: float, relabelled: Relabelled, scale: Scale) -> Outcome:
    labelled = None if relabelled.value is None else scale.share(relabelled.value)
    return Outcome(scale.share(graded), labelled, relabelled.is_judged)


def _scale_of_scores(graded: Mapping[Attempt, float]) -> Scale:
    ends = [end for attempt, score in graded.items() for end in score_range(attempt, score)]
    return Scale(min(ends), max(ends) - min(ends) or 1.0, is_a_rate=False)
