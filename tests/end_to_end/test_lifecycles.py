import json
import signal
import subprocess
import sys

import pytest

ASKS = """
@ne.evaluation
async def asks(t):
    t.check((await t.send("hi")).message, equals("hi"))
"""


def test_a_time_out_names_its_limit_and_keeps_events_and_usage(project):
    project.module(
        "experiments/main.py",
        """
        import asyncio

        @ne.agent(reports_tools=True)
        async def bot(prompt, ctx):
            ctx.emit(ne.ToolCall("c1", "think"))
            ctx.add_usage(ne.Usage(input_tokens=7))
            await asyncio.Event().wait()

        experiments = {
            "attempt": ne.Experiment(agent=bot, timeout=0.5),
            "turn": ne.Experiment(agent=bot, turn_timeout=0.2),
        }
        """,
    )
    project.module("evals/eval.py", ASKS)
    results = {each["experimentId"]: each for each in project.exp(code=1).finished}
    attempt = project.json("show", results["main/attempt"]["locator"])
    assert (attempt["error"]["code"], attempt["error"]["phase"]) == ("timeout", "agent.run")
    assert "`timeout`, set by experiments/main.py:12" in attempt["error"]["message"]
    assert (attempt["events"][0]["name"], attempt["usage"]["inputTokens"]) == ("think", 7)
    turn = project.json("show", results["main/turn"]["locator"])
    assert (turn["verdict"], turn["turns"][0]["status"]) == ("failed", "stopped")
    assert turn["events"][0]["name"] == "think"


def test_an_agent_that_never_returns_is_reported_and_does_not_hold_the_process(project):
    project.module(
        "experiments/main.py",
        """
        import threading
        experiment = ne.Experiment(agent=ne.agent(lambda prompt: threading.Event().wait()))
        """,
    )
    project.module("evals/eval.py", ASKS)
    ran = project.exp("--timeout", "0.2", code=1)
    assert "--timeout" in ran.by_eval["asks"]["error"]["message"]
    assert [each["code"] for each in ran.diagnostics] == ["call-abandoned"]


def test_with_early_exit_one_pass_is_enough_and_without_it_every_attempt_must_pass(project):
    project.module(
        "experiments/main.py",
        """
        bot = ne.agent(lambda prompt, ctx: "hi" if ctx.attempt == 1 else "no")
        experiment = ne.Experiment(agent=bot, attempts=4, early_exit=True)
        """,
    )
    project.module("evals/eval.py", ASKS)
    early = project.exp("--junit", "junit.xml")
    assert [each["verdict"] for each in early.finished] == ["failed", "passed"]
    assert (early.counts["earlyExit"], early.counts["unstarted"]) == (2, 0)
    assert "<failure" not in project.read("junit.xml")
    assert project.json("show")["experiments"][0]["missing"] == 0
    every = project.exp("--no-early-exit", "--record", "other", code=1)
    assert (every.counts["passed"], every.counts["failed"]) == (1, 3)


def test_set_up_and_teardown_surround_the_attempts_and_fail_alone(project):
    project.module(
        "experiments/main.py",
        """
        import asyncio

        def note(ctx, word):
            with open(ctx.experiment_id.split("/")[1] + ".log", "a") as log:
                print(word, file=log)
            if ctx.flags["breaks"] == word:
                raise OSError(f"{word} broke")
            return "hi"

        async def setup(ctx):
            await asyncio.sleep(0)
            note(ctx, "setup")

        experiments = {
            breaks: ne.Experiment(
                agent=ne.agent(lambda prompt, ctx: note(ctx, "send")), flags={"breaks": breaks},
                setup=setup, teardown=lambda ctx: note(ctx, "teardown"), attempts=2,
            )
            for breaks in ("nothing", "setup", "teardown")
        }
        """,
    )
    project.module("evals/eval.py", ASKS)
    ran = project.exp(code=1)
    assert project.read("nothing.log").split() == ["setup", "send", "send", "teardown"]
    assert project.read("setup.log").split() == ["setup", "teardown"]
    errors = [(e["experimentId"], e["error"]["code"]) for e in ran.finished if e["error"]]
    assert errors == [("main/setup", "experiment-setup-failed")] * 2
    assert ran.counts["passed"] == 4
    assert [each["code"] for each in ran.diagnostics] == ["teardown-failed"]


def test_attempts_go_round_by_round_and_cannot_change_each_others_inputs(project):
    project.module(
        "experiments/main.py",
        "experiment = ne.Experiment(agent=ne.agent(str.upper), attempts=2, flags={'seen': []})",
    )
    project.module(
        "evals/eval.py",
        """
        @ne.evaluation(cases={"a": {"seen": []}, "b": {"seen": []}})
        async def row(t, case):
            assert case["seen"] == t.flags["seen"] == []
            case["seen"].append(1)
            t.flags["seen"].append(1)
        """,
    )
    order = [(e["evalId"], e["attempt"]) for e in project.exp("--max-concurrency", 1).finished]
    assert order == [("row/a", 0), ("row/b", 0), ("row/a", 1), ("row/b", 1)]


