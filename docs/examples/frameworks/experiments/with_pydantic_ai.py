from pydantic_ai import Agent, FunctionToolCallEvent, FunctionToolResultEvent, RunUsage
from weather import INSTRUCTIONS, MODEL, get_weather

import niceeval_core as ne

assistant = Agent(instructions=INSTRUCTIONS, tools=[get_weather])


@ne.agent(reports_tools=True)
async def pydantic_ai(prompt: str, ctx: ne.AgentContext) -> str:
    async def report(_run, events):
        async for event in events:
            if isinstance(event, FunctionToolCallEvent):
                call = event.part
                ctx.emit(ne.ToolCall(call.tool_call_id, call.tool_name, call.args_as_dict()))
            elif isinstance(event, FunctionToolResultEvent):
                status = "completed" if event.part.part_kind == "tool-return" else "failed"
                ctx.emit(ne.ToolResult(event.tool_call_id, event.part.content, status))

    used = RunUsage()
    try:
        result = await assistant.run(
            prompt,
            model=f"openai-chat:{ctx.model}",
            message_history=ctx.session.state.get("history"),
            event_stream_handler=report,
            usage=used,
        )
    finally:  # a turn that fails has still spent tokens
        ctx.add_usage(
            ne.Usage(
                input_tokens=used.input_tokens - used.cache_read_tokens - used.cache_write_tokens,
                cache_read_tokens=used.cache_read_tokens,
                cache_write_tokens=used.cache_write_tokens,
                output_tokens=used.output_tokens,
                requests=used.requests,
            )
        )
    ctx.session.state["history"] = result.all_messages()
    return result.output


experiment = ne.Experiment(agent=pydantic_ai, model=MODEL)
