"""Which files the repositories in a workdir track. Their indexes are read without git."""

import contextlib
import io
import os
import re
import struct
from collections.abc import Collection, Iterable, Iterator

from niceeval_core.i18n import _
from niceeval_core.sandbox.commands import batched
from niceeval_core.sandbox.provider import ProvidedSandbox
from niceeval_core.sandbox.transfer import run_packer

_GITLINK = 0o160000
_EXTENDED, _NAME_LENGTH = 0x4000, 0xFFF
# For each index: the number of its folder, the way from the repository's top to that folder, its
# size and its bytes. Only the workdir itself may lie below the top. No link is followed, since a
# submodule that leads back to its parent would never end.
_READING = r"""n=-1; top=$(pwd -P); indexes() { for folder do n=$((n + 1)); (
  cd -P "./$folder" && [ "${PWD%/}/" = "${top%/}/$folder" ] || exit; below=
  while [ -z "$folder" ] && [ ! -e .git ] && [ "$PWD" != / ]; do
    below=${PWD##*/}/$below; cd .. || exit
  done
  if [ -f .git ]; then cd "$(sed -n 's/^gitdir: //p' .git)"; else cd .git; fi || exit
  for file in index sharedindex.*; do
    [ -f "$file" ] && size=$(wc -c <"$file") || continue
    printf '%s\000%s\000%s\000' $n "$below" $size; cat "$file"
  done
) 2>/dev/null; done; }"""
_HEADER = re.compile(rb"(\d+)\0([^\0]*)\0(\d+)\0")


async def tracked_under(
    provided: ProvidedSandbox, repositories: Iterable[str], names: Collection[str]
) -> set[str]:
    """The tracked files that have one of `names` in their path, those of submodules too.

    Each of `repositories` is a folder with a slash at its end, or empty for the workdir.
    """
    found: set[str] = set()
    seen: set[str] = set()
    waiting = set(repositories)

    def read(output: io.BufferedReader) -> None:
        data, at = output.read(), 0
        while header := _HEADER.match(data, at):
            folder, below, at = folders[int(header[1])], header[2], header.end() + int(header[3])
            for mode, name in _entries(data[header.end() : at]):
                if name.startswith(below):
                    path = folder + os.fsdecode(name.removeprefix(below))
                    if mode == _GITLINK:
                        waiting.add(f"{path}/")
                    elif any(part in names for part in path.split("/")):
                        found.add(path)

    while folders := sorted(waiting - seen):
        seen.update(folders)
        script = os.fsencode("\n".join([_READING, *batched("indexes", folders), "exit 0\n"]))
        await run_packer(provided, ["exec sh"], read, stdin=script, doing=_("read the workspace"))
    return found


def _entries(index: bytes) -> list[tuple[int, bytes]]:
    """Each mode and path. An index that git could not read either has none."""
    # It does not say whether its hashes are SHA-1 or SHA-256.
    for hash_bytes in (20, 32):
        with contextlib.suppress(ValueError, IndexError, struct.error):
            return list(_parse(index, hash_bytes))
    return []


def _parse(index: bytes, hash_bytes: int) -> Iterator[tuple[int, bytes]]:
    """The format is that of gitformat-index(5), versions 2 to 4."""
    version, count = struct.unpack_from(">4xII", index)
    fixed, at, name = struct.Struct(f">24xI12x{hash_bytes}xH"), 12, b""
    for _entry in range(count):
        mode, flags = fixed.unpack_from(index, at)
        start = at + fixed.size + (2 if flags & _EXTENDED else 0)
        if version == 4:
            # A name is the last one, less so many bytes, with a new ending.
            dropped = index[start] & 0x7F
            while index[start] & 0x80:
                start += 1
                dropped = (dropped + 1) << 7 | index[start] & 0x7F
            end = index.index(0, start + 1)
            name, at = name[: len(name) - dropped] + index[start + 1 : end], end + 1
        else:
            end = index.index(0, start)
            name, at = index[start:end], at + (end - at + 8) // 8 * 8
        if min(len(name), _NAME_LENGTH) != flags & _NAME_LENGTH:
            raise ValueError(name)
        yield mode, name
