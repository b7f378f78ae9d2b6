import things

import niceeval_core as ne


@ne.evaluation(sandbox=things.LAYER)
async def one(t):
    assert t.sandbox
