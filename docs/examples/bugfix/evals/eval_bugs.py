import niceeval_core as ne
from niceeval_coding import run_tests
from niceeval_core.expect import command


@ne.evaluation(cases=ne.load_cases("evals/bugs.yaml"), key="id", timeout=600)
async def fix(t: ne.Trial, case: dict[str, str]) -> None:
    """The agent gets the code and the bug report. Tests that it never saw decide."""
    await t.sandbox.upload(f"tasks/{case['id']}/repo")

    turn = await t.send(case["issue"])
    # Optional, so that an agent which does not report its tool calls can be graded too.
    turn.not_called_tool(command("pip", "install"), label="adds no dependency", optional=True)

    await run_tests(
        t,
        "python3 -m unittest",
        files=f"tasks/{case['id']}/hidden",
        must_pass=[f"test_{case['id']}.Fixed"],
        keep_passing=[f"test_{case['id']}.AsBefore"],
        timeout=30,
    )
