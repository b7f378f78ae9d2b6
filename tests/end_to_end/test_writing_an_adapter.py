"""The adapter in the manual is taken from its page, and put to the uses that the page shows."""

import re
import subprocess
import sys

import pytest

from niceeval_testkit import ADAPTER_CHECKS, Call, Conversation, ScriptedModel
from support.pages import install_page
from support.projects import CHECKOUT

PAGE = (CHECKOUT / "docs/writing-an-adapter.md").read_text()


@pytest.fixture
def package(project, tmp_path):
    """The page's files, found by Python, the shell and niceeval as if they were installed."""
    folder = tmp_path / "package"
    about = install_page(project, PAGE, folder)
    [(command, target)] = about["scripts"].items()
    module, function = target.split(":")
    start = f"import sys; sys.path[0] = {str(folder)!r}; import {module}; {module}.{function}()"
    project.write(folder / "bin" / command, f"#!{sys.executable}\n{start}").chmod(0o755)
    path = f"{folder}/bin:{project.env['PATH']}"
    project.env |= {"PATH": path, "PYTHONPATH": str(folder), "TMPDIR": str(tmp_path)}
    return folder


def run_kit(project, package, *args):
    command = [sys.executable, "-m", "pytest", "-q", "--tb=line", *args]
    done = subprocess.run(command, cwd=package, env=project.env, capture_output=True, text=True)
    return done.stdout + done.stderr


def test_the_example_passes_the_kit(project, package):
    assert f"\n{len(ADAPTER_CHECKS)} passed in" in run_kit(project, package)


def test_the_kit_names_the_mistake_that_the_page_shows(project, package):
    adapter = package / "niceeval_adapter_acme/__init__.py"
    adapter.write_text(adapter.read_text().replace("fresh = whole - hit", "fresh = whole"))

    assert re.search(r"```text\n(.*)\n", PAGE)[1] in run_kit(project, package, "-k", "usage")


def test_an_experiment_runs_on_the_example(project, package):
    project.module("experiments/acme.py", re.search(r"^experiment = .*", PAGE, re.MULTILINE)[0])
    project.module(
        "evals/eval_file.py",
        """
        @ne.evaluation
        async def touch(t):
            turn = await t.send("Make a file.")
            turn.called_tool(command("touch", "made"))
            t.file_changed("made")
        """,
    )
    with ScriptedModel(Conversation(Call("sh", {"script": "touch made"}), "Done.")) as model:
        ran = project.exp(env={"ACME_BASE_URL": f"{model.url}/v1", "ACME_API_KEY": model.api_key})

    assert list(ran.verdicts.values()) == ["passed"]
    assert "niceeval-adapter-acme" in project.run("plugins").stdout
