import niceeval_core as ne
from niceeval_core.expect import equals


@ne.evaluation
async def asks(t):
    t.check((await t.send("Go.")).message, equals("all answered"))
