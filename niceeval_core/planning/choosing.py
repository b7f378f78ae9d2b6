"""Which evals an experiment runs: those that it and the user select, and what their chains need."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence

from niceeval_core.i18n import _
from niceeval_core.interfaces.abilities import persisted_by
from niceeval_core.model.errors import ConfigError
from niceeval_core.planning.environments import placed_at
from niceeval_core.project import selectors
from niceeval_core.project.evals import Eval
from niceeval_core.project.experiments import LoadedExperiment
from niceeval_core.project.importing import blamed_on
from niceeval_core.usercode.arguments import suggestion


def narrow(evals: Sequence[Eval], wanted: Sequence[str], tags: Sequence[str]) -> Sequence[Eval]:
    """The evals that match any selector and have any tag. Each must match something."""
    if not evals:
        raise nothing_selected(_("no file named eval_*.py or eval.py defines an eval"), "")
    chosen = evals
    if wanted:
        ids = {each.id for each in evals}
        for selector in selectors.unmatched(wanted, ids):
            cause = _("no eval matches {selector!r}").format(selector=selector)
            raise nothing_selected(cause, suggestion(selector, sorted(ids)[:2000]))
        matches = selectors.matcher(wanted, ids)
        chosen = [each for each in chosen if matches(each.id)]
    if tags:
        require_tags(tags, {tag for each in evals for tag in each.tags})
        chosen = [each for each in chosen if any(tag in each.tags for tag in tags)]
    return chosen


def require_tags(wanted: Iterable[str], known: set[str]) -> None:
    for tag in sorted(set(wanted) - known):
        cause = _("no eval has the tag {tag!r}").format(tag=tag)
        raise nothing_selected(cause, suggestion(tag, known))


def evals_of(experiment: LoadedExperiment, evals: Sequence[Eval]) -> Sequence[Eval]:
    """Those that the experiment's `evals=` selects."""
    choice = experiment.definition.evals
    if choice is None:
        return evals
    if callable(choice):
        with blamed_on(experiment.where):
            return [each for each in evals if choice(each)]
    with placed_at(experiment.where):
        return narrow(evals, list(choice), ()) if choice else []


def chains_in(experiment: LoadedExperiment, evals: Sequence[Eval]) -> dict[str, list[Eval]]:
    """The evals of each chained group, in their order."""
    groups: defaultdict[str, list[Eval]] = defaultdict(list)
    chained = set()
    for each in evals:
        if group := each.definition.group:
            groups[group.name].append(each)
            if group.chain:
                chained.add(group.name)
    if (plain := sorted(groups.keys() - chained)) and persisted_by(experiment.agent):
        cause = _("`persist=` carries files only along a chain, and the group {group!r} is none")
        fix = _("write `ne.Group({group!r}, chain=True)`, or leave its evals out with `evals=`")
        raise ConfigError(
            where=experiment.where,
            cause=cause.format(group=plain[0]),
            fix=fix.format(group=plain[0]),
        )
    return {name: sorted(groups[name], key=lambda each: each.id) for name in sorted(chained)}


def before_in_chains(
    experiment: LoadedExperiment, evals: Sequence[Eval], wanted: set[Eval]
) -> set[Eval]:
    """The evals that are not wanted themselves, but come before a wanted one in its chain."""
    needed: set[Eval] = set()
    for members in chains_in(experiment, evals).values():
        needed.update(itertools.dropwhile(lambda each: each not in wanted, reversed(members)))
    return needed - wanted


def nothing_selected(cause: str, hint: str) -> ConfigError:
    return ConfigError(
        where="evals/",
        cause=cause,
        fix=hint + _("`niceeval list` shows the evals, and `niceeval exp list` the experiments"),
        code="nothing-selected",
    )
