"""An open record: its experiments, its runs, and selections of them."""

import functools
from collections.abc import Sequence
from typing import Self

import attrs

from niceeval_core.analysis.selection import Attempt, Run, Selection
from niceeval_core.analysis.stored_runs import damage_warnings, run_warnings, stored_run
from niceeval_core.i18n import _
from niceeval_core.model.errors import ConfigError
from niceeval_core.project import selectors
from niceeval_core.record.reader import Reader


@attrs.frozen
class ExperimentHistory:
    """`runs` are newest first."""

    id: str
    runs: Sequence[Run]

    @property
    def latest(self) -> Run:
        return self.runs[0]


class Record:
    def __init__(self, reader: Reader) -> None:
        self.folder = reader.folder
        self._reader = reader

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._reader.__exit__(*exception)

    @functools.cached_property
    def runs(self) -> Sequence[Run]:
        """Newest first."""
        return self._runs(self._reader.run_ids())

    @functools.cached_property
    def experiments(self) -> Sequence[ExperimentHistory]:
        """In the order of their ids."""
        return [
            ExperimentHistory(id, [run for run in self.runs if run.experiment_id == id])
            for id in sorted({run.experiment_id for run in self.runs})
        ]

    def latest(self, experiments: str | Sequence[str] = ()) -> Selection:
        """The newest run of each experiment."""
        newest = [self._reader.run_ids(id)[0] for id in self._reader.experiment_ids()]
        return self._selection(self._runs(newest), experiments)

    def select(self, runs: str | Sequence[str], experiments: str | Sequence[str] = ()) -> Selection:
        """The runs with these ids, or with ids that start so."""
        chosen = self._match(runs, self._reader.run_ids(), _("it has no run {selector!r}"))
        return self._selection(self._runs(chosen), experiments)

    def find(self, locator: str) -> Selection:
        """A selection of one attempt, in the run that executed it."""
        row = self._reader.row(locator)
        attempt = Attempt(row, self._reader, row.run_id)
        run = Run(row.experiment_id, self._reader.run(row.run_id), lambda: [attempt])
        return Selection(record=self, runs=[run])

    def _runs(self, ids: Sequence[str]) -> list[Run]:
        return [stored_run(self._reader, run) for id in ids if (run := self._reader.run(id))]

    def _selection(self, runs: Sequence[Run], experiments: str | Sequence[str]) -> Selection:
        if experiments:
            known = [run.experiment_id for run in runs]
            wanted = self._match(experiments, known, _("it has no experiment {selector!r}"))
            runs = [run for run in runs if run.experiment_id in wanted]
        warnings = [warning for run in runs for warning in run_warnings(run)]
        for run in runs:
            run.slots  # noqa: B018  Reading them finds the damage.
        return Selection(
            record=self, runs=runs, warnings=[*warnings, *damage_warnings(self._reader)]
        )

    def _match(self, wanted: str | Sequence[str], ids: Sequence[str], cause: str) -> list[str]:
        wanted = [wanted] if isinstance(wanted, str) else wanted
        for selector in selectors.unmatched(wanted, ids):
            raise ConfigError(
                where=self.folder,
                cause=cause.format(selector=selector),
                fix=_("`niceeval show --json` lists the ids; `--record DIR` names another record"),
                code="nothing-selected",
            )
        return list(filter(selectors.matcher(wanted, ids), ids))
