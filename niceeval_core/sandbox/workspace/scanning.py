"""Listing and reading a workdir: straight from the disk, or through `find` and `tar`."""

import contextlib
import io
import os
import shlex
import stat
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Protocol, TypeAlias

import trio

from niceeval_core.i18n import _
from niceeval_core.model.errors import SandboxError, SandboxLostError
from niceeval_core.sandbox.commands import batched, run_lines
from niceeval_core.sandbox.provider import ProvidedSandbox
from niceeval_core.sandbox.transfer import members, run_packer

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
# 1 and 2 are what tars exit with after a file that was gone, changing or unreadable.
_PACK = 'pack() { tar -cf - "$@" || [ $? -le 2 ] || exit; }'


# A file's ctime, inode and size, which change whenever it does: a program can set an mtime back,
# but not a ctime. Stamps are only compared, so each scanner keeps them in its cheapest form.
FileStamp: TypeAlias = tuple[int, int, int] | str
# Every file and link; one with no stamp may have changed at any time. Folders, pruned ones among
# them, have a slash at the end and their mode, in octal, as their stamp.
Listing: TypeAlias = dict[str, FileStamp | None]
# In a listing, this says that the workdir has a `.git` of any kind, or lies below one.
IN_REPOSITORY = "/"
# Picks the paths to read, on a worker thread. Those gone or unreadable are then passed over.
Choose: TypeAlias = Callable[[Listing], Sequence[str]]
# Names, at any depth. What is in these can be made again, so its changes never matter.
CACHES = frozenset(
    {".DS_Store", ".niceeval", ".npm", ".pnpm-store", ".next", ".turbo", ".parcel-cache"}
    | {"__pycache__", ".tox", ".nox", ".hypothesis", ".coverage", ".ipynb_checkpoints"}
    | {".eslintcache", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".cache", ".gradle"}
)
# Too large to record, though a test may depend on them.
STORES = frozenset({".git", ".hg", ".svn", "node_modules", ".venv"})
_PATTERNS = "diff_ignore"
# Merely looking at a repository rewrites its index, so what is staged counts, and not that file.
_FUNCTIONS = """exact=; ls --full-time -d . >/dev/null 2>&1 && exact=--full-time
listed() { ls -lind $exact "$@"; }
store() {
  case $1 in
  */.git) cat "$1/HEAD" "$1/packed-refs" "$1/config" "$1/info/exclude"
    find "$1/refs" "$1/hooks" -type f -print -exec cat {} +
    git --git-dir="$1" -c core.fsmonitor= ls-files --stage </dev/null ;;
  *) find "$1" \\( -name __pycache__ -o -name .cache -o -name '.vite*' \\) -prune -o \\
       ! -type d -exec ls -lind $exact {} + ;;
  esac
}"""


class WorkspaceReader(Protocol):
    """What a scanner gives the files that it reads, on a worker thread."""

    def file(self, path: str, mode: int, size: int, read: Callable[[int], bytes]) -> None: ...
    def link(self, path: str, target: bytes) -> None: ...
    def hard_link(self, path: str, twin: str) -> None: ...


def _has_settled(ctime_ns: int, now_ns: int) -> bool:
    # A second write within the tick of the first would leave the same stamp.
    return ctime_ns + (_FINE_TICK_NS if ctime_ns % _SECOND_NS else _COARSE_TICK_NS) < now_ns


