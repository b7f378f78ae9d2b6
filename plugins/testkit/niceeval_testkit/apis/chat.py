"""OpenAI's Chat Completions API."""

from typing import Any

import attrs

import niceeval_core as ne
from niceeval_testkit.apis.wire import Rendered, arguments, event, halves, openai_usage
from niceeval_testkit.steps import Reply, Think


def render(reply: Reply, usage: ne.Usage, model: str, serial: str) -> Rendered:
    message: dict[str, Any] = {"role": "assistant", "content": None}
    deltas: list[dict[str, Any]] = [{"role": "assistant"}]
    for index, block in enumerate(reply.blocks):
        if isinstance(block, str):
            message["content"] = (message["content"] or "") + block
            deltas += [{"content": half} for half in halves(block)]
        elif isinstance(block, Think):
            message["reasoning_content"] = message.get("reasoning_content", "") + block.text
            deltas.append({"reasoning_content": block.text})
        else:
            function = {"name": block.name, "arguments": arguments(block)}
            call = {"id": f"call_{serial}_{index}", "type": "function", "function": function}
            calls = message.setdefault("tool_calls", [])
            deltas.append({"tool_calls": [{**call, "index": len(calls)}]})
            calls.append(call)
    reason = reply.stop_reason or ("tool_calls" if reply.calls_tools else "stop")
    counts = openai_usage(usage, "prompt", "completion")
    head = {"id": f"chatcmpl-{serial}", "created": 1, "model": model}

    def chunk(**fields: object) -> bytes:
        return event({**head, "object": "chat.completion.chunk", **fields})

    body = [chunk(choices=[{"index": 0, "delta": d, "finish_reason": None}]) for d in deltas]
    last = chunk(choices=[{"index": 0, "delta": {}, "finish_reason": reason}])
    choice = {"index": 0, "message": message, "finish_reason": reason}
    return Rendered(
        whole={**head, "object": "chat.completion", "choices": [choice], "usage": counts},
        events=[*body, last, chunk(choices=[], usage=counts), b"data: [DONE]\n\n"],
        opening=body[:2],
        overloaded=event({"error": {"type": "server_error", "message": "Overloaded"}}),
        usage=attrs.evolve(usage, cache_write_tokens=None),
    )
