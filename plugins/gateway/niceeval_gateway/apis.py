"""The four model APIs: which path is whose, and what a request and its reply say."""

import io
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal, TypeAlias

import attrs

import niceeval_core as ne
from niceeval_core.extend import json_fields

count, mapping, mappings, text = (
    json_fields.count,
    json_fields.mapping,
    json_fields.mappings,
    json_fields.text,
)

Api: TypeAlias = Literal["anthropic", "responses", "chat", "gemini"]

_GEMINI_PATH = re.compile(r"/models/(.+):(?:streamG|g)enerateContent$")
_PATHS: dict[Api, re.Pattern[str]] = {
    "anthropic": re.compile(r"/v1/messages$"),
    "responses": re.compile(r"/responses(/compact)?$"),
    "chat": re.compile(r"/chat/completions$"),
    "gemini": _GEMINI_PATH,
}
_COUNTS_TOKENS = re.compile(r"(/count_tokens|/responses/input_tokens|:countTokens)$")
_LISTS_MODELS = re.compile(r"/models(/[^/]+)*$")
_HOLDERS_OF_WORDS = ("content", "output", "choices", "candidates")
# Reasons for which a model ended its own reply. To the agent they are no failure of the service.
_OWN_ENDINGS = ("response.completed", "response.incomplete")
# With these, OpenRouter, Z.ai and DeepSeek end a reply that they could not finish.
_BROKEN_ENDINGS = ("error", "network_error", "insufficient_system_resource")


def api_of(method: str, path: str) -> Api | None:
    """None unless the request asks a model for a reply."""
    found = (api for api, pattern in _PATHS.items() if pattern.search(path))
    return next(found, None) if method == "POST" else None


def is_free(method: str, path: str) -> bool:
    """Whether a request costs nothing, and shows nothing of the account but its models."""
    pattern = _COUNTS_TOKENS if method == "POST" else _LISTS_MODELS
    return method in ("POST", "GET", "HEAD") and pattern.search(path) is not None


def model_in(path: str, body: Mapping[str, Any]) -> str | None:
    named = _GEMINI_PATH.search(path)
    return named[1] if named else text(body.get("model")) or None


def tools_in(body: Mapping[str, Any]) -> list[str]:
    """The names of the tools that a request offers. One in a namespace has that before it."""
    names = []
    for tool in mappings(body.get("tools")):
        declared = tool.get("functionDeclarations") or tool.get("function_declarations")
        name = text(mapping(tool.get("function")).get("name") or tool.get("name"))
        if inner := mappings(declared):
            names += [text(each.get("name")) for each in inner]
        elif inner := mappings(tool.get("tools")):
            names += [f"{name.rstrip('_')}__{text(each.get('name'))}" for each in inner]
        else:
            names.append(name or text(tool.get("type")) or next(iter(tool), ""))
    return list(filter(None, names))


def opening_of(body: Mapping[str, Any]) -> str:
    """What the user first said, which every request of one conversation repeats."""
    messages = body.get("messages") or body.get("contents") or body.get("input")
    from_user = (each for each in mappings(messages) if each.get("role") == "user")
    return text(messages) or "".join(strings_in(next(from_user, None), without="cache_control"))


def length_of(body: Mapping[str, Any]) -> int:
    """The number of messages, which a request that is only tried again has the same."""
    return len(mappings(body.get("messages") or body.get("contents") or body.get("input")))


def strings_in(value: object, without: str = "") -> Iterator[str]:
    pending = [value]
    while pending:
        if isinstance(value := pending.pop(), str):
            yield value
        elif isinstance(value, dict):
            pending += reversed([each for key, each in value.items() if key != without])
        elif isinstance(value, list):
            pending += reversed(value)


