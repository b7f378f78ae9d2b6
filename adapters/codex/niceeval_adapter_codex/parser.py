"""From the lines of `codex exec --json` to events and a turn. No I/O."""

import json
from collections.abc import Iterator
from typing import Any

import niceeval_core as ne
from niceeval_adapter_codex.failures import ended_badly, is_pointless_to_retry
from niceeval_adapter_codex.items import Items
from niceeval_core.extend import Event, json_fields as fields


class Parser:
    """Reads the output of one process.

    `turn` is None until the output says how the turn ended. `totals` counts tokens from the
    thread's first turn. `gap` says why events may be missing.
    """

    def __init__(self) -> None:
        self.thread_id = ""
        self.children: dict[str, str] = {}
        self.totals: dict[str, Any] = {}
        self.turn: ne.Turn | None = None
        self.gap: str | None = None
        self.was_refused = False
        self.items = Items(self.children)

    def feed(self, line: str | bytes) -> list[Event]:
        try:
            data = fields.mapping(json.loads(line))
        except (ValueError, RecursionError):
            if line.lstrip()[:1] in ("{", b"{"):
                self.gap = "a line of Codex's output could not be read"
            return []
        return list(self._read(data))

    def _read(self, data: dict[str, Any]) -> Iterator[Event]:
        match data.get("type"):
            case "thread.started":
                self.thread_id = fields.text(data.get("thread_id"))
            case "item.started":
                yield from self.items.started(data.get("item"))
            case "item.completed":
                yield from self.items.completed(data.get("item"))
            case "error":
                yield self._notice(fields.text(data.get("message")))
            case "turn.completed":
                self.totals = fields.mapping(data.get("usage"))
                self.turn = self.turn or ne.Turn(self.items.reply)
            case "turn.failed":
                self._fail(fields.text(fields.mapping(data.get("error")).get("message")))

    def _notice(self, message: str) -> ne.ErrorReported:
        if is_pointless_to_retry(message):
            self.was_refused = True
            self._fail(message)
        return ne.ErrorReported(message)

    def _fail(self, error: str) -> None:
        self.turn = ended_badly(self.items.reply, error)
