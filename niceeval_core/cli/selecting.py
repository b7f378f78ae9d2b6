"""The flags that choose results, which `show`, `export` and plugins' commands share."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from niceeval_core.cli.common import Call, place_options
from niceeval_core.i18n import _
from niceeval_core.model.errors import ConfigError
from niceeval_core.project.selectors import unmatched

if TYPE_CHECKING:
    from niceeval_core.output.reports.report import Report
    from niceeval_core.record.reader import Reader
    from niceeval_core.results.selection import Selection


class Chosen:
    """The results that a command's flags chose."""

    def __init__(self, call: Call, runs: Sequence[str], experiments: Sequence[str]) -> None:
        self._call, self._runs, self._experiments = call, runs, experiments

    @contextlib.contextmanager
    def open(self) -> Iterator["Selection"]:
        """Select afresh. Evidence can be read until the block ends, on any one thread at a time."""
        with self._reader() as reader:
            yield self._select(reader)

    def revision(self) -> str:
        """Cheap to ask, and different whenever the record has changed."""
        with self._reader() as reader:
            return reader.revision()

    def report(self, name: str | None) -> "Report":
        """The one with this name, or else that of the project's settings, or else `standard`."""
        from niceeval_core.output.reports.loading import load_report

        return load_report(name, self._call.project)

    def _reader(self) -> "Reader":
        from niceeval_core.results.selection import open_reader

        return open_reader(self._call.record_folder())

    def _select(self, reader: "Reader") -> "Selection":
        import attrs

        from niceeval_core.project.project import find_root
        from niceeval_core.record.database import RecordError
        from niceeval_core.results.current import current_selection
        from niceeval_core.results.selection import Record
        from niceeval_core.results.warnings import SelectionWarning

        if self._runs:
            return Record(reader).select(self._runs, self._experiments)
        if find_root(Path.cwd()) is None:
            return Record(reader).latest(self._experiments)
        try:
            with self._call.project() as project:
                return current_selection(project, reader, self._experiments)
        except RecordError:
            raise
        except ConfigError as error:
            if unmatched(self._experiments, reader.experiment_ids()):
                raise  # The project's error says more than that the record lacks it too.
            # Paid results must stay readable while the project is broken.
            latest = Record(reader).latest(self._experiments)
            message = _(
                "these are the latest runs, which may be stale: the project did not load. {why}"
            ).format(why=self._call.redactor.text(str(error)))
            warning = SelectionWarning(code="project-unreadable", message=message)
            return attrs.evolve(latest, warnings=[*latest.warnings, warning])


def selection_options(function: Callable[..., Any]) -> Callable[..., Any]:
    """Give a click command `--run`, `--experiment`, `-C` and `--record`, as `chosen=`."""

    @click.option("--run", "runs", multiple=True, metavar="ID", help=_("Take this run."))
    @click.option(
        "--experiment", "experiments", multiple=True, metavar="ID", help=_("Only this experiment.")
    )
    @place_options
    @functools.wraps(function)
    def with_chosen(
        *args: Any, runs: Sequence[str], experiments: Sequence[str], **rest: Any
    ) -> Any:
        call = click.get_current_context().obj
        return function(*args, chosen=Chosen(call, runs, experiments), **rest)

    return with_chosen
