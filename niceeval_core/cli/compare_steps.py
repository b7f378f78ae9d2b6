"""The steps of a command that compares: reading its flags, finding its sides, answering."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import attrs
import click

from niceeval_core.cli.common import Call
from niceeval_core.cli.selecting import Chosen
from niceeval_core.cli.streams import take_stdout
from niceeval_core.i18n import _
from niceeval_core.model.errors import ConfigError
from niceeval_core.output.json.comparison import comparison_document, ranking_document
from niceeval_core.output.markdown import markdown as as_markdown
from niceeval_core.output.reports.comparison import comparison_blocks
from niceeval_core.output.reports.gate import gate_block
from niceeval_core.output.reports.ranking import ranking_blocks
from niceeval_core.output.terminal.blocks import print_blocks
from niceeval_core.project.selectors import matcher, unmatched
from niceeval_core.results.runs import Run
from niceeval_core.results.selection import Selection, open_reader
from niceeval_core.results.statistics.gate import Gate
from niceeval_core.results.statistics.metrics import Metric
from niceeval_core.results.statistics.ranking import Ranking


class Asked(NamedTuple):
    """What the flags ask to be tested, gated and printed."""

    metric: Metric
    gate: Gate | None
    markdown: bool


def read_flags(
    call: Call, names: Sequence[str], metric: Metric, markdown: bool, **rest: Any
) -> Asked:
    """Check the flags that all comparing commands have, and take stdout for `--markdown`."""
    gate = _gate(metric, **rest)
    if not all(names):  # An unset variable in a CI job, which is a prefix of every id.
        raise click.UsageError(_("BASE and CANDIDATE cannot be empty"))
    if markdown and call.wants_json:
        raise click.UsageError(_("give --json or --markdown, not both"))
    if markdown:
        call.out = take_stdout()  # What a project prints on import must not reach the comment.
    return Asked(metric, gate, markdown)


def _gate(
    metric: Metric,
    *,
    gate: bool,
    require: str | None,
    margin: float | None,
    min_pass_rate: float | None,
    max_errored: int | None,
    allow_changed: bool,
) -> Gate | None:
    if not gate:
        if require or allow_changed or (margin, min_pass_rate, max_errored) != (None, None, None):
            flags = "--require, --margin, --min-pass-rate, --max-errored, --allow-changed"
            raise click.UsageError(_("these only work with --gate: {flags}").format(flags=flags))
        return None
    if (require == "no-worse") != (margin is not None):
        raise click.UsageError(_("--require no-worse and --margin POINTS go together"))
    is_a_rate = metric.is_a_rate
    if margin is not None and not 0 < margin < (100 if is_a_rate else math.inf):
        raise click.UsageError(_("--margin must be above 0, and under 100 for a pass rate"))
    if min_pass_rate is not None and not 0 <= min_pass_rate <= 1:
        raise click.UsageError(_("--min-pass-rate is a number from 0 to 1, such as 0.8"))
    return Gate(
        requires_better=require == "better",
        margin=margin / 100 if margin and is_a_rate else margin,
        min_pass_rate=min_pass_rate,
        max_errored=max_errored or 0,
        allows_changed=allow_changed,
    )


def report(
    call: Call, ranking: Ranking, selection: Selection, asked: Asked, by: str | None = None
) -> int:
    """Print the answer, and return the exit code."""
    results = ranking.comparisons
    gate = asked.gate and attrs.evolve(asked.gate, candidates=len(results))
    (name, first), *others = results.items()
    if call.wants_json:
        if others:
            document = ranking_document(ranking, selection.warnings, gate)
        else:
            document = comparison_document(first, selection.warnings, gate)
            document |= {"by": {"name": by, "base": ranking.base, "candidate": name}} if by else {}
        call.print_json(document)
        return 1 if gate and not document["gate"]["passed"] else 0
    if others:
        answer, *details = ranking_blocks(ranking, selection)
    else:
        values = [f"{by}={value}" for value in (ranking.base, name)] if by else []
        answer, *details = comparison_blocks(first, selection, values)
    rulings, has_failed = [], False
    for name, result in results.items():
        if gate is not None:
            objections = gate.objections(result, selection.warnings)
            rulings.append(gate_block(gate, result, objections, name if others else ""))
            has_failed |= bool(objections)
    if asked.markdown:
        call.out.write(as_markdown([answer, *rulings, *details]))
    else:
        print_blocks(call.screen, [answer, *details, *rulings])
    return 1 if has_failed else 0


@contextlib.contextmanager
def open_named(call: Call, names: Sequence[str]) -> Iterator[Selection]:
    """A selection with one run for each name."""
    with open_reader(call.record_folder()) as reader:
        experiment_ids, run_ids = reader.experiment_ids(), reader.run_ids()
    runs = [name for name in names if name not in experiment_ids and not unmatched([name], run_ids)]
    experiments = [name for name in names if name not in runs]
    with contextlib.ExitStack() as stack:
        stored = stack.enter_context(Chosen(call, runs, ()).open()) if runs else None
        today = stack.enter_context(Chosen(call, (), experiments).open()) if experiments else None
        opened = [selection for selection in (stored, today) if selection]
        sides = [
            _only(name, {run.id or "": run for run in opened[0].runs})
            if name in runs
            else _only(name, {run.experiment_id: run for run in opened[-1].runs})
            for name in names
        ]
        warnings = [warning for selection in opened for warning in selection.warnings]
        yield attrs.evolve(opened[0], runs=sides, warnings=warnings)


def _only(name: str, runs: dict[str, Run]) -> Run:
    ids = list(filter(matcher([name], runs), runs))
    if len(ids) != 1:
        raise ConfigError(
            where="",
            cause=_("{name!r} fits {count} ids: {ids}").format(
                name=name, count=len(ids), ids=", ".join(ids[:10])
            ),
            fix=_("name one experiment or one run for each side"),
            code="ambiguous-selector",
        )
    return runs[ids[0]]
