"""Taking files out of a sandbox and putting them back, and seeing what else has changed in it."""

import hashlib
import io
import os
import posixpath
import shlex
import tarfile
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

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
# GNU tar exits with 1 when a file changes as it is read, where the others mean a failure by it.
_PACK = """[ ! -L "$1" ] && cd "$1" || exit; set --
for p in PATTERNS; do
  up=$p; while [ "$up" != "${up%/*}" ]; do up=${up%/*}; [ ! -L "$up" ] || p=$up; done
  if [ -e "$p" ] || [ -L "$p" ]; then set -- "$@" "$p"; fi
done
[ $# = 0 ] || tar -cf - "$@" ||
  { [ $? = 1 ] && case $(tar --version 2>&1) in *GNU*) ;; *) false;; esac; }"""
_EMPTY = """find . -type d ! -perm -700 -exec chmod u+rwx {} \\; 2>/dev/null
find . ! -name . -prune -exec rm -rf {} +"""
# Left out are logs, caches, installed CLIs, and the scratch folders that serve one attempt.
_TRACES = """work=$1 root=$2; cd / || exit
if stat -c %z . >/dev/null 2>&1; then as=-c format='%s %i %z|%n'
else as=-f format='%z %i %Fc|%N'; stat "$as" "$format" . >/dev/null || exit; fi
h='[0-9a-f][0-9a-f][0-9a-f][0-9a-f]'
find "$root" \\( -path "$work" -o -path /proc -o -path /sys -o -path /dev -o -path /run \\
  -o -path /var/log -o -name __pycache__ -o -name .cache \\
  -o ! -path "$root" \\( -name 'niceeval-*' -o -type d -name "*-$h$h$h" \\) \\) \\
  -prune -o ! -type d -exec stat "$as" "$format" {} + 2>/dev/null
echo "$(ls -l /proc/[0-9]*/cwd 2>/dev/null | grep -cF -- "-> $work")|"
[ "$root" != / ] || while read -r device at rest; do
  case "$work/" in "$at"/*) echo mounted;; esac; case "$at/" in "$work"/*) echo mounted;; esac
done </proc/mounts"""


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
                files[path] = SavedFile(
                    path=path, kind=twin.kind, mode=twin.mode, digest=twin.digest
                )
            elif path != "." and (stream or member.isdir() or member.issym()):
                data = stream.read() if stream else os.fsencode(member.linkname)
                contents[digest := hashlib.sha256(data).hexdigest()] = data
                files[path] = SavedFile(
                    path=path,
                    kind="file" if stream else "folder" if member.isdir() else "link",
                    mode=member.mode & 0o777,
                    digest=digest,
                )

    words = ("*".join(map(shlex.quote, pattern.split("*"))) for pattern in patterns)
    script = _PACK.replace("PATTERNS", " ".join(f"./{word}" for word in words))
    doing = _("read {path}").format(path=folder)
    await transfer.run_packer(provided, (script, folder), read, doing=doing)
    return Tree(tuple(files.values()), contents)


async def put(provided: ProvidedSandbox, tree: Tree, folder: str) -> None:
    """Make an empty folder hold the tree."""
    if tree.files:
        await transfer.extract(provided, _members(tree), folder, doing=_("restore a chain's files"))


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
        if each.kind == "folder":
            member.type = tarfile.DIRTYPE
        elif each.kind == "link":
            member.type, member.linkname = tarfile.SYMTYPE, os.fsdecode(data)
        else:
            member.size = len(data)
        yield member, io.BytesIO(data)


async def traces(provided: ProvidedSandbox) -> frozenset[str]:
    """A line for each file outside the workdir, and one that counts the processes inside it.

    A line changes when its file does, and ends with a bar and the file's path. The line `mounted`
    says that the workdir is in a mounted folder, or has one.
    """
    root = str(provided.host_folder()) if supports(provided, SharesHost) else "/"
    doing = _("look outside the workdir")
    listed = await run_script(provided, _TRACES, provided.workdir, root, doing=doing)
    return frozenset(listed.splitlines())
