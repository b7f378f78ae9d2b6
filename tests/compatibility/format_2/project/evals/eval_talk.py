import niceeval_core as ne
from niceeval_core.expect import includes, similarity


@ne.evaluation(cases=ne.load_cases("evals/cases.csv"), key="id")
async def weather(t, case):
    if not case["prompt"]:
        t.skip("nothing to ask")
    turn = await t.send(case["prompt"])
    turn.called_tool("weather", input={"city": "北京"})
    t.check(turn.message, similarity("21 °C"), points=2)
    t.check(turn.message, includes(case["expected"]), label="is right")
