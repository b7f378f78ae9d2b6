"""The core alone, installed by plain pip in a new environment. This needs a package index."""

import json
import subprocess
import sys

import pytest

from support import needs
from support.projects import CHECKOUT


def run(*argv, **options):
    done = subprocess.run(argv, capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{argv}\n{done.stdout}\n{done.stderr}"
    return done.stdout


@pytest.mark.parametrize("source", ["folder", "git"])
def test_the_core_alone_runs_its_example(source, tmp_path):
    if source == "git" and not (CHECKOUT / ".git").exists():
        needs.missing("this is not a git checkout")
    requirement = {"folder": CHECKOUT, "git": f"git+{CHECKOUT.as_uri()}"}[source]
    programs, project = tmp_path / "venv/bin", tmp_path / "project"
    project.mkdir()
    run(sys.executable, "-m", "venv", programs.parent)
    run(programs / "pip", "install", "--no-compile", requirement, cwd=project)
    place = {"cwd": project, "env": {"PATH": str(programs), "HOME": str(tmp_path)}}

    run("/bin/sh", "-c", "niceeval init --example && niceeval exp", **place)

    (example,) = json.loads(run("niceeval", "show", "--json", **place))["experiments"]
    assert (example["passed"], example["passRate"]) == (3, 1)
    plugins = json.loads(run("niceeval", "plugins", "--json", **place))["plugins"]
    assert {(each["package"], each["error"]) for each in plugins} == {("niceeval-core", None)}
    (installed,) = programs.parent.glob("lib/*/site-packages/niceeval_*/py.typed")
    assert installed.parent.name == "niceeval_core"
