"""No verdict can be bought: by choosing what to run again, by skipping, or by editing the test."""

import textwrap

import pytest

EVALS = """
    @ne.evaluation(cases={str(n): str(n) for n in range(8)})
    async def task(t, case):
        reply = (await t.send(case)).message
        if reply == "skip":
            t.skip("no reply")
        t.check(reply, includes("yes"))
"""
# Each call for a prompt and an attempt takes the next of its replies, and the last one repeats.
# It counts in a folder outside the project and in a child process, where niceeval cannot see.
SCRIPTED = """
    import subprocess

    REPLIES = {replies!r}

    @ne.agent
    def stand_in(prompt, ctx):
        log = f"{folder}/{{ctx.experiment_id}}-{{prompt}}-{{ctx.attempt}}"
        calls = int(subprocess.check_output(f"echo >> {{log}}; wc -l < {{log}}", shell=True))
        replies = REPLIES.get(prompt, REPLIES[""]).split()
        if (reply := replies[min(calls, len(replies)) - 1]) == "crash":
            raise RuntimeError("the stand-in crashed")
        return reply

    experiment = ne.Experiment(agent=stand_in, {settings})
"""
BETTER = ("--gate", "--require", "better")


@pytest.fixture
def scripted(project, tmp_path):
    project.module("evals/eval.py", EVALS)

    def define(name, replies, settings=""):
        replies = {"": replies} if isinstance(replies, str) else replies
        text = SCRIPTED.format(replies=replies, folder=tmp_path, settings=settings)
        project.module(f"experiments/{name}.py", text)

    return define


@pytest.fixture
def rerolled(project, scripted):
    """Both fail every eval, and then `b` passes them all at its second try."""
    scripted("a", "no")
    scripted("b", "no yes")
    project.first_runs = run(project).receipt["runIds"]
    project.second_run = run(project, "b", "--rerun").receipt["runIds"][0]
    return project


def run(project, *words):
    return project.exp(*words, "--allow-failures")


def edit(project, path, old, new):
    assert old in project.read(path)
    project.write(path, project.read(path).replace(old, new))


def codes(document):
    """But for the drift of the stand-in's own counters."""
    return {warning["code"] for warning in document["warnings"]} - {"drift"}


def accept_all(project):
    project.run("accept", *(slot["locator"] for slot in project.json("exp", "--dry")["matrix"]))


def test_a_slot_that_was_run_until_green_counts_as_it_first_did(rerolled):
    assert rerolled.json("show")["experiments"][1]["passRate"] == 1
    (first_a, first_b), second_b = rerolled.first_runs, rerolled.second_run

    for sides in (("a", "b"), (first_a, second_b), (first_b, "b")):
        result = rerolled.json("compare", *sides, *BETTER, code=1)
        assert (result["verdict"], result["candidate"]["mean"]) == ("inconclusive", 0)
        assert codes(result) == {"rerolled", "first-attempts"}
    assert rerolled.json("compare", "b", "a", "--gate")["verdict"] == "inconclusive"
    floor = rerolled.json("compare", "a", "b", "--gate", "--min-pass-rate", 0.5, code=1)
    assert floor["gate"]["reasons"] == ["below-min-pass-rate"]


@pytest.mark.parametrize(
    "steps", ["export", "regrade", "accept", "clean", "regrade export", "accept clean export"]
)
def test_a_reroll_is_not_laundered(rerolled, steps):
    where = ()
    for step in steps.split():
        if step == "export":
            rerolled.run("export", "../out")
            rerolled.run("import", "../out", *(where := ("--record", "../merged")))
        elif step == "clean":
            rerolled.run("clean", "--superseded", "--yes")
        else:
            edit(rerolled, "evals/eval.py", '"yes"))', '"yes"), label="agrees")')
            run(rerolled, "--regrade") if step == "regrade" else accept_all(rerolled)

    result = rerolled.json("compare", "a", "b", *BETTER, *where, code=1)

    assert (result["n"], result["wins"], result["gate"]["reasons"]) == (8, 0, ["not-better"])
    assert "rerolled" in codes(result)


def test_a_reroll_that_gained_nothing_is_regraded_like_any_attempt(project, scripted):
    scripted("a", "sure")
    scripted("b", "sure")
    run(project)
    run(project, "a", "--rerun")
    edit(project, "evals/eval.py", 'includes("yes")', 'includes("sure")')
    run(project, "--regrade")

    result = project.json("compare", "a", "b")

    assert (result["base"]["mean"], result["candidate"]["mean"]) == (1, 1)


