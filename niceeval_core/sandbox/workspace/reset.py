"""Putting a workdir back as it was, for a sandbox that serves several attempts."""

from niceeval_core.i18n import _
from niceeval_core.sandbox.commands import run_script
from niceeval_core.sandbox.handle import Sandbox

_RESTORE = """tar -tf "$1" >/dev/null || exit
chmod u+rwx . 2>/dev/null
find . -type d ! -perm -700 -exec chmod u+rwx {} \\; 2>/dev/null
find . ! -name . -prune -exec rm -rf {} + && tar -xpf "$1"
"""


async def save_workdir(sandbox: Sandbox) -> str:
    """Returns the archive's path. It is in the sandbox, so that restoring moves no data."""
    archive = f"{await sandbox.scratch('workdir')}/start.tar"
    await run_script(sandbox.provided, 'tar -cf "$1" .', archive, doing=_("save the workdir"))
    return archive


async def restore_workdir(sandbox: Sandbox, archive: str) -> None:
    await run_script(sandbox.provided, _RESTORE, archive, doing=_("restore the workdir"))
