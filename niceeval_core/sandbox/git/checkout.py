"""Putting one commit of a repository into a sandbox, with nothing in it that came later."""

import collections
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import attrs
import trio

from niceeval_core.i18n import _
from niceeval_core.model.errors import ConfigError
from niceeval_core.sandbox.git import cache, command
from niceeval_core.sandbox.git.command import NO_SETTINGS, SHORTEST_HASH, GitError, git
from niceeval_core.sandbox.git.command import credentials_in as credentials_in
from niceeval_core.sandbox.provider import ProvidedSandbox
from niceeval_core.sandbox.transfer import put, walk
from niceeval_core.usercode.background import invocation_nursery

_REMOTE = re.compile(r"[^/]+:")
_ANCESTOR_OF_HASH = re.compile(rf"([0-9a-fA-F]{{{SHORTEST_HASH},64}})(?:[~^]\d*)+")
_WHOLE_HASH = 40
_LOOK_UP_SECONDS = 30
# Each holds a work tree and its whole history.
_IDLE_EXPORTS = 4
_by_invocation: dict[trio.Nursery, "_Checkouts"] = {}


async def check_out(provided: ProvidedSandbox, repository: str, ref: str, target: str) -> str:
    """Put the work tree of `ref` and its history at `target`, and return the commit's hash."""
    async with invocation_nursery() as nursery:
        if nursery not in _by_invocation:
            _by_invocation[nursery] = _Checkouts()
            nursery.start_soon(_remove_at_the_end, nursery)
        checkouts = _by_invocation[nursery]
        source, commit = await checkouts.find(repository, ref)
        try:
            await checkouts.upload(source, commit, provided, target)
        except GitError:
            # The cache may have been damaged, or deleted under us.
            source, commit = await checkouts.find(repository, ref, distrust=True)
            await checkouts.upload(source, commit, provided, target)
    return commit


async def _remove_at_the_end(nursery: trio.Nursery) -> None:
    try:
        await trio.sleep_forever()
    finally:
        shutil.rmtree(_by_invocation.pop(nursery).scratch, ignore_errors=True)


@attrs.define
class _Export:
    """A work tree of one commit on the host, which several attempts upload."""

    folder: Path
    lock: trio.Lock = attrs.Factory(trio.Lock)
    entries: dict[str, Path] | None = None
    users: int = 0


class _Checkouts:
    """What the attempts of one invocation share: what each ref named, and the latest exports."""

    def __init__(self) -> None:
        self.scratch = Path(tempfile.mkdtemp(prefix="niceeval-checkout-"))
        self._found: dict[tuple[str, str], tuple[Path, str]] = {}
        self._fetching: dict[str, trio.Lock] = collections.defaultdict(trio.Lock)
        self._exports: dict[tuple[Path, str], _Export] = {}

    async def find(self, repository: str, ref: str, distrust: bool = False) -> tuple[Path, str]:
        """A repository on the host that holds `ref`, and the commit's hash."""
        local = await (await trio.Path(repository).expanduser()).resolve() if repository else None
        if local and await local.is_dir():
            try:
                await git(Path(local), "rev-parse", "--git-dir")
            except GitError as error:
                fix = _("give the top folder of a git repository, or its URL")
                raise ConfigError(where=repository, cause=str(error), fix=fix) from None
            return Path(local), await command.resolve(Path(local), ref, repository)
        if local and await local.is_file():
            repository = str(local)
        elif not _REMOTE.match(repository):
            fix = _("give a URL, or a path from the project root, {root}").format(root=os.getcwd())
            raise ConfigError(where=repository, cause=_("there is no such repository"), fix=fix)
        key = (repository, ref)
        if distrust or key not in self._found:
            async with self._fetching[repository]:
                if distrust or key not in self._found:
                    folder = cache.cache_folder() or self.scratch
                    self._found[key] = await cache.fetch(folder, *key, distrust=distrust)
        return self._found[key]

    async def upload(
        self, source: Path, commit: str, provided: ProvidedSandbox, target: str
    ) -> None:
        # Taken out and put back, so that the dict is in the order of use.
        export = self._exports.pop((source, commit), None)
        export = export or _Export(self.scratch / os.urandom(8).hex())
        self._exports[source, commit] = export
        export.users += 1
        try:
            async with export.lock:
                export.entries = export.entries or await _export(source, commit, export.folder)
            await put(provided, export.entries, target, whole=[".git"])
        finally:
            export.users -= 1
            idle = [key for key, each in self._exports.items() if not each.users]
            for folder in [self._exports.pop(key).folder for key in idle[:-_IDLE_EXPORTS]]:
                with trio.CancelScope(shield=True):
                    await trio.to_thread.run_sync(shutil.rmtree, folder, True)


async def _export(source: Path, commit: str, tree: Path) -> dict[str, Path]:
    # An attempt that was cancelled may have left half of one.
    await trio.to_thread.run_sync(shutil.rmtree, tree, True)
    await command.create(tree, "--object-format=" + ("sha256" if len(commit) == 64 else "sha1"))
    # A fetch, unlike a clone or a copy, brings only the objects that the commit reaches.
    await command.fetch(tree, str(source), commit)
    await git(tree, "checkout", "--quiet", "-B", "main", commit, "--", **NO_SETTINGS)
    # These describe the host's file system, not the sandbox's.
    config = tree / ".git/config"
    config.write_text(re.sub(r"\t(ignorecase|precomposeunicode) = .*\n", "", config.read_text()))
    return await trio.to_thread.run_sync(lambda: dict(walk(tree, skip=lambda name: False)))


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
