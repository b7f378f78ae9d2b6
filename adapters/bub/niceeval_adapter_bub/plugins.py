"""Making Python plugins visible to bub without changing its environment, which attempts share."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path

import attrs
import trio

import niceeval_core as ne
from niceeval_core.extend import CliHome, json_fields


@attrs.frozen(kw_only=True)
class Project:
    """What a plugin's pyproject.toml declares."""

    name: str
    entry_points: Mapping[str, str]
    dependencies: Sequence[str] = ()

    @classmethod
    def parse(cls, text: str, where: str) -> "Project":
        try:
            project = json_fields.mapping(tomllib.loads(text).get("project"))
        except tomllib.TOMLDecodeError as error:
            raise ne.ConfigError(
                where=where, cause=str(error), fix="correct its pyproject.toml"
            ) from None
        name = name_of(json_fields.text(project.get("name")))
        points = json_fields.mapping(json_fields.mapping(project.get("entry-points")).get("bub"))
        if not name or not points:
            raise ne.ConfigError(
                where=where,
                cause="this is not a plugin of bub's",
                fix="give it a pyproject.toml with a name and a [project.entry-points.bub] table",
            )
        dependencies = json_fields.texts(project.get("dependencies"))
        return cls(name=name, entry_points=points, dependencies=dependencies)

    @classmethod
    def read(cls, folder: str) -> "Project":
        file = Path(folder, "pyproject.toml")
        text = file.read_text("utf-8", "replace") if file.is_file() else ""
        return cls.parse(text, folder)


def name_of(requirement: str) -> str:
    """A distribution's normalised name, or "" if the requirement does not start with one."""
    found = re.match(r"([\w.-]+)\s*(?:$|[\[@<>=!~;(])", requirement)
    return re.sub(r"[-_.]+", "-", found[1]).lower() if found else ""


async def expose(home: CliHome) -> tuple[str, list[str]]:
    """Declare our relay and the copied plugins. Return their PYTHONPATH and the plugins' names."""
    sandbox, site = home.sandbox, f"{home.path}/.bub/site"
    relay = await trio.Path(Path(__file__).with_name("relay.py")).read_text("utf-8")
    await sandbox.write_text(f"{site}/niceeval_relay.py", relay)
    folders, projects = [site], []
    for plugin in home.plugins:
        file = f"{plugin.folder}/pyproject.toml"
        text = await sandbox.read_text(file) if await sandbox.exists(file) else ""
        projects.append(Project.parse(text, plugin.source))
        folders += [f"{plugin.folder}/src", plugin.folder]
    ours = Project(name="niceeval-relay", entry_points={"niceeval": "niceeval_relay:Relay"})
    for project in (ours, *projects):
        info = f"{site}/{project.name.replace('-', '_')}-0.dist-info"
        points = "".join(f"{name} = {target}\n" for name, target in project.entry_points.items())
        await sandbox.write_text(f"{info}/METADATA", f"Name: {project.name}\nVersion: 0\n")
        await sandbox.write_text(f"{info}/entry_points.txt", f"[bub]\n{points}")
    return ":".join(folders), [project.name for project in projects]
