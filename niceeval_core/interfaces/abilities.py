"""Asking a plugin for an optional ability, and the abilities that several kinds of plugin share."""

import functools
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Protocol, TypeVar, runtime_checkable

from niceeval_core.interfaces.context import Context
from niceeval_core.model.failures import Diagnostic

if TYPE_CHECKING:
    from typing_extensions import TypeIs

_Ability = TypeVar("_Ability")


def supports(
    plugin: object, ability: type[_Ability] | Callable[..., _Ability]
) -> "TypeIs[_Ability]":
    """Whether a plugin has an optional ability, as in `supports(agent, HasInputs)`.

    Prefer it to `isinstance`, which from Python 3.12 on misses what a wrapper passes on with
    `__getattr__`.
    """
    return all(hasattr(plugin, name) for name in _members(ability))


@functools.cache
def _members(ability: object) -> list[str]:
    return [name for name in vars(ability) if not name.startswith("_")]


@runtime_checkable
class HasPreflight(Protocol):
    """An agent or a provider that checks its needs before an experiment's first attempt."""

    async def preflight(self, ctx: Context) -> None:
        """Raise if no attempt could work, as with a missing key. No sandbox exists yet."""


@runtime_checkable
class HasSecrets(Protocol):
    """An agent or a provider that holds credentials."""

    def secrets(self) -> Iterable[str]:
        """Values that must never be stored or printed."""


@runtime_checkable
class HasInputs(Protocol):
    """An agent or a provider whose results depend on files of the project."""

    @property
    def inputs(self) -> Iterable[str]:
        """Globs from the project's root. A change to a file that matches makes results stale."""


@runtime_checkable
class Examinable(Protocol):
    """An agent or a provider that `niceeval doctor` can ask about its needs."""

    async def examine(self) -> Iterable[Diagnostic]:
        """Say whether what this needs, such as an engine or a key, is there.

        It must spend nothing, change nothing and show no secret, and is cancelled if it is slow.
        The level `error` means that no attempt could work; `info` reports what is well. End the
        message of a problem with a line `fix: ...`.
        """
