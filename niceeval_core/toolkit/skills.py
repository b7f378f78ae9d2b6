"""Giving skills to an agent's CLI, and proving that they arrived."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import attrs
import trio

from niceeval_core.i18n import _
from niceeval_core.interfaces.context import Context
from niceeval_core.model.errors import ConfigError, TreatmentError
from niceeval_core.toolkit.locations import caller, shown_path

if TYPE_CHECKING:
    from niceeval_core.toolkit.sandbox import Sandbox

_FRONT_MATTER = re.compile(r"---[ \t]*\n(.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)
_NAME_LINE = re.compile(r"""^name:[ \t]*["']?(.*?)["']?(?:[ \t]+#.*)?[ \t]*$""", re.MULTILINE)
_USABLE_NAME = re.compile(r"\w[\w.-]*")


@attrs.frozen(kw_only=True)
class _Skill:
    name: str
    folder: str
    digest: str


class Skills:
    """An adapter's `skills=`: folders that each hold a SKILL.md. Making one reads nothing.

    Add `folders` to the adapter's `inputs`, so that their content is part of its identity.
    """

    def __init__(self, folders: Iterable[str | os.PathLike[str]] = ()) -> None:
        listed = [] if isinstance(folders, str | os.PathLike) else list(folders)
        if isinstance(folders, str | os.PathLike) or not all(
            isinstance(folder, str | os.PathLike) for folder in listed
        ):
            raise ConfigError(
                where=str(caller() or ""),
                cause=_("skills must be a list of folders, not {value!r}").format(value=folders),
                fix=_('write skills=["skills/review"]'),
            )
        self.folders = tuple(shown_path(folder) for folder in listed)

    def identity(self) -> list[str]:
        return sorted(os.path.basename(f) if os.path.isabs(f) else f for f in self.folders)

    async def check(self) -> None:
        """For `preflight`. Raises `ConfigError` unless every folder is a usable skill."""
        await self._read()

    async def install(self, sandbox: Sandbox, into: str, ctx: Context) -> list[str]:
        """Copy each skill to `into`/NAME in the sandbox, record that, and return the names."""
        skills = await self._read()
        for skill in skills:
            await sandbox.upload(skill.folder, f"{into}/{skill.name}")
            source = os.path.basename(skill.folder) if os.path.isabs(skill.folder) else skill.folder
            ctx.record_installed(f"skill:{skill.name}", {"source": source, "sha256": skill.digest})
        return [skill.name for skill in skills]

    @staticmethod
    def verify(installed: Iterable[str], found: Iterable[str]) -> None:
        """Raise `TreatmentError` unless the agent says that it `found` all that were installed."""
        if missing := sorted(set(installed).difference(found)):
            raise TreatmentError(
                _(
                    "the agent did not load these skills: {names}. "
                    "Check the front matter of each SKILL.md"
                ).format(names=", ".join(missing))
            )

    async def _read(self) -> list[_Skill]:
        skills: dict[str, _Skill] = {}
        for folder in self.folders:
            skill = await trio.to_thread.run_sync(_read_skill, folder)
            if (other := skills.setdefault(skill.name, skill)) is not skill:
                raise ConfigError(
                    where=folder,
                    cause=_("the skill in {other} is named {name!r} too").format(
                        other=other.folder, name=skill.name
                    ),
                    fix=_("rename one of them, or leave it out"),
                )
        return list(skills.values())


def _read_skill(folder: str) -> _Skill:
    manifest = Path(folder, "SKILL.md")
    try:
        text = manifest.read_text(encoding="utf-8-sig", errors="replace")
        digest = _digest(Path(folder))
    except OSError as error:
        raise ConfigError(
            where=error.filename or manifest,
            cause=_("the skill cannot be read: {reason}").format(reason=error.strerror),
            fix=_("give skills= folders that each hold a SKILL.md, relative to the project's root"),
        ) from None
    # Not a YAML parser: the CLIs accept descriptions that are not valid YAML.
    front = _FRONT_MATTER.match(text)
    named = _NAME_LINE.search(front[1]) if front else None
    name = named[1] if named else os.path.basename(folder)
    if not _USABLE_NAME.fullmatch(name):
        raise ConfigError(
            where=manifest,
            cause=_("{name!r} cannot be the name of a skill").format(name=name),
            fix=_("set `name:` in the front matter, with letters, digits and hyphens"),
        )
    return _Skill(name=name, folder=folder, digest=digest)


def _digest(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted(folder.rglob("*")):
        if path.is_file():
            digest.update(os.fsencode(path.relative_to(folder)) + b"\0")
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
