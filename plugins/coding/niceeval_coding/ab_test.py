"""`niceeval init --ab`: the two experiments of an A/B test."""

import json
import os
import shutil
from pathlib import Path

import click

import niceeval_core as ne
from niceeval_coding.messages import _, mistake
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
    setting, without, given = _treatment(Path(ab))
    # Each says now, and not at the first run, if it is missing or cannot honour this.
    ne.get_adapter(agent, **{setting: given})
    ne.get_sandbox(sandbox)
    needs_version = agent == "claude-code" and not (sandbox == "local" and shutil.which("claude"))
    text = _TEMPLATE.format(
        agent=_literal(agent),
        setting=setting,
        version=f", version={_literal(_claude_codes_version())}" if needs_version else "",
        model=_literal(model),
        sandbox=_literal(sandbox),
        without=_literal(without),
        given=_literal(given),
    )
    # Were it kept in silence, the run would test something else than was asked for.
    if os.path.exists(_FILE) and Path(_FILE).read_bytes() != text.encode():
        raise mistake(_FILE, _("it holds another A/B test"), _("edit it, or move it aside"))
    return {_FILE: text}, _NEXT


def _treatment(path: Path) -> tuple[str, object, object]:
    """The adapter's setting, and its value on each side."""
    if path.name == "SKILL.md":
        path = path.parent
    if (path / "SKILL.md").is_file():
        return "skills", [], [os.path.relpath(path)]
    if path.is_file():
        return "instructions", False, os.path.relpath(path)
    cause = _("it is neither a folder with a SKILL.md nor a file of instructions")
    raise mistake(path, cause, _("give the path of one, from this folder"))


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
