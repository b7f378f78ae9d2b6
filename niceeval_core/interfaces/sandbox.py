"""The sandbox provider interface. The core builds everything else on these few calls."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Protocol, runtime_checkable

import trio

from niceeval_core.model.sandboxes import SandboxInfo, SandboxSpec
from niceeval_core.model.values import Json


class Process(Protocol):
    """The streams carry exact bytes. Closing `stdin` sends end-of-file.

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
    def check_spec(self, spec: SandboxSpec) -> None:
        """Raise `ConfigError` for what this provider cannot honour. It is asked before the run."""


@runtime_checkable
class SharesHost(Protocol):
    """A sandbox that is a folder of this machine. That is not isolation, and users are told so."""

    def host_folder(self) -> Path:
        """The folder that holds the workdir. It goes when the sandbox does."""
