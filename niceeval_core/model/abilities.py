"""Asking a plugin whether it has an optional ability."""

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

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
    return all(hasattr(plugin, name) for name in vars(ability) if not name.startswith("_"))
