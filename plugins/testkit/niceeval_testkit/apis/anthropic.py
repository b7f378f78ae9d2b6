"""Anthropic's Messages API."""

from typing import Any

import attrs

import niceeval_core as ne
from niceeval_testkit.apis.wire import Rendered, arguments, error_body, event, halves
from niceeval_testkit.steps import Block, HttpError, Reply, Think

_SIGNATURE = "c2NyaXB0ZWQ="


def render(reply: Reply, usage: ne.Usage, model: str, serial: str) -> Rendered:
    counts: dict[str, Any] = {
        "input_tokens": usage.input_tokens or 0,
        "cache_read_input_tokens": usage.cache_read_tokens or 0,
        "cache_creation_input_tokens": usage.cache_write_tokens or 0,
    }
    if kept_long := usage.cache_write_1h_tokens:
        counts["cache_creation"] = {
            "ephemeral_1h_input_tokens": kept_long,
            "ephemeral_5m_input_tokens": max(0, (usage.cache_write_tokens or 0) - kept_long),
        }
    for key, premium in (("speed", "fast"), ("inference_geo", "us")):
        if premium in (usage.service_tier or "").split("+"):
            counts[key] = premium
    output: dict[str, Any] = {"output_tokens": usage.output_tokens or 0}
    if usage.web_searches:
        output["server_tool_use"] = {"web_search_requests": usage.web_searches}
    head = {"id": f"msg_{serial}", "type": "message", "role": "assistant", "model": model}
    empty: dict[str, Any] = {"content": [], "stop_reason": None, "stop_sequence": None}
    started = head | empty | {"usage": counts | {"output_tokens": 1}}
    events: list[dict[str, Any]] = [{"type": "message_start", "message": started}]
    content = []
    for index, block in enumerate(reply.blocks):
        start, deltas, filled = _block(block, f"toolu_{serial}_{index}")
        content.append(start | filled)
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        events += [{"type": "content_block_delta", "index": index, "delta": d} for d in deltas]
        events.append({"type": "content_block_stop", "index": index})
    reason = reply.stop_reason or ("tool_use" if reply.calls_tools else "end_turn")
    stop = {"stop_reason": reason, "stop_sequence": None}
    closing: list[dict[str, Any]] = [
        {"type": "message_delta", "delta": stop, "usage": output},
        {"type": "message_stop"},
    ]
    return Rendered(
        whole={**head, **stop, "content": content, "usage": counts | output},
        events=[event(data) for data in events + closing],
        opening=[event(data) for data in events[:3]],
        overloaded=event(error_body(HttpError(529, "Overloaded"))),
        usage=attrs.evolve(usage, reasoning_tokens=None),
        opening_usage=attrs.evolve(
            usage, reasoning_tokens=None, web_searches=None, output_tokens=1
        ),
    )


def _block(
    block: Block, call_id: str
) -> tuple[dict[str, Any], list[dict[str, Any]], dict[str, Any]]:
    """How a block starts, its deltas, and the fields that they fill."""
    if isinstance(block, str):
        deltas = [{"type": "text_delta", "text": half} for half in halves(block)]
        return {"type": "text", "text": ""}, deltas, {"text": block}
    if isinstance(block, Think):
        deltas = [
            {"type": "thinking_delta", "thinking": block.text},
            {"type": "signature_delta", "signature": _SIGNATURE},
        ]
        filled = {"thinking": block.text, "signature": _SIGNATURE}
        return {"type": "thinking", "thinking": "", "signature": ""}, deltas, filled
    deltas = [{"type": "input_json_delta", "partial_json": h} for h in halves(arguments(block))]
    start = {"type": "tool_use", "id": call_id, "name": block.name, "input": {}}
    return start, deltas, {"input": block.input}
