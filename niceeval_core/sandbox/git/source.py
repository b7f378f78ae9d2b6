"""A repository on the host that a commit is taken from, and what it could not supply."""

import contextlib
import re
from pathlib import Path
from urllib.parse import unquote

import attrs

from niceeval_core.sandbox.git.command import GitError, git

# Neither a helper such as `ext::`, nor a host that ssh would take for an option.
_NETWORK = re.compile(r"(https?|ssh|git)://[\w\[].*|\w[\w.@-]*:(?!:|//).+")


@attrs.frozen
class Source:
    """The user's own repository, or with `url` the cache's copy of one."""

    folder: Path
    url: str | None = None

    @property
    def own_folder(self) -> Path | None:
        """Where the repository itself lies, if that is on this machine."""
        return self.folder if self.url is None else local_path(self.url)

    def may_name(self, url: str) -> bool:
        """Whether its files may send us to a URL. A remote one's may not lead to this machine."""
        return bool(_NETWORK.fullmatch(url) or (self.own_folder and local_path(url)))

    async def upstream(self) -> str | None:
        return self.url or await ask(self.folder, "config", "remote.origin.url")


@attrs.frozen
class Gap:
    """What a checkout lacks, in words. It is `lasting` if no later try could do better."""

    message: str
    lasting: bool = False


def local_path(url: str) -> Path | None:
    path = unquote(url.removeprefix("file://")) if url.startswith("file://") else url
    return Path(path) if path.startswith("/") else None


async def read(folder: Path, *args: str) -> str:
    """Ask a repository as it is stored. That of a removed submodule has lost its work tree."""
    return await git(folder, *args, GIT_WORK_TREE=".", GIT_NO_REPLACE_OBJECTS="1")


async def ask(folder: Path, *args: str) -> str | None:
    """Like `read`, with None if there is no such repository or it has no answer."""
    with contextlib.suppress(GitError, OSError):
        return await read(folder, *args) if folder.is_dir() else None
    return None
