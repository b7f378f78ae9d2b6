"""Classifying a failure: the exception itself is asked first, then each classifier in turn."""

import contextlib
import functools
import re
from collections.abc import Iterator
from typing import Any

import attrs

from niceeval_core.interfaces.agent import ClassifiesFailures
from niceeval_core.interfaces.classifier import Classifier, HasFailureClass
from niceeval_core.model.abilities import supports
from niceeval_core.model.failures import Failure, FailureClass, Phase, retry_after_seconds
from niceeval_core.model.turns import Turn
from niceeval_core.project.experiments import LoadedExperiment
from niceeval_core.registry import drivers
from niceeval_core.running.context.errors import summary
from niceeval_core.usercode.causes import causes

_UNKNOWN = FailureClass()
_RETRY_AFTER = re.compile(
    r"(?i)(?:retry[- _]after|retry in|try again in)\W{0,4}(\d+(?:\.\d+)?)\s*(ms|milli)?"
)


def classify(
    error: BaseException,
    phase: Phase,
    experiment: LoadedExperiment,
    *,
    can_retry: bool,
    turn: Turn | None = None,
) -> FailureClass:
    """The adapter is asked only about a turn, and the default only where a retry is possible."""
    chain = list(causes(error))
    carried = (_by_structure(e.failure_class) for e in chain if supports(e, HasFailureClass))
    found = next(filter(None, carried), None)
    text = summary(error)
    if found is None:
        # A failed turn wraps what the agent raised, and that is what a classifier knows by type.
        cause = error.__cause__ if phase == "agent.run" and error.__cause__ else chain[0]
        failure = Failure(text=text, phase=phase, cause=cause, turn=turn)
        answers = (_ask(each, failure) for each in _classifiers(experiment, phase, can_retry))
        found = next(filter(None, answers), _UNKNOWN)
    if found.retryable and found.retry_after_seconds is None:
        return attrs.evolve(found, retry_after_seconds=_retry_after(chain, text))
    return found


def _classifiers(
    experiment: LoadedExperiment, phase: Phase, can_retry: bool
) -> Iterator[Classifier]:
    yield from experiment.classifiers
    if can_retry and phase == "agent.run" and supports(experiment.agent, ClassifiesFailures):
        yield experiment.agent.classify
    if can_retry:
        yield _default()


@functools.cache
def _default() -> Classifier:
    return drivers.get_classifier("default")


def _ask(classifier: Classifier, failure: Failure) -> FailureClass | None:
    try:
        return _by_structure(classifier(failure))
    except (Exception, SystemExit):
        return None


def _by_structure(value: object) -> FailureClass | None:
    """A library can carry a class on its exceptions without importing niceeval."""
    if value is None or isinstance(value, FailureClass):
        return value
    names = attrs.fields_dict(FailureClass)
    given = value if isinstance(value, dict) else {n: getattr(value, n, None) for n in names}
    known: dict[str, Any] = {name: given[name] for name in names if given.get(name) is not None}
    with contextlib.suppress(ValueError, TypeError):
        return FailureClass(**known) if known else None
    return None


def _retry_after(chain: list[BaseException], text: str) -> float | None:
    """From the headers that HTTP clients put on their errors, or else from the message."""
    for error in chain:
        for holder in (getattr(error, "response", None), error):
            with contextlib.suppress(AttributeError, TypeError):
                if seconds := retry_after_seconds(holder.headers):  # type: ignore[union-attr]
                    return seconds
    if said := _RETRY_AFTER.search(text):
        return float(said[1]) / (1000 if said[2] else 1)
    return None
