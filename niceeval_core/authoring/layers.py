"""Describing a sandbox: its environment, its steps, and the evals that share it."""
# ruff: noqa: RUF009 (`checked` makes an attrs field)

import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, Literal, TypeAlias

import attrs

from niceeval_core.i18n import _
from niceeval_core.model.values import Json
from niceeval_core.sandbox.provider import SandboxProvider
from niceeval_core.usercode import arguments as valid
from niceeval_core.usercode.arguments import checked, validator
from niceeval_core.usercode.bridge import is_async

StepAction: TypeAlias = str | Callable[[Any, Any], Awaitable[object]]
Stage: TypeAlias = Literal["setup", "prepare", "teardown"]
ENVIRONMENT_KEYS = (
    "image", "dockerfile", "context", "workdir", "user", "env", "cpus", "memory_mb", "network",
)  # fmt: skip


@attrs.frozen(kw_only=True)
class Step:
    """A shell command or an async function, run at one stage of a sandbox's life."""

    stage: Stage
    action: StepAction
    cache: bool = checked(valid.boolean, default=False)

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

    A step's `~` is not a CLI agent's home. To reach that, use the adapter's `post_setup=`,
    `pre_teardown=` or `persist=`.
    """

    image: str | None = checked(valid.text)
    dockerfile: str | None = checked(valid.text, converter=_path)
    context: str | None = checked(valid.text, converter=_path)
    workdir: str | None = checked(valid.text)
    user: str | None = checked(valid.text)
    env: Mapping[str, str] = checked(valid.mapping_of(valid.any_string), factory=dict, repr=False)
    cpus: float | None = checked(valid.positive_number)
    memory_mb: int | None = checked(valid.positive_integer)
    network: bool | None = checked(valid.boolean)
    requires: Mapping[str, Json] = checked(valid.json_object, factory=dict)
    prefers: Mapping[str, Json] = checked(valid.json_object, factory=dict)
    reusable: bool = checked(valid.boolean, default=True)
    agent_inside: bool = checked(valid.boolean, default=False)
    agent_user: str | None = checked(valid.text)
    mcp_servers: Mapping[str, Json] = checked(valid.json_object, factory=dict, repr=False)
    skills_dir: str | None = checked(valid.text)
    companions: Mapping[str, "Layer"] = checked(valid.mapping_of(_companion), factory=dict)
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
    """Evals that run one after another, in id order, on one sandbox.

    With `chain=True` each depends on those before it, and is stale when any of them is.
    """

    name: str = attrs.field(validator=validator(valid.text))
    sandbox: SandboxChoice | None = checked(sandbox_choice, kw_only=True)
    plugins: Sequence[object] = checked(valid.items, default=(), kw_only=True)
    on_lost: Literal["stop", "replace"] = attrs.field(default="stop", kw_only=True)
    # Private, since one more public field would change the identity of an eval that holds a group.
    _chain: bool = attrs.field(default=False, kw_only=True)

    @property
    def chain(self) -> bool:
        return self._chain

    def __attrs_post_init__(self) -> None:
        valid.boolean("chain", self._chain)
        if self.on_lost not in ("stop", "replace"):
            raise valid.wrong_value("on_lost", self.on_lost, _('"stop" or "replace"'))
