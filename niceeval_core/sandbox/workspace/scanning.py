"""Listing and reading a workdir: straight from the disk, or through `find` and `tar`."""

import contextlib
import io
import math
import os
import stat
import time
from collections.abc import Callable, Collection, Sequence
from typing import Protocol, TypeAlias

import attrs
import trio

from niceeval_core.i18n import _
from niceeval_core.model.errors import SandboxError, SandboxLostError
from niceeval_core.sandbox.commands import batched, run_lines
from niceeval_core.sandbox.provider import ProvidedSandbox
from niceeval_core.sandbox.transfer import members, run_packer
from niceeval_core.sandbox.workspace.unrecorded import Checksums
from niceeval_core.usercode.reads import untracked_reads

# A file system's clock ticks more slowly than the real one, on some only every other second.
_FINE_TICK_NS = 50_000_000
_COARSE_TICK_NS = 2_050_000_000
_SECOND_NS = 1_000_000_000
# Where the workdir is /, following these would mean copying the whole image before each turn.
_SYSTEM = "bin boot dev etc lib lib64 opt proc root run sbin sys tmp usr var".split()  # noqa: SIM905
# Prints the time, if this `find` can print stamps, then the files, then an empty record. It goes
# on to run what it is sent, because starting a second command costs more than a small scan.
_SCANNING = r"""command -v find >/dev/null && command -v tar >/dev/null ||
  { echo "the image needs find and tar" >&2; exit 127; }
above() {
  d=$(pwd -P); while [ -n "$d" ] && [ ! -e "$d/.git" ]; do d=${d%/*}; done
  [ ! -e "$d/.git" ] || printf '0 .//\000'
}
if find . -prune -printf '' 2>/dev/null; then
  date +%s%N; printf '\000'; above
  find . ! -name . -type d -printf '%m %p/\0' -false -o "$@" \
    \( -type f -o -type l \) -printf '%C@ %i %s %p\0'
else
  printf '\000'; above
  find . ! -name . -type d -exec sh -c 'printf " %s/\000" "$@"' sh {} + ! -type d -o "$@" \
    \( -type f -o -type l \) -exec sh -c 'printf " %s\000" "$@"' sh {} +
fi
[ $? -le 1 ] && printf '\000' && exec sh"""
_IN_REPOSITORY = "/"  # the path that `above` prints
# 1 and 2 are what tars exit with after a file that was gone, changing or unreadable.
_PACK = 'pack() { tar -cf - "$@" || [ $? -le 2 ] || exit; }'


# A file's ctime, inode and size, which change whenever it does: a program can set an mtime back,
# but not a ctime. Stamps are only compared, so each scanner keeps them in its cheapest form.
FileStamp: TypeAlias = tuple[int, int, int] | str
# By folder, which is empty or ends with a slash, and then by name. A whole path for each file would
# cost a large workdir a third more time. A file with no stamp may have changed at any time.
Stamps: TypeAlias = dict[str, dict[str, FileStamp | None]]


@attrs.define
class Listing:
    """What a workdir holds: files and links, and each folder with its mode, if that is known.

    A pruned folder is listed, and what is in it is not. `is_in_repository` says that the workdir
    has a `.git` of any kind, or lies below one.
    """

    stamps: Stamps = attrs.Factory(dict)
    folders: dict[str, int | None] = attrs.Factory(dict)
    is_in_repository: bool = False


# Picks the paths to read and the checksums to take, on a worker thread. A path that is gone or
# unreadable is then passed over.
Choose: TypeAlias = Callable[[Listing], tuple[Sequence[str], Checksums]]
# The listing, and each checksum by its name.
Scan: TypeAlias = tuple[Listing, dict[str, str]]


class WorkspaceReader(Protocol):
    """What a scanner gives the files that it reads, on a worker thread."""

    def file(self, path: str, mode: int, size: int, read: Callable[[int], bytes]) -> None: ...
    def link(self, path: str, target: bytes) -> None: ...
    def hard_link(self, path: str, twin: str) -> None: ...


def _has_settled(ctime_ns: float, now_ns: int) -> bool:
    # A second write within the tick of the first would leave the same stamp.
    return ctime_ns + (_FINE_TICK_NS if ctime_ns % _SECOND_NS else _COARSE_TICK_NS) < now_ns


