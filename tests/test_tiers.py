"""`make test-all` runs every test and none twice, and CI runs at least one case of each."""

import os
import re
import shlex
import subprocess

import pytest

from support import tiers
from support.projects import CHECKOUT

# These build environments or need a model, so they are run before a release and belong to no tier.
BEFORE_A_RELEASE = ("packages", "bounds", "live")


def pytest_commands(*targets):
    """The words of each pytest command that `make TARGETS` would run."""
    env = {"PATH": os.environ["PATH"]}
    printed = subprocess.check_output(["make", "-n", *targets], cwd=CHECKOUT, env=env, text=True)
    return [shlex.split(line) for line in re.findall(r"^\S+/pytest .*", printed, re.MULTILINE)]


def files_in(commands):
    return [word for words in commands for word in words if word.endswith(".py")]


def test_the_tiers_are_each_others_complement():
    commands = [words for words in pytest_commands("test-all") if not files_in([words])]

    assert [words[-2:] for words in commands] == [
        ["-m", "not slow"],
        ["-m", "slow and not matrix"],
        ["-m", "matrix"],
    ]
    assert len({tuple(words[:-1]) for words in commands}) == 1


def test_ci_runs_all_but_the_matrices_once():
    targets = re.findall(r"^make (test.*)", (CHECKOUT / ".ci/run").read_text(), re.MULTILINE)

    assert pytest_commands(*targets, "test-matrices") == pytest_commands("test-all")


def test_a_file_of_tests_that_pytest_does_not_find_by_itself_is_named_by_a_target():
    not_found = [
        str(file.relative_to(CHECKOUT))
        for file in CHECKOUT.glob("tests/**/*.py")
        if not file.match("test_*.py") and re.search(r"(?m)^(async )?def test_", file.read_text())
    ]

    named = files_in(pytest_commands("test-all", *BEFORE_A_RELEASE))

    assert sorted(not_found) == sorted(named)


@pytest.fixture
def every_test(pytestconfig):
    if pytestconfig.args_source is not pytest.Config.ArgsSource.TESTPATHS:
        pytest.skip("only some of the test files were collected")
    return pytestconfig.stash[tiers.COLLECTED]


@pytest.mark.parametrize("file", [tiers.SLOW, tiers.MATRICES], ids=lambda file: file.name)
def test_every_line_of_a_list_matches_a_test(file, every_test):
    assert tiers.unused(tiers.parse(file.read_text()), every_test) == []


def test_ci_runs_a_case_of_every_test(every_test):
    rules = tiers.parse(tiers.MATRICES.read_text())
    in_ci = {case.partition("[")[0] for case in every_test if not tiers.is_listed(case, rules)}

    assert {case.partition("[")[0] for case in every_test} == in_ci


@pytest.mark.parametrize(
    ("text", "is_slow"),
    [
        ("# a", False),
        ("a", True),
        ("a/test_b.py", True),
        ("a/test_b.py::test_cd", True),
        ("a/test_b.py::test_c", False),
        ("a/test_b.py::test_c*", True),
        ("a/*[e-f]", True),
        ("a/*[e]", False),
        ("a\n!a/*[e-*]", False),
        ("!a/*[e-*]\na", True),
    ],
)
def test_the_last_line_that_matches_a_test_decides_its_tier(text, is_slow):
    assert tiers.is_listed("tests/a/test_b.py::test_cd[e-f]", tiers.parse(text)) == is_slow


def test_a_line_that_matches_nothing_is_found():
    rules = tiers.parse("a\n!a/test_gone.py\nb")

    assert tiers.unused(rules, ["tests/a/test_b.py::test_c"]) == ["!a/test_gone.py", "b"]
