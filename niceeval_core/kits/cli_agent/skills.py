"""Giving skills to an agent's CLI, and proving that they arrived."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

import trio

from niceeval_core.i18n import _
from niceeval_core.interfaces.context import Context
from niceeval_core.kits.cli_agent import sources
from niceeval_core.model.errors import ConfigError, TreatmentError
from niceeval_core.model.values import Json
from niceeval_core.sandbox.handle import Sandbox
from niceeval_core.text.files import decode_text

_FRONT_MATTER = re.compile(r"---[ \t]*\n(.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)
_NAME_LINE = re.compile(r"^name:(.*)", re.MULTILINE)
_COPY = 'rm -rf "$2" && mkdir -p "$2" && cp -R "$1/." "$2" && rm -rf "$2/.git"'
_USABLE_NAME = re.compile(r"\w[\w.-]*")


class Skills:
    """The skills that an adapter's `skills=` names. Making this object reads no file.

    Each is a folder that holds a SKILL.md, or `{"repository": URL, "ref": REF, "path": FOLDER}`:
    every skill under that path, or with `"name"` one of them. Add `folders` to the adapter's
    `inputs`, so that their content is part of its identity.
    """

    def __init__(self, given: Iterable[sources.GivenSource] = ()) -> None:
        self.sources = sources.sources_of("skills", given)
        self.folders = tuple(source.path for source in self.sources if not source.repository)

    def identity(self) -> list[str]:
        return sorted(map(str, self.sources))

    async def check(self) -> None:
        """For `preflight`. Raises `ConfigError` unless every folder is a usable skill."""
        places: dict[str, str] = {}
        for folder in self.folders:
            _add(places, await trio.to_thread.run_sync(_read_skill, folder), folder)

    async def install(
        self, sandbox: Sandbox, into: str, ctx: Context, also_from: str | None = None
    ) -> list[str]:
        """Copy each skill to `into`/NAME in the sandbox, record that, and return the names.

        `also_from` is a folder in the sandbox that holds further skills.
        """
        places: dict[str, str] = {}

        async def copy_from(root: str, where: str, only: str | None, origin: Json) -> int:
            found = await _skills_under(sandbox, root, where, only)
            for name, folder in found:
                _add(places, name, where)
                copy = ("sh", "-c", _COPY, "sh", folder, f"{into}/{name}")
                await sandbox.observed_by(None).run(*copy, check=True)
                ctx.record_installed(f"skill:{name}", origin)
            return len(found)

        for source in self.sources:
            root, details = await source.copy_to(sandbox)
            only = source.name if source.repository else None
            if not await copy_from(root, str(source), only, details):
                fix = _("give the path of a folder that holds a SKILL.md")
                raise ConfigError(where=str(source), cause=_("it has no such skill"), fix=fix)
        if also_from and not (
            await sandbox.exists(also_from)
            and await copy_from(f"{also_from}/", also_from, None, {"source": also_from})
        ):
            raise TreatmentError(_("the sandbox has no skill in {path}").format(path=also_from))
        return list(places)

    @staticmethod
    def verify(installed: Iterable[str], found: Iterable[str]) -> None:
        """Raise `TreatmentError` unless the agent says that it `found` all that were installed."""
        fix = _("Check the front matter of each SKILL.md")
        sources.verify_loaded("skills", installed, found, fix)


def _add(places: dict[str, str], name: str, place: str) -> None:
    """Note where the skill of this name came from. No two may have one name."""
    if name in places:
        cause = _("the skill in {other} is named {name!r} too")
        raise ConfigError(
            where=place,
            cause=cause.format(other=places[name], name=name),
            fix=_("rename one of them, or leave it out"),
        )
    places[name] = place


async def _skills_under(
    sandbox: Sandbox, root: str, where: str, only: str | None
) -> list[tuple[str, str]]:
    """The name and folder of each. A SKILL.md inside another skill is only one of its files."""
    listed = await sandbox.observed_by(None).run("find", root, "-name", "SKILL.md", check=True)
    folders = sorted(os.path.dirname(line) for line in listed.stdout.split("\n") if line)
    found = []
    for folder in folders:
        if not any(folder.startswith(f"{other}/") for other in folders):
            name = _name_in(await sandbox.read_bytes(f"{folder}/SKILL.md"), folder, where)
            if only in (None, name):
                found.append((name, folder))
    return found


def _read_skill(folder: str) -> str:
    """The name of the skill in a folder of the project."""
    manifest = Path(folder, "SKILL.md")
    with sources.reading("skills"):
        return _name_in(manifest.read_bytes(), folder, str(manifest))


def _name_in(manifest: bytes, folder: str, where: str) -> str:
    if b"\0" in manifest:  # The CLIs read UTF-16 as UTF-8, and offer the model the result.
        cause = _("SKILL.md holds NUL characters, as it does when saved as UTF-16")
        raise ConfigError(where=where, cause=cause, fix=_("save it as UTF-8"))
    # The CLIs load a skill that has a stray byte of another encoding, so that is no error here.
    text = decode_text(manifest, where=where, errors="replace")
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