class HostScanner:
    """Scans a workdir that is a folder of this machine."""

    def __init__(self, workdir: str, pruned: Collection[str]) -> None:
        self._root = os.path.join(workdir, "")
        self._pruned = pruned

    def _list(self) -> Listing:
        found: Listing = {}
        now_ns = time.time_ns()
        folders = [""]
        while folders:
            trio.from_thread.check_cancelled()
            with contextlib.suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                self._list_folder(folders.pop(), folders, found, now_ns)
        if os.path.exists(f"{self._root}.git"):
            found[IN_REPOSITORY] = "0"
        if not os.path.isdir(self._root):
            raise SandboxLostError(
                _("the sandbox's folder is gone: {path}").format(path=self._root)
            )
        return found

    def _list_folder(self, folder: str, folders: list[str], found: Listing, now_ns: int) -> None:
        long_ago_ns = now_ns - _COARSE_TICK_NS
        # With a descriptor, the system does not walk the whole path again for each file.
        descriptor = os.open(self._root + folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            for name in os.listdir(descriptor):
                try:
                    status = os.lstat(name, dir_fd=descriptor)
                except (FileNotFoundError, PermissionError):
                    continue
                mode, ctime_ns = status.st_mode, status.st_ctime_ns
                if stat.S_ISDIR(mode):
                    found[f"{folder}{name}/"] = f"{stat.S_IMODE(mode):o}"
                if name in self._pruned:
                    continue
                if stat.S_ISREG(mode) or stat.S_ISLNK(mode):
                    settled = ctime_ns < long_ago_ns or _has_settled(ctime_ns, now_ns)
                    stamp = (ctime_ns, status.st_ino, status.st_size)
                    found[folder + name] = stamp if settled else None
                elif stat.S_ISDIR(mode):
                    folders.append(f"{folder}{name}/")
        finally:
            os.close(descriptor)

    async def scan(self, choose: Choose, reader: WorkspaceReader) -> Listing:
        def read_all() -> Listing:
            listing = self._list()
            for path in choose(listing):
                trio.from_thread.check_cancelled()
                self._read(path, reader)
            return listing

        return await trio.to_thread.run_sync(read_all)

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

    async def scan(self, choose: Choose, reader: WorkspaceReader) -> Listing:
        listing: Listing | None = None
        script, is_chosen = bytearray(), trio.Event()

        async def feed(stream: trio.abc.SendStream) -> None:
            await is_chosen.wait()
            # The last line spares a wait for end-of-file, which is one more request to a service.
            await stream.send_all(script + b"\nexit\n")

        def parse(output: io.BufferedReader) -> None:
            nonlocal listing
            listing = _read_listing(output)
            if listing is None:
                return
            commands = batched("pack", (f"./{path}" for path in choose(listing)))
            script.extend(os.fsencode("\n".join([_PACK, *commands])))
            trio.from_thread.run_sync(is_chosen.set)
            _read_archives(output, reader)

        argv, doing = (_SCANNING, *self._pruning), _("read the workspace")
        await run_packer(self._provided, argv, parse, stdin=feed, doing=doing)
        if listing is None:
            error = _("the list of its files was cut short")
            raise SandboxError(_("could not {doing}: {error}").format(doing=doing, error=error))
        return listing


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
    found: Listing = {}
    for record in records:
        stamp, _space, path = record.partition(" ./")
        if now_ns and stamp >= long_ago and path[-1:] != "/":
            seconds, _point, fraction = stamp.partition(" ")[0].partition(".")
            ctime = seconds + fraction[:9].ljust(9, "0")
            found[path] = stamp if ctime.isdecimal() and _has_settled(int(ctime), now_ns) else None
        else:
            found[path] = stamp if now_ns else None
    return found


def _read_archives(output: io.BufferedReader, reader: WorkspaceReader) -> None:
    for member, content in members(output):
        path = member.name.removeprefix("./")
        if content:
            reader.file(path, stat.S_IMODE(member.mode), member.size, content.read)
        elif member.issym():
            reader.link(path, os.fsencode(member.linkname))
        elif member.islnk():
            reader.hard_link(path, member.linkname.removeprefix("./"))


async def fingerprints(provided: ProvidedSandbox, unfollowed: Iterable[str]) -> dict[str, str]:
    """Checksums of what is not recorded, and which a replay would lack if it changed.

    There is one for each of `STORES`, and one for all files that the eval's patterns leave out.
    """
    stores, files = set(), []
    for path in unfollowed:
        names = path.split("/")
        at = next((at for at, name in enumerate(names) if name in STORES or name in CACHES), None)
        if at is None and not path.endswith("/"):
            files.append(f"./{path}")
        elif at is not None and names[at] in STORES:
            stores.add("/".join(names[: at + 1]))
    commands = {name: f"store {shlex.quote(f'./{name}')}" for name in sorted(stores)}
    if files:
        commands[_PATTERNS] = "\n".join(batched("listed", sorted(files)))
    if not commands:
        return {}
    lines = (f"{{ {each}\n}} 2>/dev/null | cksum || echo $$" for each in commands.values())
    printed = await run_lines(provided, [_FUNCTIONS, *lines], doing=_("read the workspace"))
    return dict(zip(commands, printed.splitlines(), strict=True))
