"""Telling from a server's error that the agent filled its context window.

Such a turn is graded, so a wrong match blames the agent for a fault of the server's or of the
set-up. The patterns are therefore narrow.

The adapters for HTTP, bub and Codex each have this file, as none needs another. A test keeps the
three the same.
"""

import re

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
_WINDOW = re.compile(
    r"(?:context (?:length|window|size|limit)|model length)(?: is| of)?(?: only)? \(?(\d{1,12})"
    r"|\d \+ \d+ > (\d{1,12})"
)
_ROOM_FOR_OUTPUT = re.compile(
    r"(?:too large:|max_\w*tokens)\W{1,4}(\d{1,12})"
    r"|(\d{1,12}) (?:(?:tokens )?(?:in|for) the (?:completion|output)|output tokens)"
    r"|\d \+ (\d{1,12}) > \d"
)
# At the start of a line, or of a message that a CLI quotes.
_ABOUT_THE_ROOM_ALONE = re.compile(
    r"""(?m)(^|: ?['"])\W?max_\w*tokens[^a-z]+(exceeds|is (greater|longer))"""
)


def says_context_is_full(error: str) -> bool:
    words = re.sub(r"(?<=\d),(?=\d{3})", "", error.lower())
    if _ABOUT_THE_ROOM_ALONE.search(words):
        return False
    window, room = _number(_WINDOW, words), _number(_ROOM_FOR_OUTPUT, words)
    # With a `max_tokens` that fills the window alone, no prompt would have fitted.
    if window and room and room >= window:
        return False
    return _TOO_LONG.search(words) is not None


def _number(pattern: re.Pattern[str], words: str) -> int | None:
    found = pattern.search(words)
    return int("".join(found.groups(""))) if found else None
