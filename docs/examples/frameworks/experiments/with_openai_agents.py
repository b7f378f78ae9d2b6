import json

from agents import Agent, RunConfig, RunHooks, Runner, function_tool
from weather import INSTRUCTIONS, MODEL, get_weather

import niceeval_core as ne

assistant = Agent(name="weather", instructions=INSTRUCTIONS, tools=[function_tool(get_weather)])


class Report(RunHooks):
    def __init__(self, ctx: ne.AgentContext) -> None:
        self.ctx = ctx

    async def on_tool_start(self, context, agent, tool):
        arguments = json.loads(context.tool_arguments or "{}")
        self.ctx.emit(ne.ToolCall(context.tool_call_id, tool.name, arguments))

    async def on_tool_end(self, context, agent, tool, result):
        self.ctx.emit(ne.ToolResult(context.tool_call_id, result))

    async def on_llm_end(self, context, agent, response):
        used, cached = response.usage, response.usage.input_tokens_details.cached_tokens
        self.ctx.add_usage(
            ne.Usage(
                input_tokens=used.input_tokens - cached,
                cache_read_tokens=cached,
                output_tokens=used.output_tokens,
                requests=1,
            )
        )


@ne.agent(reports_tools=True)
async def openai_agents(prompt: str, ctx: ne.AgentContext) -> str:
    items = [*ctx.session.state.get("history", []), {"role": "user", "content": prompt}]
    config = RunConfig(model=ctx.model, tracing_disabled=True)
    result = await Runner.run(assistant, items, hooks=Report(ctx), run_config=config)
    ctx.session.state["history"] = result.to_input_list()
    return result.final_output


experiment = ne.Experiment(agent=openai_agents, model=MODEL)
