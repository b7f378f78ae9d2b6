"""Programs that need an environment of their own, kept under .tools/ between test runs."""

import fcntl
import os
import shutil
import subprocess
from pathlib import Path

from support import needs
from support.projects import CHECKOUT


def interpreter(version):
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    for found in (
        shutil.which(f"python{version}"),
        *CHECKOUT.glob(f".tools/python{version}/bin/python"),
        *pyenv.glob(f"versions/{version}.*/bin/python"),
    ):
        # A version manager's shim is on PATH even when its Python is not selected.
        if found and subprocess.run([found, "-V"], capture_output=True).returncode == 0:
            return found
    return needs.missing(f"Python {version} is not installed")


def uv_program():
    program = shutil.which("uv", path=CHECKOUT / ".tools/bin") or shutil.which("uv")
    return program or needs.missing("uv is not installed; `make setup` installs it")


def uv(*arguments):
    done = subprocess.run([uv_program(), *arguments], capture_output=True, text=True)
    if done.returncode:
        needs.missing(f"uv failed, perhaps for want of a package index: {done.stderr}")


def environment(name, packages, python="3.12"):
    """The `bin` folder of an environment with these packages, which is made the first time."""
    folder = CHECKOUT / ".tools" / name
    folder.parent.mkdir(exist_ok=True)
    installed, wanted = folder / "installed.txt", "\n".join(packages)
    with (folder.parent / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not installed.exists() or installed.read_text() != wanted:
            uv("venv", "--clear", "--no-project", "-p", interpreter(python), folder)
            uv("pip", "install", "--compile-bytecode", "-p", folder / "bin/python", *packages)
            installed.write_text(wanted)
    return folder / "bin"
