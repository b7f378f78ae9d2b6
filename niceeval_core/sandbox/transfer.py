"""Choosing files of the host, and moving trees of files to and from a sandbox as tar streams."""

import errno
import io
import os
import posixpath
import shlex
import shutil
import stat
import tarfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import IO, Any, TypeAlias

import trio

from niceeval_core.i18n import _
from niceeval_core.model.abilities import supports
from niceeval_core.model.errors import ConfigError, SandboxError
from niceeval_core.sandbox.commands import Feed, batched, run_lines, run_script
from niceeval_core.sandbox.provider import ProvidedSandbox, SharesHost
from niceeval_core.usercode.reads import untracked_reads

# An entry of an archive, with its content if it is a plain file.
Member: TypeAlias = tuple[tarfile.TarInfo, IO[bytes] | None]

_CHUNK_BYTES = 2**18
# Each is a link on some system, which must outlive an upload into it.
SYSTEM_FOLDERS = frozenset({"/", "/bin", "/etc", "/lib", "/lib64", "/sbin", "/tmp", "/var"})
_CLEARING = """set -e
folders() {
  for p do
    if [ -L "$p" ] || { [ -e "$p" ] && [ ! -d "$p" ]; }; then rm -f "$p"
    elif [ -d "$p" ] && ! { [ -w "$p" ] && [ -x "$p" ]; }; then chmod u+rwx "$p" || :
    fi
  done
}
trees() {
  rm -rf "$@" 2>/dev/null && return
  for p do [ -L "$p" ] || [ ! -d "$p" ] || chmod -R u+rwx "$p"; done
  rm -rf "$@"
}"""
# GNU tar exits with 1 when a file changes as it is read, where the others mean a failure by it.
_PACKING = """if [ -d "$1" ]; then cd "$1" || exit; tar -cf - .
elif [ -e "$1" ]; then cd "$2" || exit; tar -chf - "./$3"
fi || { [ $? = 1 ] && case $(tar --version 2>&1) in *GNU*) ;; *) false;; esac; }"""
# They change with every run or hold keys, so they are no part of an image or of its identity.
_NEVER_SENT = ("/.niceeval", "/.env", "/.git", "__pycache__")


def gitignore(patterns: Sequence[str]) -> Callable[[str], bool | None]:
    """A test of relative paths: True if matched, False if taken back with `!`, else None.

    A folder's path ends with a slash.
    """
    if not patterns:
        return lambda path: None
    import pathspec

    try:
        spec = pathspec.GitIgnoreSpec.from_lines(patterns)
    except ValueError as error:
        raise ConfigError(
            where="", cause=str(error), fix=_("write the pattern as in a .gitignore file")
        ) from None
    return lambda path: spec.check_file(path).include


def upload_entries(path: Path, ignore: Sequence[str] = ()) -> dict[str, Path]:
    """What an upload takes: files, folders and links by relative name, each folder first.

    A link inside a folder is taken as a link. `path` itself is followed.
    """
    if path.is_dir():
        ignored = gitignore(ignore)
        return dict(walk(path, lambda name: "/__pycache__/" in f"/{name}" or ignored(name)))
    if path.is_file():
        return {path.name: path.resolve() if path.is_symlink() else path}
    raise ConfigError(
        where=path,
        cause=_("there is no such file or folder to upload"),
        fix=_("give its path from the project root, {root}").format(root=os.getcwd()),
    )


def context_files(dockerfile: str, context: str | None) -> dict[str, Path]:
    """The files, links and folders that a Dockerfile's build is given, by name in the context.

    The context defaults to the Dockerfile's folder, and `.dockerignore` is honoured.
    """
    folder = Path(context or os.path.dirname(dockerfile) or ".")
    for path, is_there in ((dockerfile, os.path.isfile(dockerfile)), (folder, folder.is_dir())):
        if not is_there:
            raise ConfigError(
                where=path,
                cause=_("there is no such Dockerfile or build context"),
                fix=_("give its path from the project root, {root}").format(root=os.getcwd()),
            )
    patterns = _ignore_patterns(Path(f"{dockerfile}.dockerignore"), folder / ".dockerignore")
    is_ignored, is_never_sent = gitignore([*patterns, *_NEVER_SENT]), gitignore(_NEVER_SENT)
    # Unlike git, Docker can take a file back in from an ignored folder.
    takes_back = any(pattern.startswith("!") for pattern in patterns)
    found = walk(folder, is_never_sent if takes_back else is_ignored)
    return {name: path for name, path in found if not (takes_back and is_ignored(name))}


