"""`exp --regrade`. The agent is a shell script, whose prompt is the work that it does."""

import pytest

import niceeval_core as ne
from support.docker import IMAGE, engine  # noqa: F401

EXPERIMENT = """
    from pathlib import Path

    from niceeval_core.extend import Capabilities
    import contextlib

    class Worker:
        name, capabilities = "worker", Capabilities(needs_sandbox=True, reports_tools=True)

        def identity(self):
            return {}

        @contextlib.asynccontextmanager
        async def open(self, sandbox, ctx):
            async def send(prompt, ctx):
                with open("calls.log", "a") as log:
                    log.write("x")
                Path("persona.txt").read_text()
                done = await sandbox.shell(prompt)
                ctx.emit(ne.ToolCall("c", "sh", {1, 2} if "set" in prompt else prompt))
                ctx.add_usage(ne.Usage(input_tokens=1_000_000))
                if "forbid" in prompt:
                    ctx.forbid_reuse("a setting was dropped")
                return ne.Turn(done.stdout, status="failed" if done.exit_code else "completed")

            yield send

    experiment = ne.Experiment(agent=Worker(), sandbox=SANDBOX, model="m")
"""
EVAL = """
    from pathlib import Path

    EXPECTED = Path("expected.txt").read_text()

    @ne.evaluation
    async def fix(t):
        await t.sandbox.upload("repo")
        turn = await t.send("echo done; echo 42 > answer; rm old; chmod +x run; ln -s answer link")
        await t.new_session().send(r"printf '\\377\\0' > binary; mkdir empty")
        await t.sandbox.upload("hidden")
        turn.called_tool("sh")
        t.file_deleted("old")
        t.check(turn.message, includes(EXPECTED))
        t.check(await t.sandbox.run("sh", "test.sh"), succeeded())
"""
TEST = "test -x run && test ! -e old && test -d empty && test -s binary && grep -q {} link"


def build(project, evaluation=EVAL, sandbox='"local"'):
    project.module("experiments/main.py", EXPERIMENT.replace("SANDBOX", sandbox))
    project.module("evals/eval.py", evaluation)
    files = {"repo/old": "", "repo/run": "", "expected.txt": "done", "persona.txt": "kind"}
    files |= {"hidden/test.sh": TEST.format(43), "niceeval.toml": "[pricing.m]\ninput=2\noutput=2"}
    for path, text in files.items():
        project.write(path, text)


def edit(project, path, old, new):
    assert old in project.read(path)
    (project.root / path).write_text(project.read(path).replace(old, new))


def test_a_corrected_hidden_test_changes_the_verdict_and_calls_no_agent(project):
    build(project)
    (original,) = project.exp(code=1).finished
    project.write("hidden/test.sh", TEST.format(42))

    dry = project.json("exp", "--dry")
    assert (dry["regrade"]["count"], dry["regrade"]["savedCostUSD"]) == (1, 4)
    assert "`--regrade` can grade 1 attempt" in project.run("exp", "--dry").stdout
    assert "regrade 1: `hidden/test.sh` changed" in project.run("exp", "--dry", "--regrade").stdout
    ran = project.exp("--regrade")

    (regraded,) = ran.finished
    assert (regraded["verdict"], regraded["estimatedCostUSD"]) == ("passed", 0)
    assert regraded["regradedFrom"] == original["locator"]
    assert ran.diagnostics[0]["code"] == "regrade-workdir-only"
    assert original["locator"] in project.run("show", regraded["locator"]).stdout
    shown = project.json("show")
    assert (shown["rows"][0]["membershipOutcome"], shown["warnings"]) == ("regraded", [])
    assert shown["experiments"][0]["costPerPassUSD"] == 4
    assert "$4.00" in project.run("show", "--page", "attempts").stdout
    assert project.exp().counts["carried"] == 1
    assert project.read("calls.log") == "xx"

    project.write("persona.txt", "rude")
    assert project.json("exp", "--dry")["matrix"][0]["changed"] == ["persona.txt"]


