from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from weather import INSTRUCTIONS, MODEL, get_weather

import niceeval_core as ne


async def think(state: MessagesState, config):
    model = ChatOpenAI(model=config["configurable"]["model"]).bind_tools([get_weather])
    return {"messages": [await model.ainvoke([("system", INSTRUCTIONS), *state["messages"]])]}


builder = StateGraph(MessagesState).add_node(think).add_node("tools", ToolNode([get_weather]))
builder.add_edge(START, "think").add_conditional_edges("think", tools_condition)
graph = builder.add_edge("tools", "think").compile(checkpointer=InMemorySaver())


def report(message, ctx: ne.AgentContext) -> None:
    if message.type == "tool":
        status = "failed" if message.status == "error" else "completed"
        ctx.emit(ne.ToolResult(message.tool_call_id, message.content, status))
        return
    for call in message.tool_calls:
        ctx.emit(ne.ToolCall(call["id"], call["name"], call["args"]))
    if used := message.usage_metadata:
        cached = used.get("input_token_details", {}).get("cache_read", 0)
        ctx.add_usage(
            ne.Usage(
                input_tokens=used["input_tokens"] - cached,
                cache_read_tokens=cached,
                output_tokens=used["output_tokens"],
                requests=1,
            )
        )


@ne.agent(reports_tools=True)
async def langgraph(prompt: str, ctx: ne.AgentContext) -> str:
    config = {"configurable": {"thread_id": ctx.session.id, "model": ctx.model}}
    async for step in graph.astream({"messages": [prompt]}, config, stream_mode="updates"):
        for update in step.values():
            for message in update["messages"]:
                report(message, ctx)
    return str(message.text)


experiment = ne.Experiment(agent=langgraph, model=MODEL)
