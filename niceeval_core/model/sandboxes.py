"""What a sandbox should be, and what came of a command in it."""

from collections.abc import Mapping

import attrs


@attrs.frozen(kw_only=True)
class SandboxSpec:
    """The environment that a sandbox is to have. None leaves the choice to the provider.

    `dockerfile` and `context` are relative to the project root, which is the working directory.
    `lifetime_seconds` is how long the sandbox must be able to live. With a `snapshot`, it starts
    from that and not from its image.
    """

    image: str | None = None
    dockerfile: str | None = None
    context: str | None = None
    workdir: str | None = None
    user: str | None = None
    env: Mapping[str, str] = attrs.field(factory=dict)
    cpus: float | None = None
    memory_mb: int | None = None
    network: bool | None = None
    lifetime_seconds: float | None = None
    snapshot: str | None = None


@attrs.frozen(kw_only=True)
class SandboxInfo:
    """A sandbox as its provider lists it."""

    id: str
    name: str
    labels: Mapping[str, str]


@attrs.frozen(kw_only=True)
class CommandResult:
    """The exit code and output of a command. Output past the limit is `CutText`.

    A command that reached its `timeout` was killed, and has `timed_out` and exit code 124.
    """

    argv: tuple[str, ...]
    exit_code: int
    stdout: str
    stderr: str
    timed_out: bool = False
    duration_seconds: float = 0.0