def test_it_works_in_docker(project, engine):  # noqa: F811
    build(project, sandbox=f'ne.get_sandbox("docker", image="{IMAGE}")')
    project.exp(code=1)
    project.write("hidden/test.sh", TEST.format(42))

    assert project.exp("--regrade").verdicts == {"fix": "passed"}
    assert project.read("calls.log") == "xx"


def test_restored_files_belong_to_the_agents_user(project, engine):  # noqa: F811
    evaluation = """
        @ne.evaluation(sandbox=ne.Layer(agent_user="nobody").setup("chmod 777 ."))
        async def owns(t):
            await t.send("mkdir -m 700 own; : > own/file")
            t.check(await t.sandbox.run("rm", "own/file", user="nobody"), succeeded())
    """
    build(project, evaluation, sandbox=f'ne.get_sandbox("docker", image="{IMAGE}")')
    project.exp()

    assert project.exp("--regrade", "--rerun", "all").counts["executed"] == 1


def test_the_new_workdir_and_a_new_price_take_the_old_ones_place(project):
    evaluation = """
        @ne.evaluation
        async def moved(t):
            here = t.sandbox.workdir
            await t.sandbox.run("mkdir", f"{here}/a")
            turn = await t.send(f"echo {here}/a")
            turn.called_tool("sh", input=includes(here))
            t.check(turn.message, includes(here))
            t.max_cost(5)
    """
    build(project, evaluation)
    edit(project, "experiments/main.py", "1_000_000", "1_000_000, output_tokens=1")
    edit(project, "niceeval.toml", "pricing.m", "pricing.other")
    assert project.exp(code=1).verdicts == {"moved": "errored"}
    edit(project, "niceeval.toml", "pricing.other", "pricing.m")

    assert project.exp("--regrade").verdicts == {"moved": "passed"}


def test_slots_that_early_exit_spares_are_not_said_to_need_the_agent(project):
    build(project, "@ne.evaluation\nasync def easy(t):\n    assert await t.send('true')")
    flags = ("--attempts", 3, "--early-exit")
    project.exp(*flags)

    ran = project.exp(*flags, "--regrade", "--rerun", "all")

    assert (ran.counts["executed"], ran.counts["earlyExit"]) == (1, 2)
    assert "regrade-no-result" not in [each["code"] for each in ran.diagnostics]


def test_the_agents_time_still_counts_when_the_grading_had_timed_out(project):
    evaluation = """
        import trio

        @ne.evaluation(timeout=2)
        async def hangs(t):
            assert await t.send("sleep 0.5")
            await trio.sleep_forever()
    """
    build(project, evaluation)
    project.exp(code=1)
    edit(project, "evals/eval.py", "await trio.sleep_forever()", "")

    assert project.exp("--regrade").finished[0]["durationMs"] >= 500


def test_a_file_read_on_import_and_a_crash_in_the_eval_can_be_corrected_twice_over(project):
    build(project, EVAL + "        raise KeyError")
    (original,) = project.exp(code=1).finished
    project.write("hidden/test.sh", TEST.format(42))
    project.module("evals/eval.py", EVAL)
    assert project.exp("--regrade").verdicts == {"fix": "passed"}
    project.write("expected.txt", "other")

    (again,) = project.exp("--regrade", code=1).finished

    assert (again["verdict"], again["regradedFrom"]) == ("failed", original["locator"])
    assert project.read("calls.log") == "xx"


def test_a_judge_that_was_down_is_asked_again_and_only_it_is_paid(project):
    build(
        project,
        """
        import os

        def judge(subject, ctx):
            if os.getenv("DOWN"):
                raise RuntimeError("no judge today")
            return ne.Grade(1.0, usage=ne.Usage(input_tokens=500_000, model="m"))

        @ne.evaluation
        async def judged(t):
            await t.judge((await t.send("echo hi")).message, judge, at_least=1)
        """,
    )
    assert project.exp(code=1, env={"DOWN": "1"}).verdicts == {"judged": "errored"}

    ran = project.exp("--regrade")

    assert (ran.verdicts, ran.receipt["estimatedCostUSD"]) == ({"judged": "passed"}, 1)
    assert (project.read("calls.log"), project.json("show")["warnings"]) == ("x", [])