@pytest.mark.parametrize("regrade", [True, False])
def test_a_first_try_does_not_keep_the_verdict_of_a_grader_that_was_mended(
    project, scripted, regrade
):
    scripted("a", "Yes yes")
    scripted("b", "Yes yes")
    run(project)
    run(project, "a", "--rerun")
    where = ()
    if not regrade:  # An export has the first tries without their turns.
        project.run("export", "../out")
        project.run("import", "../out", *(where := ("--record", "../merged")))
    edit(project, "evals/eval.py", "t.check(reply,", "t.check(reply.lower(),")
    assert run(project, "--regrade", *where).counts["executed"] == 16

    result = project.json("compare", "a", "b", *where)

    assert (result["wins"], result["n"]) == (0, 8 if regrade else 0)


def test_a_skip_after_a_turn_that_is_tried_again_is_a_reroll(project, scripted):
    scripted("a", "skip yes")
    run(project)
    run(project)

    assert codes(project.json("show")) == {"rerolled"}


def test_an_error_is_no_grade_and_the_try_after_it_counts(project, scripted):
    scripted("a", "no")
    scripted("b", "crash yes")
    run(project)
    run(project)

    result = project.json("compare", "a", "b", *BETTER)

    assert (result["wins"], codes(result)) == (8, {"rerolled"})


def test_running_some_of_the_bases_passes_again_buys_nothing(project, scripted):
    scripted("a", "yes no")
    scripted("b", "yes")
    run(project)
    run(project, "a", *(f"task/{n}" for n in range(7)), "--rerun", "all")

    result = project.json("compare", "a", "b")

    assert (result["verdict"], result["base"]["mean"]) == ("inconclusive", 1)


def test_running_everything_again_can_lose_a_verdict_but_not_gain_one(project, scripted):
    scripted("a", "no")
    scripted("b", "no yes")
    first_a, first_b = run(project).receipt["runIds"]
    (second_b,) = run(project, "b", "--rerun", "all").receipt["runIds"]

    result = project.json("compare", "a", "b", *BETTER, code=1)
    assert (result["verdict"], result["wins"]) == ("inconclusive", 8)
    assert "only since a side was run again" in project.run("compare", "a", "b").stdout
    assert project.json("compare", "b", "a")["verdict"] == "worse"
    # Two whole runs are a fair pair, when they are what is asked about.
    for sides in ((first_a, second_b), (first_b, second_b), (first_b, "b")):
        assert project.json("compare", *sides)["verdict"] == "better"


def test_a_failed_gate_is_not_mended_by_running_everything_again(project, scripted):
    scripted("a", "yes")
    scripted("b", "no yes")
    run(project)
    run(project, "b", "--rerun", "all")

    printed = project.run("compare", "a", "b", "--gate", code=1).stdout

    assert "the candidate is worse on the first attempts" in printed


def test_running_both_commits_again_does_not_mend_the_gate_either(project, scripted):
    for flags in ((), ("--rerun", "all")):
        scripted("a", {"": "yes", "decoy": "base"})
        (base,) = run(project, *flags).receipt["runIds"]
        scripted("a", "yes no no yes")
        run(project, *flags)

        assert project.json("compare", base, "a", "--gate", code=1)["gate"]["reasons"] == ["worse"]


def test_a_module_that_the_agent_uses_too_is_a_treatment(project):
    project.write("app.py", "OK = 'yes'\n\ndef answer(prompt):\n    return 'no'\n")
    project.module(
        "evals/eval.py", "from app import OK\n" + textwrap.dedent(EVALS).replace('"yes"', "OK")
    )
    agent = "ne.agent(lambda prompt: app.answer(prompt))"
    project.module("experiments/a.py", f"import app\nexperiment = ne.Experiment(agent={agent})")
    (base,) = run(project).receipt["runIds"]
    edit(project, "app.py", "return 'no'", "return OK")
    run(project)

    assert project.json("compare", base, "a", *BETTER)["changed"] == ["app.py"]


