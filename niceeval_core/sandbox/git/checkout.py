"""Putting one commit into a sandbox, with nothing that came later, through the user's cache."""

import collections
import contextlib
import hashlib
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import attrs
import trio

from niceeval_core.i18n import _
from niceeval_core.model.errors import ConfigError
from niceeval_core.sandbox import caches
from niceeval_core.sandbox.git import command
from niceeval_core.sandbox.git.command import SHORTEST_HASH, GitError, git, without_credentials
from niceeval_core.sandbox.git.export import HAS_TAGS, Exporter
from niceeval_core.sandbox.git.source import Gap, Source
from niceeval_core.sandbox.host import locked, user_cache
from niceeval_core.sandbox.provider import ProvidedSandbox
from niceeval_core.sandbox.replacing import replaced_by
from niceeval_core.sandbox.transfer import put, walk
from niceeval_core.usercode.background import invocation_nursery

_REMOTE = re.compile(r"[^/]+:")
_ANCESTOR_OF_HASH = re.compile(rf"([0-9a-fA-F]{{{SHORTEST_HASH},64}})(?:[~^]\d*)+")
_WHOLE_HASH = 40
_LOOK_UP_SECONDS = 30
# Each holds a work tree and its whole history.
_IDLE_EXPORTS = 4
_by_invocation: dict[trio.Nursery, "_Checkouts"] = {}
_PLAIN_REF = re.compile(r"[^-+^:*\n][^:*\n]*")
_HASH = re.compile(rf"[0-9a-fA-F]{{{SHORTEST_HASH},64}}")
_TAGS = "+refs/tags/*:refs/tags/*"
_STRAY_FILES = ("*.lock", "refs/**/*.lock", "refs/incoming/*", "objects/pack/tmp_*")


@attrs.define
class Outcome:
    """What a checkout put there, what it lacks, and which files it replaced in any of its tries."""

    names: Iterable[str] = ()
    gaps: Sequence[Gap] = ()
    replaced: list[str] | None = None


async def check_out(
    provided: ProvidedSandbox, repository: str, ref: str, target: str, outcome: Outcome
) -> str:
    """Put the work tree of `ref` and its history at `target`, and return the commit's hash."""
    async with invocation_nursery() as nursery:
        if nursery not in _by_invocation:
            _by_invocation[nursery] = _Checkouts()
            nursery.start_soon(_remove_at_the_end, nursery)
        checkouts = _by_invocation[nursery]
        source, commit = await checkouts.find(repository, ref)
        try:
            await checkouts.upload(source, commit, provided, target, outcome)
        except GitError:
            # The cache may have been damaged, or deleted under us.
            source, commit = await checkouts.find(repository, ref, distrust=True)
            await checkouts.upload(source, commit, provided, target, outcome)
    return commit


async def _remove_at_the_end(nursery: trio.Nursery) -> None:
    try:
        await trio.sleep_forever()
    finally:
        shutil.rmtree(_by_invocation.pop(nursery).scratch, ignore_errors=True)


@attrs.define
class _Export:
    """A work tree of one commit on the host, which several attempts upload."""

    exporter: Exporter
    lock: trio.Lock = attrs.Factory(trio.Lock)
    entries: dict[str, Path] | None = None
    users: int = 0


class _Checkouts:
    """What the attempts of one invocation share: what each ref named, and the latest exports."""

    def __init__(self) -> None:
        self.scratch = Path(tempfile.mkdtemp(prefix="niceeval-checkout-"))
        self._found: dict[tuple[str, str], tuple[Source, str]] = {}
        self._fetching: dict[str, trio.Lock] = collections.defaultdict(trio.Lock)
        self._exports: dict[tuple[Source, str], _Export] = {}

    async def find(self, repository: str, ref: str, distrust: bool = False) -> tuple[Source, str]:
        """A repository on the host that holds `ref`, and the commit's hash."""
        local = await (await trio.Path(repository).expanduser()).resolve() if repository else None
        if local and await local.is_dir():
            return Source(Path(local)), await _resolve_in_folder(Path(local), ref, repository)
        if local and await local.is_file():
            repository = str(local)
        elif not _REMOTE.match(repository):
            fix = _("give a URL, or a path from the project root, {root}").format(root=os.getcwd())
            raise ConfigError(where=repository, cause=_("there is no such repository"), fix=fix)
        return await self._fetch(repository, ref, distrust)

    async def _find_named(self, url: str, commit: str, distrust: bool) -> tuple[Source, str]:
        """For a submodule, whose URL is never a path from the project's root."""
        return await (self.find if url.startswith("/") else self._fetch)(url, commit, distrust)

    async def _fetch(self, repository: str, ref: str, distrust: bool) -> tuple[Source, str]:
        key = (repository, ref)
        if distrust or key not in self._found:
            async with self._fetching[repository]:
                if distrust or key not in self._found:
                    folder = cache_folder() or self.scratch
                    store, commit = await fetch_cached(folder, *key, distrust)
                    self._found[key] = Source(store, repository), commit
        return self._found[key]

    def _store_of(self, url: str) -> Path:
        return _store_in(cache_folder() or self.scratch, url)

    async def upload(
        self, source: Source, commit: str, provided: ProvidedSandbox, target: str, outcome: Outcome
    ) -> None:
        # Taken out and put back, so that the dict is in the order of use.
        export = self._exports.pop((source, commit), None)
        folder = self.scratch / os.urandom(8).hex()
        export = export or _Export(Exporter(folder, self._find_named, self._store_of))
        self._exports[source, commit] = export
        export.users += 1
        try:
            async with export.lock:
                export.entries = export.entries or await _export(source, commit, export.exporter)
            outcome.names, outcome.gaps = export.entries, export.exporter.gaps
            if outcome.replaced is None:
                outcome.replaced = await replaced_by(provided, export.entries, target)
            await put(provided, export.entries, target, whole=export.exporter.repositories)
        finally:
            export.users -= 1
            idle = [key for key, each in self._exports.items() if not each.users]
            for folder in [self._exports.pop(key).exporter.top for key in idle[:-_IDLE_EXPORTS]]:
                with trio.CancelScope(shield=True):
                    await trio.to_thread.run_sync(shutil.rmtree, folder, True)


