"""The optional abilities that belong to no single interface."""

from collections.abc import Iterable, Sequence
from typing import Any, Protocol, runtime_checkable

from niceeval_core.interfaces.context import Context
from niceeval_core.model.abilities import supports
from niceeval_core.model.failures import Diagnostic
from niceeval_core.model.values import Json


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
class Persists(Protocol):
    """An agent that keeps nothing between attempts but its sandbox and some paths of its home.

    Only such an agent's chain is resumed from stored files. Only a `CliAgent` can carry the paths
    from one eval to the next, so have this only as a `CliAgent`, or as a wrapper that passes on
    one's `persist` and gives it the same `ctx`.
    """

    @property
    def persist(self) -> Sequence[str]:
        """A tuple of paths such as `~/.memo`. With any, every group must be a chain."""


def persisted_by(agent: object) -> tuple[str, ...] | None:
    """None for an agent without that ability, whose own `persist` may mean something else."""
    paths = agent.persist if supports(agent, Persists) else None
    return paths if isinstance(paths, tuple) else None


@runtime_checkable
class HasIdentity(Protocol):
    """A plugin, or an object that an agent or an eval holds, that says what in it matters."""

    def niceeval_identity(self) -> Json:
        """The settings that can change a result. They count in place of its attributes."""


@runtime_checkable
class Examinable(Protocol):
    """An agent or a provider that `niceeval doctor` can ask about its needs."""

    async def examine(self) -> Iterable[Diagnostic]:
        """Say whether what this needs, such as an engine or a key, is there.

        It must spend nothing, change nothing and show no secret, and is cancelled if it is slow.
        The level `error` means that no attempt could work; `info` reports what is well. End the
        message of a problem with a line `fix: ...`.
        """


@runtime_checkable
class YieldsEvals(Protocol):
    """An object at the top of an eval file that stands for many evals, such as a task suite."""

    def niceeval_evals(self) -> Iterable[tuple[str, Any]]:
        """Pairs of a name and an `@ne.evaluation`.

        Give one that cannot run `refusal=ne.ConfigError(...)`, which stops only a run that
        selects it.
        """


@runtime_checkable
class SelfContained(Protocol):
    """The function of an eval that a plugin collected from a file of several."""

    @property
    def niceeval_self_contained(self) -> bool:
        """True if it holds all that it took from the file. Then only what it holds counts."""
