import json
import os

import httpx

import niceeval_core as ne

URL = os.environ.get("OPENAI_BASE_URL", "https://api.openai.com/v1")
POLICY = "You work in a shop's support. Look an order up first, and refund it only within 30 days."
ORDER = {"type": "object", "properties": {"order": {"type": "string"}}, "required": ["order"]}
TOOLS = [{"name": name, "parameters": ORDER} for name in ("look_up", "refund")]


@ne.agent(reports_tools=True)
def support(prompt, ctx):
    chat = ctx.session.state.setdefault("chat", [{"role": "system", "content": POLICY}])
    chat.append({"role": "user", "content": prompt})
    while calls := ask_model(chat, ctx).get("tool_calls"):
        for call in calls:
            tool, arguments = call["function"]["name"], json.loads(call["function"]["arguments"])
            ctx.emit(ne.ToolCall(call["id"], tool, arguments))
            order = ctx.state["orders"].get(arguments.get("order"))
            if order and tool == "refund":
                order["refunded"] = True
            ctx.emit(ne.ToolResult(call["id"], found := json.dumps(order)))
            chat.append({"role": "tool", "tool_call_id": call["id"], "content": found})
    return chat[-1]["content"]


def ask_model(chat, ctx):
    tools = [{"type": "function", "function": tool} for tool in TOOLS]
    body = {"model": ctx.model, "messages": chat, "tools": tools}
    key = {"authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"}
    response = httpx.post(f"{URL}/chat/completions", json=body, headers=key, timeout=120)
    reply = response.raise_for_status().json()
    used = reply["usage"]
    ctx.add_usage(
        ne.Usage(input_tokens=used["prompt_tokens"], output_tokens=used["completion_tokens"])
    )
    chat.append(reply["choices"][0]["message"])
    return chat[-1]


judge = {"model": "gpt-5.4", "base_url": URL, "api_key_env": "OPENAI_API_KEY"}
experiment = ne.Experiment(agent=support, model="gpt-5.4-mini", judge=judge, attempts=4)
