"""What `init --ab` does about the suites that skills carry. The judge plugin reads them."""

import importlib
import json
import os
import tomllib
from pathlib import Path
from typing import Any, NamedTuple

import click

import niceeval_core as ne
from niceeval_coding.messages import _, mistake, warn
from niceeval_coding.tasks.layout import tasks_under
from niceeval_core.extend import decode_text

_JUDGE = "niceeval_judge"
_MOST_SHOWN = 5
_EVAL_FILE = '''"""The evals that these skills carry in their own evals/ folders."""

from niceeval_judge import skill_evals

skills = skill_evals({path})
'''


class Suites(NamedTuple):
    """Some skills, and what their suites hold. `errors` are of the entries that cannot run."""

    folders: list[str]
    tasks: int
    queries: int
    errors: list[ne.ConfigError]


def survey(path: Path) -> Suites | None:
    """None if no skill at or below the path has a suite that can be used."""
    if not path.is_dir():
        return None
    try:
        skill_evals = importlib.import_module(_JUDGE).skill_evals
    except (ModuleNotFoundError, AttributeError):
        _without_the_judge(path)
        return None
    try:
        suites = Suites(**skill_evals(path).survey())
    except ne.ConfigError as error:
        _go_on_without(error)
        return None
    if suites.tasks or suites.queries:
        return suites
    if suites.errors:
        _go_on_without(suites.errors[0])
    return None


def _go_on_without(error: ne.ConfigError) -> None:
    """The skill can still be tested on the project's other evals, if it has any."""
    if not has_other_evals():
        raise error
    warn(error)


def _without_the_judge(path: Path) -> None:
    files = (file for skill in path.rglob("SKILL.md") for file in skill.parent.glob("evals/*.json"))
    if (file := next(files, None)) is None:
        return
    error = mistake(
        file,
        _("a skill's own evals need the judge plugin, which is not installed or is too old"),
        _("`pip install ./plugins/judge` in a clone of niceeval, and run this again"),
    )
    _go_on_without(error)


def has_other_evals() -> bool:
    # A skill's own script may be named like an eval file.
    ours = (file for file in _eval_files() if b"niceeval" in file.read_bytes())
    files = (file for file in ours if not _loads_suites(file))
    return any(files) or any(tasks_under(Path("evals")))


def eval_file(path: Path) -> dict[str, str]:
    """The file that loads the suites."""
    text = _EVAL_FILE.format(path=json.dumps(os.path.relpath(path), ensure_ascii=False))
    # With two such files, an eval could count twice.
    if earlier := next(filter(_loads_suites, _eval_files()), None):
        return {str(earlier): text}
    return {"evals/eval_skills.py" if os.path.exists("evals/eval.py") else "evals/eval.py": text}


def _eval_files() -> list[Path]:
    return [*Path("evals").rglob("eval.py"), *Path("evals").rglob("eval_*.py")]


def _loads_suites(file: Path) -> bool:
    return b"skill_evals(" in file.read_bytes()


def tell(suites: Suites, *, agent: str, runs_queries: bool) -> None:
    """Say what was found, and what stands in the way of running it."""
    found = _("Found skills: {skills}, evals: {tasks}, trigger queries: {queries}.")
    click.echo(found.format(skills=len(suites.folders), **suites._asdict()))
    if suites.queries and not runs_queries:
        cause = _("{agent} does not report every skill it loads, so the queries are left out")
        warn(mistake("", cause.format(agent=agent), _("name another with --agent")))
    for error in suites.errors[:_MOST_SHOWN]:
        warn(error)
    if suites.errors:
        cause = _("entries that cannot run, and that stop a run which selects them: {count}")
        fix = _("correct them, or leave them out with `evals=` in experiments/ab.py")
        warn(mistake("", cause.format(count=len(suites.errors)), fix))
    if suites.tasks and not _judges_model():
        cause = _("no model is set for the judge, which grades the expectations")
        fix = _('add the lines [{table}] and model = "NAME" to {file}, and its key to .env')
        file, table = _settings_file()
        warn(mistake("", cause, fix.format(file=file, table=".".join(table))))


def _settings_file() -> tuple[Path, list[str]]:
    """The file that has, or is about to get, the settings; and the judge's table in it."""
    shared = Path("pyproject.toml")
    if shared.is_file() and b"[tool.niceeval" in shared.read_bytes():
        return shared, ["tool", "niceeval", "judge"]
    return Path("niceeval.toml"), ["judge"]


def _judges_model() -> object:
    file, table = _settings_file()
    try:
        found: Any = tomllib.loads(
            decode_text(file.read_bytes(), where=file.name, errors="replace")
        )
        for name in table:
            found = found[name]
        return found["model"]
    except (OSError, ValueError, LookupError, TypeError):
        return None
