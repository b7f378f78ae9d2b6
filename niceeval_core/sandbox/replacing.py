"""Finding the files of a sandbox that putting others there would destroy."""

import hashlib
import io
import os
import shlex
import stat
from collections.abc import Mapping, Sequence
from pathlib import Path

import trio

from niceeval_core.i18n import _
from niceeval_core.sandbox.commands import batched, run_script
from niceeval_core.sandbox.provider import ProvidedSandbox
from niceeval_core.sandbox.transfer import members, run_packer

# Each name in the target with a slash after it, or only a slash if the target is a file.
_TOP = """if [ -f "$1" ]; then printf /; elif cd "$1" 2>/dev/null; then printf '%s/' * .*; fi"""
# Most of the paths may be absent, for which tar fails and goes on.
_PACKING = """files() { tar -cf - "$@" 2>/dev/null || :; }
folders() { for p do if [ -L "$p" ] || [ -f "$p" ]; then files "$p"; fi; done; }
for hook in ./.git/hooks/*; do case $hook in *.sample) ;; *) folders "$hook";; esac; done"""


async def replaced_by(
    provided: ProvidedSandbox, entries: Mapping[str, Path], target: str
) -> list[str]:
    """The files and links under `target` whose content `put` would not leave as it is.

    Of a `.git`, only the hooks count.
    """
    doing = _("look for {path}").format(path=target)
    listed = await run_script(provided, _TOP, target, doing=doing)
    if listed == "/":
        return ["."]
    top = set(listed.split("/"))
    if not (names := [name for name in entries if name.partition("/")[0] in top]):
        return []
    script = await trio.to_thread.run_sync(_packing_script, entries, names, target)
    found: dict[str, bytes | str | None] = {}
    lost: list[str] = []

    def compare(output: io.BufferedReader) -> None:
        for member, content in members(output):
            name = member.name.removeprefix("./")
            if content:
                digest = hashlib.sha256()
                while chunk := content.read(2**20):
                    digest.update(chunk)
                found[name] = digest.digest()
            elif member.issym():
                found[name] = member.linkname
            elif member.islnk():
                found[name] = found.get(member.linkname.removeprefix("./"))
        lost.extend(name for name, held in found.items() if held != _content(entries.get(name)))

    await run_packer(provided, ["exec sh"], compare, stdin=script, doing=doing)
    return sorted(lost)


def _packing_script(entries: Mapping[str, Path], names: Sequence[str], target: str) -> bytes:
    names = [name for name in names if ".git" not in name.split("/")]
    folders = {name for name in names if stat.S_ISDIR(entries[name].lstat().st_mode)}
    lines = [f"cd {shlex.quote(target)} || exit", _PACKING]
    lines += batched("folders", (f"./{name}" for name in folders))
    lines += batched("files", (f"./{name}" for name in names if name not in folders))
    return os.fsencode("\n".join([*lines, ""]))


def _content(path: Path | None) -> bytes | str | None:
    if path and path.is_symlink():
        return os.readlink(path)
    if path and path.is_file():
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()
    return None
