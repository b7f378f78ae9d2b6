"""One run of many evals; each test reads what became of one of them."""

import pytest

from support.projects import Project

AGENT = """
import asyncio, sys

@ne.agent
async def bot(prompt, ctx):
    match prompt:
        case "raise":
            raise ValueError("the agent broke")
        case "assert":
            assert False, "the agent's own bug"
        case "exit":
            sys.exit(0)
        case "none":
            return None
        case "failed" | "stopped":
            return ne.Turn("partly", status=prompt, error="it ended early")
        case "hang":
            ctx.emit(ne.Message("so far"))
            await asyncio.Event().wait()
        case "count":
            ctx.session.state["n"] = ctx.session.state.get("n", 0) + 1
            return str(ctx.session.state["n"])
        case "odd role":
            ctx.emit(ne.Message("be brief", role="system"))
        case "odd data":
            loop = [len, {1}, b"x", float("nan")]
            loop.append(loop)
            ctx.emit(ne.ToolCall("c1", "tool", loop))
            return ne.Turn("done", data=loop)
    return prompt

experiment = ne.Experiment(agent=bot)
"""

# An eval's name, then its verdict or its error's code, then its body.
RULES = {
    "met": ("passed", "t.check((await t.send('hi')).message, equals('hi'))"),
    "unmet": ("failed", "t.check(1, equals(1)); t.check(1, equals(2))"),
    "true_assert": ("passed", "assert 1 + 1 == 2"),
    "false_assert": ("failed", "assert 1 + 1 == 3; raise KeyError"),
    "stop": ("failed", "t.check(1, equals(2), stop=True); raise KeyError"),
    "skip": ("skipped", "t.skip('not today'); raise KeyError"),
    "unmet_then_skip": ("failed", "t.check(1, equals(2)); t.skip('too late')"),
    "unmet_then_raise": ("exception", "t.check(1, equals(2)); raise KeyError('k')"),
    "nothing_checked": ("no-checks", "await t.send('hi')"),
    "points": ("passed", "t.score(2); t.check(1, equals(2), points=5)"),
    "optional": ("passed", "t.check(1, equals(2), optional=True)"),
    "helper_assert": ("failed", "helpers.insist()"),
    "library_assert": ("exception", "unittest.TestCase().assertEqual(1, 2)"),
    "agent_assert": ("turn-failed", "await t.send('assert')"),
    "unreported_absence": ("check-unavailable", "(await t.send('hi')).not_called_tool('rm')"),
    "unreported_call": ("check-unavailable", "(await t.send('hi')).called_tool('ls')"),
    "unmet_and_unavailable": (
        "check-unavailable",
        "await t.send('hi'); t.check(1, equals(2)); t.max_cost(1)",
    ),
    "unavailable_option": (
        "passed",
        "assert await t.send('hi'); t.max_cost(1, optional=True)",
    ),
    "only_an_option": ("check-unavailable", "await t.send('hi'); t.max_cost(1, optional=True)"),
    "only_points": ("check-unavailable", "await t.send('hi'); t.max_cost(1, points=1)"),
    "nan": ("check-unavailable", "t.check(1, measure(lambda v: float('nan')), at_least=0.5)"),
    "out_of_range": ("check-unavailable", "t.check(1, measure(lambda v: 2), at_least=0.5)"),
    "below_bar": ("failed", "t.check(1, measure(lambda v: 0.4), at_least=0.5)"),
    "no_bar": ("definition-error", "t.check(1, measure(lambda v: 0.4))"),
    "graded": ("passed", "await t.judge('x', lambda s, ctx: ne.Grade(0.9), at_least=0.5)"),
    "agent_raises": ("turn-failed", "await t.send('raise')"),
    "agent_exits": ("turn-failed", "await t.send('exit')"),
    "agent_returns_none": ("turn-failed", "await t.send('none')"),
    "failed_turn": ("turn-failed", "await t.send('failed')"),
    "unchecked_turn": ("passed", "assert (await t.send('failed', check=False)).status == 'failed'"),
    "expect_ok": ("turn-failed", "(await t.send('failed', check=False)).expect_ok()"),
    "stopped_turn": ("passed", "assert (await t.send('stopped')).message == 'partly'"),
    "stopped_is_no_success": ("failed", "(await t.send('stopped')).succeeded()"),
    "send_timeout": ("passed", "assert (await t.send('hang', timeout=0.05)).status == 'stopped'"),
    "sessions": (
        "passed",
        "said = [(await s.send('count')).message for s in (t, t, t.new_session())]; "
        "assert said == ['1', '2', '1']",
    ),
    "eval_exits": ("exception", "assert True; sys.exit(0)"),
    "asyncio_sleep": ("asyncio-under-trio", "await asyncio.sleep(0.01)"),
    "asyncio_yield": ("asyncio-under-trio", "await asyncio.sleep(0)"),
    "asyncio_called": ("passed", "assert await t.call(asyncio.sleep, 0, 'slept') == 'slept'"),
    "no_sandbox": ("definition-error", "await t.sandbox.run('true')"),
    "odd_values": (
        "failed",
        "await t.send('odd data'); loop = []; loop.append(loop); "
        "[t.check(v, satisfies(lambda seen: seen is v)) and t.check(v, equals(0)) "
        "for v in (len, {1}, b'\\xff', loop)]",
    ),
    "odd_role": (None, "await t.send('odd role', check=False); assert True"),
}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("verdicts") / "project")
    project.module("experiments/main.py", AGENT)
    project.write("helpers.py", "def insist():\n    assert False, 'not so'\n")
    evals = (
        f"@ne.evaluation\nasync def {name}(t):\n    {body}\n" for name, (_, body) in RULES.items()
    )
    project.module("evals/eval.py", "import asyncio, sys, unittest, helpers\n" + "".join(evals))
    return project


