"""The user's cache of fetched repositories: one bare repository for each URL.

The URL is never stored, and the folder's name comes from it without its credentials. Git writes
objects before the refs that lead to them, so a fetch that is killed leaves only stray files.
"""

import contextlib
import hashlib
import os
import re
import shutil
from pathlib import Path

import trio

from niceeval_core.sandbox.git import command
from niceeval_core.sandbox.git.command import SHORTEST_HASH, GitError, git, without_credentials
from niceeval_core.sandbox.host import locked, user_cache

_PLAIN_REF = re.compile(r"[^-+^:*][^:*]*")
_HASH = re.compile(rf"[0-9a-fA-F]{{{SHORTEST_HASH},64}}")
_STRAY_FILES = ("*.lock", "refs/**/*.lock", "refs/incoming/*", "objects/pack/tmp_*")


def cache_folder() -> Path | None:
    """The cache's folder, or None if this user has none that can be written to."""
    with contextlib.suppress(OSError, RuntimeError):
        folder = user_cache("checkouts")
        folder.mkdir(0o700, parents=True, exist_ok=True)
        if os.access(folder, os.W_OK | os.X_OK):
            return folder
    return None


async def fetch(cache: Path, url: str, ref: str, *, distrust: bool = False) -> tuple[Path, str]:
    """A repository that holds `ref`, and its hash. The server is asked unless `ref` is a hash.

    With `distrust`, every cached object is verified first.
    """
    store = cache / hashlib.sha256(os.fsencode(without_credentials(url))).hexdigest()[:32]
    async with locked(store.with_suffix(".lock")):
        await _create_or_repair(store, distrust)
        commit = await _cached_commit(store, ref) or await _download(store, url, ref)
        # It tells later fetches what we have, and outlives a branch that is rewritten.
        await git(store, "update-ref", f"refs/kept/{commit}", commit)
    return store, commit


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
            await command.fetch(store, url, f"{ref}:{incoming}")
            return await command.resolve(store, incoming, url)
    # No server looks up a short hash, and some refuse a whole one.
    await command.fetch(store, url, "+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*")
    return await command.resolve(store, ref, url)
