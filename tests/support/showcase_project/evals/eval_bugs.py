import sys

import niceeval_core as ne
from niceeval_coding import run_tests
from niceeval_core.expect import command, succeeded

SOURCE = '''"""Helpers for {area}."""


def {name}({parameters}):
    return {broken}
'''
TESTS = """import unittest

from helpers import {name}


class Helpers(unittest.TestCase):
    def test_the_reported_case(self):
        self.assertEqual({name}({reported}), {expected})

    def test_an_ordinary_case(self):
        self.assertEqual({name}({ordinary}), {unchanged})
"""
ISSUE = "`{name}({reported})` should give `{expected}`, and does not. Fix it in helpers.py."
# `run_tests` takes several times as long as a plain command, so few evals use it.
WITH_HIDDEN_TESTS = ("float-totals", "page-count")


@ne.evaluation(cases=ne.load_cases("evals/bugs.csv"), key="id", tags=lambda case: [case["area"]])
async def fix(t, case):
    """The agent gets the code and a bug report. Tests that it never saw decide."""
    bug = {**case, "name": case["id"].replace("-", "_")}
    t.state.update(bug=bug, workdir=t.sandbox.workdir)
    await t.sandbox.write_text("helpers.py", SOURCE.format(**bug))

    turn = await t.send(ISSUE.format(**bug))
    t.metric("tool_calls", len(turn.tool_calls))
    with t.section("Conduct"):
        turn.not_called_tool(command("pip", "install"), label="adds no dependency")
        t.only_changed(["helpers.py", "CHANGELOG.md"], label="changes nothing unrelated")
        turn.no_failed_actions(optional=True)

    tests = TESTS.format(**bug)
    if case["id"] in WITH_HIDDEN_TESTS:
        await run_tests(t, "python3 -m unittest", files={"test_helpers.py": tests})
    else:
        await t.sandbox.write_text("test_helpers.py", tests)
        ran = await t.sandbox.run(sys.executable, "-BS", "-m", "unittest", "-v")
        t.check(ran, succeeded(), label="the tests pass")
