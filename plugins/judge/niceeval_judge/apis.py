"""Requests and replies of Chat Completions and of Anthropic's Messages."""

from typing import Any, NamedTuple

import niceeval_core as ne
from niceeval_core.extend import translator
from niceeval_judge.endpoint import Endpoint
from niceeval_judge.prompts import Prompt

_ = translator(__name__).gettext
_ANTHROPIC_VERSION = "2026-10-21"
_REFUSED = ("refusal", "content_filter")
_CUT = ("length", "max_tokens", "model_context_window_exceeded")


class Reply(NamedTuple):
    """With a `problem`, the text is not the judge's whole answer."""

    text: str
    usage: ne.Usage
    problem: str | None


def headers(endpoint: Endpoint) -> dict[str, str]:
    key = endpoint.key
    if endpoint.is_anthropic:
        return {"anthropic-version": _ANTHROPIC_VERSION, **({"x-api-key": key} if key else {})}
    return {"authorization": f"Bearer {key}"} if key else {}


def request(endpoint: Endpoint, prompt: Prompt, most_tokens: int) -> dict[str, Any]:
    user = {"role": "user", "content": prompt.material}
    body: dict[str, Any] = {"model": endpoint.model}
    if endpoint.is_anthropic:
        body |= {"system": prompt.instructions, "messages": [user], "max_tokens": most_tokens}
        if prompt.schema:
            body["output_config"] = {"format": {"type": "json_schema", "schema": prompt.schema}}
        return body
    body["messages"] = [{"role": "system", "content": prompt.instructions}, user]
    body |= {"max_completion_tokens": most_tokens, "temperature": 0}
    if prompt.schema:
        format = {"name": "grade", "strict": True, "schema": prompt.schema}
        body["response_format"] = {"type": "json_schema", "json_schema": format}
    return body


def read_reply(endpoint: Endpoint, body: Any) -> Reply | None:
    """None if the body is no reply of this API at all."""
    if endpoint.is_anthropic:
        content, stop = _at(body, "content"), _at(body, "stop_reason")
    else:
        choice = _at(body, "choices", 0)
        content, stop = _at(choice, "message", "content"), _at(choice, "finish_reason")
        if refusal := _at(choice, "message", "refusal"):
            content, stop = refusal, "refusal"
    if content is None and stop is None and _at(body, "usage") is None:
        return None
    if isinstance(content, list):
        content = "".join(str(_at(b, "text") or "") for b in content if _at(b, "type") == "text")
    problem = _("the judge refused to answer") if stop in _REFUSED else None
    if stop in _CUT:
        problem = _("the judge's reply was cut off at its limit of tokens")
    if stop == "schema_enforcement_failed":
        problem = _("the judge's reply has no grade")
    return Reply(str(content or ""), _usage(endpoint, _at(body, "usage")), problem)


def _usage(endpoint: Endpoint, usage: Any) -> ne.Usage:
    def count(*path: str) -> int | None:
        found = _at(usage, *path)
        return found if type(found) is int and found >= 0 else None

    if endpoint.is_anthropic:
        fresh, output = count("input_tokens"), count("output_tokens")
        read, written = count("cache_read_input_tokens"), count("cache_creation_input_tokens")
        reasoning = count("output_tokens_details", "thinking_tokens")
    else:
        fresh, output = count("prompt_tokens"), count("completion_tokens")
        read = count("prompt_tokens_details", "cached_tokens")
        written = count("prompt_tokens_details", "cache_write_tokens")
        reasoning = count("completion_tokens_details", "reasoning_tokens")
        cached = (read or 0) + (written or 0)
        if fresh is not None and output is not None:
            # Some servers count reasoning apart from the completion, or only in the total.
            apart = (count("total_tokens") or 0) - fresh - output
            if apart == reasoning or (reasoning is None and 0 < apart != cached):
                output, reasoning = output + apart, apart
        # Here the cache's tokens are counted inside the prompt's.
        fresh = fresh and max(0, fresh - cached)
    return ne.Usage(
        input_tokens=fresh,
        output_tokens=output,
        cache_read_tokens=read,
        cache_write_tokens=written,
        reasoning_tokens=reasoning,
        requests=1,
        model=endpoint.model,
    )


def _at(value: Any, *path: str | int) -> Any:
    try:
        for step in path:
            value = value[step]
    except (LookupError, TypeError):
        return None
    return value
