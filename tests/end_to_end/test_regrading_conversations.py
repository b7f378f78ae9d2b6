"""`--regrade` of a conversation. The agent and the users are stand-ins that log each call."""

import pytest

EXPERIMENT = """
    def bot(prompt, ctx):
        with open("agent.log", "a") as log:
            log.write("x")
        if "refund" in prompt:
            ctx.state["order"]["refunded"] = True
        return "Noted."

    experiment = ne.Experiment(agent=ne.agent(bot), judge={"model": "one"})
"""
EVAL = """
    from pathlib import Path

    CLOSING = Path("closing.txt").read_text()

    def customer(transcript, ctx):
        with open("user.log", "a") as log:
            log.write("x")
        ctx.add_usage(ne.Usage(cost_usd=0.5))
        ctx.metric("patience", 1)
        ctx.state["visits"] = ctx.state.get("visits", 0) + 1
        lines = [Path("opening.txt").read_text(), "A refund, please.", CLOSING, None]
        return lines[len(transcript) // 2]

    @ne.evaluation
    async def refund(t):
        order = t.state["order"] = {"days": 3, "refunded": False}
        await t.converse(customer, max_turns=9)
        assert (order["refunded"], t.state.get("visits", 4)) == ("wrong", 4)
"""
CORRECTION = ("evals/eval.py", '"wrong"', "True")


def first_run(project, *edits):
    project.module("experiments/main.py", EXPERIMENT)
    project.module("evals/eval.py", EVAL)
    project.write("opening.txt", "Hello.")
    project.write("closing.txt", "Thanks.")
    for each in edits:
        edit(project, *each)
    ran = project.exp(code=1)
    assert ran.counts["failed"] == 1
    for log in ("agent.log", "user.log"):
        project.write(log, "")
    edit(project, *CORRECTION)
    return ran


def edit(project, path, old, new):
    assert old in project.read(path)
    (project.root / path).write_text(project.read(path).replace(old, new))


def refusal(project):
    ran = project.exp("--regrade", code=1)
    assert (ran.finished, project.read("agent.log")) == ([], "")
    return [each["code"] for each in ran.diagnostics]


@pytest.mark.slow
def test_a_corrected_check_sees_the_same_state_and_calls_neither_agent_nor_user(project):
    first = first_run(project)
    project.run("export", "tree", "--run", *first.receipt["runIds"])
    project.run("import", "tree", "--record", "elsewhere")

    for record in ([], ["--record", "elsewhere"]):
        (finished,) = project.exp("--regrade", *record).finished
        assert (finished["verdict"], finished["estimatedCostUSD"]) == ("passed", 0)
    shown = project.json("show", finished["locator"], *record)
    assert (shown["fullCostUSD"], shown["metrics"]) == (2, {"patience": 4})
    assert project.read("agent.log") == project.read("user.log") == ""
    assert project.exp().executed == []

    project.write("opening.txt", "Good day.")
    assert len(project.exp().executed) == 1


@pytest.mark.parametrize(
    ("change", "code"),
    [
        (("evals/eval.py", "A refund, please.", "Hm."), "user-differs"),
        (("evals/eval.py", '"days": 3', '"days": 90'), "state-differs"),
        (("opening.txt", "Hello", "Hi"), "agent-changed"),
        pytest.param(("closing.txt", "Thanks", "Bye"), "agent-changed", marks=pytest.mark.slow),
    ],
)
def test_a_conversation_that_would_now_go_otherwise_is_not_replayed(project, change, code):
    first_run(project)
    edit(project, *change)

    assert refusal(project) == [f"regrade-{code}"]
    assert project.read("user.log") == ""


@pytest.mark.slow
def test_a_conversation_that_max_turns_ended_cannot_be_made_longer(project):
    first_run(project, ("evals/eval.py", "max_turns=9", "max_turns=2"))
    edit(project, "evals/eval.py", "max_turns=2", "max_turns=9")

    assert refusal(project) == ["regrade-prompt-differs"]


@pytest.mark.slow
def test_a_user_that_reads_the_judges_settings_is_another_under_another_model(project):
    # As a user from a library does, with no word of it in the project's code.
    reads = "cost_usd=0.5, model=getattr(ctx, 'jud' + 'ge')['model']"
    first_run(project, ("evals/eval.py", "cost_usd=0.5", reads))
    edit(project, "experiments/main.py", '"one"', '"two"')

    assert refusal(project) == ["regrade-user-differs"]


def test_a_state_that_is_not_data_is_never_graded_as_if_the_agent_had_left_it_alone(project):
    first_run(project, ("evals/eval.py", '"days": 3', '"days": object()'))

    assert refusal(project) == ["regrade-state-not-stored"]


