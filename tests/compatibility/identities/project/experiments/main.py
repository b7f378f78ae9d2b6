import things

import niceeval_core as ne
from niceeval_otel import Otel
from niceeval_testkit import Conversation, ScriptedModel


def set_up(ctx):
    ctx.progress("starting")


def plain(agent="function", sandbox="local", **settings):
    return ne.Experiment(agent=things.AGENTS[agent], sandbox=sandbox, evals=["plain"], **settings)


experiments = {
    **{f"agent-{name}": plain(agent=name) for name in things.AGENTS},
    **{f"on-{name}": plain(sandbox=each) for name, each in things.PROVIDERS.items()},
    "settings": plain(
        model="model-1",
        reasoning_effort="low",
        turn_timeout=30,
        flags={"memory": "on", "url": things.URL},
        provenance_flags=["url"],
        setup=set_up,
        plugins=[Otel(), ScriptedModel(Conversation("Hello."))],
        judge={"model": "judge-1", "base_url": things.URL},
        inputs=["box/note.txt"],
        reuse_sandbox=True,
    ),
    "evals": ne.Experiment(
        agent=things.AGENTS["function"], sandbox="local", evals=["cases", "held"]
    ),
    "tasks": ne.Experiment(
        agent=things.AGENTS["claude-code"], sandbox="docker", evals=["layered", "tasks"]
    ),
}
