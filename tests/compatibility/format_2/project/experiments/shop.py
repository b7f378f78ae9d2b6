"""Stand-in agents: two that are compared, and one whose evals build on each other."""

import niceeval_core as ne


@ne.agent
def clerk(prompt, ctx):
    ctx.state["order"]["refunded"] = ctx.flags["refunds"]
    ctx.metric("lookups", 1)
    return "Done."


experiments = {
    "old": ne.Experiment(agent=clerk, flags={"refunds": False}, evals=["shop/"]),
    "new": ne.Experiment(agent=clerk, flags={"refunds": True}, evals=["shop/"], min_pass_rate=0.8),
    "chain": ne.Experiment(
        agent=ne.CommandAgent(["sh", "-c", "echo a >> notes"]), sandbox="local", evals=["chain/"]
    ),
}
