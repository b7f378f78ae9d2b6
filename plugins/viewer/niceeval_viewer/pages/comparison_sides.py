"""What can be compared: the selection's experiments, and their runs in the record."""

import copy
import functools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import attrs

from niceeval_core.reports import Block, Compared, Page, Report, Run, Selection
from niceeval_viewer.links import slug
from niceeval_viewer.names import named_runs, short_names

_A_SLICE = "exploratory-slice"


@attrs.frozen
class Side:
    """A base or a candidate. `name` is the one in its pages' paths."""

    name: str
    run: Run = attrs.field(eq=False)
    argument: str = attrs.field(eq=False)

    @property
    def is_a_run(self) -> bool:
        """Whether it is one run as it was, and not an experiment's results as they hold today."""
        return self.argument != self.run.experiment_id


class Sides:
    """The sides of one selection. Past runs are read only when they are asked for.

    `tags` are those of `view --tag`, which hold for past runs too.
    """

    def __init__(self, selection: Selection, report: Report) -> None:
        self._selection, self._report = selection, report
        self._own = [
            Side(name, run, Compared.argument(run))
            for name, run in named_runs(selection.runs).items()
        ]
        slices = (each for each in selection.warnings if each.code == _A_SLICE)
        self.tags: Sequence[str] = [tag for each in slices for tag in each.details["tags"]]
        self._results = functools.lru_cache(maxsize=32)(self._read)

    @functools.cached_property
    def selected(self) -> Sequence[Side]:
        """Those of the selection that have results, in its order."""
        return [side for side in self._own if side.run.attempts]

    @functools.cached_property
    def histories(self) -> Mapping[str, Sequence[Side]]:
        """The runs of each experiment of the selection, newest first."""
        own = {side.argument: side for side in self._own if side.is_a_run}
        found: defaultdict[str, list[Side]] = defaultdict(list)
        for run in self._selection.record.runs:
            if run.id is not None:
                found[run.experiment_id].append(own.get(run.id) or Side(run.id, run, run.id))
        return {side.run.experiment_id: found[side.run.experiment_id] for side in self._own}

    @functools.cached_property
    def by_slug(self) -> Mapping[str, Side]:
        """The sides by every name that a link may give. An experiment's id means its last."""
        names = {side.argument: side for runs in self.histories.values() for side in runs}
        names |= {side.run.experiment_id: side for side in self._own}
        names |= {side.name: side for side in self._own}
        return {slug(name): side for name, side in names.items()}

    def find(self, name_slug: str) -> Side | None:
        """The side with this name, which may be a run of an experiment that is not selected."""
        if side := self.by_slug.get(name_slug):
            return side
        runs = self._selection.record.runs
        others = (Side(run.id, run, run.id) for run in runs if run.id)
        return next((side for side in others if slug(side.name) == name_slug), None)

    def flags_of(self, side: Side) -> Mapping[str, Any]:
        """The flags under which its results were made. Its newest run may have had others."""
        made_by = {attempt.run_id for attempt in side.run.attempts[:1]}
        runs = (each.run for each in self.histories.get(side.run.experiment_id, [side]))
        return next((run.info.flags for run in runs if run.info and run.id in made_by), {})

    def short_name(self, experiment_id: str) -> str:
        return self._short_names.get(experiment_id, experiment_id)

    @functools.cached_property
    def _short_names(self) -> Mapping[str, str]:
        return short_names(side.run.experiment_id for side in self._own)

    def selection_of(self, *sides: Side) -> Selection:
        """These sides in this order, with their warnings, at the report's prices."""
        parts = [self._results(side) for side in sides]
        warnings = [each for part in parts for each in part.warnings if each.code != _A_SLICE]
        # Asked for twice, a run is still two sides.
        runs = [
            copy.copy(part.runs[0]) if sides[at] in sides[:at] else part.runs[0]
            for at, part in enumerate(parts)
        ]
        return attrs.evolve(self._selection, runs=runs, warnings=warnings)

    def _read(self, side: Side) -> Selection:
        if side.is_a_run:
            return self._at_own_prices(self._selection.record.select(side.argument))
        return self._at_own_prices(self._selection.filter(lambda run: run is side.run))

    def _at_own_prices(self, selection: Selection) -> Selection:
        """The selection at the report's prices, which a report gives only to its pages."""
        handed: list[Selection] = []

        def keep(priced: Selection) -> Iterator[Block]:
            handed.append(priced)
            return iter(())

        self._report.blocks(Page("prices", "", keep), selection)
        return handed[0]


def tags_of(*runs: Run) -> set[str]:
    return {tag for run in runs if run.info for each in run.info.traits for tag in each.tags}


def own_metrics(*runs: Run) -> list[str]:
    """The names of the numbers that the evals and agents of these runs recorded."""
    return sorted({name for run in runs for attempt in run.attempts for name in attempt.metrics})
