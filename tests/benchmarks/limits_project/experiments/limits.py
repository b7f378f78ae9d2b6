import niceeval_core as ne


@ne.agent
async def repeats(prompt):
    return "x" * int(prompt)


experiment = ne.Experiment(agent=repeats)
