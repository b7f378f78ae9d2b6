import niceeval_core as ne


def customer(transcript, ctx):
    ctx.add_usage(ne.Usage(input_tokens=10, output_tokens=5, model="stand-in"))
    return None if transcript else "I would like a refund."


@ne.evaluation(cases=range(7), tags=lambda case: ["odd" if case % 2 else "even"])
async def refund(t, case):
    order = t.state["order"] = {"refunded": False}
    await t.converse(customer, max_turns=3)
    t.metric("messages", len(t.transcript.messages))
    assert order["refunded"]