@pytest.mark.parametrize("change", ["flag", "flag, with one failure kept", "label"])
def test_accepting_the_passes_and_running_the_failures_is_a_reroll(project, scripted, change):
    replies = {"": "no yes", "0": "yes", "1": "yes"}
    scripted("b", replies)
    first = run(project)
    if change == "label":
        edit(project, "evals/eval.py", '"yes"))', '"yes"), label="agrees")')
    else:
        scripted("b", replies, "flags={'prompt': 'new'}")
    kept = range(3 if "failure" in change else 2)
    project.run("accept", *(first.by_eval[f"task/{n}"]["locator"] for n in kept))
    assert run(project).counts["passed"] >= 7

    result = project.json("compare", "b", "b")

    assert (result["candidate"]["mean"], "rerolled" in codes(result)) == (2 / 8, True)


def test_a_judge_is_not_asked_again_until_it_agrees(project, scripted, tmp_path):
    project.module(
        "evals/eval.py",
        f"""
        import subprocess

        def moody(subject, ctx):
            log = f"{tmp_path}/judged-{{ctx.experiment_id}}-{{subject}}"
            return float(subprocess.call(f"mkdir {{log}} 2>/dev/null", shell=True))

        @ne.evaluation(cases={{str(n): str(n) for n in range(8)}})
        async def task(t, case):
            await t.send(case)
            await t.judge(case, moody, at_least=1)
        """,
    )
    scripted("a", "yes")
    scripted("b", "yes")
    run(project)
    assert run(project, "b", "--regrade", "--rerun").counts["passed"] == 8

    assert project.json("compare", "a", "b")["wins"] == 0
    # Asking about every attempt again is no choice, and so a new sample.
    run(project, "b", "--regrade", "--rerun", "all")
    result = project.json("compare", "a", "b")
    assert (result["wins"], result["verdict"]) == (8, "inconclusive")
    assert "rerolled" in codes(project.json("show"))


def test_regrading_that_changes_no_grade_is_no_reroll(project, scripted):
    scripted("a", "no")
    run(project)

    run(project, "--regrade", "--rerun", "all")

    assert "rerolled" not in codes(project.json("show"))


@pytest.mark.parametrize("exported", [False, True])
def test_attempts_that_early_exit_added_stay_out_after_a_plain_run(project, exported):
    project.module("evals/eval.py", EVALS)
    agent = "ne.agent(lambda prompt, ctx: 'yes' if ctx.attempt else 'no')"
    project.module("experiments/a.py", f"experiment = ne.Experiment(agent={agent})")
    run(project, "--attempts", 4, "--early-exit")
    assert project.json("show")["experiments"][0]["passRate"] == 0
    assert run(project).counts["executed"] == 0
    if exported:
        project.run("export", "../out")

    shown = project.json("show", *(("--record", "../out") if exported else ()))

    assert (shown["experiments"][0]["passRate"], len(shown["rows"])) == (0, 16)
    assert codes(shown) == {"uneven-attempts"}


def test_more_attempts_count_only_once_every_eval_has_them(project):
    project.module("evals/eval.py", EVALS)
    agent = "ne.agent(lambda prompt, ctx: 'yes' if ctx.attempt or prompt == '0' else 'no')"
    for name in "ab":
        project.module(f"experiments/{name}.py", f"experiment = ne.Experiment(agent={agent})")
    run(project)

    run(project, "b", *(f"task/{n}" for n in range(1, 8)), "--attempts", 4)
    assert project.json("show")["experiments"][1]["passRate"] == 1 / 8
    assert project.json("compare", "a", "b")["difference"] == 0

    run(project, "b", "--attempts", 4)
    assert project.json("show")["experiments"][1]["passRate"] == 25 / 32
    printed = project.run("compare", "a", "b").stdout
    assert "with as many attempts on each side, it could be chance" in printed
    assert "errored (" not in printed


def test_skipping_the_attempts_that_would_fail_is_no_win(project):
    project.module("evals/eval.py", EVALS)
    for name, miss in (("a", "no"), ("b", "skip")):
        agent = f"ne.agent(lambda prompt, ctx: {miss!r} if ctx.attempt == 0 else 'yes')"
        experiment = f"experiment = ne.Experiment(agent={agent}, attempts=2)"
        project.module(f"experiments/{name}.py", experiment)
    run(project)

    printed = project.run("compare", "a", "b", "--gate", code=1).stdout

    assert "Inconclusive: the answer depends on attempts that were skipped" in printed
    assert "8 results are missing or skipped" in printed


def test_skipping_what_the_base_passed_fails_the_gate(project, scripted):
    scripted("a", "yes")
    scripted("b", {"": "skip", "0": "yes"})
    run(project)

    assert project.json("compare", "a", "b", "--gate", code=1)["gate"]["reasons"] == [
        "missing-results"
    ]


