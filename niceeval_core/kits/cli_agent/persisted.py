"""The paths of an agent's home that go from each eval of a group to the next."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from niceeval_core.interfaces.context import Context
from niceeval_core.sandbox.handle import Sandbox, StrPath


def paths_to_persist(given: Sequence[StrPath]) -> tuple[str, ...]:
    """An adapter's `persist=`, checked."""
    if given:
        raise NotImplementedError("persist=")
    return ()


@asynccontextmanager
async def persisting(
    paths: Sequence[str], sandbox: Sandbox, home: str, ctx: Context
) -> AsyncIterator[None]:
    """Put the paths in a fresh home as the previous eval left them, and keep them afterwards."""
    yield