async def _resolve_in_folder(folder: Path, ref: str, repository: str) -> str:
    try:
        return await command.resolve(folder, ref, repository)
    except ConfigError:
        # Only now is it worth a second command to tell a wrong ref from a wrong folder.
        try:
            await git(folder, "rev-parse", "--git-dir")
        except GitError as error:
            fix = _("give the top folder of a git repository, or its URL")
            raise ConfigError(where=repository, cause=str(error), fix=fix) from None
        raise


def cache_folder() -> Path | None:
    """The cache's folder, or None if this user has none that can be written to."""
    caches.hold("checkouts")
    with contextlib.suppress(OSError, RuntimeError):
        folder = user_cache("checkouts")
        folder.mkdir(0o700, parents=True, exist_ok=True)
        if os.access(folder, os.W_OK | os.X_OK):
            return folder
    return None


async def fetch_cached(cache: Path, url: str, ref: str, distrust: bool = False) -> tuple[Path, str]:
    """The cache's bare repository for a URL, once it holds `ref`, and the commit's hash.

    The server is asked unless `ref` is a hash. With `distrust`, every object is verified first.
    The URL is never stored, and the folder's name comes from it without its credentials. Git
    writes objects before the refs that lead to them, so a killed fetch leaves only stray files.
    """
    store = _store_in(cache, url)
    async with locked(store.with_suffix(".lock")):
        await _create_or_repair(store, distrust)
        if not (commit := await _cached_commit(store, ref)):
            commit = await _download(store, url, ref)
            (store / HAS_TAGS).touch()
        elif not (store / HAS_TAGS).exists():
            with contextlib.suppress(GitError):
                await command.fetch(store, url, _TAGS)
                (store / HAS_TAGS).touch()
        # It tells later fetches what we have, and outlives a branch that is rewritten.
        await git(store, "update-ref", f"refs/kept/{commit}", commit)
    return store, commit


def _store_in(cache: Path, url: str) -> Path:
    return cache / hashlib.sha256(os.fsencode(without_credentials(url))).hexdigest()[:32]


async def _create_or_repair(store: Path, distrust: bool) -> None:
    def sweep() -> None:
        for path in [path for pattern in _STRAY_FILES for path in store.glob(pattern)]:
            path.unlink(missing_ok=True)

    if store.is_dir():
        await trio.to_thread.run_sync(sweep)
        verify = ("fsck", "--no-dangling") if distrust else ("rev-list", "--no-walk", "--all")
        with contextlib.suppress(GitError):
            await git(store, *verify)
            return
        await trio.to_thread.run_sync(shutil.rmtree, store, True)
    await command.create(store, "--bare")


async def _cached_commit(store: Path, ref: str) -> str | None:
    """The commit that a hash names, if all that it reaches is here."""
    if _HASH.fullmatch(ref):
        with contextlib.suppress(GitError):
            commit = await git(store, "rev-parse", "--verify", f"{ref}^{{commit}}")
            await git(store, "rev-list", "--quiet", "--objects", commit, "--not", "--all")
            # A branch may have a name that looks like a hash.
            return commit if commit.startswith(ref.lower()) else None
    return None


async def _download(store: Path, url: str, ref: str) -> str:
    if _PLAIN_REF.fullmatch(ref):
        # A name of its own, because the git of a killed invocation may still be at work.
        incoming = f"refs/incoming/{os.urandom(8).hex()}"
        with contextlib.suppress(GitError):
            await command.fetch(store, url, f"{ref}:{incoming}", _TAGS)
            return await command.resolve(store, incoming, url)
    # No server looks up a short hash, and some refuse a whole one.
    await command.fetch(store, url, "+refs/heads/*:refs/heads/*", _TAGS)
    return await command.resolve(store, ref, url)


async def _export(source: Source, commit: str, exporter: Exporter) -> dict[str, Path]:
    exporter.gaps.clear()
    await exporter.export(source, commit)
    return await trio.to_thread.run_sync(lambda: dict(walk(exporter.top, skip=lambda name: False)))


def resolve_now(repository: str, ref: str, known: str) -> str | None:
    """The commit that `ref` names today, without fetching. It blocks. None: it cannot be told."""
    if len(ref) >= SHORTEST_HASH and known.startswith(ref.lower()):
        return known
    local = Path(repository).expanduser()
    ancestor = _ANCESTOR_OF_HASH.fullmatch(ref)
    name = ancestor[1] if ancestor else ref
    if ancestor and len(name) >= _WHOLE_HASH:
        return known
    names = (name, f"refs/tags/{name}^{{}}", f"refs/tags/{name}", f"refs/heads/{name}")
    if local.is_dir():
        argv = ["-C", str(local), "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}"]
    else:
        argv = ["ls-remote", "--", repository, *names]
    try:
        output = subprocess.check_output(
            ["git", *argv],
            env=command.environment(),
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
            timeout=_LOOK_UP_SECONDS,
            text=True,
        )
    except (OSError, subprocess.SubprocessError):
        return None
    if local.is_dir():
        return output.strip()
    if ancestor:
        # A commit's ancestors never change, but a branch may have a name that looks like a hash.
        return None if output else known
    commits = {name: commit for commit, name in map(str.split, output.splitlines())}
    return next((commits[name] for name in names if name in commits), None)
