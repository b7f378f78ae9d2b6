"""The secrets that are known before anything runs."""

import os
from collections.abc import Iterable, Iterator, Mapping

from niceeval_core.interfaces.abilities import HasSecrets
from niceeval_core.model.abilities import supports
from niceeval_core.planning.plan import ExperimentPlan
from niceeval_core.project.importing import blamed_on
from niceeval_core.text.redaction import secret_values


def secrets_of(plans: Iterable[ExperimentPlan]) -> set[str]:
    found: set[str] = set()
    for planned in plans:
        experiment = planned.experiment
        holders: list[object] = [experiment.agent]
        found.update(_in_json("", experiment.definition.flags))
        for conditions in {job.conditions for job in planned.jobs}:
            holders += conditions.plugins
            if key := os.environ.get(str(conditions.judge.get("api_key_env"))):
                found.add(key)
            if environment := conditions.environment:
                for each in (environment, *environment.companions.values()):
                    holders += [each.provider, each.agent]
                    found.update(secret_values(each.spec.env))
        with blamed_on(experiment.where):
            for holder in {id(holder): holder for holder in holders}.values():
                if supports(holder, HasSecrets):
                    found.update(holder.secrets())
    return found


def _in_json(name: str, value: object) -> Iterator[str]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _in_json(key, item)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _in_json(name, item)
    elif isinstance(value, str):
        yield from secret_values({name: value})
