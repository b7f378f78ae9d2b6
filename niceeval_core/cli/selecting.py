"""The flags that choose results, which `show`, `export` and plugins' commands share."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import click

from niceeval_core.cli.common import Call, place_options, tag_option
from niceeval_core.i18n import _
from niceeval_core.model.errors import ConfigError

if TYPE_CHECKING:
    from niceeval_core.output.reports.blocks import Block
    from niceeval_core.output.reports.report import Report
    from niceeval_core.project.project import Project
    from niceeval_core.record.reader import Reader
    from niceeval_core.results.selection import Selection

TAGS = "niceeval.tags"
"""Where `slice_option` keeps the tags, in the `meta` of click's context."""


class Chosen:
    """The results that a command's flags chose."""

    def __init__(
        self, call: Call, runs: Sequence[str], experiments: Sequence[str], tags: Sequence[str] = ()
    ) -> None:
        self._call, self._runs, self._experiments, self._tags = call, runs, experiments, tags
        self._budgets: dict[str, float | None] = {}

    @contextlib.contextmanager
    def open(self) -> Iterator["Selection"]:
        """Select afresh. Evidence can be read until the block ends, on any one thread at a time."""
        from niceeval_core.results.current import default_selection
        from niceeval_core.results.selection import Record
        from niceeval_core.results.slices import with_tags

        with self._redacting(), self._reader() as reader:
            if self._runs:
                selection = Record(reader).select(self._runs, self._experiments)
            else:
                redactor = self._call.redactor
                selection = default_selection(reader, self._experiments, self._project, redactor)
            selection = with_tags(selection, self._tags)
            for run in selection.runs:
                run.budget_usd = self._budgets.get(run.experiment_id)
            yield selection

    def revision(self) -> str:
        """Cheap to ask, and different whenever the record has changed or a run has died."""
        from niceeval_core.record.revisions import revision_of

        return revision_of(self._call.record_folder())

    def report(self, name: str | None) -> "Report":
        """The one with this name, or else that of the project's settings, or else `standard`."""
        from niceeval_core.output.reports.loading import load_report

        with self._redacting():
            return load_report(name, self._call.project)

    def answer(self, blocks: "Sequence[Block]", document: object) -> None:
        """Print the blocks; or the document, if the command has `json_option` and that is given."""
        from niceeval_core.output.terminal.blocks import print_blocks

        if self._call.wants_json:
            self._call.print_json(document)
        else:
            print_blocks(self._call.screen, blocks)

    @contextlib.contextmanager
    def _redacting(self) -> Iterator[None]:
        """A plugin may show the error somewhere other than on this process's own output."""
        try:
            yield
        except ConfigError as error:
            error.cause = self._call.redactor.text(error.cause)
            raise

    @contextlib.contextmanager
    def _project(self) -> Iterator["Project"]:
        with self._call.project() as project:
            self._budgets = project.budgets
            yield project

    def _reader(self) -> "Reader":
        from niceeval_core.results.selection import open_reader

        return open_reader(self._call.record_folder())


def _keep_tags(ctx: click.Context, _option: object, tags: Sequence[str]) -> None:
    ctx.meta[TAGS] = tags


def slice_option(function: Callable[..., Any]) -> Callable[..., Any]:
    """Give a command that has `selection_options` the flag `--tag`, which narrows `chosen`."""
    return tag_option(expose_value=False, callback=_keep_tags)(function)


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
        ctx = click.get_current_context()
        chosen = Chosen(ctx.obj, runs, experiments, ctx.meta.get(TAGS, ()))
        return function(*args, chosen=chosen, **rest)

    return with_chosen
