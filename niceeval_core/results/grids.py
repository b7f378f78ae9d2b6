"""A grid of experiments, arranged by one label so that `compare --by` can pool it."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

import attrs

from niceeval_core.i18n import _
from niceeval_core.model.errors import ConfigError
from niceeval_core.model.runs import RunInfo
from niceeval_core.model.values import json_text
from niceeval_core.project.selectors import matcher, unmatched
from niceeval_core.results.runs import Run, settings_of
from niceeval_core.results.selection import Selection
from niceeval_core.results.warnings import SelectionWarning
from niceeval_core.usercode.arguments import suggestion


def grid_of(
    selection: Selection, label: str, words: Sequence[str]
) -> tuple[Mapping[str, Sequence[Run]], Selection]:
    """For each value of the label its run in each cell, the base's first; and those as a selection.

    `words` are values of the label, or else choose experiments.
    """
    infos = _with_label(selection.runs, label)
    known = list(dict.fromkeys(str(info.labels[label]) for info in infos.values()))
    named = [word for word in words if word in known]
    infos = _chosen(infos, [word for word in words if word not in known], known)
    rest = (str(info.labels[label]) for info in infos.values()) if len(named) < 2 else ()
    if len(values := list(dict.fromkeys((*named, *rest)))) < 2:
        cause = _("the label {label!r} has only one value").format(label=label)
        raise _refusal(cause, _("give it another in the experiments to compare"))
    infos = {run: info for run, info in infos.items() if str(info.labels[label]) in values}
    cells = max((_cells(infos, label, key, len(values)) for key in _cell_keys(label)), key=len)
    if not cells:
        cause = _("the experiments do not pair up by their other labels, model and flags")
        raise _refusal(cause, _("label each with all that varies, or name the experiments to take"))
    pooled = {run for cell in cells for run in cell.values()}
    taken = selection.filter(pooled.__contains__)
    warnings = list(taken.warnings)
    if lonely := ", ".join(run.experiment_id for run in infos if run not in pooled):
        message = _("left out of the grid, for want of a counterpart: {names}").format(names=lonely)
        warnings.append(SelectionWarning(code="grid-incomplete", message=message))
    if not named:
        message = _("{value} is the base because it comes first; name the values to choose")
        warnings.append(
            SelectionWarning(code="base-assumed", message=message.format(value=values[0]))
        )
    sides = {value: [cell[value] for cell in cells] for value in values}
    return sides, attrs.evolve(taken, warnings=warnings)


def _with_label(runs: Sequence[Run], label: str) -> dict[Run, RunInfo]:
    infos = {run: info for run in runs if (info := settings_of(run))}
    if found := {run: info for run, info in infos.items() if label in info.labels}:
        return found
    hint = suggestion(label, {name for info in infos.values() for name in info.labels})
    cause = _("no experiment has the label {label!r}").format(label=label)
    raise _refusal(cause, hint + _("give each experiment of the grid `labels={...}`"))


def _chosen(
    infos: Mapping[Run, RunInfo], selectors: Sequence[str], values: Sequence[str]
) -> dict[Run, RunInfo]:
    ids = [run.experiment_id for run in infos]
    for word in unmatched(selectors, ids):
        cause = _("{word!r} is neither a value of the label nor an experiment that has it")
        fix = _("use one of: {names}").format(names=", ".join(values))
        raise _refusal(cause.format(word=word), fix)
    is_wanted = matcher(selectors or [""], ids)
    return {run: info for run, info in infos.items() if is_wanted(run.experiment_id)}


def _cells(
    infos: Mapping[Run, RunInfo], label: str, key: Callable[[RunInfo], object], size: int
) -> list[dict[str, Run]]:
    """Those with a run for each of `size` values. There are none if the key is ambiguous."""
    cells: defaultdict[str, dict[str, Run]] = defaultdict(dict)
    for run, info in infos.items():
        if cells[json_text(key(info))].setdefault(str(info.labels[label]), run) is not run:
            return []
    return [cell for cell in cells.values() if len(cell) == size]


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
