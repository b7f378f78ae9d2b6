import niceeval_core as ne
from niceeval_core.expect import succeeded


@ne.evaluation
async def answers(t):
    await t.sandbox.write_text("old", "old")
    await t.send("Write the answer.")
    await t.sandbox.upload("evals/hidden")
    t.file_deleted("old")
    t.check(await t.sandbox.run("sh", "test.sh"), succeeded())
