"""What the APIs share."""

import json
from typing import Any

import attrs

import niceeval_core as ne
from niceeval_testkit.steps import Call, HttpError

_ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}


@attrs.frozen(kw_only=True)
class Rendered:
    """A reply, both whole and as events.

    A stream that is cut sends only `opening`, then perhaps `overloaded`. `usage` is what a client
    learns from the whole reply, and `opening_usage` what it learns from the opening.
    """

    whole: dict[str, Any]
    events: list[bytes]
    opening: list[bytes]
    overloaded: bytes
    usage: ne.Usage
    opening_usage: ne.Usage | None = None


def event(data: dict[str, Any]) -> bytes:
    name = f"event: {data['type']}\n" if "type" in data else ""
    return f"{name}data: {json.dumps(data)}\n\n".encode()


def halves(text: str) -> tuple[str, str]:
    return text[: len(text) // 2], text[len(text) // 2 :]


def arguments(call: Call) -> str:
    """A string goes as it is, so that a script can send arguments that are not JSON."""
    return call.input if isinstance(call.input, str) else json.dumps(call.input)


def error_body(error: HttpError) -> dict[str, Any]:
    kind = _ERROR_TYPES.get(error.status, "api_error")
    message = error.message or f"scripted {error.status}"
    return {"type": "error", "error": {"type": kind, "code": kind, "message": message}}


def openai_usage(usage: ne.Usage, prompt: str, completion: str) -> dict[str, Any]:
    """OpenAI counts cached tokens inside the input, and has no cache writes."""
    cached, output = usage.cache_read_tokens or 0, usage.output_tokens or 0
    whole_input = (usage.input_tokens or 0) + cached
    return {
        f"{prompt}_tokens": whole_input,
        f"{prompt}_tokens_details": {"cached_tokens": cached},
        f"{completion}_tokens": output,
        f"{completion}_tokens_details": {"reasoning_tokens": usage.reasoning_tokens or 0},
        "total_tokens": whole_input + output,
    }
