"""Describing a sandbox: its environment, its steps, and the evals that share it."""

import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, Literal, TypeAlias

import attrs

from niceeval_core.i18n import _
from niceeval_core.model.values import Json
from niceeval_core.sandbox.provider import SandboxProvider
from niceeval_core.usercode import arguments as valid
from niceeval_core.usercode.arguments import validator
from niceeval_core.usercode.bridge import is_async

StepAction: TypeAlias = str | Callable[[Any, Any], Awaitable[object]]
Stage: TypeAlias = Literal["setup", "prepare", "teardown"]
ENVIRONMENT_KEYS = (
    *("image", "dockerfile", "context", "workdir", "user"),
    *("env", "cpus", "memory_mb", "network"),
)


@attrs.frozen(kw_only=True)
class Step:
    stage: Stage
    action: StepAction
    cache: bool = False

    def __attrs_post_init__(self) -> None:
        if not (isinstance(self.action, str) or is_async(self.action)):
            wanted = _("a shell string, or an `async def step(sandbox, ctx)`")
            raise valid.wrong_value(f".{self.stage}(step)", self.action, wanted)

    @property
    def title(self) -> str:
        if isinstance(self.action, str):
            return self.action
        return f"{getattr(self.action, '__name__', type(self.action).__name__)}()"


def _path(value: str | os.PathLike[str] | None) -> str | None:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _companion(name: str, value: object) -> None:
    if not isinstance(value, Layer) or value.provider or value.companions:
        raise valid.wrong_value(name, value, _("an `ne.Layer` with no provider and no companions"))


@attrs.frozen(kw_only=True, eq=False)
class Layer:
    """An environment for any provider. Each method returns a new layer with one more step.

    Paths on the host are relative to the project root. `requires` and `prefers` are settings of
    the provider's own: one that lacks them is refused, or goes without. `agent_user`,
    `mcp_servers` and `skills_dir` are for the agent, and name things in the sandbox.
    `agent_inside` refuses an agent that does not work in the sandbox.
    `companions` are further sandboxes of the same provider, for `t.open_sandbox(name)`.
    """

    image: str | None = attrs.field(default=None, validator=validator(valid.text))
    dockerfile: str | None = attrs.field(
        default=None, converter=_path, validator=validator(valid.text)
    )
    context: str | None = attrs.field(
        default=None, converter=_path, validator=validator(valid.text)
    )
    workdir: str | None = attrs.field(default=None, validator=validator(valid.text))
    user: str | None = attrs.field(default=None, validator=validator(valid.text))
    env: Mapping[str, str] = attrs.field(
        factory=dict, repr=False, validator=validator(valid.mapping_of(valid.any_string))
    )
    cpus: float | None = attrs.field(default=None, validator=validator(valid.positive_number))
    memory_mb: int | None = attrs.field(default=None, validator=validator(valid.positive_integer))
    network: bool | None = attrs.field(default=None, validator=validator(valid.boolean))
    requires: Mapping[str, Json] = attrs.field(factory=dict, validator=validator(valid.json_object))
    prefers: Mapping[str, Json] = attrs.field(factory=dict, validator=validator(valid.json_object))
    reusable: bool = attrs.field(default=True, validator=validator(valid.boolean))
    agent_inside: bool = attrs.field(default=False, validator=validator(valid.boolean))
    agent_user: str | None = attrs.field(default=None, validator=validator(valid.text))
    mcp_servers: Mapping[str, Json] = attrs.field(
        factory=dict, repr=False, validator=validator(valid.json_object)
    )
    skills_dir: str | None = attrs.field(default=None, validator=validator(valid.text))
    companions: Mapping[str, "Layer"] = attrs.field(
        factory=dict, validator=validator(valid.mapping_of(_companion))
    )
    steps: tuple[Step, ...] = ()
    provider: SandboxProvider | None = None
    provider_name: str | None = None
    provider_settings: Mapping[str, object] | None = attrs.field(default=None, repr=False)

    def __attrs_post_init__(self) -> None:
        if self.image and self.dockerfile:
            raise valid.mistake(
                _("a sandbox has both `image` and `dockerfile`"),
                _("keep one; a Dockerfile names its base image with FROM"),
            )

    def setup(self, step: StepAction, *, cache: bool = False) -> "Layer":
        """Run a step once in each new sandbox."""
        return self._with(Step(stage="setup", action=step, cache=cache))

    def prepare(self, step: StepAction) -> "Layer":
        """Run a step before each attempt."""
        return self._with(Step(stage="prepare", action=step))

    def teardown(self, step: StepAction) -> "Layer":
        """Run a step once before each sandbox goes, however its attempts ended."""
        return self._with(Step(stage="teardown", action=step))

    def _with(self, step: Step) -> "Layer":
        return attrs.evolve(self, steps=(*self.steps, step))


SandboxChoice: TypeAlias = Layer | SandboxProvider | str


def sandbox_choice(name: str, value: object) -> None:
    if not (isinstance(value, Layer | str | None) or is_provider(value)):
        wanted = _('`ne.get_sandbox(...)`, an `ne.Layer`, or a name such as "local"')
        raise valid.wrong_value(name, value, wanted)


def is_provider(value: object) -> bool:
    return not isinstance(value, type) and hasattr(value, "create") and hasattr(value, "destroy")


@attrs.frozen(eq=False)
class Group:
    """Evals that run one after another, in id order, on one sandbox."""

    name: str = attrs.field(validator=validator(valid.text))
    sandbox: SandboxChoice | None = attrs.field(
        default=None, kw_only=True, validator=validator(sandbox_choice)
    )
    plugins: Sequence[object] = attrs.field(
        default=(), kw_only=True, validator=validator(valid.items)
    )
    on_lost: Literal["stop", "replace"] = attrs.field(default="stop", kw_only=True)

    def __attrs_post_init__(self) -> None:
        if self.on_lost not in ("stop", "replace"):
            raise valid.wrong_value("on_lost", self.on_lost, _('"stop" or "replace"'))
