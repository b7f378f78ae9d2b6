"""Joining each tool call with its result."""

from collections import deque
from collections.abc import Iterable
from typing import Any, Literal, TypeAlias

import attrs

from niceeval_core.model.events import ToolCall, ToolResult
from niceeval_core.model.turns import Exchange

CallStatus: TypeAlias = Literal["completed", "failed", "rejected", "pending"]


@attrs.frozen
class ToolUse(ToolCall):
    """A call together with its result. With no result, it is `pending`."""

    status: CallStatus = attrs.field(default="pending", kw_only=True)
    output: Any = attrs.field(default=None, kw_only=True)


def pair_calls(exchanges: Iterable[Exchange]) -> list[ToolUse]:
    """Each call with its result.

    A result may come in a later turn of its session, unless that turn uses the id again.
    """
    calls: list[ToolCall] = []
    results: dict[int, ToolResult] = {}
    unanswered: dict[tuple[int, str], deque[int]] = {}
    for exchange in exchanges:
        first = len(calls)
        for event in exchange.events:
            if not isinstance(event, ToolCall | ToolResult):
                continue
            queue = unanswered.setdefault((exchange.request.session, event.id), deque())
            if isinstance(event, ToolCall):
                if queue and queue[0] < first:
                    queue.clear()
                queue.append(len(calls))
                calls.append(event)
            elif queue:
                results[queue.popleft()] = event
    return [_tool_use(call, results.get(index)) for index, call in enumerate(calls)]


def _tool_use(call: ToolCall, result: ToolResult | None) -> ToolUse:
    fields = {field.name: getattr(call, field.name) for field in attrs.fields(ToolCall)}
    if result is None:
        return ToolUse(**fields)
    return ToolUse(**fields, status=result.status, output=result.output)
