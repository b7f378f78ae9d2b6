"""Real test runners other than this Python's pytest, and SWE-bench's grader, kept under .tools/."""

import contextlib
import fcntl
import shutil
import subprocess
from pathlib import Path

from support import needs, tools
from support.projects import CHECKOUT

TOOLS = CHECKOUT / ".tools"
SWEBENCH = ["swebench==5.0.2", "unidiff==0.7.5"]
GO_CACHE = TOOLS / "go-cache"
JAVASCRIPT = ["jest@30.5.2", "vitest@4.1.12"]


@contextlib.contextmanager
def alone(name):
    TOOLS.mkdir(exist_ok=True)
    with (TOOLS / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def install(what, *command):
    if not shutil.which(command[0]):
        needs.missing(f"{what} is not installed, nor is {command[0]}, which would fetch it")
    done = subprocess.run([*map(str, command)], capture_output=True, text=True)
    if done.returncode:
        needs.missing(f"{what} could not be installed: {done.stderr}")


def node_modules():
    """A folder with Jest and Vitest."""
    folder = TOOLS / "javascript"
    with alone("javascript"):
        mark = folder / "+".join(JAVASCRIPT)
        if not mark.exists():
            options = ("--no-audit", "--no-fund", "--ignore-scripts", "--prefix", folder)
            install("Jest", "npm", "install", *options, *JAVASCRIPT)
            mark.touch()
    return folder / "node_modules"


def go_folder():
    """The folder of the `go` program. `GO_CACHE` then holds what every test of Go's needs."""
    with alone("go"):
        if not (shutil.which("go") or (TOOLS / "go/bin/go").exists()):
            channel = ("--override-channels", "--channel", "conda-forge")
            install("Go", "micromamba", "create", "-qy", "-p", TOOLS / "go", *channel, "go-nocgo")
        go = Path(shutil.which("go") or TOOLS / "go/bin/go")
        # Otherwise each of a test's sandboxes compiles the standard library, all at once.
        env = {"GOCACHE": GO_CACHE, "HOME": TOOLS / "go-home"}
        subprocess.run([go, "build", "testing/internal/testdeps"], env=env, cwd=TOOLS, check=True)
    return go.parent


def old_pytest():
    """The `bin` folder of a pytest as old as those in SWE-bench's images, with xdist."""
    return tools.environment("old-pytest", ["pytest==6.2.5", "pytest-xdist==2.5.0"], python="3.11")


def swebench():
    """A folder to import `swebench` from. Its grader needs none of its heavy dependencies."""
    folder = TOOLS / "swebench"
    with alone("swebench"):
        if not all((folder / f"{it.replace('==', '-')}.dist-info").exists() for it in SWEBENCH):
            tools.uv("pip", "install", "--no-deps", "--target", folder, *SWEBENCH)
    return folder


ALL = (node_modules, go_folder, old_pytest, swebench)
