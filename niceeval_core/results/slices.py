"""Slices of a selection: the results of the evals that have some tag."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence

import attrs

from niceeval_core.i18n import _
from niceeval_core.planning.choosing import require_tags
from niceeval_core.results.runs import Run, Slot, traits_of, with_slots
from niceeval_core.results.selection import Selection
from niceeval_core.results.warnings import SelectionWarning, run_warnings


def evals_by_tag(runs: Sequence[Run]) -> dict[str, set[str]]:
    """The evals of each tag, in the tags' order. An eval has a tag if any of the runs says so."""
    found: defaultdict[str, set[str]] = defaultdict(set)
    for traits in (each for run in runs for each in traits_of(run)):
        for tag in traits.tags:
            found[tag].update(traits.eval_ids)
    return dict(sorted(found.items()))


def slices_by_tag(runs: Sequence[Run]) -> Iterator[tuple[str | None, Run, Run]]:
    """Each tag, with each run that has it and that run's slice. None is for evals with no tag."""
    tags_of: defaultdict[str, list[str | None]] = defaultdict(list)
    if not (by_tag := evals_by_tag(runs)):
        return
    for tag, eval_ids in by_tag.items():
        for id in eval_ids:
            tags_of[id].append(tag)
    slots: defaultdict[tuple[str | None, Run], list[Slot]] = defaultdict(list)
    for run in runs:
        for slot in run.slots:
            for each in tags_of.get(slot.eval_id, [None]):
                slots[each, run].append(slot)
    for each, run in itertools.product([*by_tag, None], runs):
        if (each, run) in slots:
            yield each, run, with_slots(run, slots[each, run])


def only_evals(run: Run, eval_ids: set[str]) -> Run:
    return with_slots(run, [slot for slot in run.slots if slot.eval_id in eval_ids])


def with_tags(selection: Selection, tags: Sequence[str]) -> Selection:
    """The results of the evals that have any of these tags. With no tags, all of them."""
    if not (tags and selection.runs):
        return selection
    by_tag = evals_by_tag(selection.runs)
    require_tags(tags, set(by_tag))
    wanted = {id for tag in tags for id in by_tag[tag]}
    runs = [only_evals(run, wanted) for run in selection.runs]
    of_the_whole = [each for run in selection.runs for each in run_warnings(run)]
    message = _(
        "this is only the slice tagged {tags}, and so exploratory: of many slices, some differ by"
        " chance"
    ).format(tags=", ".join(tags))
    warnings = [
        SelectionWarning(code="exploratory-slice", message=message, details={"tags": list(tags)}),
        *(each for each in selection.warnings if each not in of_the_whole),
        *(each for run in runs for each in run_warnings(run)),
    ]
    return attrs.evolve(selection, runs=runs, warnings=warnings)
