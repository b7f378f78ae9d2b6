import niceeval_core as ne

ITEMS = ["boots", "coat", "gloves", "hat", "jeans", "scarf", "shirt", "socks"]


@ne.evaluation(cases={item: item for item in ITEMS})
async def ask(t, case):
    turn = await t.send(f"Can I return the {case}?")
    assert "30 days" in turn.message
