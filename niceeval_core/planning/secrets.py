"""The secrets that a plan holds, and the named settings by which one is told from what is none."""

import os
import re
from collections.abc import Iterable, Iterator

from niceeval_core.interfaces.abilities import HasSecrets
from niceeval_core.model.abilities import supports
from niceeval_core.planning.plan import ExperimentPlan
from niceeval_core.project.importing import blamed_on
from niceeval_core.text.redaction import Redactor, looks_secret, named_in_json, secret_values
from niceeval_core.usercode.objects import reachable, stored_attributes


def add_secrets(redactor: Redactor, plans: Iterable[ExperimentPlan]) -> None:
    """Tell the redactor of those in the plans' agents, plugins, judges, flags and sandboxes."""
    for planned in plans:
        experiment = planned.experiment
        holders: list[object] = [experiment.agent]
        named = set(named_in_json("", experiment.definition.flags))
        for conditions in {job.conditions for job in planned.jobs}:
            holders += conditions.plugins
            if key := os.environ.get(str(conditions.judge.get("api_key_env"))):
                redactor.add(key)
            for name, value in named_in_json("", conditions.judge.get("headers")):
                variables = re.findall(r"\$\{(\w+)\}", value) if looks_secret(name) else []
                redactor.add(*(os.environ.get(each, "").strip() for each in variables))
                if not variables:
                    named.add((name, value))
            if environment := conditions.environment:
                for each in (environment, *environment.companions.values()):
                    holders += [each.provider, each.agent]
                    named.update(each.spec.env.items())
        guesses = (secret for name, value in named for secret in secret_values({name: value}))
        redactor.add_guesses(guesses, named)
        with blamed_on(experiment.where):
            for holder in {id(holder): holder for holder in holders}.values():
                if supports(holder, HasSecrets):
                    redactor.add_guesses(holder.secrets(), named_settings(holder))


def named_settings(holder: object) -> Iterator[tuple[str, str]]:
    """The variables, headers and command-line options in an adapter's settings.

    An adapter guesses from their names which are secrets, and leaves those out of its identity.
    """

    def parts_of(value: object) -> Iterable[object]:
        if isinstance(value, dict | list | tuple):
            return value.values() if isinstance(value, dict) else value
        is_adapters = value is holder or type(value).__module__.startswith("niceeval_")
        return stored_attributes(value).values() if is_adapters else ()

    holders: list[object] = [holder] if supports(holder, HasSecrets) else []
    for value in reachable(holders, parts_of):
        if isinstance(value, dict):
            yield from ((str(name), it) for name, it in value.items() if isinstance(it, str))
        elif isinstance(value, list | tuple) and all(isinstance(word, str) for word in value):
            for before, word in zip(("", *value), value, strict=False):
                name, equals, rest = word.partition("=")
                if equals and " " not in name:
                    yield name, rest
                elif before.startswith("-") and "=" not in before:
                    yield before, word
