"""Google's Gemini API."""

from typing import Any

import attrs

import niceeval_core as ne
from niceeval_testkit.apis.wire import Rendered, event, halves
from niceeval_testkit.steps import Block, HttpError, Reply, Think

_SIGNATURE = "c2NyaXB0ZWQ="
_STATUSES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
    529: "UNAVAILABLE",
}


def render(reply: Reply, usage: ne.Usage, model: str, serial: str) -> Rendered:
    parts = [_part(block, f"call_{serial}_{index}") for index, block in enumerate(reply.blocks)]
    pieces = [piece for part in parts for piece in _pieces(part)]

    def response(parts: list[dict[str, Any]], *, is_last: bool) -> dict[str, Any]:
        candidate = {"content": {"role": "model", "parts": parts}, "index": 0}
        body = {"candidates": [candidate], "modelVersion": model, "responseId": serial}
        if not is_last:
            return body
        # Unlike the other APIs, it has no reason of its own for a reply that calls tools.
        candidate["finishReason"] = reply.stop_reason or "STOP"
        return body | {"usageMetadata": _counts(usage)}

    body = [event(response([piece], is_last=False)) for piece in pieces]
    return Rendered(
        whole=response(parts, is_last=True),
        events=[*body[:-1], event(response(pieces[-1:], is_last=True))],
        opening=body[:1],
        overloaded=event(error_body(HttpError(503, "Overloaded"))),
        usage=attrs.evolve(usage, cache_write_tokens=None),
    )


def error_body(error: HttpError) -> dict[str, Any]:
    body: dict[str, Any] = {
        "code": error.status,
        "message": error.message or f"scripted {error.status}",
        "status": _STATUSES.get(error.status, "INTERNAL"),
    }
    if error.retry_after_seconds is not None:
        kind = "type.googleapis.com/google.rpc.RetryInfo"
        body["details"] = [{"@type": kind, "retryDelay": f"{error.retry_after_seconds:g}s"}]
    return {"error": body}


def _part(block: Block, call_id: str) -> dict[str, Any]:
    if isinstance(block, str):
        return {"text": block}
    if isinstance(block, Think):
        return {"text": block.text, "thought": True}
    call = {"id": call_id, "name": block.name, "args": block.input}
    return {"functionCall": call, "thoughtSignature": _SIGNATURE}


def _pieces(part: dict[str, Any]) -> list[dict[str, Any]]:
    """A message is streamed in halves. A thought and a call come whole."""
    return [{"text": half} for half in halves(part["text"])] if part.keys() == {"text"} else [part]


def _counts(usage: ne.Usage) -> dict[str, int]:
    """Gemini counts cached tokens inside the prompt, and thoughts apart from the output."""
    cached, output = usage.cache_read_tokens or 0, usage.output_tokens or 0
    prompt, thoughts = (usage.input_tokens or 0) + cached, usage.reasoning_tokens or 0
    return {
        "promptTokenCount": prompt,
        "cachedContentTokenCount": cached,
        "candidatesTokenCount": output - thoughts,
        "thoughtsTokenCount": thoughts,
        "totalTokenCount": prompt + output,
    }
