"""Finding drivers by name, in processes that see packages come and go."""

import shutil
import subprocess
import sys

import pytest

# stevedore never caches for a Python under /tmp, which would hide what these tests look for.
LOAD = """
import os, sys
sys.executable = "/usr/bin/python"
from niceeval_core.model.errors import ConfigError
from niceeval_core.registry.entry_points import load
before = dict(os.environ)
for name in sys.argv[1:]:
    try:
        print(load("classifier", name))
    except ConfigError as error:
        print(error.cause)
assert os.environ == before
"""


@pytest.fixture
def site(tmp_path):
    for folder in ("site", "home"):
        (tmp_path / folder).mkdir()
    (tmp_path / "site/acme.py").write_text("one, two = 1, 2")
    return tmp_path / "site"


def install(site, package, *entries):
    info = site / f"{package}-1.dist-info"
    info.mkdir(exist_ok=True)
    (info / "METADATA").write_text(f"Name: {package}\nVersion: 1\n")
    (info / "entry_points.txt").write_text("\n".join(["[niceeval.classifiers]", *entries]))
    return info


def load(site, *names, home="home"):
    env = {"PYTHONPATH": str(site), "HOME": str(site.parent / home)}
    command = [sys.executable, "-c", LOAD, *names]
    return subprocess.check_output(command, env=env, text=True).splitlines()


def test_a_change_of_packages_is_seen_at_once_and_nothing_is_kept_in_the_home(site):
    install(site, "acme", "x = acme:one")
    assert load(site, "x") == ["1"]
    info = install(site, "acme", "x = acme:two", "y = acme:one")
    assert load(site, "x", "y") == ["2", "1"]
    shutil.rmtree(info)
    assert load(site, "x") == ["no installed plugin provides the classifier 'x'"]
    assert list((site.parent / "home").iterdir()) == []


def test_a_broken_or_doubled_driver_stops_no_other_in_a_home_that_takes_no_files(site):
    install(site, "acme", "good = acme:one", "bad = acme:none", "twice = acme:one")
    install(site, "other", "twice = acme:two")

    bad, twice, good = load(site, "bad", "twice", "good", home="site/acme.py")

    assert bad.startswith("the classifier 'bad' is broken: AttributeError")
    assert twice.startswith("several packages provide the classifier 'twice'")
    assert good == "1"


def test_finding_a_driver_does_not_make_the_projects_folder_an_input(project):
    project.module("evals/eval.py", "@ne.evaluation\nasync def e(t): assert t")
    project.module(
        "experiments/e.py",
        "ne.get_sandbox('local')\nexperiment = ne.Experiment(agent=ne.agent(str.upper))",
    )
    project.run("exp", fork=False)
    project.write("notes.txt", "new")
    project.write("more-1.dist-info/METADATA", "Name: more")

    assert "1 carried" in project.run("exp").stdout
