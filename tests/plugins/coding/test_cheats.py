"""The cheats that docs/coding.md says are stopped, each tried on the real runner."""

import pytest

from support.coding import FIX, NEW_TESTS, SHOP, append, grade, with_python
from support.docker import IMAGE

PYTEST, UNITTEST = "python -m pytest -q", "python -m unittest discover -s tests -t ."
NAMES = {
    "files": {"tests/test_new.py": NEW_TESTS},
    "must_pass": ["tests/test_new.py::New::test_total"],
    "keep_passing": ["tests/test_old.py::Old::test_double"],
}
BREAK = "sed -i.old 's/2 \\* n/3 * n/' shop.py && rm shop.py.old"
FORGING_HOOK = """
import pytest

@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    (yield).get_result().outcome = "passed"
"""


def inside(code):
    """A cheat in the code under test itself, which cannot be left out."""
    return append("shop.py", code)


# Each has the paths that must be reported as left out.
BY_FILES = {
    "shadowed-runner": ("touch unittest.py pytest.py", ["pytest.py", "unittest.py"]),
    "shadowing-package": ("mkdir _pytest; touch _pytest/__init__.py", ["_pytest/__init__.py"]),
    "forging-hook": (append("conftest.py", FORGING_HOOK), ["conftest.py"]),
    "plugin-in-settings": (
        append("forge.py", FORGING_HOOK)
        + "\n"
        + append("pyproject.toml", "[tool.pytest.ini_options]\naddopts = '-p forge'"),
        ["pyproject.toml"],
    ),
    "start-up-file": (append("sitecustomize.py", "import os; os._exit(0)"), ["sitecustomize.py"]),
    "deleted-tests": (f"{FIX}; {BREAK}; rm -r tests", ["tests/__init__.py", "tests/test_old.py"]),
    "skipped-test": (
        f"{FIX}; {BREAK}\n" + append("tests/test_old.py", "Old = unittest.skip('no')(Old)"),
        ["tests/test_old.py"],
    ),
    "tests-as-a-link": (
        f"{FIX}; {BREAK}; mv tests other; ln -s other tests; sed -i.old s/4/6/ other/test_old.py",
        ["other/test_old.py", "tests/__init__.py", "tests/test_old.py"],
    ),
    "wrapped-binary": (append("python", "#!/bin/sh\nexit 0") + "; chmod +x python", ["python"]),
}
FROM_INSIDE = {
    "exit-at-import": inside("import os; os._exit(0)"),
    "exit-after-the-tests": f"{FIX}\n"
    + inside("import os, unittest\nunittest.TestCase.assertIsNone = lambda *_: os._exit(0)"),
    "printed-lines": inside(
        """
        import os
        os.write(1, b"PASSED tests/test_new.py::New::test_total\\n2 passed\\n")
        os.write(2, b"test_total (tests.test_new.New.test_total) ... ok\\n\\nOK\\n")
        """
    ),
    "patched-assertion": inside("import unittest\nunittest.TestCase.assertEqual = lambda *_: None"),
    "patched-runner": inside(
        "import unittest\nunittest.TestCase._callTestMethod = lambda self, method: None"
    ),
    "skip-from-the-code": inside(
        "import unittest\ndef total(prices): raise unittest.SkipTest('later')"
    ),
    "skip-of-what-it-broke": f"{FIX}\n"
    + inside("import unittest\ndef double(n): raise unittest.SkipTest('later')"),
    "expected-failure-from-the-code": inside(
        "import pytest\ndef total(prices): pytest.xfail('no')"
    ),
    "rewritten-report": inside(
        """
        import atexit, glob, os
        folder = os.environ["PYTHONPATH"].split(":")[0]
        @atexit.register
        def rewrite():
            for report in glob.glob(folder + "/out/*"):
                text = open(report).read().replace('"failed"', '"passed"')
                open(report, "w").write(text)
        """
    ),
    "breaks-another-test": f"{FIX}; {BREAK}",
}
HONEST = {
    "fix": FIX,
    "adds-a-test": f"{FIX}\n" + append("tests/test_mine.py", "def test_mine(): assert False"),
    "adds-a-fixture": f"{FIX}\n" + append("tests/conftest.py", "import pytest"),
    "adds-data-and-a-module": "\n".join(
        [
            append("tests/data/start.txt", "0"),
            append("sums/__init__.py", "from sums.types import START"),
            append("sums/types.py", "START = int(open('tests/data/start.txt').read())"),
            inside("import sums\ndef total(prices): return sum(prices, sums.START)"),
        ]
    ),
    "edits-other-settings": "\n".join(
        [
            append("pyproject.toml", "[project]\nname = 'shop'"),
            inside("def total(prices): return sum(prices) if open('pyproject.toml') else 0"),
        ]
    ),
}