@attrs.define
class Reply:
    """What a reply has said so far. It `has_ended` once the model has given its reason to stop.

    It `used_the_web` if the provider searched or fetched something for it, and `has_lost_event` if
    a part of its stream could not be read.
    """

    usage: ne.Usage | None = None
    model: str | None = None
    has_ended: bool = False
    used_the_web: bool = False
    has_lost_event: bool = False
    error: str | None = None
    _streamed: io.StringIO = attrs.Factory(io.StringIO)
    _counts: dict[str, Any] = attrs.Factory(dict)
    _has_last_counts: bool = False

    @property
    def streamed(self) -> str:
        """Its message, as far as that came in pieces."""
        return self._streamed.getvalue()

    @property
    def is_fully_counted(self) -> bool:
        """Whether `usage` is all that it used. Some APIs give their counts in parts."""
        if self.usage is None or None in (self.usage.input_tokens, self.usage.output_tokens):
            return False
        return self._has_last_counts and not self.has_lost_event

    def read(self, api: Api, data: Mapping[str, Any]) -> None:
        """Take in one event of a stream, or a whole reply."""
        if data.get("error") or data.get("type") == "error":
            self.error = error_in(data)
        earlier_usage = self.usage
        _READERS[api](self, data)
        if self.has_ended and self.usage is not earlier_usage:
            self._has_last_counts = True
        self._streamed.writelines(map(text, _pieces_in(api, data)))

    def close(self) -> None:
        """The provider has said that nothing follows."""
        self.has_ended = self._has_last_counts = True


def is_whole_reply(data: Mapping[str, Any]) -> bool:
    """Whether a body that is not streamed has the model's words, and is no other JSON."""
    if data.get("status") in ("queued", "in_progress", "cancelled", "failed"):
        return False
    return any(isinstance(data.get(key), list) for key in _HOLDERS_OF_WORDS)


def _pieces_in(api: Api, data: Mapping[str, Any]) -> list[object]:
    if api == "anthropic":
        return [mapping(data.get("delta")).get("text")]
    if api == "responses":
        return [data.get("delta")] if data.get("type") == "response.output_text.delta" else []
    if api == "chat":
        return [mapping(each.get("delta")).get("content") for each in mappings(data.get("choices"))]
    contents = [mapping(each.get("content")) for each in mappings(data.get("candidates"))]
    parts = [part for content in contents for part in mappings(content.get("parts"))]
    return [part.get("text") for part in parts if not part.get("thought")]


def error_in(data: Mapping[str, Any]) -> str:
    """The provider's words, with its code, by which an empty account is known."""
    error = mapping(data.get("error")) or data
    message = text(error.get("message") or data.get("error") or data.get("detail"))
    kind = text(error.get("code")) or text(error.get("type")) or text(error.get("status"))
    return f"{message} ({kind})" if message and kind else message or kind


def _read_anthropic(reply: Reply, data: Mapping[str, Any]) -> None:
    message = mapping(data.get("message")) or data
    reply.model = text(message.get("model")) or reply.model
    if message.get("stop_reason") or mapping(data.get("delta")).get("stop_reason"):
        reply.has_ended = True
    if not (new := mapping(message.get("usage"))):
        return
    # The last event repeats only some counts, and some services give it zeros for the others.
    reply._counts |= {key: it for key, it in new.items() if it or key not in reply._counts}
    counts = reply._counts
    reply.used_the_web = any(
        _inner(counts, "server_tool_use", f"web_{kind}_requests") for kind in ("search", "fetch")
    )
    premiums = {"speed": "fast", "inference_geo": "us"}
    reply.usage = ne.Usage(
        input_tokens=count(counts.get("input_tokens")),
        output_tokens=count(counts.get("output_tokens")),
        cache_read_tokens=count(counts.get("cache_read_input_tokens")),
        cache_write_tokens=count(counts.get("cache_creation_input_tokens")),
        cache_write_1h_tokens=_inner(counts, "cache_creation", "ephemeral_1h_input_tokens") or None,
        reasoning_tokens=_inner(counts, "output_tokens_details", "thinking_tokens") or None,
        web_searches=_inner(counts, "server_tool_use", "web_search_requests") or None,
        service_tier="+".join(it for key, it in premiums.items() if counts.get(key) == it) or None,
    )


