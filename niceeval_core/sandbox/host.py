"""What fetching on this machine needs: the user's cache, a lock, and a way to run a client."""

import contextlib
import fcntl
import os
import signal
import subprocess
from collections.abc import AsyncIterator, Mapping, Sequence
from pathlib import Path

import trio

_POLL_SECONDS = 0.05


def user_cache(name: str) -> Path:
    base = os.environ.get("XDG_CACHE_HOME", "")
    return Path(base if os.path.isabs(base) else Path.home() / ".cache", "niceeval", name)


@contextlib.asynccontextmanager
async def locked(path: Path) -> AsyncIterator[None]:
    """Hold a lock file against other tasks and processes. It is let go if this process dies."""
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    with path.open("ab") as file:
        while True:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                await trio.sleep(_POLL_SECONDS)
        yield


async def run_client(
    argv: Sequence[str | Path],
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    stdin: bytes = b"",
) -> subprocess.CompletedProcess[bytes]:
    """Run a program such as git or npm. Cancelling this kills its children too."""

    async def kill_group(process: trio.Process) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)

    return await trio.run_process(
        argv,
        cwd=cwd,
        env=env,
        stdin=stdin,
        capture_stdout=True,
        capture_stderr=True,
        check=False,
        # With no terminal, ssh cannot ask for a password either.
        start_new_session=True,
        deliver_cancel=kill_group,
    )
