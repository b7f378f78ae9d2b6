"""The three commands of docs/ab-testing.md, and the eval of docs/coding.md, on real histories."""

import re
import subprocess
from os.path import dirname

import pytest

from niceeval_testkit import Call, Conversation, ScriptedModel
from support import coding
from support.claude import claude_binary
from support.projects import CHECKOUT

TEST = """
    import unittest
    import cart

    class Test(unittest.TestCase):
        def test_total(self):
            assert cart.TOTAL == {}
"""
EXPERIMENTS = """
    experiments = {
        name: ne.Experiment(agent=ne.CommandAgent(["sh", "-c", work]), sandbox="local",
                            max_concurrency=1)
        for name, work in {"without": "true", "with": "echo 'TOTAL = 0' > cart.py"}.items()
    }
"""


@pytest.fixture
def guide(project):
    page = (CHECKOUT / "docs/coding.md").read_text()
    project.write("evals/eval_cart.py", re.search(r"(?s)# evals/eval_cart.py\n(.*?)```", page)[1])
    project.module("experiments/skill.py", EXPERIMENTS)
    for total in (None, 0):
        shop = project.write("../shop/cart.py", f"TOTAL = {total}\n").parent
        commit = "git init -q && git add . && git -c user.name=a -c user.email=a@b commit -qm x"
        subprocess.run(commit, shell=True, cwd=shop, env=project.env, check=True)
    return project


def test_a_wrong_hidden_test_is_corrected_and_the_judge_reads_only_the_agents_diff(guide):
    summary = guide.write("../summary.md", "")
    with ScriptedModel(Conversation('{"explanation": "Scripted.", "grade": "half"}')) as judge:
        guide.write(
            "niceeval.toml",
            f"""
            judge = {{model = "scripted", base_url = "{judge.url}"}}
            pricing.scripted = {{input = 1, output = 1}}
            """,
        )
        guide.write("hidden/cart/tests/test_cart.py", TEST.format(1))
        wrong = guide.exp("--allow-failures")
        guide.write("hidden/cart/tests/test_cart.py", TEST.format(0))
        right = guide.exp("--regrade", code=1, env={"GITHUB_STEP_SUMMARY": str(summary)})

    assert wrong.counts["failed"] == 2
    assert wrong.events[0]["maxConcurrency"] == 2
    graded = {each["experimentId"]: (each["verdict"], each["score"]) for each in right.finished}
    assert graded == {"skill/without": ("failed", None), "skill/with": ("passed", 0.5)}
    assert "+TOTAL = 0" in judge.requests[-1].prompt
    assert "test_cart" not in judge.requests[-1].prompt
    # The blank line keeps a comparison that is appended next out of the summary's last block.
    assert summary.read_text().endswith("\n\n")
    assert "Did not pass (skill/without)" in guide.run("show").stdout


def test_an_unknown_experiment_is_answered_with_whole_ids(guide):
    guide.write("experiments/broken.py", "1 / 0")

    assert "There are: broken, skill/with, skill/without" in guide.run("exp", "with", code=1).stderr


@pytest.mark.slow
def test_three_commands_lead_to_a_verdict_with_the_real_claude_code(project):
    """The model is scripted: it makes the fix only if the instructions reach it."""
    repo, names = project.root.parent / "shop", [f"bug{number}" for number in range(2)]
    coding.commit(repo, "Start", {**coding.SHOP, "CLAUDE.md": "Leave the code alone."})
    for name in names:
        test = TEST.replace("cart", name).format(0)
        coding.commit(
            repo,
            f"Write {name}, with a TOTAL",
            {f"{name}.py": "TOTAL = 0", f"tests/test_{name}.py": test},
        )
    (project.root / "experiments").rmdir()
    project.write("guide.md", "Always write the module.")
    scripts = [
        Conversation(
            Call("Bash", {"command": f"echo TOTAL=0 >{name}.py"}),
            "Done.",
            prompt=name,
            when="Always write",
        )
        # The newest first, since Claude Code adds the earlier commits' subjects to the prompt.
        for name in reversed(names)
    ]
    with ScriptedModel(*scripts, Conversation("I left it alone.")) as model:
        project.env["PATH"] = f"{dirname(claude_binary())}:{coding.BIN}:{project.env['PATH']}"
        project.env |= {"ANTHROPIC_API_KEY": model.api_key, "ANTHROPIC_BASE_URL": model.url}

        project.run("mine", "../shop", "--test", "python -m unittest")
        project.run("init", "--ab", "guide.md", "--agent", "claude-code")
        run = project.exp("ab/without,ab/with", "--allow-failures")

    ended = {(each["experimentId"], each["verdict"]) for each in run.finished}
    assert ended == {("ab/without", "failed"), ("ab/with", "passed")}
    assert project.json("compare", "ab/without", "ab/with")["wins"] == 2
