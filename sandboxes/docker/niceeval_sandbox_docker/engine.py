"""The connection to the Docker engine: docker-py on worker threads, with its errors mapped."""

import contextlib
import os
import subprocess
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import trio

import niceeval_core as ne
from niceeval_core.extend import SandboxError

T = TypeVar("T")
# docker-py's APIClient, which has no types.
Api: TypeAlias = Any

_CONNECT_SECONDS = 20
_GLANCE_SECONDS = 10
_TOOL_VARIABLES = ("PATH", "HOME", "XDG_RUNTIME_DIR")
_STEERS_A_BUILD = ("BUILDX_", "BUILDKIT_", "EXPERIMENTAL_BUILDKIT_", "SOURCE_DATE_EPOCH")
# By DOCKER_HOST. Each of a suite's many images would otherwise wait for an engine that is stuck.
_silent_until: dict[str, float] = {}


class EngineError(SandboxError):
    """The engine refused a request, with this HTTP status."""

    def __init__(self, message: str, status: int | None) -> None:
        super().__init__(message)
        self.status = status


class Engine:
    def __init__(self) -> None:
        self._api: Api = None
        self._connecting = threading.Lock()
        # Apart from trio's own, which evals may have filled.
        self._threads = trio.CapacityLimiter(64)

    async def call(self, work: Callable[[Api], T], *, finish: bool = False) -> T:
        """With `finish`, cancellation waits for the work, so that what it makes can be removed."""
        return await trio.to_thread.run_sync(
            self._call, work, abandon_on_cancel=not finish, limiter=self._threads
        )

    async def find(self, work: Callable[[Api], T]) -> T | None:
        """None if what the work names does not exist."""
        try:
            return await self.call(work)
        except EngineError as error:
            if error.status != 404:
                raise
            return None

    def _call(self, work: Callable[[Api], T]) -> T:
        from docker.errors import APIError, DockerException
        from urllib3.exceptions import HTTPError

        with self._connecting:
            if self._api is None:
                self._api = _connect()
        try:
            return work(self._api)
        except APIError as error:
            raise EngineError(f"Docker: {error.explanation or error}", error.status_code) from error
        except (DockerException, HTTPError, OSError) as error:
            raise SandboxError(f"a request to the Docker engine failed: {error}") from error


def is_pinned(name: str) -> bool:
    """Whether an image's name holds its digest, and so always means the same."""
    return "sha256:" in name


def ids_of(
    names: Iterable[str], inspect: Callable[[str], Mapping[str, Any] | None]
) -> dict[str, str]:
    """The id of each of these images that the engine has, but for the pinned ones."""
    from docker.errors import APIError

    found = {}
    for name in names:
        if not is_pinned(name):
            try:
                if image := inspect(name):
                    found[name] = str(image["Id"])
            except APIError as error:
                if not error.is_client_error():
                    raise
    return found


def glance_at_ids(ask: Callable[[Api], dict[str, str]]) -> dict[str, str]:
    """What `ask` finds, with a time limit and no event loop. It is empty if anything goes wrong."""
    from docker.errors import DockerException
    from urllib3.exceptions import HTTPError

    host, began = os.environ.get("DOCKER_HOST", ""), time.monotonic()
    if began < _silent_until.get(host, 0):
        return {}
    try:
        with contextlib.closing(_connect(_GLANCE_SECONDS)) as api:
            api.timeout = _GLANCE_SECONDS
            return ask(api)
    except (ne.ExperimentFatalError, ne.ConfigError, DockerException, HTTPError, OSError):
        if time.monotonic() - began >= _GLANCE_SECONDS:
            _silent_until[host] = time.monotonic() + _GLANCE_SECONDS
        return {}


def _connect(patience_seconds: int = _CONNECT_SECONDS) -> Api:
    import docker

    host = os.environ.get("DOCKER_HOST", "")
    if host.startswith("ssh:"):
        raise _unsupported(host)
    try:
        api: Api = docker.from_env(version="auto", timeout=patience_seconds).api
    except (docker.errors.DockerException, OSError) as error:
        denied = "PermissionError" in str(error)
        problem = "you may not use the Docker engine" if denied else "no Docker engine answers"
        fix = "join the group `docker`" if denied else "start Docker"
        raise ne.ExperimentFatalError(
            f"{problem} at {host or 'its default socket'}\n"
            f"  fix: {fix}, or set DOCKER_HOST, until `docker info` works"
        ) from error
    if not api.base_url.startswith(("http://", "http+docker://localhost")):
        raise _unsupported(host or api.base_url)
    # A pull, a build or a commit may be silent for minutes. The caller owns every deadline.
    api.timeout = None
    api.trust_env = False
    return api


def _unsupported(host: str) -> Exception:
    return ne.ExperimentFatalError(
        f"the Docker engine at {host} is behind TLS or SSH, which is not supported\n"
        "  fix: forward its socket (ssh -NL /tmp/docker.sock:/var/run/docker.sock HOST) "
        "and set DOCKER_HOST=unix:///tmp/docker.sock"
    )


def tool_environment() -> dict[str, str]:
    """For Compose. Any other variable could be filled into its file, unnoticed."""
    return {
        name: value
        for name, value in os.environ.items()
        if name in _TOOL_VARIABLES or name.startswith("DOCKER_")
    }


def build_environment() -> dict[str, str]:
    """For `docker build`, which passes no variable on to the Dockerfile.

    It logs in to registries itself, through the machine's proxy and with credential helpers that
    may read any variable.
    """
    kept = {name: it for name, it in os.environ.items() if not name.startswith(_STEERS_A_BUILD)}
    return kept | {"DOCKER_BUILDKIT": "1"}


async def run_tool(argv: Sequence[str], stdin: bytes = b"") -> "subprocess.CompletedProcess[bytes]":
    # In a session of its own, so that Ctrl-C reaches it only as our cancellation.
    return await trio.run_process(
        argv,
        stdin=stdin,
        capture_stdout=True,
        capture_stderr=True,
        check=False,
        env=tool_environment(),
        start_new_session=True,
    )
