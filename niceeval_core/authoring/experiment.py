"""`ne.Experiment`: the definition of what to run, checked where the user writes it."""
# ruff: noqa: RUF009 (`checked` makes an attrs field)

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs

from niceeval_core.authoring.layers import SandboxChoice, sandbox_choice
from niceeval_core.i18n import _
from niceeval_core.interfaces.agent import Agent
from niceeval_core.interfaces.classifier import Classifier
from niceeval_core.interfaces.context import Context
from niceeval_core.interfaces.reporter import Reporter
from niceeval_core.model.abilities import supports
from niceeval_core.model.checks import Source
from niceeval_core.model.values import Json
from niceeval_core.usercode import arguments as valid
from niceeval_core.usercode.arguments import checked, validator
from niceeval_core.usercode.tracebacks import caller

AGENT_MEMBERS = ("name", "capabilities", "identity", "open")


def _check_agent(name: str, value: object) -> None:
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


def _check_classifiers(name: str, value: Any) -> None:
    valid.items(name, value)
    for each in value:
        valid.require(isinstance(each, str) or callable(each), name, each, _("names or functions"))


def _check_reporters(name: str, value: Any) -> None:
    valid.items(name, value)
    for each in value:
        fits = isinstance(each, str) or (supports(each, Reporter) and not isinstance(each, type))
        valid.require(fits, name, each, _("names, or objects that have `open`"))


@attrs.frozen(kw_only=True, eq=False)
class Experiment:
    """One agent, with its settings, on a choice of evals. Times are seconds, and money is USD."""

    agent: Agent | str = attrs.field(validator=validator(_check_agent))
    sandbox: SandboxChoice | None = checked(sandbox_choice)
    description: str | None = attrs.field(
        default=None, validator=attrs.validators.optional(validator(valid.any_string))
    )
    model: str | None = checked(valid.text)
    reasoning_effort: str | None = checked(valid.text)
    flags: Mapping[str, Json] = checked(valid.json_object, factory=dict)
    provenance_flags: Sequence[str] = checked(valid.strings, default=())
    labels: Mapping[str, str | float] = checked(valid.mapping_of(valid.label), factory=dict)
    evals: Sequence[str] | Callable[[Any], object] | None = checked(_check_evals)
    attempts: int | None = checked(valid.positive_integer)
    early_exit: bool = checked(valid.boolean, default=False)
    min_pass_rate: float | None = checked(valid.rate)
    timeout: float | None = checked(valid.positive_number)
    turn_timeout: float | None = checked(valid.positive_number)
    budget: float | None = checked(valid.positive_number)
    max_concurrency: int | None = checked(valid.positive_integer)
    setup: Callable[[Context], object] | None = checked(valid.function)
    setup_timeout: float | None = checked(valid.positive_number)
    teardown: Callable[[Context], object] | None = checked(valid.function)
    classifiers: Sequence[Classifier | str] = checked(_check_classifiers, default=())
    reporters: Sequence[Reporter | str] = checked(_check_reporters, default=())
    plugins: Sequence[object] = checked(valid.items, default=())
    judge: Mapping[str, Json] = attrs.field(factory=dict, converter=valid.judge_settings)
    inputs: Sequence[str] = checked(valid.strings, default=())
    reuse_sandbox: bool = checked(valid.boolean, default=False)
    shared_state: str | None = checked(valid.text)
    source: Source | None = attrs.field(init=False, factory=caller)
