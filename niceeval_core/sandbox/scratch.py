"""Private folders of a sandbox that lie outside its workdir, so that they are no turn's changes."""

import os
import re

import trio

from niceeval_core.i18n import _
from niceeval_core.model.abilities import supports
from niceeval_core.sandbox.commands import run_script
from niceeval_core.sandbox.provider import ProvidedSandbox, SharesHost

# A shell function. It takes the workdir and a `unique_name`, and prints the folder's path.
SCRATCH = """scratch() {
  for base in "${TMPDIR:-/tmp}" /tmp /var/tmp /dev/shm; do
    case "$base/" in "$1"/*) continue;; esac
    mkdir -m 700 "${base%/}/$2" && printf %s "${base%/}/$2" && return
  done; return 1
}
"""
_SEVERAL = (
    r"""workdir=$1; shift; for name do scratch "$workdir" "$name" || exit; printf '\000'; done"""
)


def unique_name(name: str) -> str:
    return f"{re.sub(r'[^A-Za-z0-9_]+', '-', name)[:40]}-{os.urandom(6).hex()}"


async def make_scratch(provided: ProvidedSandbox, *names: str) -> list[str]:
    """Make a fresh folder for each name, with one command at most. They go with the sandbox."""
    unique = [unique_name(name) for name in names]
    if supports(provided, SharesHost):
        folders = [trio.Path(provided.host_folder(), name) for name in unique]
        try:
            for folder in folders:
                await folder.mkdir(0o700)
            return [str(folder) for folder in folders]
        except FileNotFoundError:
            pass  # The provider says below what became of the sandbox.
    doing = _("make a folder outside the workdir")
    printed = await run_script(provided, SCRATCH + _SEVERAL, provided.workdir, *unique, doing=doing)
    return printed.split("\0")[:-1]
