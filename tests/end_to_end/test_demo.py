import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.claude import claude_binary
from support.projects import CHECKOUT, Project

EXAMPLE = CHECKOUT / "docs/examples/bugfix"


@pytest.fixture
def example(tmp_path):
    claude_binary()
    left_out = shutil.ignore_patterns(".niceeval", ".env", "__pycache__")
    return Project(shutil.copytree(EXAMPLE, tmp_path / "bugfix", ignore=left_out))


def run_above(example, *argv):
    return subprocess.run(
        argv, cwd=example.root.parent, env=example.env, capture_output=True, text=True, timeout=240
    )


@pytest.mark.parametrize("task", sorted(path.name for path in (EXAMPLE / "tasks").iterdir()))
def test_the_hidden_tests_fail_before_the_fix(task, tmp_path):
    for part in ("repo", "hidden"):
        shutil.copytree(EXAMPLE / "tasks" / task / part, tmp_path, dirs_exist_ok=True)
    done = subprocess.run([sys.executable, "-m", "unittest"], cwd=tmp_path, capture_output=True)
    assert b"AssertionError" in done.stderr


def test_the_demo_grades_claude_code_and_its_next_commands_work_as_printed(example):
    demo = run_above(example, sys.executable, "bugfix/demo.py")

    assert demo.returncode == 0, demo.stdout + demo.stderr
    assert "The model is scripted" in demo.stdout
    rows = example.json("show", "--experiment", "scripted")["rows"]
    unpassed = [(r["experimentId"], r["evalId"]) for r in rows if r["verdict"] != "passed"]
    assert (len(rows), unpassed) == (6, [("scripted/baseline", "bugs/fix/versions")])

    advice, _, ending = demo.stdout.partition("See why")[2].partition("\n$ ")
    assert "Inconclusive" in ending
    assert "1 win and 0 losses in 3 evals" in ending
    site = Path(ending.splitlines()[-1].removeprefix("Wrote the site: "))
    assert "scripted/with-skill" in site.read_text()
    assert len(list(site.parent.glob("attempts/*.html"))) == 6

    printed = advice.splitlines()
    why, execution, diff, real = (
        run_above(example, *shlex.split(line)) for line in printed if line.startswith("  ")
    )
    assert [done.returncode for done in (why, execution, diff, real)] == [0, 0, 0, 1]
    assert "1.9.0 needs the update to 1.10.0" in why.stdout
    assert "Edit" in execution.stdout
    assert "+    return max(releases, key=_parts)" in diff.stdout
    assert "ANTHROPIC_API_KEY" in real.stdout + real.stderr


def test_a_second_demo_calls_no_agent_and_still_shows_every_result(example):
    # Each start of Claude Code leaves a line, unless it is only asked for its version.
    starts = example.root.parent / "starts.log"
    counted = example.root.parent / "claude"
    real = shlex.quote(str(claude_binary()))
    count = f'[ "$*" = --version ] || echo >> {shlex.quote(str(starts))}'
    counted.write_text(f'#!/bin/sh\n{count}\nexec {real} "$@"\n')
    counted.chmod(0o755)
    example.write("experiments/_claude.py", f"CLAUDE = {str(counted)!r}")
    first = run_above(example, sys.executable, "bugfix/demo.py")
    assert first.returncode == 0, first.stdout + first.stderr
    assert len(starts.read_text()) >= 6
    starts.unlink()

    second = run_above(example, sys.executable, "bugfix/demo.py")

    assert second.returncode == 0, second.stdout + second.stderr
    assert not starts.exists()
    assert second.stdout.partition("See why")[2] == first.stdout.partition("See why")[2] != ""

    hidden = "tasks/versions/hidden/test_versions.py"
    example.write(hidden, example.read(hidden).partition("    def test_needs_update")[0])
    regraded = example.exp("scripted", "--regrade")

    assert (regraded.counts["executed"], regraded.counts["passed"]) == (2, 6)
    assert not starts.exists()


def test_the_demo_fails_if_an_attempt_errors(example):
    example.write("evals/bugs.yaml", "- {id: prices, issue: The script has no answer to this.}")
    demo = run_above(example, sys.executable, "bugfix/demo.py")
    assert demo.returncode == 1
    assert "no script fits" in demo.stdout + demo.stderr


def test_a_missing_key_spoils_only_the_experiments_that_need_it(example):
    assert "real/with-skill" in example.run("exp", "list").stdout
    run = example.exp("real/baseline,scripted/with-skill", "bugs/fix/prices", code=1)
    passed = [event["experimentId"] for event in run.finished if event["verdict"] == "passed"]
    assert passed == ["scripted/with-skill"]
    assert run.counts["failed"] == 0
