"""`run_tests`: whose fault a failure is, what is shown of it, and what it depends on."""

import pytest

from support.coding import FIX, NEW_TESTS, OLD_TESTS, SHOP, append, commit, git, grade, with_python

UNITTEST = "python -m unittest discover -s tests -t ."
NAMES = {
    "command": UNITTEST,
    "files": {"tests/test_new.py": NEW_TESTS},
    "must_pass": ["tests.test_new.New.test_total"],
}


def hidden(text, **more):
    return {"files": {"tests/test_new.py": text}, **more}


def test_a_fault_of_the_environment_is_an_error_unless_the_agent_caused_it(project):
    with_python(project)
    skipped = NEW_TESTS + "New = unittest.skip('needs a GPU')(New)\n"
    failing = {"tests/test_new.py": NEW_TESTS, "tests/test_old.py": OLD_TESTS.replace("4", "5")}
    wants_module = NEW_TESTS.replace("import shop", "import shop, basket")
    cases = {
        "no-runner": (FIX, {"command": "no-such-runner tests"}),
        "no-runner-module": (FIX, {"command": "python -m no_such_runner"}),
        "unknown-runner": (FIX, {"command": "echo PASSED test_total"}),
        "lacks-a-library": (FIX, hidden("import no_such_library\n" + NEW_TESTS)),
        "lacks-it-behind-the-bug": (
            append("shop.py", "added = 1"),
            hidden("from shop import added\nimport no_such_library\n" + NEW_TESTS),
        ),
        "project-not-importable": (FIX, {"command": "cd tests; python -m unittest test_new"}),
        "misspelt": (FIX, {"must_pass": ["tests.test_new.New.test_totals"]}),
        "always-skipped": (FIX, hidden(skipped)),
        "already-fails": (FIX, {"files": failing, "keep_passing": ["test_double"]}),
        "always-slow": ("true", {"command": "sleep 60", "timeout": 0.1}),
        "rest-of-the-command": (FIX, {"command": f"{UNITTEST} && false"}),
        "lacks-a-program": (FIX, hidden("import subprocess\nsubprocess.run(['no-such-program'])")),
        "bad-syntax": (FIX, hidden("def\n")),
        "group-never-loads": (
            FIX,
            {
                "files": {**NAMES["files"], "tests/test_odd.py": "1 / 0\n"},
                "keep_passing": "tests.test_odd",
            },
        ),
        "agent-says-not-found": (
            "true",
            hidden(NEW_TESTS + "        pass\nraise LookupError('not found')"),
        ),
        "agent-imports-a-library": append("shop.py", "import no_such_library"),
        "agent-breaks-the-syntax": (
            append("shop.py", "def"),
            {"command": "python -m unittest tests.test_new"},
        ),
        "agent-removes-the-module": "rm shop.py",
        "agent-did-not-write-it": (": write the module basket", hidden(wants_module)),
    }

    graded = grade(project, SHOP, cases, **NAMES)

    assert graded.endings == {
        "no-runner": "tests-not-run",
        "no-runner-module": "tests-not-run",
        "unknown-runner": "tests-not-run",
        "lacks-a-library": "tests-lack-tools",
        "lacks-it-behind-the-bug": "tests-lack-tools",
        "project-not-importable": "tests-lack-tools",
        "lacks-a-program": "tests-lack-tools",
        "bad-syntax": "test-unreadable",
        "group-never-loads": "test-already-fails",
        "misspelt": "test-not-found",
        "always-skipped": "test-skipped",
        "already-fails": "test-already-fails",
        "always-slow": "tests-timeout",
        "rest-of-the-command": "tests-unreliable",
        **{name: "failed" for name in cases if name.startswith("agent-")},
    }
    assert "no-such-runner" in graded.ended["no-runner"]["error"]["message"]
    assert "the closest are: tests.test_new.New.test_total" in graded.shown("misspelt")


def test_groups_and_no_names_at_all_are_held_against_the_base(project):
    with_python(project)
    more = OLD_TESTS + (
        "    def test_known_bug(self): self.fail()\n"
        "    @unittest.skip('slow')\n    def test_slow(self): pass\n"
    )
    group = {"files": {"tests/test_new.py": NEW_TESTS, "tests/test_old.py": more}}
    group["keep_passing"] = ["tests/test_old.py"]
    unnamed = {"must_pass": []}
    hide = "import unittest\nnames = unittest.TestLoader.getTestCaseNames\n" + (
        "unittest.TestLoader.getTestCaseNames = lambda *a: [n for n in names(*a) if n != 'test_%s']"
    )
    cases = {
        "group": (FIX, group),
        "group-loses-a-test": (f"{FIX}\n" + append("shop.py", hide % "double"), group),
        "all": (FIX, unnamed),
        "all-idle": ("true", unnamed),
        "all-loses-a-test": (append("shop.py", hide % "total"), unnamed),
        "protected": (FIX, {"protect": ["./shop.py"]}),
        "let-through": (
            "echo 'import shop; shop.total = sum' >tests/__init__.py",
            {"protect": "!tests/__init__.py"},
        ),
    }

    graded = grade(project, SHOP, cases, **NAMES)

    passing = {name for name, ending in graded.endings.items() if ending != "failed"}
    assert passing == {"group", "all", "let-through"}
    assert {graded.endings[name] for name in passing} == {"passed"}
    assert "test_double: it did not run" in graded.shown("group-loses-a-test")


