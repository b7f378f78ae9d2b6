"""Applying a patch in a sandbox with this machine's git, since the image need have none."""

import os
import shlex
import tempfile
from pathlib import Path, PurePosixPath

import attrs

import niceeval_core as ne
from niceeval_coding.git import GitError, git
from niceeval_coding.messages import _, mistake

# Neither the user's settings nor a file's attributes may alter what is applied.
_APPLY = ("-c", "core.autocrlf=false", "apply", "--whitespace=nowarn", "--no-ignore-whitespace")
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
        return cls(data if data.endswith(b"\n") else data + b"\n", where)

    async def paths(self) -> list[str]:
        """The files that it adds, changes, removes or renames."""
        if not self.content.strip():
            return []
        with tempfile.TemporaryDirectory(prefix="niceeval-patch-") as folder:
            # Of a file that is renamed, each direction gives one name.
            printed = await self._git(folder, "--numstat", "-z")
            printed += await self._git(folder, "--numstat", "-z", "--reverse")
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
        quiet = sandbox.observed_by(None)
        originals = await quiet.scratch("patch")
        await quiet.shell(f"set -- {shlex.join([originals, *paths])}\n{_COPY_OUT}", check=True)
        with tempfile.TemporaryDirectory(prefix="niceeval-patch-") as folder:
            await quiet.download(originals, folder)
            await self._git(folder)
            await quiet.shell(f"rm -rf {shlex.join([originals, *paths])}", check=True)
            await quiet.upload(folder)

    async def _git(self, folder: str, *options: str) -> bytes:
        try:
            return await git(Path(folder), *_APPLY, *options, stdin=self.content)
        except GitError as error:
            raise self._unusable(str(error)) from None

    def _unusable(self, reason: str) -> ne.ConfigError:
        cause = _("the patch does not apply: {reason}").format(reason=reason)
        fix = _("make it again with `git diff`, against the task's base commit")
        return mistake(self._where, cause, fix, "patch-unusable")