@pytest.mark.slow
def test_a_script_that_cannot_be_seen_into_is_asked_whether_it_still_says_the_same(project):
    script = 'lines = iter(["A refund."]); await t.converse(lambda *_: next(lines, None),'
    first_run(project, ("evals/eval.py", "await t.converse(customer,", script))

    assert project.exp("--regrade").counts["passed"] == 1
    edit(project, "evals/eval.py", '"A refund."', '"No refund."')
    assert refusal(project) == ["regrade-user-differs"]


PAYS = "ctx.add_usage(ne.Usage(cost_usd=0.5))"
KINDS_OF_USER = {
    "a nested function that reads a file": f"""
        @ne.evaluation
        async def talk(t):
            def user(transcript, ctx):
                {PAYS}
                return None if transcript else open("opening.txt").read()
            await t.converse(user)
            assert t.reply == "wrong"
        """,
    "a global that the eval sets": f"""
        SAYS = {{}}

        def user(transcript, ctx):
            {PAYS}
            return None if transcript else SAYS["first"]

        @ne.evaluation
        async def talk(t):
            SAYS["first"] = open("opening.txt").read()
            await t.converse(user)
            assert t.reply == "wrong"
        """,
    "a helper module that the eval sets": """
        import people

        @ne.evaluation
        async def talk(t):
            people.FIRST = open("opening.txt").read()
            await t.converse(people.user)
            assert t.reply == "wrong"
        """,
    "a value named like a secret": f"""
        class User:
            def __init__(self, password):
                self.password = password

            def __call__(self, transcript, ctx):
                {PAYS}
                return None if transcript else self.password

        @ne.evaluation
        async def talk(t):
            await t.converse(User(open("opening.txt").read()))
            assert t.reply == "wrong"
        """,
    "a case row": f"""
        def says(line):
            def user(transcript, ctx):
                {PAYS}
                return None if transcript else line
            return user

        @ne.evaluation(cases={{"one": {{"user": says(open("opening.txt").read())}}}})
        async def talk(t, case):
            await t.converse(case["user"])
            assert t.reply == "wrong"
        """,
}


def run_with(project, source):
    project.module("experiments/main.py", EXPERIMENT)
    project.module("evals/eval.py", source)
    user = f"def user(transcript, ctx):\n    {PAYS}\n    return None if transcript else FIRST"
    project.module("people.py", user)
    project.write("opening.txt", "Hello-there-1234")
    assert project.exp(code=1).counts["failed"] == 1
    project.write("agent.log", "")
    edit(project, "evals/eval.py", '"wrong"', '"Noted."')


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS_OF_USER)
def test_a_user_is_replayed_only_while_all_that_it_goes_by_is_the_same(project, kind):
    run_with(project, KINDS_OF_USER[kind])
    assert project.exp("--regrade").counts["passed"] == 1

    project.write("opening.txt", "Hello-there-5678")
    assert refusal(project) in (["regrade-user-differs"], ["regrade-agent-changed"])


REMEMBERS = """
    class User:
        gave_up = False

        def __call__(self, transcript, ctx):
            {pays}
            self.gave_up = bool(transcript)
            return None if transcript else "Hello."

    @ne.evaluation
    async def talk(t):
        await t.converse(user := User())
        assert t.reply == "wrong"
        assert not user.gave_up
"""


def test_what_a_free_user_notes_in_itself_is_noted_again(project):
    run_with(project, REMEMBERS.format(pays=""))

    assert project.exp("--regrade", code=1).counts["failed"] == 1


@pytest.mark.slow
def test_a_paid_user_that_notes_things_in_itself_is_not_graded_without_them(project):
    run_with(project, REMEMBERS.format(pays=PAYS))

    assert refusal(project) == ["regrade-user-differs"]


def test_the_changes_of_a_turn_that_is_no_longer_taken_are_not_graded(project):
    other = 'await t.new_session().send("A refund.")'
    run_with(
        project,
        f"""
        @ne.evaluation
        async def talk(t):
            order = t.state["order"] = {{"refunded": False}}
            {other}
            await t.send("Hello.")
            assert order["refunded"] and t.reply == "wrong"
        """,
    )
    edit(project, "evals/eval.py", other, "pass")

    assert refusal(project) == ["regrade-prompt-differs"]


def test_a_value_that_the_eval_sets_in_a_module_of_the_users_is_part_of_the_user(project):
    project.write("script.py", "LINE = ''")
    first_run(
        project,
        ("evals/eval.py", "from pathlib import Path", "from pathlib import Path\nimport script"),
        ("evals/eval.py", '"A refund, please."', "script.LINE"),
        ("evals/eval.py", "order = t.state", 'script.LINE = "A refund."; order = t.state'),
    )
    assert project.exp("--regrade").counts["passed"] == 1
    edit(project, "evals/eval.py", '"A refund."', '"Hm."')

    assert refusal(project) == ["regrade-user-differs"]
