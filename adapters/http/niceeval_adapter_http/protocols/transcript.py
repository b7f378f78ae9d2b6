"""What one response said and did, in order, and which of its text is the answer."""

from collections.abc import Iterator
from itertools import groupby

import attrs

import niceeval_core as ne
from niceeval_adapter_http.fields import joined

Action = ne.ToolCall | ne.ToolResult | ne.InputRequested | ne.Compaction


@attrs.define(kw_only=True, eq=False)
class Text:
    """One part of a message or of a thought. It may still grow."""

    is_thought: bool
    step: int
    pieces: list[str]


class Transcript:
    """It is reported only when the response ends, since a server may add to it or take it back.

    A step is what the model wrote in one go. Servers send its text in any number of parts, such
    as one for each citation.
    """

    def __init__(self) -> None:
        self.entries: list[Action | Text] = []
        self.step = 0

    def add(self, action: Action) -> None:
        self.entries.append(action)

    def add_text(self, text: str, *, is_thought: bool = False) -> Text:
        part = Text(is_thought=is_thought, step=self.step, pieces=[text])
        self.entries.append(part)
        return part

    def answer(self) -> str:
        """All the text of the last step that has any."""
        parts = [each for each in self.entries if isinstance(each, Text)]
        parts = [part for part in parts if not part.is_thought and any(part.pieces)]
        last = max((part.step for part in parts), default=None)
        return joined([piece for part in parts if part.step == last for piece in part.pieces])

    def events(self) -> Iterator[Action | ne.Message | ne.Thinking]:
        """Parts of one step's text that follow each other make one message."""
        entries = (each for each in self.entries if not isinstance(each, Text) or any(each.pieces))
        for step, group in groupby(entries, _step_if_said):
            said: list[str] = []
            for entry in group:
                if not isinstance(entry, Text):
                    yield entry
                elif entry.is_thought:
                    yield ne.Thinking(joined(entry.pieces))
                else:
                    said += entry.pieces
            if step is not None:
                yield ne.Message(joined(said))


def _step_if_said(entry: Action | Text) -> int | None:
    return entry.step if isinstance(entry, Text) and not entry.is_thought else None