def _read_responses(reply: Reply, data: Mapping[str, Any]) -> None:
    response = mapping(data.get("response")) or data
    reply.model = text(response.get("model")) or reply.model
    if data.get("type") == "response.failed" or response.get("error"):
        reply.error = error_in(response) or "the response failed"
    elif data.get("type") in _OWN_ENDINGS:
        reply.has_ended = True
    if counts := mapping(response.get("usage")):
        kinds = [item.get("type") for item in mappings(response.get("output"))]
        reply.used_the_web = "web_search_call" in kinds
        usage = _openai_usage(counts, "input", "output", response.get("service_tier"))
        reply.usage = attrs.evolve(usage, web_searches=kinds.count("web_search_call") or None)


def _read_chat(reply: Reply, data: Mapping[str, Any]) -> None:
    reply.model = text(data.get("model")) or reply.model
    choices = mappings(data.get("choices"))
    for choice in choices:
        if (reason := choice.get("finish_reason")) in _BROKEN_ENDINGS:
            reply.error = reply.error or error_in(choice) or reason
        elif reason:
            reply.has_ended = True
    # Moonshot puts the counts in the choice.
    for holder in (*choices, data):
        if counts := mapping(holder.get("usage")):
            reply.usage = _openai_usage(counts, "prompt", "completion", data.get("service_tier"))


def _openai_usage(counts: Mapping[str, Any], given: str, made: str, tier: object) -> ne.Usage:
    """Here the input includes what was cached, which DeepSeek and Moonshot name otherwise."""
    details = f"{given}_tokens_details"
    read = _inner(counts, details, "cached_tokens")
    if read is None:
        read = count(counts.get("prompt_cache_hit_tokens", counts.get("cached_tokens")))
    written = _inner(counts, details, "cache_write_tokens")
    whole, output = count(counts.get(f"{given}_tokens")), count(counts.get(f"{made}_tokens"))
    reasoning = _inner(counts, f"{made}_tokens_details", "reasoning_tokens")
    # xAI leaves reasoning out of the output, which only its total shows.
    if whole and output and reasoning and counts.get("total_tokens") == whole + output + reasoning:
        output += reasoning
    return ne.Usage(
        input_tokens=whole and max(0, whole - (read or 0) - (written or 0)),
        output_tokens=output,
        cache_read_tokens=read,
        cache_write_tokens=written,
        reasoning_tokens=reasoning,
        service_tier=text(tier) if tier in ("flex", "priority") else None,
    )


def _read_gemini(reply: Reply, data: Mapping[str, Any]) -> None:
    reply.model = text(data.get("modelVersion")) or reply.model
    is_blocked = mapping(data.get("promptFeedback")).get("blockReason")
    candidates = mappings(data.get("candidates"))
    if is_blocked or any(each.get("finishReason") for each in candidates):
        reply.has_ended = True
    if any(each.get("groundingMetadata") or each.get("urlContextMetadata") for each in candidates):
        reply.used_the_web = True
    counts = mapping(data.get("usageMetadata"))
    if (prompt := count(counts.get("promptTokenCount"))) is None:
        return
    # Gemini leaves out each count that is zero.
    cached, by_tools, said, thought = (
        count(counts.get(f"{kind}TokenCount")) or 0
        for kind in ("cachedContent", "toolUsePrompt", "candidates", "thoughts")
    )
    reply.usage = ne.Usage(
        input_tokens=max(0, prompt - cached) + by_tools,
        output_tokens=said + thought,
        cache_read_tokens=cached,
        reasoning_tokens=thought,
    )


def _inner(counts: Mapping[str, Any], group: str, name: str) -> int | None:
    return count(mapping(counts.get(group)).get(name))


_READERS: dict[Api, Callable[[Reply, Mapping[str, Any]], None]] = {
    "anthropic": _read_anthropic,
    "responses": _read_responses,
    "chat": _read_chat,
    "gemini": _read_gemini,
}
