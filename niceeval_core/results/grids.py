"""A grid of experiments, arranged by one label so that `compare --by` can pool it."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

import attrs

from niceeval_core.i18n import _
from niceeval_core.model.errors import ConfigError
from niceeval_core.model.runs import RunInfo
from niceeval_core.model.values import json_text
from niceeval_core.project.selectors import matcher
from niceeval_core.results.runs import Run
from niceeval_core.results.selection import Selection
from niceeval_core.results.warnings import SelectionWarning
from niceeval_core.usercode.arguments import suggestion


def grid_of(
    selection: Selection, label: str, words: Sequence[str]
) -> tuple[Mapping[str, Sequence[Run]], Selection]:
    """For each value of the label its run in each cell, the base's first; and those as a selection.

    `words` are values of the label, or else choose experiments.
    """
    infos, values = _chosen(selection.runs, label, words)
    for key in _cell_keys(label):
        cells: defaultdict[str, dict[str, Run]] = defaultdict(dict)
        for run, info in infos.items():
            cells[json_text(key(info))][str(info.labels[label])] = run
        whole = [cell for cell in cells.values() if len(cell) == len(values)]
        if whole and sum(map(len, cells.values())) == len(infos):
            break
    else:
        cause = _("the experiments do not pair up by their other labels, model and flags")
        raise _refusal(cause, _("label each with all that varies, or name the experiments to take"))
    pooled = {run for cell in whole for run in cell.values()}
    taken = selection.filter(pooled.__contains__)
    # One that has never run has no labels to go by, and may be what a cell lacks.
    if names := [
        r.experiment_id for r in selection.runs if r not in pooled and (r in infos or not r.info)
    ]:
        message = _("left out of the grid, for want of results or of a counterpart: {names}")
        warning = SelectionWarning(
            code="grid-incomplete", message=message.format(names=", ".join(names))
        )
        taken = attrs.evolve(taken, warnings=[*taken.warnings, warning])
    return {value: [cell[value] for cell in whole] for value in values}, taken


def _chosen(
    runs: Sequence[Run], label: str, words: Sequence[str]
) -> tuple[dict[Run, RunInfo], list[str]]:
    """The runs to arrange, and the label's values in order."""
    infos = {run: run.info for run in runs if run.info and label in run.info.labels}
    if not infos:
        known = {name for run in runs if run.info for name in run.info.labels}
        cause = _("no experiment with results has the label {label!r}").format(label=label)
        fix = _("give each one `labels={...}`, and run `niceeval exp`")
        raise _refusal(cause, suggestion(label, known) + fix)
    value_of = {run: str(info.labels[label]) for run, info in infos.items()}
    values = [word for word in words if word in value_of.values()]
    if selectors := [word for word in words if word not in values]:
        ids = [run.experiment_id for run in infos]
        for word in (word for word in selectors if not any(map(matcher([word], ids), ids))):
            cause = _("{word!r} is neither a value of the label nor an experiment that has it")
            known_values = ", ".join(dict.fromkeys(value_of.values()))
            raise _refusal(
                cause.format(word=word), _("use one of: {names}").format(names=known_values)
            )
        infos = {run: it for run, it in infos.items() if matcher(selectors, ids)(run.experiment_id)}
    if len(values) < 2:
        values += [value_of[run] for run in infos]
    if len(values := list(dict.fromkeys(values))) < 2:
        cause = _("the label {label!r} has only one value").format(label=label)
        raise _refusal(cause, _("run the other experiments too"))
    return {run: info for run, info in infos.items() if value_of[run] in values}, values


def _cell_keys(label: str) -> Iterator[Callable[[RunInfo], object]]:
    """Ways to tell which experiments are alike but for the label, the strictest first."""

    def labels(info: RunInfo) -> object:
        return sorted((name, value) for name, value in info.labels.items() if name != label)

    def flags(info: RunInfo) -> object:
        return sorted((name, value) for name, value in info.flags.items() if name != label)

    def model(info: RunInfo) -> object:
        return info.model, info.reasoning_effort

    yield lambda info: (labels(info), model(info), flags(info), info.agent)
    yield lambda info: (labels(info), model(info), info.agent)
    yield lambda info: (labels(info), model(info))
    yield lambda info: (labels(info), flags(info))
    yield labels


def _refusal(cause: str, fix: str) -> ConfigError:
    return ConfigError(where="--by", cause=cause, fix=fix, code="no-grid")
