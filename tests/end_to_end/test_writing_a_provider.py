"""The provider in the manual is taken from its page, and put to the uses that the page shows."""

import re
import subprocess
import sys

import pytest

from niceeval_testkit import SANDBOX_CHECKS
from support.pages import install_page
from support.projects import CHECKOUT

PAGE = (CHECKOUT / "docs/writing-a-provider.md").read_text()
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the example needs Linux")


@pytest.fixture
def package(project, tmp_path):
    """The page's files, found by Python and by niceeval as if they were installed."""
    folder = tmp_path / "package"
    install_page(project, PAGE, folder)
    project.env |= {"PYTHONPATH": str(folder), "TMPDIR": str(tmp_path)}
    return folder


def test_the_example_passes_the_kit(project, package, tmp_path):
    command = [sys.executable, "-m", "pytest", "-q", "--tb=line"]
    done = subprocess.run(command, cwd=package, env=project.env, capture_output=True, text=True)

    assert done.returncode == 0, done.stdout + done.stderr
    # It has none of the optional abilities, and refuses `user` and `workdir`.
    assert f"{len(SANDBOX_CHECKS) - 12} passed, 12 skipped" in done.stdout
    assert list(tmp_path.glob("acme-*/*")) == []


def test_an_experiment_runs_on_the_example(project, package):
    project.module("experiments/acme.py", re.search(r"^experiment = .*?^\)$", PAGE, re.M | re.S)[0])
    project.module(
        "evals/eval_hello.py",
        """
        @ne.evaluation
        async def hello(t):
            turn = await t.send("Greet me")
            t.check(turn.message, includes("Hello, Ada"))
        """,
    )

    assert list(project.exp().verdicts.values()) == ["passed"]
    assert "niceeval-sandbox-acme" in project.run("plugins").stdout
