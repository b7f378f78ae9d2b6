import job

import niceeval_core as ne


@ne.agent(reports_tools=True)
async def echo(prompt, ctx):
    ctx.emit(ne.ToolCall("c1", "echo", prompt))
    ctx.emit(ne.ToolResult("c1", await job.call_tool(prompt)))
    return prompt


experiment = ne.Experiment(agent=echo)
