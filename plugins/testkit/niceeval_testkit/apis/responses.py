"""OpenAI's Responses API."""

from typing import Any

import attrs

import niceeval_core as ne
from niceeval_testkit.apis.wire import Rendered, arguments, event, halves, openai_usage
from niceeval_testkit.steps import Block, Reply, Think


def render(reply: Reply, usage: ne.Usage, model: str, serial: str) -> Rendered:
    head: dict[str, Any] = {
        "id": f"resp_{serial}",
        "object": "response",
        "created_at": 1,
        "model": model,
        "status": "in_progress",
        "output": [],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
    }
    events: list[dict[str, Any]] = [{"type": "response.created", "response": head}]
    output = [_search(f"{serial}_{index}") for index in range(usage.web_searches or 0)]
    output += [_item(block, f"{serial}_{index}") for index, block in enumerate(reply.blocks)]
    for index, item in enumerate(output):
        events += [data | {"output_index": index} for data in _item_events(item)]
    whole = head | {"output": output, "usage": openai_usage(usage, "input", "output")}
    whole["status"] = "incomplete" if reply.stop_reason else "completed"
    if reply.stop_reason:
        whole["incomplete_details"] = {"reason": reply.stop_reason}
    events.append({"type": f"response.{whole['status']}", "response": whole})
    stream = [event(data | {"sequence_number": n}) for n, data in enumerate(events)]
    opening = stream[:-1][: 4 if reply.blocks and isinstance(reply.blocks[0], str) else 2]
    error = {"code": "server_is_overloaded", "message": "Overloaded"}
    failed = head | {"status": "failed", "error": error}
    return Rendered(
        whole=whole,
        events=stream,
        opening=opening,
        overloaded=event(
            {"type": "response.failed", "response": failed, "sequence_number": len(opening)}
        ),
        usage=attrs.evolve(usage, cache_write_tokens=None),
    )


def _search(serial: str) -> dict[str, Any]:
    action = {"type": "search", "query": "scripted"}
    return {
        "type": "web_search_call",
        "id": f"ws_{serial}",
        "status": "completed",
        "action": action,
    }


def _item(block: Block, serial: str) -> dict[str, Any]:
    if isinstance(block, str):
        part = {"type": "output_text", "text": block, "annotations": []}
        message = {"type": "message", "id": f"msg_{serial}", "role": "assistant"}
        return {**message, "status": "completed", "content": [part]}
    if isinstance(block, Think):
        summary = [{"type": "summary_text", "text": block.text}]
        return {"type": "reasoning", "id": f"rs_{serial}", "summary": summary}
    call = {"id": f"fc_{serial}", "call_id": f"call_{serial}", "name": block.name}
    if block.namespace:
        call["namespace"] = block.namespace
    if isinstance(block.input, str):
        return call | {"type": "custom_tool_call", "input": block.input}
    return call | {"type": "function_call", "arguments": arguments(block)}


def _item_events(item: dict[str, Any]) -> list[dict[str, Any]]:
    at = {"item_id": item["id"]}
    blank: dict[str, Any] = {}
    middle: list[dict[str, Any]] = []
    if item["type"] == "message":
        blank, [part] = {"content": [], "status": "in_progress"}, item["content"]
        at["content_index"] = 0
        middle = [
            {"type": "response.content_part.added", "part": part | {"text": ""}},
            *({"type": "response.output_text.delta", "delta": h} for h in halves(part["text"])),
            {"type": "response.output_text.done", "text": part["text"]},
            {"type": "response.content_part.done", "part": part},
        ]
    elif item["type"] == "function_call":
        blank = {"arguments": ""}
        middle = [
            {"type": "response.function_call_arguments.delta", "delta": item["arguments"]},
            {"type": "response.function_call_arguments.done", "arguments": item["arguments"]},
        ]
    return [
        {"type": "response.output_item.added", "item": item | blank},
        *(data | at for data in middle),
        {"type": "response.output_item.done", "item": item},
    ]
