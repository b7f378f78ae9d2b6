"""Listing and reading a workdir: straight from the disk, or through `find` and `tar`."""

import os
import stat
import time
from collections.abc import Callable, Collection, Sequence
from typing import IO, NamedTuple, Protocol

import trio

from niceeval_core.i18n import _
from niceeval_core.interfaces.sandbox import ProvidedSandbox
from niceeval_core.model.errors import SandboxError, SandboxLostError
from niceeval_core.toolkit.commands import batched, read_by, run_script
from niceeval_core.toolkit.transfer import members

# A file system's clock ticks more slowly than the real one, on some only every other second.
_FINE_TICK_NS = 50_000_000
_COARSE_TICK_NS = 2_050_000_000
_SECOND_NS = 1_000_000_000
# The first line is the time, if this `find` can print stamps.
_LISTING = r"""command -v find >/dev/null && command -v tar >/dev/null ||
  { echo "the image needs find and tar" >&2; exit 127; }
if find . -prune -printf '' 2>/dev/null; then
  date +%s%N; echo; find . "$@" \( -type f -o -type l \) -printf '%C@ %i %s %p\0'
else
  echo; echo; find . "$@" \( -type f -o -type l \) -exec sh -c 'printf "   %s\000" "$@"' sh {} +
fi
[ $? -le 1 ]"""


class Stamp(NamedTuple):
    """Changes whenever a file does. A program can set an mtime back, but not a ctime."""

    ctime_ns: int
    inode: int
    size: int


class Reader(Protocol):
    """Is given files on a worker thread."""

    def file(self, path: str, mode: int, size: int, read: Callable[[int], bytes]) -> None: ...
    def link(self, path: str, target: bytes) -> None: ...
    def hard_link(self, path: str, twin: str) -> None: ...


class Scanner(Protocol):
    async def list(self) -> dict[str, Stamp | None]:
        """Every file and link. One with no stamp may have changed at any time."""

    async def read(self, paths: Sequence[str], reader: Reader) -> None:
        """Files that are gone or may not be read are passed over."""


def _stamp(ctime_ns: int, inode: int, size: int, now_ns: int) -> Stamp | None:
    # A second write within the tick of the first would leave the same stamp.
    tick = _FINE_TICK_NS if ctime_ns % _SECOND_NS else _COARSE_TICK_NS
    return Stamp(ctime_ns, inode, size) if ctime_ns + tick < now_ns else None


class HostScanner:
    def __init__(self, workdir: str, pruned: Collection[str]) -> None:
        self._root = os.path.join(workdir, "")
        self._pruned = pruned

    async def list(self) -> dict[str, Stamp | None]:
        return await trio.to_thread.run_sync(self._list)

    def _list(self) -> dict[str, Stamp | None]:
        found = {}
        now_ns = time.time_ns()
        folders = [""]
        while folders:
            trio.from_thread.check_cancelled()
            folder = folders.pop()
            for entry in self._entries(folder):
                try:
                    status = entry.stat(follow_symlinks=False)
                except (FileNotFoundError, PermissionError):
                    continue
                if stat.S_ISDIR(status.st_mode):
                    folders.append(f"{folder}{entry.name}/")
                elif stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
                    stamp = _stamp(status.st_ctime_ns, status.st_ino, status.st_size, now_ns)
                    found[folder + entry.name] = stamp
        if not os.path.isdir(self._root):
            raise SandboxLostError(
                _("the sandbox's folder is gone: {path}").format(path=self._root)
            )
        return found

    def _entries(self, folder: str) -> Sequence[os.DirEntry[str]]:
        try:
            with os.scandir(self._root + folder) as entries:
                return [entry for entry in entries if entry.name not in self._pruned]
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return []

    async def read(self, paths: Sequence[str], reader: Reader) -> None:
        def read_all() -> None:
            for path in paths:
                trio.from_thread.check_cancelled()
                self._read(path, reader)

        await trio.to_thread.run_sync(read_all)

    def _read(self, path: str, reader: Reader) -> None:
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
    """One command lists and one reads. Only GNU find gives stamps; elsewhere all is read again."""

    def __init__(self, provided: ProvidedSandbox, pruned: Collection[str]) -> None:
        self._provided = provided
        self._pruning = [word for name in pruned for word in ("-name", name, "-prune", "-o")]

    async def list(self) -> dict[str, Stamp | None]:
        found: dict[str, Stamp | None] = {}

        def parse(output: IO[bytes]) -> None:
            clock, _newline, listing = os.fsdecode(output.read()).partition("\n\n")
            now_ns = int(clock) if clock.isdigit() else 0
            for record in listing.split("\0")[:-1]:
                ctime, inode, size, path = record.split(" ", 3)
                seconds, _point, fraction = ctime.partition(".")
                ctime_ns = int(seconds + fraction[:9].ljust(9, "0"))
                found[path[2:]] = _stamp(ctime_ns, int(inode), int(size), now_ns) if ctime else None

        doing = _("list the workspace")
        await run_script(
            self._provided, _LISTING, *self._pruning, stdout=read_by(parse), doing=doing
        )
        return found

    async def read(self, paths: Sequence[str], reader: Reader) -> None:
        import tarfile

        def parse(output: IO[bytes]) -> None:
            for member, content in members(output):
                path = member.name.removeprefix("./")
                if content:
                    reader.file(path, stat.S_IMODE(member.mode), member.size, content.read)
                elif member.issym():
                    reader.link(path, os.fsencode(member.linkname))
                elif member.islnk():
                    reader.hard_link(path, member.linkname.removeprefix("./"))

        # 1 and 2 are what tars exit with after a file that was gone, changing or unreadable.
        commands = batched("pack", (f"./{path}" for path in paths))
        script = "\n".join(['pack() { tar -cf - "$@" || [ $? -le 2 ] || exit; }', *commands, ""])
        doing = _("read the workspace")
        try:
            await run_script(
                self._provided,
                "exec sh",
                stdin=os.fsencode(script),
                stdout=read_by(parse),
                doing=doing,
            )
        except tarfile.TarError as error:
            message = _("could not {doing}: {error}").format(doing=doing, error=error)
            raise SandboxError(message) from error
