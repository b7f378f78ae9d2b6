"""What changed in a workdir during a turn, found without git and without writing to it."""

import functools
import hashlib
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import IO, Literal, NamedTuple

import trio

from niceeval_core.model.abilities import supports
from niceeval_core.model.changes import FileChange, FileState, WorkspaceNotes
from niceeval_core.model.identity import digest_of
from niceeval_core.sandbox.handle import Sandbox, settle_ownership
from niceeval_core.sandbox.provider import SharesHost
from niceeval_core.sandbox.transfer import gitignore
from niceeval_core.sandbox.workspace.scanning import CommandScanner, HostScanner, Listing, Stamps
from niceeval_core.sandbox.workspace.tracked import tracked_under
from niceeval_core.sandbox.workspace.unrecorded import CACHES, STORES, Checksums

FILE_LIMIT_BYTES = 16 * 2**20
TURN_LIMIT_BYTES = 128 * 2**20
IGNORED = CACHES | STORES
_CHUNK_BYTES = 2**20


class _Entry(NamedTuple):
    """A file as it was last read. `offset` is where its content is kept, if it is."""

    kind: Literal["file", "link"]
    mode: int
    size: int
    digest: bytes
    offset: int | None = None


_UNREADABLE = _Entry("file", 0, 0, b"")


class _State(NamedTuple):
    """A workdir at one moment. `total` adds up a hash of each file, so that it can be updated."""

    listing: Listing
    entries: dict[str, _Entry]
    unrecorded: dict[str, str]
    total: int

    @property
    def digest(self) -> str:
        return digest_of("\0".join([hex(self.total), *sorted(self.listing.folders)]))


def _hash(path: str, entry: _Entry | None) -> int:
    if entry is None:
        return 0
    named = f"{path}\0{entry.kind}{entry.mode}\0".encode(errors="surrogatepass") + entry.digest
    return int.from_bytes(hashlib.sha256(named).digest())


class _Contents:
    """The contents of the files read, in a nameless temporary file that no crash leaves behind."""

    def __init__(self) -> None:
        self.fresh: dict[str, _Entry] = {}
        self._offsets: dict[bytes, int] = {}
        self._file: IO[bytes] | None = None
        self._length = 0

    def file(self, path: str, mode: int, size: int, read: Callable[[int], bytes]) -> None:
        if size <= FILE_LIMIT_BYTES:
            self.fresh[path] = self._keep("file", mode, read(size))
            return
        digest, left = hashlib.sha256(), size
        while chunk := read(min(left, _CHUNK_BYTES)):
            trio.from_thread.check_cancelled()
            digest.update(chunk)
            left -= len(chunk)
        self.fresh[path] = _Entry("file", mode, size, digest.digest())

    def link(self, path: str, target: bytes) -> None:
        self.fresh[path] = self._keep("link", 0o777, target)

    def hard_link(self, path: str, twin: str) -> None:
        if twin in self.fresh:
            self.fresh[path] = self.fresh[twin]

    def _keep(self, kind: Literal["file", "link"], mode: int, content: bytes) -> _Entry:
        digest = hashlib.sha256(content).digest()
        if digest not in self._offsets:
            self._file = self._file or tempfile.TemporaryFile(buffering=2**16)  # noqa: SIM115
            self._file.write(content)
            self._offsets[digest] = self._length
            self._length += len(content)
        return _Entry(kind, mode, len(content), digest, self._offsets[digest])

    def state(self, entry: _Entry | None, with_content: bool) -> FileState | None:
        if entry is None:
            return None
        content = None
        if with_content and entry.offset is not None and self._file:
            self._file.flush()
            content = os.pread(self._file.fileno(), entry.size, entry.offset)
        return FileState(kind=entry.kind, mode=entry.mode, size=entry.size, content=content)

    def close(self) -> None:
        if self._file:
            self._file.close()


