"""Whether Codex has the skills that it was given, and which ones a command reads. No I/O."""

import re
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from niceeval_core.extend import CliHome, TreatmentError, json_fields as fields

_READER = re.compile(r"\s*(?:\S*/)?(?:cat|sed|head|tail|nl|awk|less|more|bat)\s(?!-i)")
_IN_A_PLUGIN = re.compile(r"plugins/cache/[^/]+/([^/]+)/(?:[^/]+/)*([^/]+)/SKILL\.md")
_ON_ITS_OWN = re.compile(r"skills/(?:\.system/)?([^/]+)/SKILL\.md")


def verify_skills(given: Sequence[str], listed: Mapping[str, Any]) -> None:
    """`given` are folder names, and `listed` is Codex's answer to `skills/list`."""
    errors = {
        key: fields.text(error.get("message"))
        for error in fields.mappings(listed.get("errors"))
        if (key := key_of(fields.text(error.get("path"))))
    }
    loaded = [
        key_of(fields.text(skill.get("path")))
        for skill in fields.mappings(listed.get("skills"))
        # A repository's skill in a folder of the same name is not the one that was given.
        if skill.get("enabled") and skill.get("scope") == "user"
    ]
    reasons = "; ".join(f"{key}: {errors[key]}" for key in given if key in errors)
    CliHome.verify("skills", given, filter(None, loaded), reasons)
    if broken := [f"{key}: {reason}" for key, reason in errors.items() if ":" in key]:
        raise TreatmentError(f"Codex did not load these skills of plugins: {'; '.join(broken)}")


def names_by_key(listed: Mapping[str, Any]) -> dict[str, str]:
    """The skills whose name, which is in their front matter, is not that of their folder."""
    return {
        key: fields.text(skill.get("name"))
        for skill in fields.mappings(listed.get("skills"))
        if (key := key_of(fields.text(skill.get("path")))) and key != skill.get("name")
    }


def are_left_out(notice: str) -> bool:
    """Whether Codex says that it had no room to offer the model all the skills."""
    return "not included in the model-visible skills list" in notice


def key_of(path: str) -> str | None:
    """`FOLDER` or `PLUGIN:FOLDER`, if the path is a skill's file."""
    found = _IN_A_PLUGIN.search(path) or _ON_ITS_OWN.search(path)
    return ":".join(found.groups()) if found else None


def skills_read(script: str) -> list[str]:
    """Their keys. Codex has no tool for skills: the model reads the file."""
    commands = [part.partition(" >")[0] for part in re.split(r"[;&|\n]", script)]
    reads = [command for command in commands if "SKILL.md" in command and _READER.match(command)]
    keys = (key_of(word) for command in reads for word in _words(command))
    return list(dict.fromkeys(filter(None, keys)))


def _words(command: str) -> list[str]:
    try:
        return shlex.split(command)
    except ValueError:  # It was cut inside a quoted script, as of `sed`.
        return command.split()
