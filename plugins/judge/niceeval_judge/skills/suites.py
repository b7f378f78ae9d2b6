"""`skill_evals`, and the suites that a project finds by itself."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import attrs

import niceeval_core as ne
from niceeval_core.extend import translator
from niceeval_judge.skills import layout

_ = translator(__name__).gettext


@attrs.frozen
class SkillSuites:
    """The suites of the skills at or below a path."""

    _path: str

    def niceeval_evals(self) -> Iterator[tuple[str, object]]:
        """Without those that the project collects, which would otherwise count twice."""
        with_suites = [skill for skill in self._skills() if layout.suite_files(skill)]
        if not with_suites:
            raise ne.ConfigError(
                where=self._path,
                cause=_("there is no skill with an evals/evals.json or trigger queries here"),
                fix=_("give a folder that holds a SKILL.md, or a folder of such folders"),
            )
        collected = layout.collected_skills()
        for skill in with_suites:
            if skill.resolve() not in collected:
                yield from _evals_of(skill, has_prefix=True)

    def survey(self) -> dict[str, Any]:
        """What `init --ab` needs to know: the skills' folders, and what their suites hold."""
        from niceeval_judge.skills.reading import Query, Task, Unusable, read_suite

        suites = {skill: read_suite(skill) for skill in self._skills()}
        entries = [entry for suite in suites.values() for entry in suite]
        return {
            "folders": list(map(_folder, suites)),
            "tasks": sum(isinstance(entry, Task) for entry in entries),
            "queries": sum(isinstance(entry, Query) for entry in entries),
            "errors": [entry.error for entry in entries if isinstance(entry, Unusable)],
        }

    def _skills(self) -> list[Path]:
        named: dict[str, Path] = {}
        for skill in layout.skills_under(Path(os.path.relpath(os.path.expanduser(self._path)))):
            if (first := named.setdefault(_name(skill), skill)) != skill:
                raise ne.ConfigError(
                    where=skill,
                    cause=_("the skill in {other} has the same name").format(other=first),
                    fix=_("rename one of them, or give a folder that holds only one"),
                )
        return list(named.values())


def skill_evals(path: str | os.PathLike[str]) -> SkillSuites:
    """The evals and trigger queries of a skill, or of every skill below a folder.

    Give the result a name at the top of an eval file. Only a project that has no other evals
    finds the skills under its `evals/` without that.
    """
    return SkillSuites(os.fspath(path))


def collect(skill: Path, *, is_the_project: bool) -> list[object]:
    """Ids start with their folder under `evals/`. The project has none, so its name stands in."""
    found = _evals_of(Path(os.path.relpath(skill)), has_prefix=is_the_project)
    return [evaluation for _name, evaluation in found]


def _evals_of(skill: Path, *, has_prefix: bool) -> Iterator[tuple[str, object]]:
    # Imported here, since every command loads this module.
    from niceeval_judge.skills.evals import evaluation_of
    from niceeval_judge.skills.reading import read_suite

    folder, known_as = _folder(skill), _name(skill)
    for entry in read_suite(skill):
        name = f"{known_as}/{entry.key}" if has_prefix else entry.key
        yield name, evaluation_of(entry, name=name, skill=known_as, folder=folder)


def _name(skill: Path) -> str:
    """The one that it is installed under."""
    from niceeval_core.extend import Skills

    return Skills([_folder(skill)]).read_names()[0]


def _folder(skill: Path) -> str:
    """The same by whichever link it was reached."""
    return os.path.relpath(skill.resolve())
