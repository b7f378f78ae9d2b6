"""`ne.Experiment`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs

from niceeval_core.authoring.layers import SandboxChoice, sandbox_choice
from niceeval_core.i18n import _
from niceeval_core.interfaces.agent import Agent
from niceeval_core.interfaces.classifier import Classifier
from niceeval_core.interfaces.context import Context
from niceeval_core.interfaces.reporter import Reporter
from niceeval_core.model.checks import Source
from niceeval_core.model.values import Json
from niceeval_core.usercode import arguments as valid
from niceeval_core.usercode.arguments import validator
from niceeval_core.usercode.tracebacks import caller

AGENT_MEMBERS = ("name", "capabilities", "identity", "open")


def check_agent(name: str, value: object) -> None:
    if isinstance(value, str):
        return
    lacking = [member for member in AGENT_MEMBERS if not hasattr(value, member)]
    if lacking or isinstance(value, type):
        wanted = _(
            "a function under `@ne.agent`, `ne.get_adapter(...)`, an adapter's name, "
            "or an object with {members}"
        )
        raise valid.wrong_value(name, value, wanted.format(members=", ".join(AGENT_MEMBERS)))


def _check_evals(name: str, value: object) -> None:
    if value is not None and not callable(value):
        valid.strings(name, value)


_text = validator(valid.text)
_number = validator(valid.positive_number)
_integer = validator(valid.positive_integer)
_items = validator(valid.items)


@attrs.frozen(kw_only=True, eq=False)
class Experiment:
    """One agent, with its settings, on a choice of evals. Times are seconds, and money is USD."""

    agent: Agent | str = attrs.field(validator=validator(check_agent))
    sandbox: SandboxChoice | None = attrs.field(default=None, validator=validator(sandbox_choice))
    description: str | None = attrs.field(default=None, validator=_text)
    model: str | None = attrs.field(default=None, validator=_text)
    reasoning_effort: str | None = attrs.field(default=None, validator=_text)
    flags: Mapping[str, Json] = attrs.field(factory=dict, validator=validator(valid.json_object))
    provenance_flags: Sequence[str] = attrs.field(default=(), validator=validator(valid.strings))
    labels: Mapping[str, str | float] = attrs.field(
        factory=dict, validator=validator(valid.mapping_of(valid.label))
    )
    evals: Sequence[str] | Callable[[Any], object] | None = attrs.field(
        default=None, validator=validator(_check_evals)
    )
    attempts: int | None = attrs.field(default=None, validator=_integer)
    early_exit: bool = attrs.field(default=False, validator=validator(valid.boolean))
    timeout: float | None = attrs.field(default=None, validator=_number)
    turn_timeout: float | None = attrs.field(default=None, validator=_number)
    budget: float | None = attrs.field(default=None, validator=_number)
    max_concurrency: int | None = attrs.field(default=None, validator=_integer)
    setup: Callable[[Context], object] | None = attrs.field(
        default=None, validator=validator(valid.function)
    )
    teardown: Callable[[Context], object] | None = attrs.field(
        default=None, validator=validator(valid.function)
    )
    classifiers: Sequence[Classifier | str] = attrs.field(default=(), validator=_items)
    reporters: Sequence[Reporter | str] = attrs.field(default=(), validator=_items)
    plugins: Sequence[object] = attrs.field(default=(), validator=_items)
    judge: Mapping[str, Json] = attrs.field(factory=dict, validator=validator(valid.json_object))
    inputs: Sequence[str] = attrs.field(default=(), validator=validator(valid.strings))
    reuse_sandbox: bool = attrs.field(default=False, validator=validator(valid.boolean))
    shared_state: str | None = attrs.field(default=None, validator=_text)
    source: Source | None = attrs.field(init=False, factory=caller)