class Workspace:
    """Tracks the files and links of a workdir. A folder that cannot be read looks empty.

    `ignore` and `include` are gitignore patterns; `include` takes ignored paths back in. A call
    that fails or is cancelled leaves the baseline as it was. A file that a repository tracked
    before any turn is left out only by `ignore`.
    """

    def __init__(
        self, sandbox: Sandbox, *, ignore: Sequence[str] = (), include: Sequence[str] = ()
    ) -> None:
        takes_back = bool(include) or any(pattern.startswith("!") for pattern in ignore)
        self._pruned = frozenset() if takes_back else IGNORED
        self._sandbox = sandbox
        self._tracked: set[str] = set()
        self._repositories: dict[str, str] = {}
        self._is_followed = _following(ignore, include, self._tracked)
        self._has_patterns = bool(ignore or include)
        self._contents = _Contents()
        self._provided = sandbox.provided
        self._baseline = _State(Listing(), {}, {}, 0)
        self._lock = trio.Lock()
        self._open_turns = 0

    async def mark(self) -> None:
        """Start a turn, which `changes` must end: the workdir as it is now is the baseline.

        While another turn is open the baseline stays, and a change goes to the first to end.
        """
        async with self._lock:
            await settle_ownership(self._sandbox)
            if not self._open_turns:
                await self._take_baseline()
            self._open_turns += 1

    async def digest(self) -> str:
        """A digest of the workdir as it is now. No turn may be open."""
        await settle_ownership(self._sandbox)
        await self._take_baseline()
        return self._baseline.digest

    async def changes(self) -> tuple[tuple[FileChange, ...], WorkspaceNotes]:
        """What differs from the baseline, by path. The present then becomes the baseline.

        Content is None for a file over 16 MiB, and for the largest ones past 128 MiB in all.
        """
        try:
            async with self._lock:
                old, new = self._baseline, await self._scan()
                found = await trio.to_thread.run_sync(self._compare, new.entries)
                self._baseline = new
                return found, _notes(old, new, self._provided.workdir)
        finally:
            # No sooner, or a `mark` that is ahead in the queue would take a new baseline.
            self._open_turns = max(0, self._open_turns - 1)

    def close(self) -> None:
        self._contents.close()

    async def _take_baseline(self) -> None:
        """The indexes are read before a turn, and nothing is forgotten, so no agent has a say."""
        state = await self._scan()
        repositories = {
            store.removesuffix(".git"): checksum
            for store, checksum in state.unrecorded.items()
            if store.endswith(".git")
        }
        if state.listing.is_in_repository:
            repositories.setdefault("", "")
        if repositories != self._repositories:
            found = await tracked_under(self._provided, repositories, IGNORED) - self._tracked
            self._repositories = repositories
            if found:
                self._tracked |= found
                self._pruned -= {name for path in found for name in path.split("/")}
                self._has_patterns, self._baseline = True, state
                state = await self._scan()
        self._baseline = state

    async def _scan(self) -> _State:
        old = self._baseline
        kind = HostScanner if supports(self._provided, SharesHost) else CommandScanner
        scanner = kind(self._provided, self._pruned)
        stale: list[str] = []
        gone: list[str] = []

        def choose(listing: Listing) -> tuple[list[str], Checksums]:
            unfollowed = self._take_out_unfollowed(listing)
            for path, is_there in _differing(old.listing.stamps, listing.stamps):
                (stale if is_there else gone).append(path)
            return stale, Checksums(unfollowed)

        fresh = self._contents.fresh = {}
        listing, unrecorded = await scanner.scan(choose, self._contents)
        # A file that has become a folder since it was listed brings its files along.
        for path in fresh.keys() - stale:
            del fresh[path]
        if missed := [path for path in stale if path not in fresh]:
            later, _checksums = await scanner.scan(lambda _it: ((), Checksums()), self._contents)
            for path in missed:
                parent, slash, name = path.rpartition("/")
                if name in later.stamps.get(parent + slash, ()):
                    fresh[path] = _UNREADABLE
                else:
                    del listing.stamps[parent + slash][name]
                    gone.append(path)
        entries = old.entries | fresh
        for path in gone:
            entries.pop(path, None)
        touched = {*fresh, *gone}
        total = sum(_hash(at, entries.get(at)) - _hash(at, old.entries.get(at)) for at in touched)
        return _State(listing, entries, unrecorded, old.total + total)

    def _take_out_unfollowed(self, listing: Listing) -> list[str]:
        """Returns the paths that it took out of the listing, those of folders with a slash."""
        paths = [f"{path}/" for path in listing.folders if not self._is_followed(f"{path}/")]
        for path in paths:
            del listing.folders[path[:-1]]
        # With no patterns, the scanner has pruned every file that is not followed.
        if self._has_patterns:
            for folder, stamps in listing.stamps.items():
                for name in [name for name in stamps if not self._is_followed(folder + name)]:
                    del stamps[name]
                    paths.append(folder + name)
        return paths

    def _compare(self, entries: dict[str, _Entry]) -> tuple[FileChange, ...]:
        before = self._baseline.entries
        read = self._contents.fresh
        paths = [path for path in read if path in entries and read[path] != before.get(path)]
        paths += before.keys() - entries.keys()

        def weight(path: str) -> int:
            sides = (before.get(path), entries.get(path))
            return sum(side.size for side in sides if side and side.offset is not None)

        changes = {}
        total = 0
        # Smallest first, so that one build artefact does not crowd out the sources.
        for size, path in sorted((weight(path), path) for path in paths):
            total += size
            changes[path] = FileChange(
                path=path,
                before=self._contents.state(before.get(path), total <= TURN_LIMIT_BYTES),
                after=self._contents.state(entries.get(path), total <= TURN_LIMIT_BYTES),
            )
        return tuple(changes[path] for path in sorted(changes))


def _notes(old: _State, new: _State, workdir: str) -> WorkspaceNotes:
    before, after = old.listing.folders, new.listing.folders
    differing = {name for name, _value in old.unrecorded.items() ^ new.unrecorded.items()}
    modes = sorted(after.items() - before.items())
    return WorkspaceNotes(
        started_from=old.digest,
        new_folders=tuple(sorted(after.keys() - before)),
        gone_folders=tuple(sorted(before.keys() - after)),
        unrecorded=tuple(sorted(differing)),
        folder_modes={path: mode for path, mode in modes if mode is not None},
        workdir=workdir,
    )


def _differing(old: Stamps, new: Stamps) -> Iterator[tuple[str, bool]]:
    """The path of each file that may differ, and whether it is still there."""
    for folder in {**new, **old}:
        before, after = old.get(folder, {}), new.get(folder, {})
        if before == after and all(after.values()):
            continue
        for name in {**after, **before}:
            if not (stamp := after.get(name)) or stamp != before.get(name):
                yield folder + name, name in after


def _following(
    ignore: Sequence[str], include: Sequence[str], tracked: set[str]
) -> Callable[[str], bool]:
    ignored, included = gitignore(ignore), gitignore(include)

    @functools.cache
    def by_pattern(path: str) -> bool:
        if included(path):
            return True
        verdict = ignored(path)
        return IGNORED.isdisjoint(path.split("/")) if verdict is None else not verdict

    def is_followed(path: str) -> bool:
        return by_pattern(path) or (path in tracked and not ignored(path))

    return is_followed
