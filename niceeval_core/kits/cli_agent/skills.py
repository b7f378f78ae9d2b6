"""Giving skills to an agent's CLI, and proving that they arrived."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import attrs
import trio

from niceeval_core.i18n import _
from niceeval_core.interfaces.context import Context
from niceeval_core.kits.cli_agent.sources import (
    GivenSource,
    digest_of_folder,
    portable,
    sources_of,
)
from niceeval_core.model.errors import ConfigError, TreatmentError
from niceeval_core.model.values import Json

if TYPE_CHECKING:
    from niceeval_core.sandbox.handle import Sandbox

_FRONT_MATTER = re.compile(r"---[ \t]*\n(.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)
_NAME_LINE = re.compile(r"^name:(.*)", re.MULTILINE)
_COPY = 'mkdir -p "$2" && cp -R "$1/." "$2" && rm -rf "$2/.git"'
_USABLE_NAME = re.compile(r"\w[\w.-]*")


@attrs.frozen(kw_only=True)
class _Skill:
    name: str
    folder: str
    digest: str


class Skills:
    """An adapter's `skills=`. Making one reads nothing.

    Each is a folder that holds a SKILL.md, or `{"repository": URL, "ref": REF, "path": FOLDER}`:
    every skill under that path, or with `"name"` one of them. Add `folders` to the adapter's
    `inputs`, so that their content is part of its identity.
    """

    def __init__(self, given: Iterable[GivenSource] = ()) -> None:
        self.sources = sources_of("skills", given)
        self.folders = tuple(source.path for source in self.sources if not source.repository)

    def identity(self) -> list[str]:
        return sorted(map(str, self.sources))

    async def check(self) -> None:
        """For `preflight`. Raises `ConfigError` unless every folder is a usable skill."""
        await self._read()

    async def install(
        self, sandbox: Sandbox, into: str, ctx: Context, also_from: str | None = None
    ) -> list[str]:
        """Copy each skill to `into`/NAME in the sandbox, record that, and return the names.

        `also_from` is a folder in the sandbox that holds further skills.
        """
        skills = await self._read()
        for skill in skills.values():
            await sandbox.upload(skill.folder, f"{into}/{skill.name}")
            origin = {"source": portable(skill.folder), "sha256": skill.digest}
            ctx.record_installed(f"skill:{skill.name}", origin)

        async def copy_from(root: str, where: str, only: str | None, origin: Json) -> int:
            found = await _skills_under(sandbox, root, where, only)
            for name, folder in found:
                _add(skills, _Skill(name=name, folder=where, digest=""))
                copy = ("sh", "-c", _COPY, "sh", folder, f"{into}/{name}")
                await sandbox.observed_by(None).run(*copy, check=True)
                ctx.record_installed(f"skill:{name}", origin)
            return len(found)

        for source in self.sources:
            if source.repository:
                root, details = await source.copy_to(sandbox)
                if not await copy_from(root, str(source), source.name, details):
                    raise ConfigError(
                        where=str(source),
                        cause=_("the repository has no such skill"),
                        fix=_("give the path of a folder that holds a SKILL.md"),
                    )
        if also_from and not (
            await sandbox.exists(also_from)
            and await copy_from(f"{also_from}/", also_from, None, {"source": also_from})
        ):
            raise TreatmentError(_("the sandbox has no skill in {path}").format(path=also_from))
        return list(skills)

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

    async def _read(self) -> dict[str, _Skill]:
        skills: dict[str, _Skill] = {}
        for folder in self.folders:
            _add(skills, await trio.to_thread.run_sync(_read_skill, folder))
        return skills


def _add(skills: dict[str, _Skill], skill: _Skill) -> None:
    if (other := skills.setdefault(skill.name, skill)) is not skill:
        raise ConfigError(
            where=skill.folder,
            cause=_("the skill in {other} is named {name!r} too").format(
                other=other.folder, name=skill.name
            ),
            fix=_("rename one of them, or leave it out"),
        )


async def _skills_under(
    sandbox: Sandbox, root: str, where: str, only: str | None
) -> list[tuple[str, str]]:
    """The name and folder of each. A SKILL.md inside another skill is only one of its files."""
    listed = await sandbox.observed_by(None).run("find", root, "-name", "SKILL.md", check=True)
    folders = sorted(os.path.dirname(line) for line in listed.stdout.split("\n") if line)
    found = []
    for folder in folders:
        if not any(folder.startswith(f"{other}/") for other in folders):
            text = (await sandbox.read_text(f"{folder}/SKILL.md")).removeprefix("\ufeff")
            name = _name_in(text.replace("\r\n", "\n"), folder, where)
            if only in (None, name):
                found.append((name, folder))
    return found


def _read_skill(folder: str) -> _Skill:
    manifest = Path(folder, "SKILL.md")
    try:
        text = manifest.read_text(encoding="utf-8-sig", errors="replace")
        digest = digest_of_folder(Path(folder))
    except OSError as error:
        raise ConfigError(
            where=error.filename or manifest,
            cause=_("the skill cannot be read: {reason}").format(reason=error.strerror),
            fix=_("give skills= folders that each hold a SKILL.md, relative to the project's root"),
        ) from None
    return _Skill(name=_name_in(text, folder, str(manifest)), folder=folder, digest=digest)


def _name_in(text: str, folder: str, where: str) -> str:
    if "\0" in text:  # The CLIs read UTF-16 as UTF-8, and offer the model the result.
        cause = _("SKILL.md holds NUL characters, as it does when saved as UTF-16")
        raise ConfigError(where=where, cause=cause, fix=_("save it as UTF-8"))
    # Not a YAML parser: the CLIs accept descriptions that are not valid YAML.
    front = _FRONT_MATTER.match(text)
    named = _NAME_LINE.search(front[1]) if front else None
    name = os.path.basename(folder)
    if named:
        name = re.split(r"[ \t]#", named[1])[0].strip().strip("\"'")
    if not _USABLE_NAME.fullmatch(name):
        raise ConfigError(
            where=where,
            cause=_("{name!r} cannot be the name of a skill").format(name=name),
            fix=_("set `name:` in the front matter, with letters, digits and hyphens"),
        )
    return name