def _ignore_patterns(*candidates: Path) -> list[str]:
    """The first of these files' patterns, in gitignore's syntax. Docker's start at the top."""
    file = next((each for each in candidates if each.is_file()), None)
    lines = file.read_text(encoding="utf-8-sig", errors="replace").splitlines() if file else []
    patterns = []
    for line in map(str.strip, lines):
        if line and not line.startswith("#"):
            start = "!/" if line.startswith("!") else "/"
            patterns.append(start + posixpath.normpath(line.lstrip("! ")).lstrip("/"))
    return patterns


def walk(
    folder: Path, skip: Callable[[str], bool | None], prefix: str = ""
) -> Iterator[tuple[str, Path]]:
    with os.scandir(folder) as listing:
        entries = sorted(listing, key=lambda entry: entry.name)
    for entry in entries:
        name = prefix + entry.name
        if entry.is_dir(follow_symlinks=False):
            if not skip(name + "/"):
                yield name, folder / entry.name
                yield from walk(folder / entry.name, skip, name + "/")
        elif (entry.is_symlink() or entry.is_file()) and not skip(name):
            yield name, folder / entry.name


async def put(
    provided: ProvidedSandbox, entries: Mapping[str, Path], target: str, whole: Sequence[str] = ()
) -> None:
    """Copy entries into the absolute folder `target`, in place of whatever has their names.

    Folders are merged with those that are there, except the ones named in `whole`.
    """
    doing = _("upload to {path}").format(path=target)
    with untracked_reads():
        # Some tars write through links and none removes a full folder, so the way is cleared first.
        lines = await trio.to_thread.run_sync(_clearing_script, provided, entries, target, whole)
        await extract(provided, lines, _host_members(entries) if entries else None, doing=doing)


def _clearing_script(
    provided: ProvidedSandbox, entries: Mapping[str, Path], target: str, whole: Sequence[str]
) -> list[str]:
    root = PurePosixPath(target)
    # Above the workdir, links are the image's own.
    way = [str(up) for up in (*reversed(root.parents), root) if up.is_relative_to(provided.workdir)]
    if not way and target not in SYSTEM_FOLDERS:
        way = [target]
    way = [path for path in way if not PurePosixPath(provided.workdir).is_relative_to(path)]
    folders = {name for name, path in entries.items() if stat.S_ISDIR(path.lstat().st_mode)}
    parents = {name.rpartition("/")[0] for name in entries} - folders
    folders.update(str(up) for name in parents for up in PurePosixPath(name, "x").parents[:-1])
    # The user's own folders are never removed for being in the way.
    is_theirs = supports(provided, SharesHost) and not root.is_relative_to(provided.host_folder())
    replaced = (f"./{name}" for name in (*whole, *entries) if name in whole or name not in folders)
    return [
        _CLEARING,
        "[ -w . ] || chmod u+w . 2>/dev/null || :",
        *batched("folders", way),
        f"mkdir -p {shlex.quote(target)}",
        f"cd {shlex.quote(target)}",
        *batched("folders", (f"./{name}" for name in sorted(folders))),
        *batched("rm -f" if is_theirs else "trees", replaced),
    ]


def _host_members(entries: Mapping[str, Path]) -> Iterator[Member]:
    for name, path in entries.items():
        status = path.lstat()
        member = tarfile.TarInfo(f"./{name}")
        member.mode = status.st_mode & 0o777
        if stat.S_ISREG(status.st_mode):
            member.size = status.st_size
            with path.open("rb") as content:
                yield member, content
            continue
        if stat.S_ISLNK(status.st_mode):
            member.type, member.linkname = tarfile.SYMTYPE, os.readlink(path)
        else:
            member.type = tarfile.DIRTYPE
        yield member, None


async def extract(
    provided: ProvidedSandbox, lines: Sequence[str], members: Iterable[Member] | None, *, doing: str
) -> None:
    """Run lines of shell, and with the same command unpack members in the folder that they end in.

    The lines must print nothing. The members are iterated on a worker thread.
    """
    if members is None:
        await run_lines(provided, lines, doing=doing)
        return
    # Today's time, so that make and bytecode caches see the files as new.
    now = int(time.time())

    def pack(stream: trio.abc.SendStream) -> None:
        file = io.BufferedWriter(_BlockingStream(stream), _CHUNK_BYTES)
        with file, tarfile.open(fileobj=file, mode="w|", format=tarfile.GNU_FORMAT) as archive:
            for member, content in members:
                member.mtime = now
                archive.addfile(member, content)

    async def feed(stream: trio.abc.SendStream) -> None:
        await stream.send_all(os.fsencode("\n".join([*lines, "echo; exec tar -xpof -\n"])))
        # A shell reads ahead, and would swallow the start of an archive that came sooner.
        await is_ready.wait()
        await trio.to_thread.run_sync(pack, stream)

    async def listen(stream: trio.abc.ReceiveStream) -> None:
        async for _chunk in stream:
            is_ready.set()

    is_ready = trio.Event()
    await run_script(provided, "exec sh", stdin=feed, stdout=listen, doing=doing)


