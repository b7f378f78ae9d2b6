"""A turn's events as a tree: each result with its call, and a subagent's work inside its call."""

import json
from collections.abc import Mapping, Sequence

import attrs

from niceeval_core import Message, ToolCall, ToolResult
from niceeval_core.extend import Event

_DEEPEST = 8
_MOST_LETTERS = 200_000
_LINES_UNFOLDED, _LETTERS_UNFOLDED = 16, 1600


@attrs.define
class Item:
    event: Event
    depth: int = 0
    result: ToolResult | None = None
    inside: list["Item"] = attrs.field(factory=list)


def items(events: Sequence[Event], reply: str) -> list[Item]:
    top: list[Item] = []
    calls: dict[str | None, Item] = {}
    for event in events:
        if isinstance(event, ToolResult) and (call := calls.get(event.id)) and not call.result:
            call.result = event
            continue
        parent = calls.get(getattr(event, "parent", None))
        item = Item(event, parent.depth + 1 if parent else 0)
        (parent.inside if parent and parent.depth < _DEEPEST else top).append(item)
        if isinstance(event, ToolCall):
            calls[event.id] = item
    said = [i.event for i in top if isinstance(i.event, Message) and i.event.role == "assistant"]
    return [*top, Item(Message(reply))] if reply and not said else top


def as_text(value: object) -> str:
    if isinstance(value, str | None):
        return value or ""
    return json.dumps(value, ensure_ascii=False, indent=2, default=repr)


def arguments(call: ToolCall) -> list[tuple[str, str]]:
    """Each on its own, so that a file's text keeps its lines."""
    if isinstance(call.input, Mapping):
        return [(str(name), as_text(value)) for name, value in call.input.items()]
    text = as_text(call.input) or call.command
    return [("", text)] if text else []


def gist(text: str) -> str:
    return " ".join(text[:600].split())[:200]


def call_gist(call: ToolCall) -> str:
    """Its command or its first text, which is most often a path, a pattern or a prompt."""
    values = call.input.values() if isinstance(call.input, Mapping) else ()
    text = next((value for value in values if value and isinstance(value, str)), "")
    return gist(call.command or text or as_text(call.input or None))


def opening(text: str) -> str:
    """What stays in view when a text is folded."""
    return "\n".join(text[:_LETTERS_UNFOLDED].split("\n")[:_LINES_UNFOLDED])


def bounded(text: str) -> tuple[str, int, str]:
    """Its start, how many letters are left out, and its end."""
    if len(text) <= _MOST_LETTERS:
        return text, 0, ""
    half = _MOST_LETTERS // 2
    return text[:half], len(text) - _MOST_LETTERS, text[-half:]
