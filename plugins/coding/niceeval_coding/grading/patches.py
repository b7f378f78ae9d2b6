"""Applying a patch in a sandbox with this machine's git, since the image need have none."""

import contextlib
import os
import re
import shlex
import tempfile
from pathlib import Path, PurePosixPath

import attrs

import niceeval_core as ne
from niceeval_coding.git import GitError, git
from niceeval_coding.messages import _, mistake

_ATTRIBUTES = ".gitattributes"
_SIGNATURE = re.compile(rb"\n-- \n[\d.].*+\s*\Z")
# The hunk of a file that is added or removed whole, and the empty lines after it.
_WHOLE_FILE = re.compile(
    rb"(?m)^(@@ (?:-0,0 \S+|\S+ \+0,0) @@.*\n(?:[-+\\].*\n)*+)(?:[ \t\r]*\n)++(?=diff |\Z)"
)
_START_OF_A_DIFF = re.compile(rb"(?m)^(diff --git [^\r\n]*\r?$|@@ -)")
_COPY_OUT = """folder=$1; shift
for path do shift; if [ -f "$path" ] || [ -L "$path" ]; then set -- "$@" "$path"; fi; done
[ $# = 0 ] || tar -cf - "$@" | tar -xf - -C "$folder"
"""


@attrs.frozen
class Patch:
    """A unified diff, with paths from the top of the repository. `where` is for messages."""

    content: bytes = attrs.field(repr=False)
    _where: str = ""

    @classmethod
    def as_saved(cls, data: bytes, where: str) -> "Patch":
        """The patch in a file that an editor may have saved again.

        Its lines keep their own ends, unless those of its header show that all were converted.
        """
        data = data.removeprefix(b"\xef\xbb\xbf")
        if data.lstrip().partition(b"\n")[0].endswith(b"\r"):
            data = data.replace(b"\r\n", b"\n")
        # What `git format-patch` signs with would be taken for a line to remove.
        data = _SIGNATURE.sub(b"\n", data)
        data = data if data.endswith(b"\n") else data + b"\n"
        # Git would count those empty lines as context, which such a hunk cannot have.
        return cls(_WHOLE_FILE.sub(rb"\1", data), where)

    async def paths(self) -> list[str]:
        """The files that it adds, changes, removes or renames."""
        if not self.content.strip():
            return []
        if not _START_OF_A_DIFF.search(self.content):
            cause = _("it holds no plain diff; it may be in UTF-16, or have colour codes")
            fix = _("write it with `git diff --no-color --output=FILE`")
            raise mistake(self._where, cause, fix, "patch-unusable")
        with tempfile.TemporaryDirectory(prefix="niceeval-patch-") as folder:
            # Of a file that is renamed, each direction gives one name.
            printed = await self._apply_in(folder, "--recount", "--numstat", "-z")
            printed += await self._apply_in(folder, "--recount", "--numstat", "-z", "--reverse")
        lines = os.fsdecode(printed).split("\0")[:-1]
        paths = sorted({line.split("\t", 2)[2] for line in lines})
        for path in paths:
            if path.startswith("/") or ".." in PurePosixPath(path).parts:
                raise self._unusable(_("{path} is outside the repository").format(path=path))
        return paths

    async def apply(self, sandbox: ne.Sandbox) -> None:
        """Raises `ConfigError` if it does not fit the files that are there."""
        if not (paths := [f"./{path}" for path in await self.paths()]):
            return
        folders = {f"./{up}" for path in paths for up in PurePosixPath(path).parents}
        # They say which files have other line endings in the workdir than in the patch.
        attributes = sorted({f"{each}/{_ATTRIBUTES}".replace("/./", "/") for each in folders})
        quiet = sandbox.observed_by(None)
        originals = await quiet.scratch("patch")
        wanted = shlex.join([originals, *dict.fromkeys([*paths, *attributes])])
        await quiet.shell(f"set -- {wanted}\n{_COPY_OUT}", check=True)
        with tempfile.TemporaryDirectory(prefix="niceeval-patch-") as folder:
            await quiet.download(originals, folder)
            await git(Path(folder), "init", "--quiet", "--template=", is_plain=True)
            await self._apply_in(folder, *await self._counting(folder))
            emptied = [it for it in sorted(folders, reverse=True) if not Path(folder, it).exists()]
            await quiet.shell(f"rm -rf {shlex.join([originals, *paths])}", check=True)
            if emptied:
                await quiet.run("rmdir", *emptied)
            await quiet.upload(folder, ignore=["/.git"])

    async def _counting(self, folder: str) -> list[str]:
        """Git drops in silence the lines that a person added to a hunk without counting them."""
        counted = await self._apply_in(folder, "--numstat", "--recount")
        with contextlib.suppress(ne.ConfigError):
            if counted == await self._apply_in(folder, "--numstat"):
                return []
        return ["--recount"]

    async def _apply_in(self, folder: str, *options: str) -> bytes:
        command = ("apply", "--whitespace=nowarn", *options)
        try:
            return await git(Path(folder), *command, stdin=self.content, is_plain=True)
        except GitError as error:
            raise self._unusable(str(error)) from None

    def _unusable(self, reason: str) -> ne.ConfigError:
        cause = _("the patch does not apply: {reason}").format(reason=reason)
        fix = _("make it again with `git diff`, against the task's base commit")
        return mistake(self._where, cause, fix, "patch-unusable")
