import niceeval_core as ne
from niceeval_judge import closed_qa, simulated_user


@ne.evaluation(cases={"recent": {"days_ago": 3}, "too-late": {"days_ago": 90}})
async def refund(t, case):
    orders = t.state["orders"] = {"A17": {"days_ago": case["days_ago"], "refunded": False}}
    customer = simulated_user(persona="Polite but insistent.", goal="A refund.", knows="Order A17.")
    await t.converse(customer, max_turns=8)
    assert orders["A17"]["refunded"] == (case["days_ago"] <= 30)
    t.called_tool("look_up")
    await t.judge(t.transcript, closed_qa("Is the customer told what was really done?"), at_least=1)
