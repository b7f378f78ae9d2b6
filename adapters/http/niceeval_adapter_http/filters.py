"""Reading a server's error for its own words, and for a content filter's refusal.

The HTTP adapter and the judge each have this file, as neither needs the other. A test keeps the
two the same.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

_FILTERED = re.compile(
    "|".join(
        [
            # Azure. The name counts as an error's code, and not within a sentence.
            r"""^content_filter$|\b(code|type|\w*reason)[\\"']+: ?[\\"']+content_filter\b""",
            r"content management policy",
            r"content_policy_violation|flagged as potentially violating",  # OpenAI, OpenRouter
            r"your input was flagged|prompt injection patterns detected",  # OpenRouter
            r"blocked by content filtering policy",  # Anthropic
            r"content violates usage guidelines",  # xAI
            r"\bprohibited_content\b",  # Gemini
        ]
    ),
    re.MULTILINE,
)
_FAULT = re.compile(
    r"(unknown|unrecognized|unsupported)[ _](request )?(parameter|argument|field|value)"
    r"|invalid (parameter|value)"
    r"|(service|filter) (is )?(temporarily )?(unavailable|down|overloaded)"
)
# A gateway repeats its upstream's status in the body. Only these refuse a request's content.
_STATUS = re.compile(r"[45]\d\d")
_ABOUT_THE_REQUEST = ("400", "403", "413", "422")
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


def is_filtered(body: str) -> bool:
    """Whether a content filter or a guardrail refused this one request."""
    words = own_words(body)
    if has_other_status(body) or _FAULT.search(words):
        return False
    match _error_in(body):
        # Not `reasons` alone: a key that is refused has those too.
        case {"metadata": dict(details)} if details.get("flagged_input") or details.get("patterns"):
            return True
    return _FILTERED.search(words) is not None


def has_other_status(body: str) -> bool:
    """Whether the error names a status that puts the fault with the server or the account."""
    error = _error_in(body)
    codes = map(str, (error.get("code"), error.get("status"))) if isinstance(error, dict) else ()
    return any(_STATUS.fullmatch(code) and code not in _ABOUT_THE_REQUEST for code in codes)


def own_words(body: str) -> str:
    """In lower case, a line for each field, and without what the error quotes of the request."""
    return "\n".join(_own_texts(_parsed(body))).lower()


def _error_in(body: str) -> Any:
    match parsed := _parsed(body):
        case {"error": dict(error)} | [{"error": dict(error)}, *_]:
            return error
    return parsed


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
