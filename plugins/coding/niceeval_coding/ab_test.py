"""`niceeval init --ab`: the two experiments of an A/B test."""

import json
import os
import shutil
from pathlib import Path

import click

import niceeval_core as ne
from niceeval_coding import skill_suites
from niceeval_coding.messages import _, mistake, warn
from niceeval_coding.tasks.layout import tasks_under

_FILE = "experiments/ab.py"
_NEXT = "exp ab/without,ab/with --until-decided"
# The other adapters install a version of their own choice, and this one asks for one.
_TESTED_CLAUDE_CODE = "2.1.358"
_TEMPLATE = '''"""An A/B test: the two sides differ only in the agent's `{setting}`."""

import niceeval_core as ne

experiments = {{
    name: ne.Experiment(
        agent=ne.get_adapter({agent}, {setting}={setting}{version}),
        model={model},
        sandbox={sandbox},
        attempts=1,
    )
    for name, {setting} in {{"without": {without}, "with": {given}}}.items()
}}
'''
_SUITES_TEMPLATE = '''"""An A/B test: the two sides differ only in the agent's `skills`."""

import niceeval_core as ne

# They are installed together. The suite of a skill that is not listed does not run.
SKILLS = [
{skills}
]


def is_ours(each):
    return each.metadata.get("skillFolder") in (None, *SKILLS)


experiments = {{
    name: ne.Experiment(
        agent=ne.get_adapter({agent}, skills=skills{version}),
        model={model},
        sandbox={sandbox},
        evals=lambda each: is_ours(each) and "skill-trigger" not in each.tags,
        attempts=1,
    )
    for name, skills in {sides}.items()
}}
'''
_TRIGGERS_TEMPLATE = """
# Without the skills nothing can trigger, so the trigger queries are no part of the comparison.
experiments["triggers"] = ne.Experiment(
    agent=ne.get_adapter({agent}, skills=SKILLS{version}{limit}),
    model={model},
    sandbox={sandbox},
    evals=lambda each: is_ours(each) and "skill-trigger" in each.tags,
    attempts=3,
)
"""
# Enough to look around and then pick a skill, and too few to do the task.
_TURNS_OF_A_QUERY = 3
# Docker has no default, and a suite names none. A task that brings its own keeps that.
_IMAGE_OF_A_SUITE = "python:3.12"


@click.command()
@click.option("--ab", metavar="PATH", help=_("Add an A/B test of a skill or an instruction file."))
@click.option("--agent", metavar="NAME", help=_("With --ab: the adapter, such as claude-code."))
@click.option("--model", metavar="NAME", help=_("With --ab: the model."))
@click.option("--sandbox", metavar="NAME", help=_("With --ab: the sandbox provider."))
def start_ab_test(
    ab: str | None, agent: str | None, model: str | None, sandbox: str | None
) -> tuple[dict[str, str], str] | None:
    if ab is None:
        if agent or model or sandbox:
            raise click.UsageError(_("--agent, --model and --sandbox go with --ab"))
        return None
    agent, sandbox = agent or "claude-code", sandbox or _sandbox_of_the_tasks()
    path = Path(ab).parent if Path(ab).name == "SKILL.md" else Path(ab)
    suites = skill_suites.survey(path)
    setting, without, given = ("skills", [], suites.folders) if suites else _treatment(path)
    # Each says now, and not at the first run, if it is missing or cannot honour this.
    adapter = ne.get_adapter(agent, **{setting: given})
    ne.get_sandbox(sandbox)
    needs_version = agent == "claude-code" and not (sandbox == "local" and shutil.which("claude"))
    shared = {
        "agent": _literal(agent),
        "version": f", version={_literal(_claude_codes_version())}" if needs_version else "",
        "model": _literal(model),
        "sandbox": _literal(sandbox),
    }
    if suites is None:
        sides = {"without": _literal(without), "given": _literal(given)}
        files = _unless_taken({_FILE: _TEMPLATE.format(setting=setting, **sides, **shared)})
        commands = [_NEXT]
    else:
        if sandbox == "docker":
            shared["sandbox"] = f'ne.get_sandbox("docker", image={_literal(_IMAGE_OF_A_SUITE)})'
        runs_queries = bool(suites.queries) and adapter.capabilities.reports_skills
        files, commands = _test_of_suites(path, suites, agent, shared, runs_queries=runs_queries)
    if not model:
        cause = _("no model is named, so results are reused even after the CLI's choice changes")
        warn(mistake(_FILE, cause, _('set model="NAME" there')))
    return files, "\n".join(commands)


def _test_of_suites(
    path: Path,
    suites: skill_suites.Suites,
    agent: str,
    shared: dict[str, str],
    *,
    runs_queries: bool,
) -> tuple[dict[str, str], list[str]]:
    """The files that test skills by their own suites, and the commands to run next."""
    if not (suites.tasks or runs_queries):
        cause = _("it has only trigger queries, and {agent} does not report every skill it loads")
        raise mistake(path, cause.format(agent=agent), _("name another with --agent"))
    has_other_evals = skill_suites.has_other_evals()
    text = _SUITES_TEMPLATE.format(
        skills="\n".join(f"    {_literal(folder)}," for folder in suites.folders),
        sides='{"without": [], "with": SKILLS}' if suites.tasks or has_other_evals else "{}",
        **shared,
    )
    commands = ["exp ab --allow-failures"]
    if has_other_evals:  # They may have no score.
        commands.append("compare ab/without ab/with")
    if suites.tasks:
        commands.append("compare ab/without ab/with --metric score")
    if runs_queries:
        text += _TRIGGERS_TEMPLATE.format(limit=_turn_limit(agent), **shared)
        commands.append("judge triggers")
    files = _unless_taken({_FILE: text, **skill_suites.eval_file(path)})
    skill_suites.tell(suites, agent=agent, runs_queries=runs_queries)
    return files, commands


def _unless_taken(files: dict[str, str]) -> dict[str, str]:
    # Were one kept in silence, the run would test something else than was asked for.
    for name, text in files.items():
        if os.path.exists(name) and Path(name).read_bytes() != text.encode():
            raise mistake(name, _("it holds another A/B test"), _("edit it, or move it aside"))
    return files


def _turn_limit(agent: str) -> str:
    try:
        ne.get_adapter(agent, max_turns=_TURNS_OF_A_QUERY)
    except ne.ConfigError:
        return ""
    return f", max_turns={_TURNS_OF_A_QUERY}"


def _treatment(path: Path) -> tuple[str, object, object]:
    """The adapter's setting, and its value on each side."""
    if (path / "SKILL.md").is_file():
        return "skills", [], [os.path.relpath(path)]
    if path.is_file():
        return "instructions", False, os.path.relpath(path)
    cause = _("it is neither a folder with a SKILL.md nor a file of instructions")
    fix = _("give the path of one from this folder, or of a folder of skills that have evals")
    raise mistake(path, cause, fix)


def _sandbox_of_the_tasks() -> str:
    from niceeval_coding.tasks.reading import read_folder

    for folder in tasks_under(Path("evals")):
        task = read_folder(folder, {})
        if task.sandbox or task.image or task.dockerfile:
            return task.sandbox or "docker"
    return "local"


def _claude_codes_version() -> str:
    from niceeval_core.extend import version_on_host

    program = shutil.which("claude")
    found = program and version_on_host([program], r"\d+\.\d+\.\d+")
    return found if found and found[0].isdigit() else _TESTED_CLAUDE_CODE


def _literal(value: object) -> str:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str | list) else repr(value)
