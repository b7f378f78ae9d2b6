"""`init --ab` on skills that carry suites, and the example of docs/skill-suites.md."""

import re
import sys
from os.path import dirname

import pytest
from click.testing import CliRunner

from niceeval_coding.ab_test import start_ab_test
from niceeval_testkit import Call, Conversation, ScriptedModel
from support.claude import claude_binary
from support.projects import CHECKOUT
from support.skill_suites import name_the_judge, scripted_judge, write_skill

TASK = {"id": 1, "prompt": "Sort the list", "expectations": ["Is sorted"]}


def planned(project):
    listed = project.json("exp", "list")["experiments"]
    return {each["experimentId"]: each["evalIds"] for each in listed}


def test_init_takes_a_folder_of_skills_and_keeps_queries_out_of_the_comparison(project):
    write_skill(project, "../kit/a", [TASK], {"A list": True}, name="a")
    write_skill(project, "../kit/b", [TASK], name="b")
    write_skill(project, "evals/unrelated", [TASK], name="unrelated")

    said = project.run("init", "--ab", "../kit", "--agent", "codex")

    assert "skills: 2, evals: 2, trigger queries: 1" in said.stdout
    assert said.stdout.endswith("niceeval judge triggers\n")
    assert "no model is set for the judge" in said.stderr
    found = planned(project)
    assert found["ab/with"] == found["ab/without"] == ["skills/a/1", "skills/b/1"]
    assert [each.rpartition("/")[0] for each in found["ab/triggers"]] == ["skills/a/triggers"]


def test_init_refuses_two_skills_of_one_name_and_writes_nothing(project):
    for folder in ("kit/a", "kit/copy-of-a"):
        write_skill(project, folder, [TASK])

    assert "kit/a has the same name" in project.run("init", "--ab", "kit", code=1).stderr
    assert not (project.root / "experiments/ab.py").exists()


def test_init_in_a_skills_own_folder_says_what_cannot_run(project):
    write_skill(project, ".", [TASK, {"id": 2, "prompt": "Hello"}], {"A list": True})
    project.write("niceeval.toml", "[judge]\nmodel = 'scripted'")

    said = project.run("init", "--ab", ".", "--agent", "opencode", "--model", "gpt-5.4")

    assert "entry 2: it has no `expectations`" in said.stderr
    assert "the queries are left out" in said.stderr
    assert "no model" not in said.stderr
    assert not (project.root / "AGENTS.md").exists()
    assert planned(project) == {side: ["tidy/1", "tidy/2"] for side in ("ab/without", "ab/with")}


@pytest.mark.slow
def test_init_adds_a_sound_suite_to_other_evals_and_goes_on_without_a_broken_one(project):
    project.module("evals/eval_own.py", "@ne.evaluation\nasync def mine(t): ...")
    write_skill(project, "evals/tidy", [TASK])
    write_skill(project, "broken", [])

    without = project.run("init", "--ab", "broken")
    (project.root / "experiments/ab.py").unlink()
    both = project.run("init", "--ab", "evals/tidy", "--sandbox", "docker").stdout

    assert "broken/evals/evals.json" in without.stderr
    assert without.stdout.endswith("--until-decided\n")
    assert planned(project)["ab/with"] == ["own/mine", "tidy/1"]
    assert project.json("exp", "ab", "--dry")["total"] == 4
    assert "ab/with\n" in both
    assert "ab/with --metric score\n" in both


@pytest.mark.slow
def test_the_queries_of_a_plugins_skill_run_on_the_real_claude_code_with_no_judge(project):
    write_skill(project, "kit/skills/tidy", [TASK], {"A list": True, "A list, unwanted": False})
    project.write("kit/.claude-plugin/plugin.json", '{"name": "kit"}')
    project.run("init", "--ab", "kit/skills")
    file = project.root / "experiments/ab.py"
    file.write_text(file.read_text().replace("skills=SKILLS", 'plugins=["kit"]'))
    file.write_text(
        re.sub(r'version="[\d.]+"', f"executable={claude_binary()!r}", file.read_text())
    )
    script = Conversation(Call("Skill", {"skill": "kit:tidy"}), "Done.")

    with ScriptedModel(script) as model, scripted_judge() as judge:
        project.env |= {"ANTHROPIC_API_KEY": model.api_key, "ANTHROPIC_BASE_URL": model.url}
        name_the_judge(project, judge)
        project.exp("ab/triggers", "--attempts", 1, code=1)

    [found] = project.json("judge", "triggers")["skills"]
    assert (found["precision"]["value"], found["recall"]["value"]) == (0.5, 1)
    assert not judge.requests


def test_init_says_that_a_suite_needs_the_judge_plugin(project, monkeypatch):
    write_skill(project, "tidy", [TASK])
    monkeypatch.chdir(project.root)
    monkeypatch.setitem(sys.modules, "niceeval_judge", None)

    error = CliRunner().invoke(start_ab_test, ["--ab", "tidy"]).exception

    assert "pip install ./plugins/judge" in error.fix


@pytest.mark.slow
def test_the_guides_commands_run_its_suite_on_the_real_claude_code(project):
    """The model is scripted: it sorts only once the skill's text has reached it."""
    page = (CHECKOUT / "docs/skill-suites.md").read_text()
    for path, text in re.findall(r"(?s)`(skills/tidy/\S+)`[^\n]*:\n\n```\w+\n(.*?)```", page):
        project.write(path, text)
    (project.root / "experiments").rmdir()
    load, look = Call("Skill", {"skill": "tidy"}), Call("Bash", {"command": "ls"})
    sort = Call(
        "Bash", {"command": "sort evals/files/shopping.txt > out.txt; echo SORTED >>out.txt"}
    )
    scripts = (
        Conversation(load, sort, "Done.", prompt="shopping.txt", when="- tidy:"),
        Conversation(load, *[look] * 9, prompt="packing list", when="- tidy:"),
        Conversation("I would rather not."),
    )
    with ScriptedModel(*scripts) as model, scripted_judge() as judge:
        project.env["PATH"] = f"{dirname(claude_binary())}:{project.env['PATH']}"
        project.env |= {"ANTHROPIC_API_KEY": model.api_key, "ANTHROPIC_BASE_URL": model.url}
        name_the_judge(project, judge)

        said = project.run("init", "--ab", "skills/tidy", "--agent", "claude-code").stdout
        commands = re.findall(r"(?m)^(?:Next|Then): \S*niceeval (.*)", said)
        project.run(*commands[0].split(), "--attempts", 1)

    assert all(f"niceeval {command}" in page for command in commands)
    compared, triggers = (project.json(*command.split()) for command in commands[1:])
    assert (compared["wins"], compared["losses"]) == (1, 0)
    [found] = triggers["skills"]
    assert (found["precision"]["value"], found["recall"]["value"]) == (1, 0.5)
    assert project.run("judge", "triggers").stdout.splitlines()[1] in page
    assert sum("packing list" in each.prompt for each in model.requests) == 3
    assert any("apples\n    pears" in each.prompt for each in judge.requests)
    assert not any("tidy" in each.text for each in judge.requests)