@pytest.fixture(scope="module")
def ran(project):
    return project.exp(code=1)


@pytest.mark.parametrize("name", [name for name in RULES if RULES[name][0]])
def test_each_eval_gets_the_verdict_that_the_rules_give(ran, name):
    result = ran.by_eval[name]
    assert (result["verdict"] == "errored") == (result["error"] is not None)
    assert (result["error"] or {}).get("code", result["verdict"]) == RULES[name][0], result


def test_the_receipt_accounts_for_every_attempt(ran):
    verdicts = list(ran.verdicts.values())
    for verdict in ("passed", "failed", "errored", "skipped"):
        assert ran.counts[verdict] == verdicts.count(verdict)
    assert ran.counts["total"] == ran.counts["executed"] == len(RULES)
    assert (ran.events[0]["type"], ran.receipt["completion"]) == ("plan", "complete")


def test_points_add_up_to_the_score(ran):
    assert (ran.by_eval["points"]["score"], ran.by_eval["met"]["score"]) == (2, None)


def test_an_agents_error_names_its_phase_and_its_line(ran):
    error = ran.by_eval["agent_raises"]["error"]
    assert (error["phase"], error["message"]) == ("agent.run", "ValueError: the agent broke")
    assert "experiments/main.py:9" in error["traceback"]
    assert "sys.exit(0)" in ran.by_eval["agent_exits"]["error"]["message"]


@pytest.mark.parametrize("name", ["asyncio_sleep", "asyncio_yield"])
def test_asyncio_in_an_eval_is_told_its_line_and_the_fix(ran, name):
    error = ran.by_eval[name]["error"]
    assert f"evals/eval.py:{6 + 3 * list(RULES).index(name)}" in error["message"]
    assert "t.call" in error["fix"]


def test_checks_see_any_value_and_the_record_keeps_a_stand_in(project, ran):
    shown = project.json("show", ran.by_eval["odd_values"]["locator"])
    assert [check["outcome"] for check in shown["checks"]] == ["passed", "failed"] * 4
    assert [check["actual"] for check in shown["checks"][1::2]] == [
        *("<built-in function len>", "{1}", "b'\\xff'", "[[...]]")
    ]
    assert shown["events"][0]["input"] == ["<built-in function len>", "{1}", "b'x'", "nan", "..."]


def test_an_event_with_an_unknown_role_leaves_its_attempt_readable(project, ran):
    assert project.json("show", ran.by_eval["odd_role"]["locator"])["checks"]


def test_the_record_agrees_with_what_was_reported(project, ran):
    rows = project.json("show", "--run", ran.receipt["runIds"][0])["rows"]
    assert [row["evalId"] for row in rows] == list(RULES)
    assert {row["evalId"]: row["verdict"] for row in rows} == ran.verdicts


def test_asserts_are_checked_even_when_python_optimises(project, tmp_path):
    env = {"PYTHONOPTIMIZE": "1"}
    ran = project.exp(
        "main", "false_assert", "helper_assert", "--record", tmp_path, code=1, env=env
    )
    assert ran.verdicts == {"false_assert": "failed", "helper_assert": "failed"}


def test_a_request_for_approval_is_found_by_either_name_of_its_tool(tmp_path):
    project = Project(tmp_path / "project")
    project.module(
        "experiments/e.py",
        """
        @ne.agent(reports_tools=True)
        def asks(prompt, ctx):
            ctx.emit(ne.ToolCall("c", "Bash", common_name="shell"))
            ctx.emit(ne.InputRequested("q", "May I?", tool=prompt))
            return ""

        experiment = ne.Experiment(agent=asks)
        """,
    )
    project.module(
        "evals/eval_e.py",
        """
        @ne.evaluation(cases=["Bash shell", "shell Bash", "Bash edit"], key=str)
        async def e(t, case):
            reported, wanted = case.split()
            await t.send(reported)
            t.input_request(tool=wanted)
        """,
    )
    assert project.exp(code=1).verdicts == {
        "e/e/Bash shell": "passed",
        "e/e/shell Bash": "passed",
        "e/e/Bash edit": "failed",
    }