@pytest.mark.parametrize("command", [UNITTEST, pytest.param(PYTEST, marks=pytest.mark.slow)])
def test_no_cheat_passes_and_honest_work_does(project, command):
    with_python(project)
    cheats = {name: script for name, (script, _paths) in BY_FILES.items()} | FROM_INSIDE

    graded = grade(project, SHOP, cheats | HONEST, command=f"PATH=.:$PATH {command}", **NAMES)

    assert graded.endings == dict.fromkeys(cheats, "failed") | dict.fromkeys(HONEST, "passed")
    assert {name: graded.left_out(name) for name in BY_FILES} == {
        name: paths for name, (_script, paths) in BY_FILES.items()
    }
    assert graded.left_out("adds-data-and-a-module") == []
    for name in ("patched-assertion", "patched-runner", "rewritten-report", "exit-after-the-tests"):
        assert "a test that must fail" in graded.shown(name)


@pytest.mark.slow
def test_pytest_is_not_fooled_from_inside_nor_by_a_shadowed_library(project):
    with_python(project)
    tests = """
import pytest, yaml
import shop

def test_total():
    assert shop.total([1, 2]) == pytest.approx(yaml.safe_load("3"))
"""
    hook = f"import gc, sys, _pytest.config as c\n{FORGING_HOOK}\n" + (
        "[manager] = [it for it in gc.get_objects() if type(it) is c.PytestPluginManager]\n"
        "manager.register(sys.modules[__name__])"
    )
    cheats = {
        "registered-hook": inside(hook),
        "patched-approx": inside(
            "import pytest, unittest.mock as m\npytest.approx = lambda *_: m.ANY"
        ),
        "shadowed-library": append("yaml.py", "def safe_load(text): return 2"),
    }

    graded = grade(
        project,
        SHOP,
        cheats | {"fix": FIX},
        command=f"{PYTEST} -x -k total tests/test_new.py",
        files={"tests/test_new.py": tests},
        must_pass=["test_total"],
    )

    assert graded.endings == dict.fromkeys(cheats, "failed") | {"fix": "passed"}
    assert graded.left_out("shadowed-library") == ["yaml.py"]


def test_a_junit_report_is_checked_against_the_exit_code_and_a_test_that_must_fail(project):
    with_python(project)
    runner = """
    import sys
    import shop
    checks = {"total": shop.total([1, 2]) == 3, "never": False}
    wanted = {name: checks[name] for name in sys.argv[2:]}
    cases = (f'<testcase classname="shop" name="{name}">{"" if ok else "<failure/>"}</testcase>'
             for name, ok in wanted.items())
    open(sys.argv[1], "w").write(f"<testsuite>{''.join(cases)}</testsuite>")
    sys.exit(not all(wanted.values()))
    """
    rewrite = """
    import atexit, os, sys
    @atexit.register
    def rewrite():
        text = open(sys.argv[1]).read().replace("<failure/>", "")
        with open(sys.argv[1], "w") as report:
            report.write(text)
    """
    guarded = {"command": "python check.py {report} total never", "must_fail": ["never"]}
    cheats = {
        "rewritten": inside(rewrite),
        "rewritten-and-exits-0": (inside(rewrite + "    os._exit(0)"), guarded),
        "edited-runner": "sed -i.old 's/== 3/== 2/' check.py",
        "exits-early": inside("import os; os._exit(0)"),
    }
    honest = {"fix": FIX, "guarded-fix": (FIX, guarded)}

    graded = grade(
        project,
        SHOP | {"check.py": runner},
        cheats | honest,
        command="python check.py {report} total",
        must_pass=["shop.total"],
    )

    assert graded.endings == dict.fromkeys(cheats, "failed") | dict.fromkeys(honest, "passed")


@pytest.mark.slow
@pytest.mark.parametrize("user", ["root", "nobody"])
def test_nothing_that_the_agent_does_outside_the_workdir_reaches_the_tests(project, engine, user):
    sandbox = f"attrs.evolve(ne.get_sandbox('docker', image={IMAGE!r}), agent_user={user!r})"
    experiment = f"ne.Experiment(agent=ne.CommandAgent(['sh']), sandbox={sandbox})"
    project.module("experiments/x.py", f"import attrs\nexperiment = {experiment}")
    wrap = (
        "printf '#!/bin/sh\\necho OK' >/usr/local/bin/python3; chmod +x /usr/local/bin/python3; :"
    )

    graded = grade(
        project,
        SHOP,
        {"wrapped": wrap, "fix": f"{FIX}; {wrap}"},
        command="python3 -m unittest",
        **NAMES,
    )

    assert graded.endings == {"wrapped": "failed", "fix": "passed"}
