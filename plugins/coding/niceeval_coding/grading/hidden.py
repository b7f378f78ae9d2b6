"""`files=`: the tests that the agent never saw, and that go into the clean sandbox alone."""

import os
import posixpath
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

import attrs

import niceeval_core as ne
from niceeval_coding.grading.patches import Patch
from niceeval_coding.messages import _, mistake

StrPath: TypeAlias = str | os.PathLike[str]
Files: TypeAlias = StrPath | Iterable[StrPath] | Mapping[str, StrPath | bytes]
# An archive from macOS has one beside each file, and a runner takes `._a_test.py` for a test.
_RESOURCE_FORKS = "._*"


@attrs.frozen(kw_only=True)
class HiddenFiles:
    """Patches, uploads as (source, target), and contents by path, put in place in that order.

    The patches in `applied_by_command` are only looked at, for their paths.
    """

    patches: Sequence[Patch] = ()
    uploads: Sequence[tuple[str, str]] = ()
    contents: Mapping[str, bytes] = attrs.Factory(dict)
    applied_by_command: Sequence[Patch] = ()

    async def paths(self) -> list[str]:
        """The paths in the workdir that they take."""
        found = [*self.contents]
        for patch in (*self.patches, *self.applied_by_command):
            found += await patch.paths()
        for source, target in self.uploads:
            if os.path.isdir(source):
                files = (each for each in Path(source).rglob("*") if not each.is_dir())
                found += (f"{target}/{each.relative_to(source)}" for each in files)
            else:
                found.append(f"{target}{Path(source).name}" if target.endswith("/") else target)
        return [posixpath.normpath(path) for path in found]

    async def put_into(self, sandbox: ne.Sandbox) -> None:
        for patch in self.patches:
            await patch.apply(sandbox)
        for source, target in self.uploads:
            await sandbox.upload(source, target, ignore=[_RESOURCE_FORKS])
        for path, content in self.contents.items():
            await sandbox.write_bytes(path, content)


def hidden_files(files: Files) -> HiddenFiles:
    """What `run_tests` was given, as one value."""
    if isinstance(files, Mapping):
        contents = {path: _content(each) for path, each in files.items() if _is_content(each)}
        uploads = [(_existing(each), path) for path, each in files.items() if path not in contents]
        return HiddenFiles(uploads=uploads, contents=contents)
    paths = [_existing(each) for each in ([files] if _is_path(files) else files)]  # type: ignore[union-attr]
    patches = [each for each in paths if each.endswith((".patch", ".diff"))]
    return HiddenFiles(
        patches=[Patch.as_saved(Path(each).read_bytes(), each) for each in patches],
        uploads=[(each, "./") for each in paths if each not in patches],
    )


def _is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike) or not isinstance(value, Iterable)


def _is_content(value: object) -> bool:
    return isinstance(value, bytes) or (isinstance(value, str) and (not value or "\n" in value))


def _content(value: object) -> bytes:
    return value if isinstance(value, bytes) else str(value).encode()


def _existing(path: object) -> str:
    if isinstance(path, str | os.PathLike) and os.path.exists(path):
        return str(os.fspath(path))
    cause = _("`files=` names {path!r}, and there is no such file or folder").format(path=path)
    fix = _("give a path from the project's root; or a file's text, ending in a line break")
    raise mistake("", cause, fix)
