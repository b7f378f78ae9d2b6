"""A conversation as a list of messages and tool calls, and as text for a judge.

The text is never translated: a grade must not depend on the locale.
"""

import functools
import itertools
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias, overload

from niceeval_core.model.events import InputRequested, Message, ToolCall
from niceeval_core.model.tool_uses import ToolUse, pair_calls
from niceeval_core.model.turns import Exchange
from niceeval_core.model.values import CutText, cut_marker

Entry: TypeAlias = Message | ToolUse
_SPEAKERS = {"user": "User", "assistant": "Agent"}
_OUTCOMES = {"completed": "Tool result", "failed": "Tool failed", "rejected": "Tool call rejected"}
_TOOLS_UNKNOWN = "(This agent does not report its tool calls, so it may have made some unseen.)"


class Transcript(Sequence[Entry]):
    """What was said and done, in order: each `ne.Message`, and each tool call with its result.

    Sessions follow one another. The agent's thinking, and what subagents say, are left out.
    """

    def __init__(self, turns: Iterable[Exchange], *, reports_tools: bool = True) -> None:
        self._turns = sorted(turns, key=lambda turn: turn.request.session)
        self._reports_tools = reports_tools
        uses = iter(pair_calls(self._turns))
        self._entries_by_turn = [list(_entries_of(turn, uses)) for turn in self._turns]
        self._entries = list(itertools.chain(*self._entries_by_turn))

    @property
    def messages(self) -> list[Message]:
        """Only what the user and the agent said to each other."""
        return [entry for entry in self._entries if isinstance(entry, Message)]

    def edited(self, edit: Callable[[Entry], Entry | None]) -> "Transcript":
        """A copy with `edit(entry)` in place of each entry, and without those that give None."""
        copy = Transcript(self._turns, reports_tools=self._reports_tools)
        copy._entries_by_turn = [list(filter(None, map(edit, it))) for it in self._entries_by_turn]
        copy._entries = list(itertools.chain(*copy._entries_by_turn))
        return copy

    @functools.cached_property
    def text(self) -> str:
        """All of it, as a judge reads it. It counts as cut if some of a turn is unknown."""
        text = "\n".join(self._lines())
        if unknown := sum(turn.gap is not None for turn in self._turns):
            return CutText(text + cut_marker(unknown, "turns"))
        values = (it.text if isinstance(it, Message) else it.output for it in self._entries)
        return CutText(text) if any(isinstance(value, CutText) for value in values) else text

    def _lines(self) -> Iterator[str]:
        has_several = len({turn.request.session for turn in self._turns}) > 1
        session = None
        for turn, entries in zip(self._turns, self._entries_by_turn, strict=True):
            if has_several and turn.request.session != session:
                session = turn.request.session
                yield f"(Conversation {session + 1}.)"
            for entry in entries:
                yield from _described(entry)
            if turn.status in ("stopped", "failed"):
                yield "(The agent's turn ended before it had finished.)"
        if self._turns and not self._reports_tools:
            yield _TOOLS_UNKNOWN

    @overload
    def __getitem__(self, index: int) -> Entry: ...
    @overload
    def __getitem__(self, index: slice) -> list[Entry]: ...
    def __getitem__(self, index: int | slice) -> Entry | list[Entry]:
        return self._entries[index]

    def __len__(self) -> int:
        return len(self._entries)

    def __contains__(self, item: object) -> bool:
        # No entry equals a string, so `"refund" not in t.transcript` would always hold.
        return item in self.text if isinstance(item, str) else item in self._entries

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return f"<transcript of {len(self._turns)} turns>"


def _entries_of(turn: Exchange, uses: Iterator[ToolUse]) -> Iterator[Entry]:
    for text in turn.request.responses.values() or [turn.request.prompt]:
        yield Message(text, "user")
    said = None
    for event in turn.events:
        if isinstance(event, ToolCall):
            yield next(uses)
        elif isinstance(event, Message) and event.role == "assistant" and event.parent is None:
            said = event.text
            yield event
        elif isinstance(event, InputRequested):
            options = f" ({' / '.join(event.options)})" if event.options else ""
            yield Message(f"{event.prompt}{options}")
    if turn.message and turn.message != said:
        yield Message(turn.message)
    elif not turn.message and turn.data is not None:
        yield Message(as_text(turn.data))


def _described(entry: Entry) -> Iterator[str]:
    if isinstance(entry, Message):
        yield _labelled(_SPEAKERS[entry.role], entry.text)
        return
    label = "Tool call" if entry.parent is None else "Tool call by a subagent"
    yield _labelled(label, f"{entry.name} {as_text(entry.input)}")
    if entry.status == "pending":
        yield "(The call has no result.)"
    else:
        yield _labelled(_OUTCOMES[entry.status], as_text(entry.output))


def _labelled(label: str, text: str) -> str:
    # Only an entry begins at the margin, so a reply cannot pose as the user or as a tool's result.
    return f"{label}: " + "\n    ".join(str(text).splitlines()).rstrip()


def as_text(value: Any) -> str:
    """A tool's input or output as text: JSON, unless it is text already."""
    if value is None or isinstance(value, str):
        return value or ""
    try:
        return json.dumps(value, ensure_ascii=False, default=repr)
    except (TypeError, ValueError, RecursionError):  # keys that JSON lacks, or a cycle
        return repr(value)