class HostScanner:
    """Scans a workdir that is a folder of this machine."""

    def __init__(self, provided: ProvidedSandbox, pruned: Collection[str]) -> None:
        self._provided = provided
        self._root = os.path.join(provided.workdir, "")
        self._pruned = pruned

    async def scan(self, choose: Choose, reader: WorkspaceReader) -> Scan:
        def read_all() -> tuple[Listing, Checksums]:
            listing = self._list()
            paths, checksums = choose(listing)
            for path in paths:
                trio.from_thread.check_cancelled()
                self._read(path, reader)
            return listing, checksums

        with untracked_reads():
            listing, checksums = await trio.to_thread.run_sync(read_all)
        if not checksums.names:
            return listing, {}
        printed = await run_lines(self._provided, checksums.script, doing=_("read the workspace"))
        return listing, dict(zip(checksums.names, printed.splitlines(), strict=True))

    def _list(self) -> Listing:
        listing = Listing(is_in_repository=os.path.exists(f"{self._root}.git"))
        now_ns = time.time_ns()
        waiting = [""]
        while waiting:
            trio.from_thread.check_cancelled()
            with contextlib.suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                waiting += self._list_folder(waiting.pop(), listing, now_ns)
        if not os.path.isdir(self._root):
            raise SandboxLostError(
                _("the sandbox's folder is gone: {path}").format(path=self._root)
            )
        return listing

    def _list_folder(self, folder: str, listing: Listing, now_ns: int) -> list[str]:
        """Add a folder's own entries to the listing, and return the folders to list next."""
        long_ago_ns = now_ns - _COARSE_TICK_NS
        stamps = listing.stamps[folder] = {}
        below = []
        # With a descriptor, the system does not walk the whole path again for each file.
        descriptor = os.open(self._root + folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            for entry in list(os.scandir(descriptor)):
                try:
                    status = entry.stat(follow_symlinks=False)
                except (FileNotFoundError, PermissionError):
                    continue
                name, mode, ctime_ns = entry.name, status.st_mode, status.st_ctime_ns
                if stat.S_ISREG(mode) or stat.S_ISLNK(mode):
                    if name not in self._pruned:
                        settled = ctime_ns < long_ago_ns or _has_settled(ctime_ns, now_ns)
                        stamps[name] = (
                            (ctime_ns, status.st_ino, status.st_size) if settled else None
                        )
                elif stat.S_ISDIR(mode):
                    listing.folders[folder + name] = stat.S_IMODE(mode)
                    if name not in self._pruned:
                        below.append(f"{folder}{name}/")
        finally:
            os.close(descriptor)
        return below

    def _read(self, path: str, reader: WorkspaceReader) -> None:
        try:
            descriptor = os.open(self._root + path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return
        except OSError:
            if not os.path.islink(self._root + path):
                raise
            reader.link(path, os.fsencode(os.readlink(self._root + path)))
            return
        try:
            status = os.fstat(descriptor)
            if stat.S_ISREG(status.st_mode):
                mode = stat.S_IMODE(status.st_mode)
                reader.file(path, mode, status.st_size, lambda size: os.read(descriptor, size))
        finally:
            os.close(descriptor)


class CommandScanner:
    """Scans any workdir with one command. Without GNU find's stamps, it reads all each time."""

    def __init__(self, provided: ProvidedSandbox, pruned: Collection[str]) -> None:
        self._provided = provided
        self._pruning = [word for name in pruned for word in ("-name", name, "-prune", "-o")]
        if provided.workdir == "/":
            self._pruning += [w for name in _SYSTEM for w in ("-path", f"./{name}", "-prune", "-o")]

    async def scan(self, choose: Choose, reader: WorkspaceReader) -> Scan:
        found: Scan | None = None
        script, is_chosen = bytearray(), trio.Event()

        async def feed(stream: trio.abc.SendStream) -> None:
            await is_chosen.wait()
            # The last line spares a wait for end-of-file, which is one more request to a service.
            await stream.send_all(script + b"\nexit\n")

        def parse(output: io.BufferedReader) -> None:
            nonlocal found
            if (listing := _read_listing(output)) is None:
                return
            paths, checksums = choose(listing)
            packing = batched("pack", (f"./{path}" for path in paths))
            script.extend(os.fsencode("\n".join([*checksums.script, _PACK, *packing])))
            trio.from_thread.run_sync(is_chosen.set)
            printed = {name: output.readline() for name in checksums.names}
            _read_archives(output, reader)
            if all(printed.values()):
                found = listing, {name: os.fsdecode(it[:-1]) for name, it in printed.items()}

        argv, doing = (_SCANNING, *self._pruning), _("read the workspace")
        await run_packer(self._provided, argv, parse, stdin=feed, doing=doing)
        if found is None:
            error = _("the list of its files was cut short")
            raise SandboxError(_("could not {doing}: {error}").format(doing=doing, error=error))
        return found


def _read_listing(output: io.BufferedReader) -> Listing | None:
    """The listing that `_SCANNING` prints, or None if it ends early."""
    printed = bytearray()
    while not printed.endswith(b"\0\0"):
        if not (chunk := output.read1()):
            return None
        printed += chunk
    clock, *records = os.fsdecode(bytes(printed[:-2])).split("\0")
    now_ns = int(clock) if clock.strip().isdecimal() else 0
    # Times of as many digits sort as text, which spares most files the arithmetic.
    long_ago = str((now_ns - _COARSE_TICK_NS) // _SECOND_NS)
    listing = Listing()
    for record in records:
        stamp, _space, path = record.partition(" ./")
        if path == _IN_REPOSITORY:
            listing.is_in_repository = True
        elif path.endswith("/"):
            listing.folders[path[:-1]] = int(stamp, 8) if now_ns else None
        else:
            parent, slash, name = path.rpartition("/")
            settled = now_ns and (stamp < long_ago or _has_settled(_ctime_ns(stamp), now_ns))
            listing.stamps.setdefault(parent + slash, {})[name] = stamp if settled else None
    return listing


def _ctime_ns(stamp: str) -> float:
    """The time in a stamp that `find` printed. One that cannot be read never settles."""
    seconds, _point, fraction = stamp.partition(" ")[0].partition(".")
    digits = seconds + fraction[:9].ljust(9, "0")
    return int(digits) if digits.isdecimal() else math.inf


def _read_archives(output: io.BufferedReader, reader: WorkspaceReader) -> None:
    for member, content in members(output):
        path = member.name.removeprefix("./")
        if content:
            reader.file(path, stat.S_IMODE(member.mode), member.size, content.read)
        elif member.issym():
            reader.link(path, os.fsencode(member.linkname))
        elif member.islnk():
            reader.hard_link(path, member.linkname.removeprefix("./"))
