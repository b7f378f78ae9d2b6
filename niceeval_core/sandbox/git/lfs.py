"""Putting the content of Git LFS files in place of their pointers."""

import hashlib
import re
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

import trio

from niceeval_core.i18n import _
from niceeval_core.sandbox.git.command import NO_SETTINGS, GitError, git
from niceeval_core.sandbox.git.source import Source, ask, local_path

_VERSION = "version https://git-lfs.github.com/spec/v1"
_OID = re.compile(rb"\noid sha256:([0-9a-f]{64})\s")
_LONGEST_POINTER_BYTES = 1024
# These stand in for git-lfs, so that the sandbox's git sees the files as unchanged and can restore
# them. Other content passes through. An image's own git-lfs takes precedence.
_FILTER = """t=$(mktemp) && cat >"$t" || exit; trap 'rm -f "$t"' EXIT; o=$({oid})
f=$(git rev-parse --git-common-dir)/lfs/objects/$(echo "$o" | sed 's,\\(..\\)\\(..\\),\\1/\\2/&,')
if [ -f "$f" ]; then {known}; else cat "$t"; fi"""
_FILTERS = {
    "clean": _FILTER.format(
        oid='{ sha256sum || shasum -a 256; } <"$t" 2>/dev/null | cut -c1-64',
        known=f'echo {_VERSION}; echo oid sha256:$o; echo size $(wc -c <"$t")',
    ),
    "smudge": _FILTER.format(
        oid="head -c 200 \"$t\" | sed -n '2s/^oid sha256:\\([0-9a-f]*\\)$/\\1/p'", known='cat "$f"'
    ),
}


async def bring(
    source: Source, tree: Path, cache_of: Callable[[str], Path]
) -> tuple[list[str], str]:
    """Fill in a fresh work tree's LFS files. Returns those that remain pointers, and why."""
    listed = await git(tree, "ls-files", "-z", ":(attr:filter=lfs)", **NO_SETTINGS)
    wanted = await trio.to_thread.run_sync(_pointers, tree, listed.split("\0"))
    if not wanted:
        return [], ""
    for name, script in _FILTERS.items():
        await git(tree, "config", f"filter.lfs.{name}", script)
    # An index that knows a pointer's size calls the content changed without asking the filter.
    await git(tree, "read-tree", "HEAD", **NO_SETTINGS)
    url = await source.upstream()
    folders = filter(None, (source.own_folder, url and local_path(url)))
    stores = [await _store_of(Path(folder)) for folder in folders]
    stores += [cache_of(url) / "lfs"] if url else []
    wanted = await trio.to_thread.run_sync(_fill, tree, wanted, stores)
    reason = _("the repository's lfs/objects has no content with their sha256")
    if wanted and url and not local_path(url):
        for oid in wanted.values():
            # It is damaged if it is there, and git-lfs looks only at the size.
            _object(stores[-1], oid).unlink(missing_ok=True)
        reason = await _download(source, url, tree, stores[-1]) or reason
        wanted = await trio.to_thread.run_sync(_fill, tree, wanted, stores[-1:])
    return list(wanted), reason


async def _store_of(repository: Path) -> Path:
    common = await ask(repository, "rev-parse", "--git-common-dir") or "."
    return repository / common / (await ask(repository, "config", "lfs.storage") or "lfs")


def _object(store: Path, oid: str) -> Path:
    return store / "objects" / oid[:2] / oid[2:4] / oid


def _pointers(tree: Path, names: Sequence[str]) -> dict[str, str]:
    found = {}
    for name in names:
        path = tree / name
        if path.is_file() and not path.is_symlink():
            with path.open("rb") as file:
                text = file.read(_LONGEST_POINTER_BYTES)
            if text.startswith(_VERSION.encode()) and (oid := _OID.search(text)):
                found[name] = oid[1].decode()
    return found


def _fill(tree: Path, wanted: dict[str, str], stores: Sequence[Path]) -> dict[str, str]:
    """Returns what is still wanted."""
    left = {}
    for name, oid in wanted.items():
        trio.from_thread.check_cancelled()
        if found := next((at for at in stores if _has_digest(_object(at, oid), oid)), None):
            kept = _object(tree / ".git/lfs", oid)
            kept.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(_object(found, oid), kept)
            shutil.copyfile(kept, tree / name)
        else:
            left[name] = oid
    return left


def _has_digest(path: Path, oid: str) -> bool:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest() == oid
    except OSError:
        return False


async def _download(source: Source, url: str, tree: Path, store: Path) -> str | None:
    """Returns what went wrong, if anything did."""
    if await ask(tree, "lfs", "version") is None:
        return _("fetching them needs git-lfs on this machine")
    named = await ask(tree, "config", "--file=.lfsconfig", "--get-regexp", r"\.(lfs)?url$") or ""
    if not all(source.may_name(line.partition(" ")[2]) for line in named.splitlines()):
        return _(".lfsconfig names a server that is not allowed")
    config = tree / ".git/config"
    before = config.read_bytes()
    settings = (f"lfs.storage={store}", f"remote.origin.url={url}")
    try:
        await git(
            tree, "lfs", "fetch", "--include=", "--exclude=", "origin", "HEAD", config=settings
        )
    except GitError as error:
        return str(error)
    finally:
        # git-lfs notes the server there.
        config.write_bytes(before)
    return None
