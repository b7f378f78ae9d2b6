"""What a failure does to the rest of a run, and what can never hang one."""

# ruff: noqa: F811
import signal
from pathlib import Path

import pytest

from support.processes import stage  # noqa: F401

ONE_BY_ONE = ("--max-concurrency", 1)
MISBEHAVING = {
    "blocks its loop": "time.sleep(3600)",
    "ignores cancellation": "while True:\n"
    "        with contextlib.suppress(BaseException): await asyncio.sleep(3600)",
}


def define(stage, body, arguments="", *, evals=2, before=""):
    """`main/bad` has an agent with this body, and `main/good` one that works."""
    stage.define(
        f"import asyncio, contextlib, sys\n{before}\n"
        "@ne.agent\nasync def bad(prompt, ctx):\n"
        f"    note(f'call {{ctx.eval_id}}#{{ctx.attempt}}')\n    {body}\n    return prompt\n"
        f"experiments = dict(bad=ne.Experiment(agent=bad, {arguments}),"
        " good=ne.Experiment(agent=ne.agent(str.lower)))",
        evals,
    )
    return stage.project


def codes(ran):
    return [each["code"] for each in ran.diagnostics]


def counts(ran, *names):
    return tuple(ran.counts[name] for name in names)


@pytest.mark.parametrize(
    ("error", "expected"),
    [("ne.EvalFatalError", (9, 1, 2)), ("ne.ExperimentFatalError", (6, 1, 5))],
)
def test_a_fatal_error_halts_its_scope_and_nothing_else(stage, error, expected):
    project = define(stage, f"if prompt == '0': raise OSError('wrapped') from {error}('gone')")

    ran = project.exp("--attempts", 3, *ONE_BY_ONE, "--allow-failures", code=1)

    assert counts(ran, "passed", "errored", "unstarted") == expected
    assert (ran.receipt["completion"], codes(ran)) == ("incomplete", ["dispatch-halted"])
    assert project.json("exp", "--dry", "--attempts", 3)["reused"] == expected[0]


def test_the_first_classifier_with_an_opinion_decides(stage):
    classifiers = """classifiers=[lambda f: 1 / 0, lambda f: None,
        lambda f: ne.FailureClass(scope="experiment") if isinstance(f.cause, OSError) else None,
        lambda f: ne.FailureClass(retryable=True)]"""
    project = define(stage, "raise OSError('rate limit')", classifiers)

    ran = project.exp("main/bad", *ONE_BY_ONE, code=1)

    assert counts(ran, "errored", "unstarted") == (1, 1)
    assert len(stage.calls()) == 1


def test_a_refused_send_is_repeated_and_one_that_acted_is_not(stage):
    body = """if prompt == '1': ctx.emit(ne.ToolCall('c', 'pay', {}))
    if prompt not in seen: seen.add(prompt); raise OSError('HTTP 429')"""

    ran = define(stage, body, before="seen = set()").exp("main/bad", code=1)

    assert ran.verdicts == {"echo/0": "passed", "echo/1": "errored"}
    assert sorted(stage.calls()) == ["echo/0#0", "echo/0#0", "echo/1#0"]
    assert (ran.receipt["completion"], codes(ran)) == ("complete", [])


@pytest.mark.parametrize(("text", "errored"), [("'same'", 3), ("f'try {ctx.attempt}'", 5)])
def test_three_identical_errors_in_a_row_halt_an_eval(stage, text, errored):
    project = define(stage, f"if prompt == '0': raise OSError({text})")

    ran = project.exp("main/bad", "--attempts", 5, *ONE_BY_ONE, code=1)

    assert counts(ran, "passed", "errored", "unstarted") == (5, errored, 5 - errored)
    assert codes(ran) == ["fail-fast"] * (errored == 3)
    assert ran.receipt["completion"] == ("incomplete" if errored == 3 else "complete")


def test_a_missing_judge_key_halts_before_any_attempt(stage):
    ran = define(stage, "pass", "judge={'api_key_env': 'JUDGE_KEY'}").exp(code=1)

    assert (counts(ran, "passed", "unstarted"), stage.calls()) == ((2, 2), [])
    assert "JUDGE_KEY" in ran.diagnostics[0]["message"]


def test_a_grader_with_no_grade_is_unavailable_and_never_a_zero(project):
    project.module("experiments/main.py", "experiment = ne.Experiment(agent=ne.agent(str.lower))")
    project.module(
        "evals/eval.py",
        """
        import json

        @ne.evaluation(cases={"nothing": "", "prose": "Looks fine.", "half": '{"score": 0.'})
        async def judged(t, case):
            def grader(subject, ctx):
                return ne.Grade(score=json.loads(case)["score"])
            await t.judge((await t.send("hi")).message, grader, at_least=0.5)
        """,
    )

    ran = project.exp(code=1)

    assert [(each["verdict"], each["score"]) for each in ran.finished] == [("errored", None)] * 3
    for each in ran.finished:
        (check,) = project.json("show", each["locator"])["checks"]
        assert (check["outcome"], check["value"]) == ("unavailable", None)


@pytest.mark.parametrize("fault", MISBEHAVING)
def test_a_misbehaving_agent_cannot_hang_the_run(stage, fault):
    ran = define(stage, MISBEHAVING[fault], "timeout=0.5").exp(code=1)

    assert counts(ran, "passed", "errored") == (2, 2)
    assert {each["error"]["code"] for each in ran.finished if each["error"]} == {"timeout"}


def test_an_agent_that_exits_errors_only_its_own_attempt(stage):
    ran = define(stage, "if prompt == '0': sys.exit(0)").exp("main/bad", *ONE_BY_ONE, code=1)

    assert ran.verdicts == {"echo/0": "errored", "echo/1": "passed"}


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("fault", MISBEHAVING)
def test_a_misbehaving_agent_cannot_hang_a_signal(stage, fault, stop):
    define(stage, MISBEHAVING[fault], "**steps", evals=1)
    running = stage.start("main/bad", fork=False).reaches("call")

    running.process.send_signal(stop)

    ran = running.finish(130)
    assert (ran.receipt["completion"], ran.counts["unstarted"]) == ("interrupted", 1)
    assert stage.steps() == ["setup", "call", "teardown"]


def test_a_second_ctrl_c_hurries_and_still_destroys_sandboxes(stage):
    slow = """import trio
async def slow(sandbox, ctx):
    note(f"closing {sandbox.workdir}")
    await trio.sleep(20)
    note("unhurried")"""
    sandbox = "sandbox=ne.get_sandbox('local').teardown(slow)"
    define(stage, "await asyncio.sleep(3600)", sandbox, before=slow)
    running = stage.start("main/bad").reaches("call", 2)

    running.process.send_signal(signal.SIGINT)
    running.reaches("closing", 2).process.send_signal(signal.SIGINT)

    assert running.finish(130).receipt["completion"] == "interrupted"
    assert stage.steps() == ["call", "call", "closing", "closing"]
    assert not any(Path(line.split(" ", 1)[1]).exists() for line in stage.log()[2:])


def test_a_crash_of_niceeval_itself_exits_2(stage):
    sabotage = (
        "from niceeval_core.running.dispatch.halting import HaltingRules\ndel HaltingRules.observe"
    )
    project = define(stage, "pass", before=sabotage)

    assert "niceeval itself crashed" in project.run("exp", code=2).stderr
