"""What `niceeval doctor` may ask of an agent or a sandbox provider."""

from collections.abc import Iterable
from typing import Protocol, runtime_checkable

from niceeval_core.model.failures import Diagnostic


@runtime_checkable
class Examinable(Protocol):
    async def examine(self) -> Iterable[Diagnostic]:
        """Say whether what this needs, such as an engine or a key, is there.

        It must spend nothing, change nothing and show no secret, and is cancelled if it is slow.
        The level `error` means that no attempt could work; `info` reports what is well. End the
        message of a problem with a line `fix: ...`.
        """