async def run_packer(
    provided: ProvidedSandbox,
    argv: Sequence[str],
    read: Callable[[io.BufferedReader], None],
    *,
    doing: str,
    stdin: bytes | Feed = b"",
) -> None:
    """Run a script and its arguments, and `read` the archives that it prints on a worker thread."""

    async def drain(stream: trio.abc.ReceiveStream) -> None:
        file: io.BufferedReader = io.BufferedReader(_BlockingStream(stream), _CHUNK_BYTES)
        await trio.to_thread.run_sync(read, file)
        while await stream.receive_some():
            pass

    try:
        await run_script(provided, *argv, stdin=stdin, stdout=drain, doing=doing)
    except tarfile.TarError as error:
        message = _("could not {doing}: {error}").format(doing=doing, error=error)
        raise SandboxError(message) from error


def members(file: io.BufferedReader) -> Iterator[Member]:
    """Each member of one or more archives in a row."""
    if not file.peek(1):
        return
    with tarfile.open(fileobj=file, mode="r|", ignore_zeros=True) as archive:
        for member in archive:
            yield member, archive.extractfile(member) if member.isreg() else None


async def get(provided: ProvidedSandbox, source: str, target: Path, ignore: Sequence[str]) -> None:
    """Copy a file, or a folder's contents, to the host. Links that lead out of it are left out."""
    unpacker = _Unpacker(target, gitignore(ignore))
    argv = (_PACKING, source, *posixpath.split(source))
    await run_packer(provided, argv, unpacker.read, doing=_("download {path}").format(path=source))
    if not unpacker.found:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), source)


class _Unpacker:
    """Writes a downloaded archive to the host, and only under the target.

    The agent may have replaced `tar` itself. tarfile's `data` filter would not do: many of the
    Pythons that we support lack it, or have one that chains of links get round.
    """

    def __init__(self, target: Path, ignored: Callable[[str], bool | None]) -> None:
        self.found = False
        self._target = target
        self._ignored = ignored
        self._files: dict[str, Path] = {}
        self._links: list[Path] = []

    def read(self, file: io.BufferedReader) -> None:
        try:
            for member, content in members(file):
                is_first, self.found = not self.found, True
                if is_first and content and not self._target.is_dir():
                    self._target.parent.mkdir(parents=True, exist_ok=True)
                    return _write(self._target, content, member.mode)
                self._add(member, content)
        finally:
            inside = os.path.realpath(self._target)
            # All are judged before any goes, since one may lead through another.
            ends = {link: Path(os.path.realpath(link)) for link in self._links}
            for link, end in ends.items():
                if not end.is_relative_to(inside):
                    link.unlink(missing_ok=True)

    def _add(self, member: tarfile.TarInfo, content: IO[bytes] | None) -> None:
        name = PurePosixPath(member.name)
        if name.is_absolute() or ".." in name.parts:
            raise SandboxError(
                _("the download holds a path outside itself: {path}").format(path=name)
            )
        if name.parts and self._ignored(f"{name}/" if member.isdir() else str(name)):
            return
        path = self._folder(name.parts if member.isdir() else name.parts[:-1]) / name.name
        if content:
            _write(path, content, member.mode)
            self._files[member.name] = path
        elif member.issym():
            path.unlink(missing_ok=True)
            path.symlink_to(member.linkname)
            self._links.append(path)
        elif member.islnk():
            twin = self._files.get(member.linkname)
            if twin is None or twin.is_symlink():
                raise SandboxError(
                    _("{path} is a hard link to a file that is not downloaded").format(path=name)
                )
            with twin.open("rb") as content:
                _write(path, content, member.mode)

    def _folder(self, parts: Sequence[str]) -> Path:
        path = self._target
        path.mkdir(parents=True, exist_ok=True)
        for part in parts:
            path /= part
            if path.is_symlink() or path.is_file():
                path.unlink()
            path.mkdir(exist_ok=True)
        return path


def _write(path: Path, content: IO[bytes], mode: int) -> None:
    path.unlink(missing_ok=True)
    with path.open("xb") as file:
        shutil.copyfileobj(content, file)
    path.chmod(mode & 0o777)


class _BlockingStream(io.RawIOBase):
    """A trio stream as a file, for a worker thread."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def readable(self) -> bool:
        return True

    def writable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        chunk = trio.from_thread.run(self._stream.receive_some, len(buffer))
        buffer[: len(chunk)] = chunk
        return len(chunk)

    def write(self, data: Any) -> int:
        trio.from_thread.run(self._stream.send_all, bytes(data))
        return len(data)
