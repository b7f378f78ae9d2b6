"""The sandbox provider interface. The core builds everything else on these few calls."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Protocol, runtime_checkable

import trio

from niceeval_core.model.failures import Diagnostic
from niceeval_core.model.sandboxes import SandboxInfo, SandboxSpec
from niceeval_core.model.values import Json


class Process(Protocol):
    """A program that runs in a sandbox. Its streams carry exact bytes; closing `stdin` sends EOF.

    `stdout` and `stderr` end soon after the process exits, with all that it wrote, even if a
    child in the background still holds them. Writing to a process that no longer reads raises
    `trio.BrokenResourceError`.
    """

    @property
    def stdin(self) -> trio.abc.SendStream: ...
    @property
    def stdout(self) -> trio.abc.ReceiveStream: ...
    @property
    def stderr(self) -> trio.abc.ReceiveStream: ...

    async def wait(self) -> int:
        """Return the exit code: 128 + n after signal n, 127 for a missing program.

        Cancelling this leaves the process alone.

        Raises:
            SandboxLostError: The sandbox is gone. That never passes for an exit code.
        """

    async def kill(self) -> None:
        """Kill the process and its descendants, and return once they are dead."""


class ProvidedSandbox(Protocol):
    """A running sandbox, as its provider gives it. Calls may overlap, and none has a time limit.

    Each raises `SandboxLostError` once the sandbox is gone. Paths are absolute.
    """

    @property
    def id(self) -> str:
        """What `attach` takes."""

    @property
    def workdir(self) -> str:
        """An existing folder that the sandbox's user can write to."""

    def open_process(
        self, argv: Sequence[str], *, cwd: str, env: Mapping[str, str], user: str | None
    ) -> AbstractAsyncContextManager[Process]:
        """Start a program with no shell. `env` adds to the sandbox's own.

        Leaving before the process has exited, as on cancellation, kills it and its descendants.
        What a process that exited by itself left running stays until the sandbox is destroyed.
        """

    async def read_bytes(self, path: str) -> bytes:
        """Raises `FileNotFoundError` if there is no such file."""

    async def write_bytes(self, path: str, data: bytes) -> None:
        """Create or overwrite a file of the sandbox's user, with any missing parent folders."""


class SandboxProvider(Protocol):
    """Makes, finds and destroys the sandboxes of one kind."""

    def identity(self) -> Json:
        """Every setting of the provider's own that can change a result, and no secret."""

    async def create(
        self, name: str, spec: SandboxSpec, labels: Mapping[str, str]
    ) -> ProvidedSandbox:
        """Start a sandbox. Even if this fails or is cancelled, `destroy(name)` follows."""

    async def list(self, labels: Mapping[str, str]) -> Sequence[SandboxInfo]:
        """The sandboxes that carry all of these labels, whichever process made them."""

    async def attach(self, id: str) -> ProvidedSandbox:
        """Raises `SandboxLostError` if there is no such sandbox."""

    async def destroy(self, name: str) -> None:
        """End the sandbox with all that runs in it. Harmless if it is absent."""


@runtime_checkable
class ChecksSpecs(Protocol):
    """A provider that cannot honour every setting of a sandbox."""

    def check_spec(self, spec: SandboxSpec) -> None:
        """Raise `ConfigError` for what this provider cannot honour. It is asked before the run."""


@runtime_checkable
class SharesHost(Protocol):
    """A sandbox that is a folder of this machine. That is not isolation, and users are told so."""

    def host_folder(self) -> Path:
        """The folder that holds the workdir. It goes when the sandbox does."""


@runtime_checkable
class HasServices(Protocol):
    """A sandbox with other containers beside it, as in a Compose project."""

    async def service(self, name: str) -> ProvidedSandbox:
        """Raises `SandboxError` if no such service is running."""


@runtime_checkable
class RoutesToHost(Protocol):
    """A sandbox whose processes may be able to reach a server on this machine."""

    async def route_to_host(self) -> tuple[str, str] | None:
        """An address for the server to listen on, and the sandbox's name for that address.

        None if this sandbox has no such route.
        """


@runtime_checkable
class ReportsIncidents(Protocol):
    """A sandbox that knows of what no exit code explains, such as a kill at its memory limit."""

    async def incidents(self) -> Sequence[Diagnostic]:
        """What has happened since the last call. One follows each attempt, even after a loss."""


@runtime_checkable
class PreparesImages(Protocol):
    """A provider that pulls or builds an image once, for all the sandboxes that use it."""

    async def prepare(self, spec: SandboxSpec, progress: Callable[[str], None]) -> SandboxSpec:
        """Pull or build what `spec` names, and return the spec to create sandboxes from.

        The result names the image by its content, where the provider can. An invocation asks once
        for each image, and no attempt's time runs meanwhile. `progress` works from any thread.
        """


@runtime_checkable
class KnowsImages(Protocol):
    """A provider that can tell which image a name stands for today."""

    def image_ids(self, spec: SandboxSpec) -> Mapping[str, str]:
        """The id, by name, of each image that a sandbox would start from.

        A change to one makes results stale. `spec` is as it was before `prepare`. This blocks,
        and may be called outside trio. What cannot be known without pulling, building or creating
        anything is left out, and is then not compared. It never raises or hangs.
        """


@runtime_checkable
class TakesSnapshots(Protocol):
    """A provider that can save a sandbox's files, for `.setup(step, cache=True)`.

    A key is 32 hexadecimal digits, made from content.
    """

    async def find_snapshot(self, key: str) -> str | None:
        """What to give `create` as `spec.snapshot`, if any process has taken this snapshot."""

    async def snapshot(self, id: str, key: str) -> str:
        """Save a sandbox's files, and nothing of `spec.env` or its labels. It is destroyed next."""


@runtime_checkable
class RemovesSnapshots(Protocol):
    """A provider whose snapshots `niceeval clean --caches` removes. It is made with no settings."""

    async def unused_snapshots(self) -> Mapping[str, int]:
        """The bytes, by key, of each one that niceeval took and that no sandbox stands on."""

    async def remove_snapshot(self, key: str) -> None:
        """Harmless if it is absent. Raises `SandboxError` if a sandbox has come to use it."""


@runtime_checkable
class Suspends(Protocol):
    """A provider that can pause a sandbox, for `--keep-sandbox`.

    Each method returns the sandbox's id from then on. `destroy(name)` works in either state.
    """

    async def suspend(self, id: str) -> str:
        """Keep the sandbox, at as little cost as can be, after this process has gone."""

    async def resume(self, id: str) -> str:
        """Harmless if it is running."""


@runtime_checkable
class OpensTerminals(Protocol):
    """A provider whose sandboxes a person can enter with `niceeval sandbox enter`."""

    def terminal_command(self, id: str) -> Sequence[str] | None:
        """A command of this machine that gives a person a shell in the sandbox, if there is one."""
