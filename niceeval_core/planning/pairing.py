"""The plan of `--until-decided`: a base and a candidate, which take the evals in one order."""

from collections.abc import Iterable, Iterator, Sequence

import attrs

from niceeval_core.fingerprint.values import without_port
from niceeval_core.i18n import _
from niceeval_core.model.errors import ConfigError
from niceeval_core.model.identity import digest_of
from niceeval_core.model.runs import FEWEST_EVALS
from niceeval_core.model.values import json_text
from niceeval_core.planning.plan import ExperimentPlan, Job, Plan
from niceeval_core.project.selectors import in_order_given


def random_order(eval_ids: Iterable[str], experiment_ids: Iterable[str]) -> list[str]:
    """Seeded by the names alone, so that it is the same after a kill and nobody can choose it."""
    seed = " ".join(sorted(experiment_ids))
    return sorted(eval_ids, key=lambda id: digest_of(f"{seed} {id}"))


def paired(plan: Plan, selectors: Sequence[str]) -> Plan:
    """The plan with the base first. Raises ConfigError if its experiments cannot run in pairs."""
    by_id = {each.experiment.id: each for each in plan.experiments}
    ids = in_order_given(selectors or [""], list(by_id))
    if len(ids) != 2:
        cause = _("it compares two experiments, and these are selected: {ids}")
        raise _refusal(cause.format(ids=", ".join(ids)), _("name two, as in `exp BASE,CANDIDATE`"))
    base, candidate = (by_id[id] for id in ids)
    for error in _obstacles(base, candidate):
        raise error
    sides = [attrs.evolve(base, paired_with=ids[1]), attrs.evolve(candidate, paired_with=ids[0])]
    return attrs.evolve(plan, experiments=sides)


def _obstacles(base: ExperimentPlan, candidate: ExperimentPlan) -> Iterator[ConfigError]:
    in_full = _("run them without --until-decided, and then `niceeval compare`")
    if base.regrade or base.keep_sandbox or base.rerun not in (None, "all"):
        cause = _("it does not go with --regrade, --keep-sandbox, or --rerun other than all")
        yield _refusal(cause, _("do that in a run of its own"))
    if base.attempts != candidate.attempts:
        cause = _("the experiments have {one} and {other} attempts of each eval")
        cause = cause.format(one=base.attempts, other=candidate.attempts)
        yield _refusal(cause, _("give both the same number with --attempts"))
    if base.attempts > 1 and (base.early_exit or candidate.early_exit):
        yield _refusal(_("stopping an eval at a pass flatters its rate"), _("add --no-early-exit"))
    old, new = ({job.eval.id: job for job in side.jobs} for side in (base, candidate))
    for id in sorted(old.keys() ^ new.keys()):
        cause = _("only one of the experiments has the eval {id}").format(id=id)
        yield _refusal(cause, _("select evals that both have, by id or with --tag"))
    if any(_judge(old[id]) != _judge(new[id]) for id in old.keys() & new.keys()):
        cause = _("the experiments have different judges, so they do not take the same test")
        yield _refusal(cause, _("give both the same `judge=`"))
    if len(old) < FEWEST_EVALS:
        cause = _("with fewer than {count} evals, no difference can be certain")
        yield _refusal(cause.format(count=FEWEST_EVALS), _("select more evals"))
    for job in (job for job in base.jobs if job.group):
        cause = _("the evals of the group {group!r} cannot run in a random order")
        yield _refusal(cause.format(group=job.group), in_full)
    key, other_key = (side.experiment.definition.shared_state for side in (base, candidate))
    if key and key == other_key:
        cause = _("the experiments share the state {key!r}, so they cannot run side by side")
        yield _refusal(cause.format(key=key), in_full)


def _judge(job: Job) -> dict[str, str]:
    settings = job.conditions.judge_that_counts.items()
    return {name: without_port(json_text(value)) for name, value in settings if value}


def _refusal(cause: str, fix: str) -> ConfigError:
    return ConfigError(where="--until-decided", cause=cause, fix=fix, code="cannot-pair")
