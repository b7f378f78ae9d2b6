"""Telling from a server's error that the agent met a limit: its context window, or a filter.

Such a turn is graded, so a wrong match blames the agent for a fault of the server's or of the
set-up. The patterns are therefore narrow, and see only the server's own words.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

_TOO_LONG = re.compile(
    "|".join(
        [
            r"context[_ ](length|window)[_ ]exceeded",  # OpenAI, Azure, Z.ai
            r"maximum context length",  # vLLM, OpenRouter, Mistral, DeepSeek
            r"longer than the maximum model length",  # vLLM
            r"exceeds the available context size",  # llama.cpp
            r"exceeds? (the )?context (window|length|limit)",  # OpenAI, Ollama, Anthropic
            r"(greater|longer) than the (model's )?context length",  # LM Studio, Together, SGLang
            r"context (the )?overflows|reached context length",  # LM Studio
            r"(prompt|input) (is )?too long",  # Anthropic, Bedrock, Ollama
            r"(input|prompt) token count.{0,40}exceeds",  # Gemini, Copilot
            r"maximum prompt length",  # xAI
            r"input tokens exceed the configured limit",  # OpenAI
            r"reduce the length of the messages",  # Groq, Cerebras
            r"exceeded model token limit",  # Moonshot
            r"context window exceeds limit",  # MiniMax
        ]
    )
)
_FILTERED = re.compile(
    "|".join(
        [
            r"\bcontent_filter\b|content management policy",  # Azure
            r"content_policy_violation|flagged as potentially violating",  # OpenAI, OpenRouter
            r"your input was flagged|prompt injection patterns detected",  # OpenRouter
            r"blocked by content filtering policy",  # Anthropic
            r"content violates usage guidelines",  # xAI
            r"\bprohibited_content\b",  # Gemini
        ]
    )
)
_OWN_FIELDS = (
    "error",
    "errors",
    "message",
    "detail",
    "code",
    "type",
    "error_type",
    "metadata",
    "raw",
)
# From here on, a validation error repeats the request.
_ECHO = re.compile(r"""['"]input['"]:|input_value=""")
_WINDOW = re.compile(r"maximum context length is (\d{1,12})")
_ROOM_FOR_OUTPUT = re.compile(
    r"too large: (\d{1,12})|(\d{1,12}) (?:(?:in|for) the (?:completion|output)|output tokens)"
)


def is_context_full(body: str) -> bool:
    words = _words(body)
    window, room = _WINDOW.search(words), _ROOM_FOR_OUTPUT.search(words)
    # With a `max_tokens` that fills the window alone, no prompt would have fitted.
    if window and room and int(room[1] or room[2]) >= int(window[1]):
        return False
    return _TOO_LONG.search(words) is not None


def is_filtered(body: str) -> bool:
    """Whether a content filter or a guardrail refused this one request."""
    match _parsed(body):
        case {"error": {"metadata": dict(details)}} | {"metadata": dict(details)}:
            if any(details.get(name) for name in ("reasons", "flagged_input", "patterns")):
                return True
    return _FILTERED.search(_words(body)) is not None


def _words(body: str) -> str:
    return "\n".join(_own_texts(_parsed(body))).lower()


def _own_texts(value: Any, depth: int = 0) -> Iterator[str]:
    if isinstance(value, str):
        yield _ECHO.split(value, maxsplit=1)[0]
    elif isinstance(value, dict | list) and depth < 8:
        for each in map(value.get, _OWN_FIELDS) if isinstance(value, dict) else value:
            yield from _own_texts(each, depth + 1)


def _parsed(body: str) -> Any:
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        return body
