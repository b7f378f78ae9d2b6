"""Telling the version of a program on this machine, with no sandbox and no event loop."""

import contextlib
import hashlib
import os
import re
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

_PATIENCE_SECONDS = 20


def find_on_host(name: str, folders: Sequence[str]) -> str | None:
    """Look for a program as a shell would. A relative path is the workdir's, so it is not found."""
    if "/" in name and not os.path.isabs(name):
        return None
    return shutil.which(name, path=os.pathsep.join(filter(os.path.isabs, folders)))


def ask_on_host(argv: Sequence[str], env: Mapping[str, str] | None = None) -> str:
    """What a program prints in an empty home, as in a `local` sandbox, with only PATH and `env`.

    Raises:
        OSError: It could not be started, or did not end in time.
    """
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home,
        # A pipe would stay open for as long as a child in the background held it.
        tempfile.TemporaryFile() as output,
    ):
        own = {"PATH": os.environ.get("PATH", os.defpath), "HOME": home, "TMPDIR": home}
        process = subprocess.Popen(
            argv,
            cwd=home,
            env={**own, **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        try:
            process.wait(_PATIENCE_SECONDS)
        except subprocess.TimeoutExpired as error:
            raise TimeoutError(str(error)) from None
        finally:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        output.seek(0)
        return output.read(2**20).decode(errors="replace")


def version_on_host(
    argv: Sequence[str], pattern: str, env: Mapping[str, str] | None = None
) -> str | None:
    """What `pattern` finds in the answer to `argv --version`, for `RunsHostPrograms`.

    The last word of `argv` is the program's file, whose digest stands in if it tells no version.
    It runs in an empty home, with only PATH and `env`. None if it does not start or does not end.
    """
    try:
        said = re.search(pattern, ask_on_host([*argv, "--version"], env))
        return said[0] if said else digest_of_program(argv[-1])
    except OSError:
        return None


def digest_of_program(path: str | Path) -> str:
    with open(path, "rb") as file:
        return f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()[:16]}"
