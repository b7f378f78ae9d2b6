"""Copying a skill's or a plugin's folder to the agent, without the answers to its own evals."""

import hashlib
import os
import posixpath
import re
from collections.abc import Iterator
from pathlib import Path

import attrs
import trio

from niceeval_core.sandbox.handle import Sandbox
from niceeval_core.usercode.reads import untracked_reads

_ANSWER_KEY = "evals"
# Where a skill's own folder is the project, these hold its keys, and the answers again.
_OF_A_PROJECT = (".niceeval", ".env", ".venv", "experiments", "niceeval.toml")
# What marks the top of a skill or a plugin. A plugin needs no manifest.
_MARKS = (
    *("SKILL.md", ".claude-plugin/plugin.json", ".codex-plugin/plugin.json"),
    *("skills/*/SKILL.md", "commands/*.md", "agents/*.md", "hooks/hooks.json"),
)
# The history of a repository holds the answers too.
_NOT_CONTENT = (".git", "__pycache__")
_REMOVE_ANSWER_KEYS = """root=$1; shift; find "$root" -name .git -prune -exec rm -rf {} +
find "$root" -depth -name evals | while IFS= read -r key; do
  for mark; do for file in "${key%/*}"/$mark; do [ ! -f "$file" ] || rm -rf "$key"; done; done
done"""


@attrs.define
class _Contents:
    """`answer_keys` are where they would be. `links_out` would dangle if they went as links."""

    files: list[Path] = attrs.Factory(list)
    answer_keys: list[Path] = attrs.Factory(list)
    links_out: list[Path] = attrs.Factory(list)


def portable(path: str) -> str:
    """A path that is the same on every machine."""
    return os.path.basename(path) if os.path.isabs(path) else path


def paths_given(folder: str) -> list[str]:
    """The files and folders that together are all of `folder` but its answer keys."""
    keys = [key for key in _survey(Path(folder)).answer_keys if os.path.lexists(key)]

    def around_keys(path: Path) -> Iterator[str]:
        if not any(key.is_relative_to(path) for key in keys):
            yield str(path)
        elif path not in keys:
            for child in _children(path):
                yield from around_keys(child)

    return list(around_keys(Path(folder)))


async def give(folder: str, sandbox: Sandbox, target: str) -> str:
    """Upload a folder of the project without its answer keys, and return a digest of the rest."""
    with untracked_reads():  # The uploads say what the attempt depends on.
        found = await trio.to_thread.run_sync(_survey, Path(folder))
        digest = await trio.to_thread.run_sync(_digest, Path(folder), found.files)
    for source in (Path(folder), *found.links_out):
        left_out = (it for it in (*found.answer_keys, *found.links_out) if source in it.parents)
        patterns = [
            "/" + re.sub(r"[][*?\\]", r"\\\g<0>", str(it.relative_to(source))) for it in left_out
        ]
        place = posixpath.normpath(f"{target}/{source.relative_to(folder)}")
        await sandbox.upload(source, place, ignore=[".git", *patterns])
    return digest


async def remove_answer_keys(sandbox: Sandbox, folder: str) -> None:
    """Take them out of a folder of the sandbox, and its git history too."""
    script = ("sh", "-c", _REMOVE_ANSWER_KEYS, "sh", folder, *_MARKS)
    await sandbox.observed_by(None).run(*script, check=True)


def _survey(top: Path) -> _Contents:
    found = _Contents()

    def visit(folder: Path, uploaded_with: Path) -> None:
        hidden = [_ANSWER_KEY] if any(any(folder.glob(mark)) for mark in _MARKS) else []
        if folder.samefile(".") or (folder / ".niceeval").is_dir():
            hidden += _OF_A_PROJECT
        found.answer_keys += (folder / name for name in hidden)
        for path in _children(folder):
            if path.name in hidden:
                continue
            if leads_out := path.is_symlink() and _leads_out(path, uploaded_with):
                found.links_out.append(path)
            if path.is_file():
                found.files.append(path)
            elif path.is_dir() and (leads_out or not path.is_symlink()):
                visit(path, path if leads_out else uploaded_with)

    if top.is_dir():
        visit(top, top)
    return found


def _children(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.name not in _NOT_CONTENT)


def _leads_out(link: Path, folder: Path) -> bool:
    """Whether it leads to another part of the project. What lies beyond that is the operator's."""
    target = Path(os.path.realpath(link))
    is_a_loop = any(above.resolve().is_relative_to(target) for above in link.parents)
    if is_a_loop or not target.exists() or target.is_relative_to(folder.resolve()):
        return False
    return target.is_relative_to(Path.cwd().resolve())


def _digest(folder: Path, files: list[Path]) -> str:
    digest = hashlib.sha256()
    for path in files:
        digest.update(os.fsencode(path.relative_to(folder)) + b"\0")
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