def test_turns_that_overlapped_are_replayed_in_any_order(project):
    overlapping = """
        import trio

        @ne.evaluation
        async def both(t):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(t.send, "until [ -e b ]; do sleep 0.01; done; echo a > a")
                nursery.start_soon(t.new_session().send, "echo b > b")
            t.check((await t.sandbox.run("cat", "a", "b")).stdout, equals("wrong"))
    """
    build(project, overlapping)
    project.exp(code=1)
    edit(project, "evals/eval.py", "wrong", r"a\nb\n")

    assert project.exp("--regrade").verdicts == {"both": "passed"}


# What each case's eval does before it is edited, what it does after, and why it is refused.
REFUSED = {
    "prompt": ('await t.send("true")', 'await t.send("true 2")', "prompt-differs"),
    "turn": (
        'await t.send("true")',
        'await t.send("true"); await t.send("true")',
        "prompt-differs",
    ),
    "limit": ('await t.send("true")', 'await t.send("true", timeout=9)', "prompt-differs"),
    "caught": (
        'await t.send("true")',
        'with contextlib.suppress(Exception): await t.send("true 2")',
        "prompt-differs",
    ),
    "workdir": (
        'await t.send("true")',
        'await t.sandbox.write_text("hint", ""); await t.send("true")',
        "workspace-differs",
    ),
    "command": (
        'await t.sandbox.shell("echo 1 > ../hint"); await t.send("true")',
        'await t.sandbox.shell("echo 2 > ../hint"); await t.send("true")',
        "workspace-differs",
    ),
    "written": (
        'await t.sandbox.write_text(".venv/hint", "1"); await t.send("true")',
        'await t.sandbox.write_text(".venv/hint", "2"); await t.send("true")',
        "workspace-differs",
    ),
    "source": (
        'await t.sandbox.upload("repo", ".venv"); await t.send("true")',
        'await t.sandbox.upload("hidden", ".venv"); await t.send("true")',
        "workspace-differs",
    ),
    "absolute": ('await t.send("ln -s $PWD/a b")', None, "workspace-differs"),
    "upload": ('await t.sandbox.upload("expected.txt"); await t.send(":")', None, "agent-changed"),
    "attachment": ('await t.send(":", files=["expected.txt"])', None, "agent-changed"),
    "ignored": ('await t.send("mkdir node_modules; : > node_modules/x")', None, "ignored-changes"),
    "large": ('await t.send("head -c 2000000 /dev/zero > large")', None, "evidence-cut"),
    "long": ('await t.send("yes | head -c 2000000")', None, "evidence-cut"),
    "secret": ("await t.send(\"echo a-long-'secret'-value > file\")", None, "evidence-cut"),
    "object": ('await t.send(": set")', None, "evidence-cut"),
    "failed": ('await t.send("false", check=False)', None, "turn-failed"),
    "errored": ('await t.send("false")', None, "turn-failed"),
    "silent": ("pass", None, "no-turns"),
    "forbidden": ('await t.send(": forbid")', None, "not-reusable"),
    "opted": ('await t.send("true")', None, "opted-out"),
    "new": (None, 'await t.send("true")', "no-result"),
}


def evals(when):
    bodies = {name: case[when] or (when and case[0]) for name, case in REFUSED.items()}
    return "import contextlib\n" + "".join(
        f"@ne.evaluation(regrade={name != 'opted'})\n"
        f"async def {name}(t):\n    {body}\n    t.check({when}, equals(1))\n"
        for name, body in bodies.items()
        if body
    )


