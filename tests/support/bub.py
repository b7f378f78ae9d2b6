"""The real bub CLI, in an environment of its own: it needs Python 3.12 or later."""

import fcntl
import functools
import os
import shutil
import subprocess
from pathlib import Path

from support import needs
from support.projects import CHECKOUT

VERSION = "0.5.1"
PACKAGES = (f"bub=={VERSION}", "bub-mcp==0.3.1")


def _interpreter(version):
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    for found in (
        shutil.which(f"python{version}"),
        *CHECKOUT.glob(f".tools/python{version}/bin/python"),
        *pyenv.glob(f"versions/{version}.*/bin/python"),
    ):
        # A version manager's shim is on PATH even when its Python is not selected.
        if found and subprocess.run([found, "-V"], capture_output=True).returncode == 0:
            return found
    return needs.missing(f"Python {version}, which bub needs, is not installed")


def _build(folder):
    uv = shutil.which("uv", path=CHECKOUT / ".tools/bin") or shutil.which("uv")
    if uv is None:
        needs.missing("uv is not installed; `make setup` installs it")
    for arguments in (
        ("venv", "--clear", "--no-project", "-p", _interpreter("3.12"), folder),
        ("pip", "install", "--compile-bytecode", "-p", folder / "bin/python", *PACKAGES),
    ):
        done = subprocess.run([uv, *arguments], capture_output=True, text=True)
        if done.returncode:
            needs.missing(f"bub could not be installed: {done.stderr}")


@functools.cache
def executable():
    """The path of `bub`, which is installed under .tools/ the first time."""
    folder = CHECKOUT / ".tools/bub"
    folder.parent.mkdir(exist_ok=True)
    installed, wanted = folder / "installed.txt", "\n".join(PACKAGES)
    with (folder.parent / "bub.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not installed.exists() or installed.read_text() != wanted:
            _build(folder)
            installed.write_text(wanted)
    return str(folder / "bin/bub")
