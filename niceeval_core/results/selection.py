"""An open record, and the selections of its runs that reports, comparisons and exports read."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

import attrs

from niceeval_core.i18n import _
from niceeval_core.model.errors import ConfigError
from niceeval_core.model.runs import SkippedRun
from niceeval_core.project import selectors
from niceeval_core.record.database import FILE_NAME
from niceeval_core.record.foreign import RecordWriter
from niceeval_core.record.reader import Reader
from niceeval_core.results.rows import flat_rows
from niceeval_core.results.runs import Attempt, Run, membership_of, stored_run
from niceeval_core.results.warnings import (
    SelectionWarning,
    damage_warnings,
    latest_warnings,
    run_warnings,
)


@attrs.frozen(kw_only=True, eq=False)
class Selection:
    """Some runs of a record, with the warnings that go with them."""

    record: "Record" = attrs.field(repr=False)
    runs: Sequence[Run]
    warnings: Sequence[SelectionWarning] = ()

    @property
    def attempts(self) -> list[Attempt]:
        """All attempts. One that several of the runs carry comes once, in the first of them."""
        unique: dict[str, Attempt] = {}
        for run in self.runs:
            for attempt in run.attempts:
                unique.setdefault(attempt.locator, attempt)
        return list(unique.values())

    def rows(self) -> list[dict[str, Any]]:
        """One flat dict for each of `attempts`, for pandas or polars. Unknown is None."""
        return list(flat_rows(self.runs))

    def filter(self, keep: Callable[[Run], bool]) -> "Selection":
        """The runs that `keep` accepts, with the warnings that concern them."""
        runs = [run for run in self.runs if keep(run)]
        kept = {None, *(run.experiment_id for run in runs)}
        warnings = [warning for warning in self.warnings if warning.experiment_id in kept]
        return attrs.evolve(self, runs=runs, warnings=warnings)


@attrs.frozen
class ExperimentHistory:
    """An experiment's stored runs, newest first."""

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
    """An open record of results. Each member reads them as they are at that moment."""

    def __init__(self, reader: Reader) -> None:
        self.folder = reader.folder
        self._reader = reader

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._reader.__exit__(*exception)

    @property
    def runs(self) -> Sequence[Run]:
        """All of its runs, newest first."""
        return self._runs(self._reader.run_ids())

    @property
    def experiments(self) -> Sequence[ExperimentHistory]:
        """Each experiment that has run, in the order of their ids."""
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
        if not isinstance(experiments, str) and len(experiments) > 1:
            by_id = {run.experiment_id: run for run in chosen.runs}
            in_order = selectors.in_order_given(experiments, list(by_id))
            chosen = attrs.evolve(chosen, runs=[by_id[id] for id in in_order])
        warnings = [*latest_warnings(chosen.runs, self._reader), *chosen.warnings]
        return attrs.evolve(chosen, warnings=warnings)

    def select(self, runs: str | Sequence[str], experiments: str | Sequence[str] = ()) -> Selection:
        """The runs with these ids, or with ids that start so, in the order given.

        Those of one prefix come oldest first, so that a comparison has the older as its base.
        """
        oldest_first = self._reader.run_ids()[::-1]
        chosen = self._match(runs, oldest_first, _("it has no run {selector!r}"))
        return self._selection(self._runs(chosen, are_named=True), experiments)

    def find(self, locator: str) -> Selection:
        """A selection of one attempt, in the run that executed it."""
        row = self._reader.row(locator)
        attempt = Attempt(row, self._reader, row.run_id, membership_of(row))
        run = Run(row.experiment_id, self._reader.run(row.run_id), lambda: [attempt])
        return Selection(record=self, runs=[run])

    def writer(self, *, producer: str) -> RecordWriter:
        """For `with`: another harness publishes its runs into this record."""
        return RecordWriter(self._reader, producer)

    def _runs(self, ids: Sequence[str], *, are_named: bool = False) -> list[Run]:
        stored = filter(None, map(self._reader.run, ids))
        return [stored_run(self._reader, run, is_named=are_named) for run in stored]

    def _selection(self, runs: Sequence[Run], experiments: str | Sequence[str]) -> Selection:
        if experiments:
            known = [run.experiment_id for run in runs]
            wanted = self._match(experiments, known, _("it has no experiment {selector!r}"))
            runs = [run for run in runs if run.experiment_id in wanted]
        warnings = [warning for run in runs for warning in run_warnings(run)]
        if not self.folder.exists():
            message = _("there is no record at {folder}").format(folder=self.folder)
            warnings.append(SelectionWarning(code="record-not-found", message=message))
        # Last, since it was reading the runs' slots that found the damage.
        warnings += damage_warnings(self._reader)
        return Selection(record=self, runs=runs, warnings=warnings)

    def _match(self, wanted: str | Sequence[str], ids: Sequence[str], cause: str) -> list[str]:
        wanted = [wanted] if isinstance(wanted, str) else wanted
        for selector in selectors.unmatched(wanted, ids):
            raise ConfigError(
                where=self.folder,
                cause=cause.format(selector=selector),
                fix=_("`niceeval show --json` lists the ids; `--record DIR` names another record"),
                code="nothing-selected",
            )
        return selectors.in_order_given(wanted, ids)


def open_record(path: str | os.PathLike[str] = ".niceeval") -> Record:
    """Open a record, or a folder that `niceeval export` wrote. Opening changes nothing.

    One that is not there yet reads as empty, with a warning in each selection; a writer creates it.

    Raises:
        ConfigError: It is damaged, or from a newer niceeval.
    """
    return Record(open_reader(Path(path).absolute()))


def open_reader(folder: Path) -> Reader:
    """A record, or else exported trees. A folder that is not there reads as an empty record."""
    if (folder / FILE_NAME).exists() or not folder.is_dir():
        return Reader(folder)
    from niceeval_core.record.tree.reader import TreeReader

    return TreeReader(folder)


def reader_of(selection: Selection) -> Reader:
    """The reader behind a selection. It is no member, since that would make it public."""
    return selection.record._reader
