"""`solution=` with `oracle` and `nop`, a clean copy of the sandbox, and checks on changed paths."""

SANITY = "experiments = {n: ne.Experiment(agent=n, sandbox='local') for n in ('oracle', 'nop')}"
SOLVED = """
async def write_it(sandbox, ctx):
    await sandbox.write_text("answer", "42")

@ne.evaluation(solution=write_it)
async def by_step(t):
    await t.send("Answer.")
    t.file_changed("answer", after="42")

@ne.evaluation(cases={"right": "42", "wrong": "41"}, solution=lambda it: f"printf {it} >>answer")
async def by_case(t, case):
    await t.send("Answer.")
    await t.send("Sure?")
    t.file_changed("answer", after="42")
"""


def test_any_eval_with_a_solution_is_checked_and_only_oracle_depends_on_it(project):
    project.module("experiments/sanity.py", SANITY)
    project.module("evals/eval.py", SOLVED)

    run = project.exp("--allow-failures")

    assert [each["evalId"] for each in run.diagnostics if each["code"] == "broken-task"] == [
        "by_case/wrong"
    ]
    report = project.json("broken-tasks", code=1)
    assert (report["sound"], report["broken"]) == (2, 1)

    project.module("evals/eval.py", SOLVED.replace('"answer", "42"', '"answer", "43"'))
    again = project.exp("--allow-failures").executed
    assert [(it["experimentId"], it["evalId"], it["verdict"]) for it in again] == [
        ("sanity/oracle", "by_step", "failed")
    ]


def test_a_task_that_skips_itself_is_unchecked_and_not_broken(project):
    project.module("experiments/sanity.py", SANITY)
    project.module(
        "evals/eval.py", "@ne.evaluation(solution=':')\nasync def it(t): t.skip('no GPU')"
    )
    project.exp()

    report = project.json("broken-tasks", code=1)

    assert (report["broken"], report["unchecked"]) == (0, 1)
    assert report["findings"][0]["detail"] == "no GPU"


def test_no_task_is_sound_while_the_project_does_not_load(project):
    project.module("experiments/sanity.py", SANITY)
    project.module("evals/eval.py", SOLVED.replace(', "wrong": "41"', ""))
    project.exp("--allow-failures")
    project.run("broken-tasks")

    project.write("evals/eval.py", "def broken(")

    assert project.json("broken-tasks", code=1)["unchecked"] == 2


def test_a_solution_that_is_no_step_is_refused(project):
    project.module("evals/eval.py", "@ne.evaluation(solution=42)\nasync def it(t): pass")

    assert "a shell string" in project.run("list", code=1).stderr


def test_a_copy_has_what_the_eval_did_and_only_the_agents_files(project):
    project.module(
        "experiments/x.py",
        "box = ne.get_sandbox('local').prepare('echo step >log')\n"
        "experiment = ne.Experiment(agent=ne.CommandAgent(['sh']), sandbox=box)",
    )
    project.write("given/spared/file", "old\n")
    project.module(
        "evals/eval.py",
        """
        @ne.evaluation
        async def it(t):
            await t.sandbox.upload("given")
            await t.sandbox.shell(f"echo before >>{t.sandbox.workdir}/log")
            await t.send("touch ~/outside made; rm -r spared; ln -s / spared")
            await t.sandbox.shell("touch between")
            await t.send("touch later")
            await t.sandbox.shell("touch after")
            await t.sandbox.write_text("written", "")
            async with t.open_copy(without=["spared/file"]) as copy:
                seen = await copy.shell("ls ~; ls; cat log spared/file")
            wanted = "between later log made spared written step before old"
            assert seen.stdout.split() == wanted.split()
            assert await t.sandbox.read_text("log") == "step\\nbefore\\n"
            assert [it.path for it in t.changes] == ["later", "made", "spared", "spared/file"]
        """,
    )

    assert project.exp().verdicts == {"it": "passed"}


def test_only_changed_and_not_changed_take_gitignore_patterns(project):
    project.module(
        "experiments/x.py",
        "experiment = ne.Experiment(agent=ne.CommandAgent(['sh']), sandbox='local')",
    )
    project.module(
        "evals/eval.py",
        """
        @ne.evaluation
        async def it(t):
            await t.send("mkdir -p src/a tests; touch src/a/b.py tests/test_b.py")
            await t.send("mkdir -p src/node_modules; touch src/node_modules/jest.js")
            assert t.not_changed("node_modules/", optional=True).outcome == "unavailable"
            assert t.only_changed(["src/", "tests/**"])
            assert t.only_changed("*.py")
            assert t.not_changed(["docs/", "*.lock"])
            assert t.only_changed("src/**", optional=True).detail == "unexpected tests/test_b.py"
            for pattern in ("tests", "./tests/", "test_*.py", f"{t.sandbox.workdir}/tests"):
                assert not t.not_changed(pattern, optional=True)
        """,
    )

    assert project.exp().verdicts == {"it": "passed"}
