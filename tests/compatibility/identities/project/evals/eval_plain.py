import niceeval_core as ne


@ne.evaluation
async def one(t):
    assert (await t.send("hello")).message
