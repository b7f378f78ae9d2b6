"""Where a submodule may be found. All that a .gitmodules says is untrusted."""

import contextlib
import posixpath
import re
from pathlib import Path

from niceeval_core.sandbox.git.command import GitError, git
from niceeval_core.sandbox.git.source import Source, ask

_HOST_AND_PATH = re.compile(r"(\w+://[^/]*/|[^/]+:/?|/)(.*)")


async def declared(tree: Path) -> dict[str, dict[str, str]]:
    """The settings of each submodule, with its `name`, by path. A broken file declares none."""
    by_name: dict[str, dict[str, str]] = {}
    with contextlib.suppress(GitError):
        listed = await git(tree, "config", "--no-includes", "-lz", "--blob=HEAD:.gitmodules")
        for name, key, value in re.findall(
            r"(?:^|\0)submodule\.([^\0\n]+)\.(\w+)\n([^\0]*)", listed
        ):
            by_name.setdefault(name, {})[key] = value
    return {each.get("path", ""): {**each, "name": name} for name, each in by_name.items()}


async def copies(parent: Source, path: str, name: str) -> list[Path]:
    """Where a repository of this machine may keep its own copy of a submodule."""
    if (top := parent.own_folder) is None:
        return []
    found = [top / path]
    if not {"", ".."}.intersection(name.split("/")):
        stores = await ask(top, "rev-parse", "--git-dir", "--git-common-dir") or ""
        found += (top / store / "modules" / name for store in stores.splitlines())
    return list(dict.fromkeys(found))


async def urls(parent: Source, name: str, written: str) -> list[str]:
    """The URLs to try, best first. The user's own repository may override what is written."""
    found = [None if parent.url else await ask(parent.folder, "config", f"submodule.{name}.url")]
    if written.startswith(("./", "../")):
        bases = (await parent.upstream(), None if parent.url else str(parent.folder))
        found += (joined(base, written) for base in bases if base)
    else:
        found.append(written)
    return [url for url in dict.fromkeys(found) if url and parent.may_name(url)]


def joined(base: str, relative: str) -> str | None:
    """None if it would leave the host, whose credentials `base` may hold."""
    if not (parts := _HOST_AND_PATH.fullmatch(base)):
        return None
    path = posixpath.normpath(posixpath.join(parts[2], relative))
    return None if path.split("/")[0] == ".." else parts[1] + path
