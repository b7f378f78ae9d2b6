"""Taking files out of a sandbox and putting them back, and seeing what else has changed in it."""

import hashlib
import io
import os
import posixpath
import shlex
import tarfile
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import attrs
import trio

from niceeval_core.i18n import _
from niceeval_core.model.abilities import supports
from niceeval_core.model.chains import SavedFile
from niceeval_core.model.errors import SandboxError
from niceeval_core.sandbox import transfer
from niceeval_core.sandbox.commands import run_script
from niceeval_core.sandbox.provider import ProvidedSandbox, SharesHost

MOST_MIB = 32
MOST_FILES = 10_000

# A link on the way to a path is packed in its place, so that nothing is read through it.
# Only the POSIX format, which BusyBox lacks, has times finer than a second.
# GNU tar exits with 1 when a file changes as it is read, where the others mean a failure by it.
_PACK = """[ ! -L "$1" ] && cd "$1" || exit; set --
for p in PATTERNS; do
  up=$p; while [ "$up" != "${up%/*}" ]; do up=${up%/*}; [ ! -L "$up" ] || p=$up; done
  if [ -e "$p" ] || [ -L "$p" ]; then set -- "$@" "$p"; fi
done
fine=--format=posix; tar $fine -cf /dev/null /dev/null 2>/dev/null || fine=
[ $# = 0 ] || tar $fine -cf - "$@" ||
  { [ $? = 1 ] && case $(tar --version 2>&1) in *GNU*) ;; *) false;; esac; }"""
_EMPTY = """find . -type d ! -perm -700 -exec chmod u+rwx {} \\; 2>/dev/null
find . ! -name . -prune -exec rm -rf {} +"""
# Under any `.cache`. Their owners fill them again when they are missing.
_CACHES = "pip uv pypoetry yarn pnpm node node-gyp deno go-build composer claude-cli-nodejs"
# Left out are the system's own folders, those caches, and the CLIs that niceeval installs.
_TRACES = """work=$1 root=$2; cd / || exit
if stat -c %z . >/dev/null 2>&1; then as=-c format='%s %i %z|%n'
else as=-f format='%z %i %Fc|%N'; stat "$as" "$format" . >/dev/null || exit; fi
h='[0-9a-f][0-9a-f][0-9a-f][0-9a-f]'
set --; for name in CACHES; do set -- "$@" -o -path "*/.cache/$name"; done
find "$root" \\( -path "$work" -o -path /proc -o -path /sys -o -path /dev -o -path /run \\
  -o -path /var/log -o -name __pycache__ -o -name .npm "$@" \\
  -o \\( -path '/opt/*' -o -path '/var/tmp/*' -o -path '/tmp/*' \\) \\
  -name "niceeval-*-$h$h$h$h*" ! -path "$root" \\) -prune \\
  -o ! -type d -exec stat "$as" "$format" {} + \\
  -o -type d ! -name .cache -exec printf 'folder|%s\\n' {} + 2>/dev/null
echo "$(ls -l /proc/[0-9]*/cwd 2>/dev/null | grep -cF -- "-> $work")|"
[ "$root" != / ] || while read -r device at rest; do
  case "$work/" in "$at"/*) echo mounted;; esac; case "$at/" in "$work"/*) echo mounted;; esac
done </proc/mounts""".replace("CACHES", _CACHES)


class TooLargeError(Exception):
    """There is more than a chain carries."""


class Tree(NamedTuple):
    """Files by their paths from some folder, and their contents by digest."""

    files: tuple[SavedFile, ...] = ()
    contents: Mapping[str, bytes] = {}

    def only(self, files: Sequence[SavedFile]) -> "Tree":
        return Tree(tuple(files), {each.digest: self.contents[each.digest] for each in files})


async def take(provided: ProvidedSandbox, folder: str, patterns: Sequence[str]) -> Tree:
    """What lies at these paths from `folder`, in which `*` stands for any part of a name."""
    files: dict[str, SavedFile] = {}
    contents: dict[str, bytes] = {}

    def read(archive: io.BufferedReader) -> None:
        size = 0
        for member, stream in transfer.members(archive):
            path, size = posixpath.normpath(member.name), size + member.size
            if size > MOST_MIB * 2**20 or len(files) > MOST_FILES:
                message = _("there is more than {mib} MiB or {count:,} files")
                raise TooLargeError(message.format(mib=MOST_MIB, count=MOST_FILES))
            if member.islnk() and (twin := files.get(posixpath.normpath(member.linkname))):
                files[path] = attrs.evolve(twin, path=path)
            elif path != "." and (stream or member.isdir() or member.issym()):
                data = stream.read() if stream else os.fsencode(member.linkname)
                contents[digest := hashlib.sha256(data).hexdigest()] = data
                files[path] = SavedFile(
                    path=path,
                    kind="file" if stream else "folder" if member.isdir() else "link",
                    mode=member.mode & 0o777,
                    digest=digest,
                    modified_at=member.mtime,
                )

    words = ("*".join(map(shlex.quote, pattern.split("*"))) for pattern in patterns)
    script = _PACK.replace("PATTERNS", " ".join(f"./{word}" for word in words))
    doing = _("read {path}").format(path=folder)
    await transfer.run_packer(provided, (script, folder), read, doing=doing)
    return Tree(tuple(files.values()), contents)


async def put(provided: ProvidedSandbox, tree: Tree, folder: str) -> None:
    """Make an empty folder hold the tree. Unlike an upload, this keeps the files' times."""

    def pack() -> bytes:
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w", format=tarfile.PAX_FORMAT) as archive:
            for member, content in _members(tree):
                archive.addfile(member, content)
        return packed.getvalue()

    if tree.files:
        packed, doing = await trio.to_thread.run_sync(pack), _("restore a chain's files")
        await run_script(provided, 'cd "$1" && tar -xpof -', folder, stdin=packed, doing=doing)


async def replace_workdir(provided: ProvidedSandbox, tree: Tree) -> None:
    await run_script(provided, _EMPTY, doing=_("restore a chain's files"))
    await put(provided, tree, provided.workdir)


def _members(tree: Tree) -> Iterator[transfer.Member]:
    links = {each.path for each in tree.files if each.kind == "link"}
    for each in tree.files:
        # The agent may have replaced `tar`, and a record may come from anyone.
        names = each.path.split("/")
        above = ("/".join(names[:end]) for end in range(1, len(names)))
        if {"", ".", ".."}.intersection(names) or not links.isdisjoint(above):
            raise SandboxError(_("a chain's file leads outside: {path}").format(path=each.path))
        member, data = tarfile.TarInfo(f"./{each.path}"), tree.contents[each.digest]
        member.mode = each.mode & 0o777
        member.mtime = time.time() if each.modified_at is None else each.modified_at
        if each.kind == "folder":
            member.type = tarfile.DIRTYPE
        elif each.kind == "link":
            member.type, member.linkname = tarfile.SYMTYPE, os.fsdecode(data)
        else:
            member.size = len(data)
        yield member, io.BytesIO(data)


async def traces(provided: ProvidedSandbox) -> frozenset[str]:
    """A line for each file and folder outside the workdir, and one that counts processes in it.

    A line changes when its file does, and ends with a bar and the file's path. The line `mounted`
    says that the workdir is in a mounted folder, or has one.
    """
    root = str(provided.host_folder()) if supports(provided, SharesHost) else "/"
    doing = _("look outside the workdir")
    listed = await run_script(provided, _TRACES, provided.workdir, root, doing=doing)
    return frozenset(listed.splitlines())
