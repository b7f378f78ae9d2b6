"""What a model is told of each skill, by which a gateway knows that it was offered."""

import re

from niceeval_core.extend import CliHome

_FRONT_MATTER = re.compile(r"---[ \t]*\n(.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)
_DESCRIPTION = re.compile(r"^description:[ \t]*(?:[|>][-+\d]*)?(.*(?:\n+[ \t].*)*)", re.MULTILINE)
_IS_HIDDEN = re.compile(r"^disable-model-invocation:\s*true\b", re.MULTILINE)


async def descriptions_of(home: CliHome, folder: str) -> dict[str, str | None]:
    """For each skill that was installed in this folder of the home."""
    sandbox = home.sandbox.observed_by(None)
    descriptions = {}
    for name in home.skills:
        manifest = await sandbox.read_bytes(f"{home.path}/{folder}/{name}/SKILL.md")
        descriptions[name] = description_in(manifest.decode("utf-8-sig", "replace"))
    return descriptions


def description_in(manifest: str) -> str | None:
    """As far as every parser reads it alike. None for a skill that is kept from the model."""
    # Not a YAML parser: agents accept descriptions that are not valid YAML.
    front = _FRONT_MATTER.match(manifest.replace("\r\n", "\n"))
    if front and _IS_HIDDEN.search(front[1]):
        return None
    found = _DESCRIPTION.search(front[1]) if front else None
    return " ".join(re.split(r"\\|\s#|\ufffd", found[1])[0].split()) if found else ""
