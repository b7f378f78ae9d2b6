"""Stand-in agents: one that works in a sandbox, and one that is a function."""

import niceeval_core as ne

SCRIPT = r"echo 42 > answer; printf '\377\0' > binary; ln -s answer link; rm -f old; echo done"


@ne.agent(reports_tools=True, version="1")
def talker(prompt, ctx):
    if prompt == "crash":
        raise ne.EvalFatalError("the stand-in gave up")
    ctx.emit(ne.Thinking("Let me look."))
    ctx.emit(ne.ToolCall("c1", "weather", {"city": "北京"}))
    ctx.emit(ne.ToolResult("c1", "21 °C"))
    ctx.add_usage(ne.Usage(input_tokens=1000, output_tokens=500, cache_read_tokens=200))
    return "21 °C in 北京."


experiments = {
    "talk": ne.Experiment(agent=talker, model="stand-in", flags={"tone": "dry"}, evals=["talk/"]),
    "work": ne.Experiment(
        agent=ne.CommandAgent(["sh", "-c", SCRIPT]), sandbox="local", evals=["work/"]
    ),
}