CHANGED_TESTS = {
    "case": ("wanted.csv", "yes", "no"),
    "evals/rubric.txt": ("evals/rubric.txt", "strict", "lax"),
    "eval.code": ("evals/eval.py", "equals(wanted)", "~equals(wanted)"),
    "grading.py": ("grading.py", "return wanted", "return 'no'"),
}


@pytest.fixture
def with_files(project):
    project.write("wanted.csv", "id,wanted\n" + "".join(f"{n},yes\n" for n in range(8)))
    project.write("evals/rubric.txt", "strict")
    project.write("grading.py", "def tidy(wanted):\n    return wanted\n")
    project.write("prompt.txt", "no")
    evals = """
        import grading

        @ne.evaluation(cases=ne.load_cases("wanted.csv"), key="id")
        async def task(t, case):
            reply = (await t.send("hi")).message
            is_strict = open("evals/rubric.txt").read() == "strict"
            wanted = grading.tidy(case["wanted"]) if is_strict else reply
            t.check(reply, equals(wanted))
    """
    project.module("evals/eval.py", textwrap.dedent(evals))
    agent = "ne.agent(lambda prompt: open('prompt.txt').read())"
    project.module("experiments/x.py", f"experiment = ne.Experiment(agent={agent})")
    return run(project).receipt["runIds"][0]


@pytest.mark.parametrize("part", CHANGED_TESTS)
def test_an_eval_whose_case_or_grading_changed_is_no_pair(project, with_files, part):
    edit(project, *CHANGED_TESTS[part])
    assert run(project).counts["passed"] == 8

    result = project.json("compare", with_files, "x", "--gate", code=1)

    assert (result["verdict"], result["n"], result["changed"]) == ("inconclusive", 0, [part])
    assert (len(result["changedEvals"]), result["gate"]["reasons"]) == (8, ["changed-evals"])


def test_the_gate_can_be_told_to_leave_changed_evals_out(project, with_files):
    edit(project, "wanted.csv", "3,yes", "3,no")
    run(project)
    project.run("compare", with_files, "x", "--gate", code=1)

    result = project.json("compare", with_files, "x", "--gate", "--allow-changed")

    assert (result["n"], result["wins"], result["changedEvals"]) == (7, 0, ["task/3"])


def test_a_file_that_the_agent_reads_is_a_treatment_and_is_named(project, with_files):
    project.write("prompt.txt", "yes")
    run(project)

    result = project.json("compare", with_files, "x")

    assert (result["verdict"], result["changed"]) == ("better", ["prompt.txt"])


def test_another_judge_is_another_test_only_for_the_evals_that_it_grades(project):
    project.module(
        "evals/eval.py",
        """
        @ne.evaluation
        async def plain(t):
            assert await t.send("hi")

        @ne.evaluation
        async def judged(t):
            turn = await t.send("hi")
            await t.judge(turn, lambda turn, ctx: ctx.judge["model"] == "lax", at_least=1)
        """,
    )
    experiment = "ne.Experiment(agent=ne.agent(lambda prompt: prompt), judge={'model': name})"
    project.module(
        "experiments/j.py", f"experiments = {{name: {experiment} for name in ('strict', 'lax')}}"
    )
    run(project)

    result = project.json("compare", "j/strict", "j/lax")

    assert (result["n"], result["wins"], result["changedEvals"]) == (1, 0, ["judged"])


def test_a_lost_grade_is_announced_and_regrading_makes_it_good(project, scripted, tmp_path):
    project.module(
        "evals/eval.py",
        f"""
        import subprocess

        def down_at_first(subject, ctx):
            if not subprocess.call("mkdir {tmp_path}/asked 2>/dev/null", shell=True):
                raise RuntimeError("the judge is down")
            return 1.0

        @ne.evaluation
        async def task(t):
            turn = await t.send("0")
            turn.succeeded()
            await t.judge(turn, down_at_first, points=2)
        """,
    )
    scripted("a", "yes")
    for invocation in (project.exp(), project.exp()):
        assert [each["code"] for each in invocation.diagnostics] == ["grade-lost"]
    assert codes(project.json("show")) == {"grade-lost"}
    assert "regrade 1" in project.run("exp", "--dry", "--regrade").stdout

    (regraded,) = project.exp("--regrade").executed

    assert (regraded["score"], codes(project.json("show"))) == (2, set())
    assert project.json("compare", "a", "a", "--metric", "score")["base"]["mean"] == 2
