"""Making a work tree of one commit on the host, with its past tags, submodules and LFS files."""

import re
import shutil
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path

import attrs
import trio

from niceeval_core.i18n import _
from niceeval_core.model.errors import ConfigError
from niceeval_core.sandbox.commands import some_of
from niceeval_core.sandbox.git import command, lfs, submodules
from niceeval_core.sandbox.git.command import NO_SETTINGS, GitError, git, without_credentials
from niceeval_core.sandbox.git.source import Gap, Source, ask, read

HAS_TAGS = "has-tags"
"""A file in each repository of the cache, but for those that were fetched without their tags."""
_GITLINK = re.compile(r"(?:^|\0)160000 (\w+) 0\t([^\0]+)")


@attrs.define
class Exporter:
    """Writes a repository at `top`. `repositories` become the paths of its `.git` folders.

    `find` takes a URL, a commit and whether to distrust the cache.
    """

    top: Path
    _find: Callable[[str, str, bool], Awaitable[tuple[Source, str]]]
    _cache_of: Callable[[str], Path]
    gaps: list[Gap] = attrs.Factory(list)
    repositories: list[str] = attrs.Factory(lambda: [".git"])

    async def export(self, source: Source, commit: str, prefix: str = "") -> None:
        tree = self.top / prefix
        # An attempt that was cancelled may have left half of one.
        await trio.to_thread.run_sync(shutil.rmtree, tree, True)
        await command.create(tree, "--object-format=" + ("sha256" if len(commit) == 64 else "sha1"))
        # A fetch, unlike a clone or a copy, brings only the objects that the commit reaches.
        await command.fetch(tree, source.folder, commit)
        await git(tree, "checkout", "--quiet", "-B", "main", commit, "--", **NO_SETTINGS)
        # These describe the host's file system, not the sandbox's.
        config = tree / ".git/config"
        config.write_text(
            re.sub(r"\t(ignorecase|precomposeunicode) = .*\n", "", config.read_text())
        )
        if reason := await _bring_tags(source, commit, tree):
            message = _("the tags of {path} are missing: {reason}")
            self.gaps.append(Gap(message.format(path=prefix or "./", reason=reason)))
        staged = await git(tree, "ls-files", "--stage", "-z")
        if ".gitattributes\0" in staged:
            names, reason = await lfs.bring(source, tree, self._cache_of)
            if names:
                message = _("these Git LFS files are only pointers: {names}: {reason}")
                listed = some_of([prefix + name for name in names])
                self.gaps.append(Gap(message.format(names=listed, reason=reason)))
        # The paths are the commit's own, which git has checked, and never those of .gitmodules.
        links = _GITLINK.findall(staged)
        declared = await submodules.declared(tree) if links else {}
        for pinned, path in links:
            settings = declared.get(path, {"name": path})
            if gap := await self._bring_submodule(source, pinned, prefix, path, settings):
                message = _("the submodule {path} is empty: {reason}")
                message = message.format(path=prefix + path, reason=gap.message)
                self.gaps.append(Gap(without_credentials(message), gap.lasting))
            else:
                await git(tree, "config", f"submodule.{settings['name']}.active", "true")

    async def _bring_submodule(
        self, parent: Source, commit: str, prefix: str, path: str, settings: Mapping[str, str]
    ) -> Gap | None:
        name, written, inner = settings["name"], settings.get("url"), f"{prefix}{path}/"
        tree = self.top / inner
        # Where names ignore case, a link can take the place of a folder.
        if tree.resolve() != self.top.resolve() / inner or "\n" in name:
            return Gap(_("its path is not allowed"), lasting=True)
        self.repositories.append(f"{inner}.git")
        reasons = []
        for folder in await submodules.copies(parent, path, name):
            if await ask(folder, "rev-list", "--quiet", "--objects", "--no-walk", commit) == "":
                try:
                    await self.export(Source(folder), commit, inner)
                    return None
                except GitError as error:
                    await _empty(tree)
                    reasons.append(f"{folder}: {error}")
        if not written:
            return Gap(_(".gitmodules gives no URL for it"), lasting=True)
        if settings.get("update") == "none":
            return Gap(_(".gitmodules says `update = none`"), lasting=True)
        for url in await submodules.urls(parent, name, written):
            try:
                source, _commit = await self._find(url, commit, False)
                try:
                    await self.export(source, commit, inner)
                except GitError:
                    await self.export(*await self._find(url, commit, True), inner)
                return None
            except (GitError, ConfigError) as error:
                await _empty(tree)
                reasons.append(f"{url}: {error.cause if isinstance(error, ConfigError) else error}")
        refusal = Gap(_("its URL is not allowed: {url}").format(url=written), lasting=True)
        return Gap("\n".join(reasons)) if reasons else refusal


async def _empty(folder: Path) -> None:
    await trio.to_thread.run_sync(shutil.rmtree, folder, True)
    folder.mkdir()


async def _bring_tags(source: Source, commit: str, tree: Path) -> str | None:
    """Fetch the tags whose commit this one reaches. Returns what went wrong, if anything did."""
    # By hash, so that a tag that moves meanwhile brings nothing later.
    listing = ("--format=%(objectname):%(refname)", f"--merged={commit}", "refs/tags")
    try:
        if refspecs := await read(source.folder, "for-each-ref", *listing):
            await command.fetch(tree, source.folder, *refspecs.split("\n"))
            await git(tree, "pack-refs")
    except GitError as error:
        return str(error)
    if source.url and not (source.folder / HAS_TAGS).exists():
        return _("the cache lacks them, and the server could not be asked")
    return None
