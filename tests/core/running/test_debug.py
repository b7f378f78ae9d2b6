"""`niceeval debug` is held against what a run really does."""

import pytest

TRACING = """
import contextlib, os
from niceeval_core.extend import Capabilities

def note(title):
    with open(os.path.join(os.path.dirname(__file__), "log"), "a") as log:
        print(title, file=log)

@contextlib.asynccontextmanager
async def noted(title, value=None):
    note(title)
    try:
        yield value
    finally:
        note(title)

def plugin(name, *levels):
    hooks = {f"niceeval_wrap_{level}": lambda self: noted(name) for level in levels}
    return type(name, (), hooks)()

def step(name):
    async def action(sandbox, ctx):
        note(f"{name}()")
    action.__name__ = name
    return action

def layer(base, who):
    for stage in ("teardown", "prepare", "setup"):
        base = getattr(base, stage)(step(f"{stage}_{who}"))
    return base

def start(ctx):
    note("start()")

def stop(ctx):
    note("stop()")

class Bot:
    name, capabilities = "bot", Capabilities()

    def identity(self):
        return {}

    async def preflight(self, ctx):
        note("bot.preflight()")

    def open_invocation(self):
        return noted("bot.open_invocation()")

    def open(self, sandbox, ctx):
        return noted("bot")

class Grader:
    async def check_judge(self, ctx):
        note("check_judge()")

    async def __call__(self, subject, ctx):
        return 1.0

grader = Grader()
"""
LEVELS = '"experiment", "group", "sandbox", "attempt"'


@pytest.mark.parametrize("has_set_up", [True, False])
@pytest.mark.parametrize("in_group", [True, False])
def test_debug_lists_every_step_that_a_run_takes_in_the_same_order(project, in_group, has_set_up):
    project.module("tracing.py", TRACING)
    around = f'setup=start, teardown=stop, plugins=[plugin("A", {LEVELS}), plugin("B", {LEVELS})]'
    project.module(
        "experiments/main.py",
        f"""
        from tracing import *
        sandbox = layer(ne.get_sandbox("local"), "experiment")
        experiment = ne.Experiment(agent=Bot(), sandbox=sandbox, {around if has_set_up else ""})
        """,
    )
    project.module(
        "evals/eval.py",
        f"""
        from tracing import grader, layer, note, plugin
        group = ne.Group("g", plugins=[plugin("OfGroup", {LEVELS})]) if {in_group} else None

        @ne.evaluation(
            group=group, sandbox=layer(ne.Layer(), "eval"), plugins=[plugin("OfEval", {LEVELS})]
        )
        async def works(t):
            note("the eval")
            await t.judge("anything", grader, at_least=1)
        """,
    )
    steps = project.json("debug", "main", "works")["steps"]
    assert not (project.root / "log").exists()
    project.exp()

    listed = ["the eval" if it["phase"] == "eval.run" else it["detail"] for it in steps]
    assert listed.index("local") < listed.index("setup_experiment()")
    assert listed.index("teardown_eval()") < listed.index("local.destroy()")
    users_own = [title for title in listed if not title.startswith("local")]
    assert users_own == project.read("log").splitlines()
    assert users_own.count("OfGroup") == (6 if in_group else 0)


def test_debug_lists_the_lease_and_the_judges_key(project):
    project.module(
        "experiments/main.py",
        """
        experiment = ne.Experiment(
            agent=ne.agent(str.upper), shared_state="db", judge={"api_key_env": "JUDGE_KEY"}
        )
        """,
    )
    project.module("evals/eval.py", "@ne.evaluation\nasync def works(t):\n    assert True")
    listed = [step["detail"] for step in project.json("debug", "main", "works")["steps"]]
    assert listed[:2] == ["lease db", "$JUDGE_KEY"]
    assert listed[-1] == "release db"
