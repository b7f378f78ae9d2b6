"""Requests and replies of Chat Completions and of Anthropic's Messages."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import niceeval_core as ne
from niceeval_core.extend import translator
from niceeval_judge.endpoint import Endpoint
from niceeval_judge.prompts import Prompt

_ = translator(__name__).gettext
_ANTHROPIC_VERSION = "2026-10-21"
_REFUSED = ("refusal", "content_filter", "sensitive")
_CUT = ("length", "max_tokens", "model_length", "model_context_window_exceeded")
_BROKE_OFF = ("error", "abort", "network_error", "insufficient_system_resource")


class Reply(NamedTuple):
    """With a `problem`, the text is not the judge's whole answer.

    `tokens_read` is the server's count of the whole prompt, if it gives one.
    """

    text: str
    usage: ne.Usage
    problem: str | None
    tokens_read: int | None


def headers(endpoint: Endpoint, *, as_bearer: bool) -> dict[str, str]:
    """The key goes in one header only: Bedrock refuses a request that has it in both."""
    own = {"anthropic-version": _ANTHROPIC_VERSION} if endpoint.is_anthropic else {}
    if endpoint.key and as_bearer:
        own["authorization"] = f"Bearer {endpoint.key}"
    elif endpoint.key:
        own["x-api-key"] = endpoint.key
    return own | endpoint.headers


def request(
    endpoint: Endpoint, prompt: Prompt, most_tokens: int, earlier: Sequence[tuple[str, str]] = ()
) -> dict[str, Any]:
    """`earlier` has the role and the text of each message that comes before the prompt's."""
    said = (*earlier, ("user", prompt.material))
    messages = [{"role": role, "content": text} for role, text in said]
    body: dict[str, Any] = {"model": endpoint.model}
    if endpoint.is_anthropic:
        body |= {"system": prompt.instructions, "messages": messages, "max_tokens": most_tokens}
        if prompt.schema:
            body["output_config"] = {"format": {"type": "json_schema", "schema": prompt.schema}}
        return body
    body["messages"] = [{"role": "system", "content": prompt.instructions}, *messages]
    body |= {"max_completion_tokens": most_tokens, "temperature": 0}
    if prompt.schema:
        format = {"name": "grade", "strict": True, "schema": prompt.schema}
        body["response_format"] = {"type": "json_schema", "json_schema": format}
    return body


def read_error(body: Any) -> Any:
    """The error in a body, if any. A gateway sends one under a 200, even beside half a reply."""
    choice = _at(body, "choices", 0)
    if error := _at(body, "error") or _at(choice, "error"):
        return error
    if (stop := _at(choice, "finish_reason")) in _BROKE_OFF:
        return {"message": f"finish_reason is {stop!r}"}
    return None


def read_reply(endpoint: Endpoint, body: Any) -> Reply | None:
    """None if the body is no reply of this API at all."""
    if endpoint.is_anthropic:
        content, stop = _at(body, "content"), _at(body, "stop_reason")
    else:
        choice = _at(body, "choices", 0)
        content, stop = _at(choice, "message", "content"), _at(choice, "finish_reason")
        if isinstance(stop, str):  # Gemini adds the name of its filter, after a colon
            stop = stop.partition(":")[0]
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
    usage = read_usage(endpoint, body)
    return Reply(str(content or ""), usage, problem, _tokens_read(endpoint, _at(body, "usage")))


def _tokens_read(endpoint: Endpoint, usage: Any) -> int | None:
    def count(*path: str) -> int:
        return _count(usage, *path) or 0

    named_apart = count("cache_read_input_tokens") + count("cache_creation_input_tokens")
    prompt = _count(usage, "input_tokens" if endpoint.is_anthropic else "prompt_tokens")
    if prompt is None:
        return None
    # The cache's tokens belong inside `prompt_tokens`, but some gateways leave them out.
    cached = count("prompt_tokens_details", "cached_tokens")
    cached += count("prompt_tokens_details", "cache_write_tokens")
    beyond_prompt = count("total_tokens") - count("completion_tokens") - prompt
    is_apart = cached > prompt or cached == beyond_prompt
    return prompt + max(named_apart, cached if is_apart else 0)


def read_usage(endpoint: Endpoint, body: Any) -> ne.Usage:
    usage = _at(body, "usage")

    def count(*path: str) -> int | None:
        return _count(usage, *path)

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
        cost_usd=_reported_cost(usage),
        model=endpoint.model,
    )


def _reported_cost(usage: Any) -> float | None:
    amounts = [_at(usage, "cost", "total_cost") or _at(usage, "cost")]
    # With the user's own key for the provider, OpenRouter's `cost` is only its fee.
    if _at(usage, "is_byok") is True:
        amounts.append(_at(usage, "cost_details", "upstream_inference_cost"))
    is_sound = all(type(each) in (int, float) and 0 <= each < 2**53 for each in amounts)
    return float(sum(amounts)) if is_sound else None


def _count(usage: Any, *path: str) -> int | None:
    found = _at(usage, *path)
    return found if type(found) is int and found >= 0 else None


def _at(value: Any, *path: str | int) -> Any:
    try:
        for step in path:
            value = value[step]
    except (LookupError, TypeError):
        return None
    return value
