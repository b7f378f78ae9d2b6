import json

from niceeval_core.interfaces.context import AgentContext, Context

SHOWS_ITS_CTX = """
import json

def show(ctx, where):
    plain = (str, int, dict, list, tuple, type(None))
    others = [name for name, value in vars(ctx).items() if not isinstance(value, plain)]
    with open(f"{where}.json", "w") as file:
        json.dump({"names": dir(ctx), "others": sorted(others)}, file)

def bot(prompt, ctx):
    show(ctx, "turn")
    return prompt

experiment = ne.Experiment(
    agent=ne.agent(bot),
    setup=lambda ctx: show(ctx, "setup"),
    teardown=lambda ctx: show(ctx, "teardown"),
)
"""


def public(names):
    return {name for name in names if not name.startswith("_")}


def test_a_ctx_is_plain_values_and_one_sink_also_outside_a_run(project):
    project.module("experiments/main.py", SHOWS_ITS_CTX)
    project.module("evals/eval.py", "@ne.evaluation\nasync def a(t):\n    assert await t.send('a')")
    project.exp()
    (project.root / "teardown.json").unlink()
    project.run("exp", "--teardown")

    for where in ("setup", "teardown"):
        seen = json.loads(project.read(f"{where}.json"))
        assert seen["others"] == ["_sink"]
        assert public(seen["names"]) == public(dir(Context))
    turn = json.loads(project.read("turn.json"))
    assert turn["others"] == ["_sink", "session"]
    assert public(turn["names"]) >= public(dir(AgentContext))


def test_a_grader_that_edits_its_judge_leaves_the_next_graders_alone(world):
    async def takes_the_model(subject, ctx):
        return ctx.judge.pop("model") == "strict"

    async def judged_twice(t):
        for _each in range(2):
            await t.judge("a reply", takes_the_model, at_least=1)

    world.add_evals("e", body=judged_twice)
    world.add_experiment(judge={"model": "strict"})
    world.run()

    assert [result.verdict for result in world.results] == ["passed"]