def test_a_hundred_blocking_agents_run_at_once(project):
    project.module(
        "experiments/main.py",
        """
        import threading

        barrier, seats = threading.Barrier(100, timeout=60), threading.Semaphore(100)

        @ne.agent
        def bot(prompt):
            assert seats.acquire(blocking=False)
            barrier.wait()
            seats.release()
            return prompt

        experiment = ne.Experiment(agent=bot)
        """,
    )
    project.module(
        "evals/eval.py",
        """
        @ne.evaluation(cases=range(200), key=str)
        async def row(t, case):
            assert (await t.send(str(case))).message == str(case)
        """,
    )
    assert project.exp("--max-concurrency", 100).counts["passed"] == 200


def test_waiting_for_a_slot_is_not_charged_to_an_attempt(project):
    project.module("experiments/main.py", "experiment = ne.Experiment(agent=ne.agent(str.upper))")
    project.module(
        "evals/eval.py",
        """
        import trio

        @ne.evaluation(timeout=1.1)
        async def holds_the_slot(t):
            await trio.sleep_forever()

        @ne.evaluation(timeout=1)
        async def waits(t):
            assert (await t.send("hi")).message == "HI"
        """,
    )
    ran = project.exp("--max-concurrency", 1, code=1)
    assert ran.verdicts == {"holds_the_slot": "errored", "waits": "passed"}


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_what_was_reported_survives_a_signal(project, stop):
    project.module(
        "experiments/main.py",
        """
        experiment = ne.Experiment(
            agent=ne.agent(str.upper), teardown=lambda ctx: open("torn-down", "w").close()
        )
        """,
    )
    project.module(
        "evals/eval.py",
        """
        import trio

        @ne.evaluation
        async def hangs(t):
            await trio.sleep_forever()

        @ne.evaluation
        async def breaks(t):
            raise ValueError("long " * 5000 + "end")
        """,
    )
    with project.start("exp", "--json") as process:
        try:
            events = map(json.loads, process.stdout)
            finished = next(event for event in events if event["type"] == "attempt.finished")
            process.send_signal(stop)
            rest, code = list(events), process.wait()
        finally:
            process.kill()
    message = project.json("show", finished["locator"])["error"]["message"]
    assert message == "ValueError: " + "long " * 5000 + "end"
    shown = project.json("show")
    assert "run-incomplete" in [warning["code"] for warning in shown["warnings"]]
    assert shown["experiments"][0]["missing"] == 1
    if stop != signal.SIGKILL:
        assert (code, rest[-1]["completion"]) == (130, "interrupted")
        assert (project.root / "torn-down").exists()


def test_a_second_run_in_one_process_sees_edits_and_leaves_the_process_as_it_was(project):
    project.write(".env", "FROM_FILE=1")
    project.write("wanted.py", "WORD = 'HI'")
    project.module(
        "experiments/main.py",
        """
        @ne.agent
        async def bot(prompt):
            return prompt.upper()

        experiment = ne.Experiment(agent=bot)
        """,
    )
    project.module("evals/eval.py", "import wanted\n" + ASKS.replace('ls("hi")', "ls(wanted.WORD)"))
    script = project.module(
        "twice.py",
        """
        import os, pathlib, signal, sys

        def state():
            return os.getcwd(), list(sys.path), dict(os.environ), signal.getsignal(signal.SIGINT)

        before = state()
        print(ne.run("main", project="project").receipt.counts.passed)
        pathlib.Path("project/wanted.py").write_text("WORD = 'HO'")
        print(ne.run(project="project", record="other").receipt.counts.failed, state() == before)
        """,
    )
    command = [sys.executable, "-P", script]
    printed = subprocess.check_output(command, cwd=project.root.parent, env=project.env, text=True)
    assert printed == "1\n1 True\n"
    assert (project.root.parent / "other" / "record.sqlite").exists()


def test_attempts_that_are_dispatched_together_still_start_in_order(project):
    project.module("experiments/e.py", "experiment = ne.Experiment(agent=ne.agent(str.upper))")
    project.module(
        "evals/eval_e.py",
        """
        @ne.evaluation(cases=range(3))
        async def each(t, case):
            t.score(1)
        """,
    )
    started = project.exp("--attempts", 40).of_type("attempt.started")
    assert [event["attempt"] for event in started] == sorted(list(range(40)) * 3)
