"""Tasks as folders and as SWE-bench rows, and grades beside those of SWE-bench's own grader."""

import json
import subprocess
import sys

import pytest
import yaml

from support import runners
from support.coding import BIN, BUG, FIX, NEW_TESTS, SHOP, append, commit, git, with_python

FIXED = BUG.replace("[1:]", "")


@pytest.fixture
def row(project):
    """A classic SWE-bench row, and an experiment with `oracle` and one with `nop`."""
    with_python(project)
    project.module(
        "experiments/x.py",
        "experiments = {n: ne.Experiment(agent=n, sandbox='local') for n in ('oracle', 'nop')}",
    )
    repo = project.root.parent / "repo"
    base = commit(repo, "Start", SHOP)
    commit(repo, "Fix", {"shop.py": FIXED, "tests/test_new.py": NEW_TESTS})
    return {
        "instance_id": "shop-1",
        "repo": "../repo",
        "base_commit": base,
        "problem_statement": "The total is wrong.",
        "patch": git(repo, "diff", base, "--", "shop.py"),
        "test_patch": git(repo, "diff", base, "--", "tests"),
        "FAIL_TO_PASS": json.dumps(["test_total (tests.test_new.New)"]),
        "PASS_TO_PASS": json.dumps(["tests/test_old.py::Old::test_double", "[100%]"]),
    }


def write_folder(project, row, save=str.encode):
    names = {key: json.loads(row[key]) for key in ("FAIL_TO_PASS", "PASS_TO_PASS")}
    files = {
        "task.yaml": yaml.safe_dump({key: row[key] for key in ("repo", "base_commit")}),
        "tests.json": json.dumps(names, indent=2),
        "problem_statement.md": row["problem_statement"],
        "gold.patch": row["patch"],
        "test.patch": row["test_patch"],
        "eval.sh": "#!/bin/bash\npython -m unittest\n",
    }
    for name, text in files.items():
        project.write(f"evals/shop-1/{name}", "").write_bytes(save(text))


def verdicts(invocation):
    return {(each["experimentId"], each["verdict"]) for each in invocation.executed}


def test_a_row_and_a_folder_saved_on_windows_are_graded_alike(project, row):
    write_folder(project, row, lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"))
    project.write("rows.jsonl", json.dumps(row))
    loading = (
        "import niceeval_coding as c\nswe = c.load_tasks('rows.jsonl', test='python -m unittest')"
    )
    project.write("evals/eval.py", loading)

    run = project.exp("--allow-failures")

    assert sorted(run.by_eval) == ["shop-1", "swe/shop-1"]
    assert verdicts(run) == {("x/oracle", "passed"), ("x/nop", "failed")}
    assert project.json("broken-tasks")["sound"] == 2


@pytest.mark.slow
def test_each_edit_to_a_folder_makes_stale_what_it_could_change(project, row):
    write_folder(project, row)
    project.exp("--allow-failures")

    def after_editing(name, old, new):
        path = project.root / "evals/shop-1" / name
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))
        return verdicts(project.exp("--allow-failures"))

    assert after_editing("task.yaml", "repo:", "tags: [easy]  # or so\nrepo:") == set()
    # The hunk's header still counts the lines that it had.
    padding = "+        pass\n+        self.assertEqual"
    assert ("x/nop", "failed") in after_editing("test.patch", "+        self.assertEqual", padding)
    assert after_editing("gold.patch", "+    return sum(prices)", "+    return 0") == {
        ("x/oracle", "failed")
    }
    wrong = {("x/oracle", "failed"), ("x/nop", "passed")}
    assert after_editing("test.patch", "), 3)", "), 2)") == wrong
    assert after_editing("task.yaml", "repo:", "only_named_tests: yes\nrepo:") == wrong
    assert after_editing("tests.json", '"[100%]"', '"tests.test_old.Old"') == wrong
    assert len(after_editing("eval.sh", "unittest", "unittest -v")) == 2
    assert len(after_editing("problem_statement.md", "wrong", "low")) == 2
    assert project.json("broken-tasks", code=1)["broken"] == 1


@pytest.mark.parametrize(
    ("file", "text", "words"),
    [
        ("tests.json", '{"FAIL_TO_PASS": []}', "FAIL_TO_PASS: "),
        ("tests.json", '{"FAIL_TO_PASS": ["a"], "PASS_TO_PAS": ["b"]}', "use PASS_TO_PASS"),
        ("tests.json", '{"FAIL_TO_PASS": ["a"], "keep_passing": ["b"]}', "use PASS_TO_PASS"),
        ("tests.json", '{"FAIL_TO_PASS": ["a"], "FAIL_TO_PASS": ["b"]}', "given twice"),
        ("task.yaml", "timeout: 5", "use test_timeout"),
        ("tests.json", "[1", "tests.json: this is not valid JSON: Expecting"),
        ("task.yaml", "repo: [", "correct its YAML"),
        ("task.yaml", "repo: ../repo", "no `base_commit`"),
        ("task.yaml", "repo: a\nbase_commit: b\neval_type: fail_only", "never ran passes"),
        ("problem_statement.md", " ", "problem_statement: "),
    ],
)
def test_a_bad_folder_is_refused_with_its_cause(project, row, file, text, words):
    write_folder(project, row)
    project.write(f"evals/shop-1/{file}", text)

    said = project.run("exp", "--dry", code=1).stderr

    assert words in said
    assert "evals/shop-1" in said


