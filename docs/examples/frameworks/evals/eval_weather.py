import niceeval_core as ne
from niceeval_core.expect import includes


@ne.evaluation
async def follow_up(t: ne.Trial) -> None:
    """It looks the weather up, and remembers the question in the next turn."""
    first = await t.send("What is the weather in Beijing?")
    first.called_tool("get_weather", input={"city": "Beijing"}, output=includes("21"), count=1)
    t.check(first.message, includes("21"))

    second = await t.send("And in Oslo?")
    second.called_tool("get_weather", input={"city": "Oslo"}, count=1)
    second.max_tool_calls(1)
    t.check(second.message, includes("4"))
    t.max_tokens(20_000)