@pytest.mark.slow
def test_an_agents_endless_loop_fails_and_a_huge_file_reaches_the_tests(project):
    with_python(project)
    huge = "head -c 17000000 /dev/zero >table.bin\n" + append(
        "shop.py", "import os\ndef total(prices): return os.path.getsize('table.bin') % 17 + 3"
    )
    cases = {"loop": (append("shop.py", "while True: pass"), {"timeout": 5}), "huge": huge}

    graded = grade(project, SHOP, cases, **NAMES)

    assert graded.endings == {"loop": "failed", "huge": "passed"}
    assert "the tests finish in time" in graded.shown("loop")


@pytest.fixture
def two_bugs(project):
    """Hidden tests in a folder and in a patch. `x` passes both evals, and `idle` neither."""
    with_python(project)
    repo = project.root.parent / "repo"
    commit(repo, "Start", SHOP)
    commit(repo, "Test", {"tests/test_new.py": NEW_TESTS})
    project.write("hidden/b.patch", "").write_text(git(repo, "diff", "HEAD^"))
    project.write("hidden/a/tests/test_new.py", NEW_TESTS)
    project.module(
        "experiments/idle.py", "experiment = ne.Experiment(agent='nop', sandbox='local')"
    )
    project.module(
        "evals/eval.py",
        f"""
        from niceeval_coding import run_tests

        @ne.evaluation(cases={{"a": "hidden/a", "b": "hidden/b.patch"}})
        async def it(t, case):
            await t.sandbox.checkout("../repo", "HEAD^")
            await t.send({FIX!r})
            await run_tests(t, {UNITTEST!r}, files=case, must_pass=["test_total"])
        """,
    )
    return project


def test_show_and_compare_name_the_test_and_its_message(two_bugs):
    two_bugs.exp("--allow-failures")
    reason = "tests.test_new.New.test_total: AssertionError: 2 != 3"

    flips = two_bugs.json("compare", "idle", "x")["flipped"]

    assert [flip["reason"] for flip in flips] == [reason, reason]
    assert reason in two_bugs.run("compare", "idle", "x", env={"COLUMNS": "200"}).stdout
    shown = two_bugs.run("show", flips[0]["base"]["locator"]).stdout
    assert reason in shown
    assert "self.assertEqual(shop.total([1, 2]), 3)" in shown


@pytest.mark.parametrize(("name", "file"), [("a", "a/tests/test_new.py"), ("b", "b.patch")])
def test_an_edit_to_hidden_tests_regrades_that_eval_alone(two_bugs, name, file):
    assert set(two_bugs.exp("x").verdicts.values()) == {"passed"}
    assert two_bugs.exp("x").executed == []
    two_bugs.write(f"hidden/{file}", two_bugs.read(f"hidden/{file}").replace("), 3)", "), 4)"))

    again = two_bugs.exp("x", "--regrade", code=1)

    assert [(each["evalId"], each["verdict"]) for each in again.executed] == [
        (f"it/{name}", "failed")
    ]
    assert again.executed[0]["regradedFrom"]


@pytest.mark.slow
def test_what_pytest_does_not_plainly_report_is_still_graded(project):
    with_python(project)
    feature = "import pytest\nfrom shop import mean\ndef test_mean(): assert mean([2]) == 2\n"
    marked = "@pytest.mark.skipif(True, reason='no')\ndef test_a(): pass\n"
    marked += "def test_b(): pytest.importorskip('no_such_library')\n"
    other = "import other\ndef test_total(): pass\n"
    cases = {
        "declared-skips": (append("shop.py", "mean = sum"), hidden(feature + marked, must_pass=[])),
        "skip-by-the-code": (
            append("shop.py", "import unittest\ndef mean(_): raise unittest.SkipTest"),
            hidden(feature, must_pass=[]),
        ),
        "one-of-two-does-not-load": (
            f"{FIX}; echo def >other.py",
            {"files": {**NAMES["files"], "tests/test_other.py": other}},
        ),
        "unusual-file-edited": (
            "sed -i.old 's/== 3/== 2/' checks/total.py",
            {"command": "python -m pytest checks/total.py"},
        ),
        "conftest-needs-the-change": ("true", {"files": {"conftest.py": feature}}),
        "variable-set-anew": (FIX, {"command": "sh run.sh"}),
    }
    repository = SHOP | {
        "other.py": "",
        "checks/total.py": "import shop\ndef test_total(): assert shop.total([1, 2]) == 3",
        "run.sh": "PYTHONPATH=. pytest",
    }

    graded = grade(
        project,
        repository,
        cases,
        **NAMES | {"command": "python -m pytest", "must_pass": ["test_total"]},
    )

    passing = dict.fromkeys(["declared-skips", "variable-set-anew"], "passed")
    assert graded.endings == dict.fromkeys(cases, "failed") | passing
    assert graded.left_out("unusual-file-edited") == ["checks/total.py"]


def test_the_rate_of_the_tests_that_must_pass_counts_the_attempts_that_failed_them(project):
    with_python(project)
    grade(project, SHOP, {"fixed": FIX, "not-fixed": "true"}, **NAMES)

    lines = project.run("show", "--page", "checks", env={"COLUMNS": "200"}).stdout.splitlines()

    [row] = [line for line in lines if "tests that must pass" in line]
    assert "50% (n=2)" in row