def test_init_writes_two_experiments_that_differ_in_the_treatment(project, row):
    write_folder(project, row)
    project.write("skills/tidy/SKILL.md", "---\nname: tidy\ndescription: Tidy.\n---\n")
    assert "neither a folder" in project.run("init", "--ab", "skills", code=1).stderr
    assert not (project.root / "niceeval.toml").exists()

    said = project.run("init", "--ab", "skills/tidy", "--agent", "codex", "--model", "gpt-5.4")

    assert "exp ab/without,ab/with --until-decided" in said.stdout
    assert said.stderr == ""
    assert '{"without": [], "with": ["skills/tidy"]}' in project.read("experiments/ab.py")
    assert project.json("exp", "ab/without,ab/with", "--dry")["total"] == 2
    project.write("AGENTS.md", "Be brief.")
    assert "another A/B test" in project.run("init", "--ab", "AGENTS.md", code=1).stderr
    (project.root / "experiments/ab.py").unlink()
    assert "no model is named" in project.run("init", "--ab", "AGENTS.md").stderr
    assert '{"without": False, "with": "AGENTS.md"}' in project.read("experiments/ab.py")
    assert project.json("exp", "ab", "--dry")["total"] == 2


PYTEST_TESTS = """
import pytest
import shop

@pytest.mark.parametrize("words", ["one price", "two prices"])
def test_total(words):
    assert shop.total([1, 2]) == 3

def test_double():
    assert shop.double(2) == 4

@pytest.mark.skip("needs a GPU")
def test_skipped(): pass

@pytest.mark.xfail
def test_known_bug(): assert False

def test_unnamed(): assert False
"""
ASK_SWEBENCH = """
import json, sys, types, swebench
# The package's own __init__ imports all that runs containers, which the grader does not use.
sys.modules["swebench.harness"] = harness = types.ModuleType("swebench.harness")
harness.__path__ = [swebench.__path__[0] + "/harness"]
from swebench.harness.grading import get_eval_report
spec = types.SimpleNamespace(instance_id="it", eval_type="pass_and_fail", **json.loads(sys.argv[1]))
prediction = {"instance_id": "it", "model_patch": ""}
reports = [get_eval_report(spec, prediction, log, False) for log in sys.argv[2:]]
print(json.dumps([each["it"]["resolved"] for each in reports]))
"""


@pytest.mark.slow
@pytest.mark.parametrize("parser", ["parse_log_pytest", "parse_log_django"])
def test_grades_equal_swebenchs_on_the_same_changes(project, parser):
    with_python(project)
    repo = project.root.parent / "repo"
    base = commit(repo, "Start", SHOP)
    if parser == "parse_log_pytest":
        tests, command = PYTEST_TESTS, "python -m pytest -rA -p no:cacheprovider"
        to_fix = [f"tests/test_new.py::test_total[{word}" for word in ("one", "two")]
        to_keep = [f"tests/test_new.py::test_{name}" for name in ("double", "known_bug")]
    else:
        tests, command = (
            NEW_TESTS + "    @unittest.skip('no')\n    def test_no(self): pass\n",
            "python -m unittest -v",
        )
        to_fix = ["test_total (tests.test_new.New.test_total)"]
        to_keep = [
            "test_double (tests.test_old.Old.test_double)",
            "test_no (tests.test_new.New.test_no)",
        ]
    commit(repo, "Test", {"tests/test_new.py": tests})
    patch = git(repo, "diff", base)
    script = (
        f"#!/bin/bash\nset -uxo pipefail\ngit apply -v - <<'EOF_PATCH'\n{patch}EOF_PATCH\n"
        f": '>>>>> Start Test Output'\n{command}\n: '>>>>> End Test Output'\n"
        "git checkout -q tests\n"
    )
    changes = {
        "fix": FIX,
        "idle": "true",
        "wrong": append("shop.py", "def total(prices): return 1"),
        "breaks-another": f"{FIX}\n" + append("shop.py", "def double(n): return n"),
        "does-not-load": append("shop.py", "def"),
        "skips": append("shop.py", "import unittest\ndef total(p): raise unittest.SkipTest"),
        "exits": append("shop.py", "import os; os._exit(0)"),
    }
    spec = {"FAIL_TO_PASS": to_fix, "PASS_TO_PASS": to_keep, "log_parser": parser}
    shared = spec | {
        "repo": "../repo",
        "base_commit": base,
        "test_patch": patch,
        "eval_script": script,
    }
    rows = [shared | {"instance_id": name, "problem_statement": it} for name, it in changes.items()]
    project.write("rows.json", json.dumps(rows))
    project.write("evals/eval.py", "import niceeval_coding as c\nswe = c.load_tasks('rows.json')")
    logs = [project.root.parent / f"{name}.log" for name in changes]
    env = {"PATH": f"{BIN}:{project.env['PATH']}", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    for change, log in zip(changes.values(), logs, strict=True):
        whole = f"git clean -qfdx; git checkout -qf {base}\n{change}\n{script}"
        with log.open("w") as output:
            subprocess.run(["bash", "-c", whole], cwd=repo, env=env, stdout=output, stderr=output)
    asking = [sys.executable, "-c", ASK_SWEBENCH, json.dumps(spec), *logs]
    theirs = json.loads(subprocess.check_output(asking, env={"PYTHONPATH": runners.swebench()}))

    ours = project.exp(code=1).verdicts

    assert theirs == [True] + [False] * 6
    assert [ours[f"swe/{name}"] for name in changes] == [
        "passed" if it else "failed" for it in theirs
    ]