def test_each_reason_to_refuse_leaves_its_attempt_stale_and_says_so(project):
    build(project, evals(0))
    project.write(".env", "SERVICE_TOKEN=a-long-secret-value")
    project.exp(code=1)
    calls = project.read("calls.log")
    project.module("evals/eval.py", evals(1))
    project.write("expected.txt", "other")

    dry = project.json("exp", "--dry", "--regrade")["matrix"]
    ran = project.exp("--regrade", code=1)

    told = {
        name: each["code"].removeprefix("regrade-")
        for each in ran.diagnostics
        if each["level"] == "warning" and each["code"].startswith("regrade-")
        for name in each["message"].rpartition("(")[2].rstrip(")").split(", ")
    }
    assert told == {name: case[2] for name, case in REFUSED.items()}
    assert sum(
        int(e["message"].split()[0]) for e in ran.diagnostics if "plain" in e["message"]
    ) == len(told)
    foreseen = {name: None if code.endswith("differs") else code for name, code in told.items()}
    assert {each["evalId"]: each["regradeRefusal"] for each in dry} == foreseen
    assert (ran.finished, ran.counts["unstarted"]) == ([], len(REFUSED))
    assert (ran.receipt["completion"], project.read("calls.log")) == ("incomplete", calls)
    assert ne.open_record(project.root / ".niceeval").latest().attempts == []


@pytest.mark.parametrize(
    ("path", "old", "new"),
    [
        ("experiments/main.py", 'model="m"', 'model="other"'),
        ("experiments/main.py", "done.stdout,", "done.stderr,"),
        ("experiments/main.py", '"local"', 'ne.get_sandbox("local").setup("true")'),
        ("persona.txt", "kind", "rude"),
        ("repo/run", "", "x"),
    ],
)
def test_a_change_that_the_agent_could_see_is_never_regraded(project, path, old, new):
    build(project)
    project.exp(code=1)
    edit(project, path, old, new)

    (slot,) = project.json("exp", "--dry", "--regrade")["matrix"]

    assert (slot["action"], slot["regradeRefusal"]) == ("leave", "agent-changed")


def test_an_import_can_be_regraded_unless_its_evidence_was_left_out(project, tmp_path):
    build(project)
    project.exp(code=1)
    for name, kinds in {"whole": [], "part": ["--artifacts", "events"]}.items():
        project.run("export", tmp_path / name, *kinds)
        project.run("import", tmp_path / name, "--record", tmp_path / f"{name}-record")
    next((tmp_path / "whole").rglob("events.json")).unlink()
    project.run("import", tmp_path / "whole", "--record", tmp_path / "torn-record")
    project.write("hidden/test.sh", TEST.format(42))

    torn = project.exp("--regrade", "--record", tmp_path / "torn-record", code=1)
    part = project.exp("--regrade", "--record", tmp_path / "part-record", code=1)
    whole = project.exp("--regrade", "--record", tmp_path / "whole-record")

    assert [each["code"] for each in part.diagnostics] == ["regrade-evidence-missing"]
    assert [each["code"] for each in torn.diagnostics] == ["regrade-evidence-missing"]
    assert whole.verdicts == {"fix": "passed"}


def test_a_check_on_the_cut_old_content_of_a_file_is_unavailable(project):
    evaluation = """
        @ne.evaluation
        async def shrinks(t):
            await t.sandbox.write_text("big", "a" * 10**6 + "middle" + "a" * 10**6)
            await t.send("echo small > big")
            t.file_changed("big", before=includes("middle"), label="first")
    """
    build(project, evaluation)
    project.exp()
    edit(project, "evals/eval.py", "first", "second")

    (regraded,) = project.exp("--regrade", code=1).finished

    assert regraded["error"]["code"] == "check-unavailable"


def test_a_regraded_attempt_knows_which_skills_were_installed(project):
    project.module(
        "experiments/main.py",
        """
        @ne.agent(reports_skills=True)
        def bot(prompt, ctx):
            ctx.record_installed("skill:tidy", {})
            ctx.emit(ne.SkillLoaded("kit:tidy"))
            return "done"

        experiment = ne.Experiment(agent=bot)
        """,
    )
    for n, options in enumerate([(), ("--regrade",), ("--regrade",)]):
        body = f"await t.send('Hi'); t.loaded_skill('tidy', label='{n}')"
        project.module("evals/eval.py", f"@ne.evaluation\nasync def loads(t):\n    {body}")
        assert project.exp(*options, code=1).verdicts == {"loads": "failed"}
