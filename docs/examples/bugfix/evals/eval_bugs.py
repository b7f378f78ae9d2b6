import niceeval_core as ne
from niceeval_core.expect import command, succeeded


@ne.evaluation(cases=ne.load_cases("evals/bugs.yaml"), key="id", timeout=600)
async def fix(t: ne.Trial, case: dict[str, str]) -> None:
    """The agent gets the code and the bug report. Tests that it never saw decide."""
    await t.sandbox.upload(f"tasks/{case['id']}/repo")

    turn = await t.send(case["issue"])
    # Optional, so that an agent which does not report its tool calls can be graded too.
    turn.not_called_tool(command("pip", "install"), label="adds no dependency", optional=True)

    await t.sandbox.upload(f"tasks/{case['id']}/hidden")
    tests = await t.sandbox.run("python3", "hidden_test.py", timeout=30)
    t.check(tests, succeeded(), label="hidden tests pass")
