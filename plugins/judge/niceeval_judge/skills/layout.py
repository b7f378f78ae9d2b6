"""Where skills and their suites are. Every command loads this module, so it imports little."""

import functools
import os
import re
from collections.abc import Iterator
from pathlib import Path

MANIFEST = "SKILL.md"
FOLDER = "evals"
TASKS = "evals.json"
_NEVER_SEARCHED = ("__pycache__", "node_modules")
# What the scripts that run trigger queries write repeats each query with its label.
_OUTPUT = re.compile(r"result|report|history|benchmark|grading", re.IGNORECASE)
_USUAL_NAME = re.compile(r"trigger|eval[_-](set|queries)", re.IGNORECASE)
_LABEL = "should_trigger"
# An eval file, or what marks the folder of a coding task or of a Harbor task.
_AN_EVAL = re.compile(r"eval(_.*)?\.py|task\.(yaml|toml)|problem_statement\.md")


def suite_files(skill: Path) -> list[Path]:
    """Its evals.json and its files of trigger queries, which go by many names."""
    files = sorted(file for file in (skill / FOLDER).glob("*.json") if file.is_file())
    return [file for file in files if file.name == TASKS or _holds_queries(file)]


def _holds_queries(file: Path) -> bool:
    if _OUTPUT.search(file.name) or file.name.startswith("."):
        return False
    # A file that is named for them and has no label is then refused, and not passed over.
    if _USUAL_NAME.search(file.name):
        return True
    # Without its zero bytes, ASCII is the same in every encoding of Unicode.
    return _LABEL.encode() in file.read_bytes().replace(b"\0", b"").lower()


def skills_under(top: Path) -> Iterator[Path]:
    """The skill at `top`, or else those below it. A skill inside a skill is one of its files."""
    return (folder for folder, files in _walk(top, enters_skills=False) if MANIFEST in files)


def is_given_to_agents(file: Path) -> bool:
    """Whether a file there would be a part of the skill whose own folder is the project."""
    path, root = file.resolve(), Path.cwd().resolve()
    is_inside = path.is_relative_to(root) and not path.is_relative_to((root / FOLDER).resolve())
    return is_inside and Path(MANIFEST).is_file()


def skill_collected_at(file: Path) -> Path | None:
    """The skill whose suite a file under the project's evals/ stands for, if it stands for one."""
    if file.name == MANIFEST:
        skill, has_suite = file.parent, bool(suite_files(file.parent))
    else:
        skill = file.parent.parent
        is_own = file.suffix == ".json" and (skill / MANIFEST).is_file() and skill.samefile(".")
        has_suite = is_own and suite_files(skill)[:1] == [file]
    return skill if has_suite and collects_suites_in_this_discovery() else None


def owns_folder(file: Path) -> bool:
    """A skill's scripts and fixtures are no evals, unless one of them is written for niceeval."""
    if file.name != MANIFEST or not suite_files(file.parent):
        return False
    return not any(it.suffix == ".py" for it in _other_evals(file.parent))


def collected_skills() -> set[Path]:
    """The real folders of the skills that the project finds by itself."""
    own = [Path()] if Path(MANIFEST).is_file() else []
    found = {skill.resolve() for skill in (*own, *skills_under(Path(FOLDER)))}
    return found if found and _collects_suites() else set()


def _collects_suites() -> bool:
    """In a project with other evals, a suite may be their data. So one of them must ask."""
    has_others = False
    for file in _other_evals(Path(FOLDER)):
        if b"skill_evals(" in file.read_bytes():
            return True
        has_others = True
    return not has_others


# The answer takes a walk of all of evals/, which is too much to repeat for each skill.
collects_suites_in_this_discovery = functools.cache(_collects_suites)


def _other_evals(top: Path) -> Iterator[Path]:
    for folder, files in _walk(top, enters_skills=True):
        for file in (folder / name for name in files if _AN_EVAL.fullmatch(name)):
            # A skill's own script may be named like an eval file.
            if file.is_file() and (file.suffix != ".py" or b"niceeval" in file.read_bytes()):
                yield file


def _walk(top: Path, *, enters_skills: bool) -> Iterator[tuple[Path, list[str]]]:
    """Each folder with the names of its files, once however many links lead to it."""
    seen = set()
    for parent, folders, files in os.walk(top, followlinks=True):
        real = os.path.realpath(parent)
        if real in seen or "pyvenv.cfg" in files or (MANIFEST in files and not enters_skills):
            folders.clear()
        if real not in seen:
            yield Path(parent), files
        seen.add(real)
        folders[:] = sorted(it for it in folders if it[0] != "." and it not in _NEVER_SEARCHED)
