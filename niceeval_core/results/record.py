"""An open record: its experiments, its runs, and selections of them."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Self

import attrs

from niceeval_core.i18n import _
from niceeval_core.model.errors import ConfigError
from niceeval_core.model.runs import SkippedRun
from niceeval_core.project import selectors
from niceeval_core.record.opening import open_reader
from niceeval_core.record.reader import Reader
from niceeval_core.results.cautions import cautions
from niceeval_core.results.selection import Attempt, Run, Selection, SelectionWarning
from niceeval_core.results.stored_runs import (
    damage_warnings,
    membership_of,
    run_warnings,
    stored_run,
)

if TYPE_CHECKING:
    from niceeval_core.record.foreign import RecordWriter


@attrs.frozen
class ExperimentHistory:
    """`runs` are newest first."""

    id: str
    runs: Sequence[Run]
    _reader: Reader = attrs.field(repr=False)

    @property
    def eval_ids(self) -> list[str]:
        """All that any of its runs has attempted or known of."""
        return sorted(self._reader.eval_ids(self.id))

    @property
    def latest(self) -> Run:
        return self.runs[0]


class Record:
    """Stored results. Each member reads them as they are at that moment."""

    def __init__(self, reader: Reader) -> None:
        self.folder = reader.folder
        self._reader = reader

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._reader.__exit__(*exception)

    @property
    def runs(self) -> Sequence[Run]:
        """Newest first."""
        return self._runs(self._reader.run_ids())

    @property
    def experiments(self) -> Sequence[ExperimentHistory]:
        """In the order of their ids."""
        runs = self.runs
        return [
            ExperimentHistory(id, [run for run in runs if run.experiment_id == id], self._reader)
            for id in sorted({run.experiment_id for run in runs})
        ]

    @property
    def skipped(self) -> Sequence[SkippedRun]:
        """What is there but could not be read, and why."""
        self.runs  # noqa: B018  Reading them finds the damage.
        return list(self._reader.skipped)

    def latest(self, experiments: str | Sequence[str] = ()) -> Selection:
        """The newest run of each experiment, with warnings where these may mislead."""
        newest = [self._reader.run_ids(id)[0] for id in self._reader.experiment_ids()]
        chosen = self._selection(self._runs(newest), experiments)
        return attrs.evolve(
            chosen, warnings=[*cautions(chosen.runs, self._reader), *chosen.warnings]
        )

    def select(self, runs: str | Sequence[str], experiments: str | Sequence[str] = ()) -> Selection:
        """The runs with these ids, or with ids that start so."""
        chosen = self._match(runs, self._reader.run_ids(), _("it has no run {selector!r}"))
        return self._selection(self._runs(chosen), experiments)

    def find(self, locator: str) -> Selection:
        """A selection of one attempt, in the run that executed it."""
        row = self._reader.row(locator)
        attempt = Attempt(row, self._reader, row.run_id, membership_of(row))
        run = Run(row.experiment_id, self._reader.run(row.run_id), lambda: [attempt])
        return Selection(record=self, runs=[run])

    def writer(self, *, producer: str) -> "RecordWriter":
        """For `with`: another harness publishes its runs into this record."""
        from niceeval_core.record.foreign import RecordWriter

        return RecordWriter(self._reader, producer)

    def _runs(self, ids: Sequence[str]) -> list[Run]:
        return [stored_run(self._reader, run) for id in ids if (run := self._reader.run(id))]

    def _selection(self, runs: Sequence[Run], experiments: str | Sequence[str]) -> Selection:
        if experiments:
            known = [run.experiment_id for run in runs]
            wanted = self._match(experiments, known, _("it has no experiment {selector!r}"))
            runs = [run for run in runs if run.experiment_id in wanted]
        warnings = [warning for run in runs for warning in run_warnings(run)]
        if not self.folder.exists():
            message = _("there is no record at {folder}").format(folder=self.folder)
            warnings.append(SelectionWarning(code="record-not-found", message=message))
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


def open_record(path: str | os.PathLike[str] = ".niceeval") -> Record:
    """Open a record, or a folder that `niceeval export` wrote. Opening changes nothing.

    One that is not there yet reads as empty, with a warning in each selection; a writer creates it.

    Raises:
        ConfigError: It is damaged, or from a newer niceeval.
    """
    return Record(open_reader(Path(path).absolute()))
