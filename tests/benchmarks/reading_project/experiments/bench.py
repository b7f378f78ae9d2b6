import random

import niceeval_core as ne


@ne.agent
async def stand_in(prompt, ctx):
    """It reports tokens, and fails about one attempt in ten."""
    dice = random.Random(f"{ctx.eval_id} {ctx.attempt}")
    ctx.add_usage(ne.Usage(input_tokens=dice.randrange(500, 50_000), output_tokens=200))
    return "I do not know." if dice.random() < 0.1 else prompt


experiment = ne.Experiment(agent=stand_in, model="claude-sonnet-4-6")
