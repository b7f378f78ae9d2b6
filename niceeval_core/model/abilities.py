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
    `__getattr__`. As there, a subclass gives up an inherited method by setting it to None.
    """
    return all(
        getattr(plugin, name, None) is not None if callable(member) else hasattr(plugin, name)
        for name, member in vars(ability).items()
        if not name.startswith("_")
    )
