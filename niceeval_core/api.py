"""Running experiments from Python."""

import functools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import attrs
import trio

from niceeval_core.interfaces.reporter import Reporter
from niceeval_core.model.run_events import Receipt
from niceeval_core.planning.forecast import require_prices
from niceeval_core.planning.pairing import paired
from niceeval_core.planning.plan import Plan, Rerun, RunOptions, Which
from niceeval_core.planning.planner import make_plan
from niceeval_core.planning.secrets import add_secrets
from niceeval_core.project.project import RECORD_FOLDER, Project, open_project
from niceeval_core.running.invocation import execute
from niceeval_core.text.redaction import Redactor

if TYPE_CHECKING:
    from niceeval_core.results.selection import Selection


@attrs.frozen(kw_only=True, slots=False)
class Outcome:
    """What `ne.run` returns: the invocation's receipt, and its results."""

    receipt: Receipt
    _folder: Path = attrs.field(repr=False)

    @functools.cached_property
    def selection(self) -> "Selection":
        """The results of this invocation's runs, carried ones too. The last run is first."""
        from niceeval_core.results.selection import Selection, open_record

        record, ids = open_record(self._folder), [each.run_id for each in self.receipt.runs]
        return record.select(ids[::-1]) if ids else Selection(record=record, runs=[])


def run(
    *experiments: str,
    project: str | os.PathLike[str] = ".",
    evals: Sequence[str] = (),
    tags: Sequence[str] = (),
    attempts: int | None = None,
    max_concurrency: int | None = None,
    timeout: float | None = None,
    early_exit: bool | None = None,
    budget: float | None = None,
    max_build_concurrency: int | None = None,
    keep_sandbox: Which | None = None,
    rerun: Rerun | None = None,
    regrade: bool = False,
    until_decided: bool = False,
    record: str | os.PathLike[str] | None = None,
    reporters: Sequence[Reporter] = (),
) -> Outcome:
    """Do what `niceeval exp` does, and block until it is done. Nothing is printed.

    The process works from the project's root meanwhile, so run one at a time.

    Raises:
        ConfigError: The project or the record is unusable, or nothing was selected.
    """
    options = RunOptions(
        evals=evals,
        tags=tags,
        attempts=attempts,
        max_concurrency=max_concurrency,
        timeout=timeout,
        early_exit=early_exit,
        budget=budget,
        max_build_concurrency=max_build_concurrency,
        keep_sandbox=keep_sandbox,
        rerun=rerun,
        regrade=regrade,
        until_decided=until_decided,
    )
    named_record = None if record is None else Path(record).absolute()
    with open_project(Path(project), Redactor(), named_record) as opened:
        plan = plan_for(opened, experiments, options)
        folder = named_record or opened.root / RECORD_FOLDER
        return Outcome(receipt=run_plan(opened, plan, folder, reporters), folder=folder)


def plan_for(project: Project, experiments: Sequence[str], options: RunOptions) -> Plan:
    plan = make_plan(project.experiments(experiments), project.evals, project.settings, options)
    if options.until_decided:
        plan = paired(plan, experiments)
    add_secrets(project.redactor, plan.experiments)
    require_prices(plan, project.prices)
    return plan


def run_plan(project: Project, plan: Plan, folder: Path, reporters: Sequence[Reporter]) -> Receipt:
    if plan.experiments[0].paired_with is None:
        return trio.run(execute, project, plan, folder, reporters)
    # Imported here, so that a plain run loads no statistics.
    from niceeval_core.results.referee import SequentialReferee

    return trio.run(execute, project, plan, folder, reporters, None, SequentialReferee)
