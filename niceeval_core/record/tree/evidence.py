"""An attempt's evidence as the JSON files of an exported tree, and back."""

import base64
from collections.abc import Callable, Collection, Mapping
from typing import Any

from niceeval_core.i18n import N_
from niceeval_core.model.attempts import Evidence
from niceeval_core.model.events import EVENT_CLASSES
from niceeval_core.model.turns import changes_in
from niceeval_core.model.values import Json
from niceeval_core.record.codec import Decoder, Encoder
from niceeval_core.text.redaction import Redactor

KINDS = ("events", "diff", "sources", "trace", "o11y")
LEFT_OUT = "evidence-left-out"
_O11Y = ("commands", "diagnostics", "installed", "hasStandIns")


class InlineEncoder(Encoder):
    """An encoder that keeps bytes in the document: as text, or else as `{"base64": ...}`."""

    def __init__(self) -> None:
        super().__init__(Redactor())

    def _blob(self, data: bytes) -> Json:
        try:
            return data.decode()
        except UnicodeDecodeError:
            return {"base64": base64.b64encode(data).decode()}


def inline_decoder() -> Decoder:
    def content(inline: Json) -> bytes:
        if isinstance(inline, str):
            return inline.encode(errors="replace")
        return base64.b64decode(inline["base64"], validate=True)

    return Decoder(content)


def to_files(
    evidence: Evidence, kinds: Collection[str], encoder: InlineEncoder
) -> tuple[list[Json], dict[str, Json]]:
    """The checks, and each file's document by its name without `.json`."""
    document = encoder.document(evidence)
    turns = document.get("exchanges", [])
    events = [
        {**each, "turn": at} for at, turn in enumerate(turns) for each in turn.pop("events", ())
    ]
    changes = [turn.pop("changes", None) for turn in turns]
    was_compared = any(each is not None for each in changes)
    files = {
        "events": events,
        "turns": turns,
        "gradings": document.get("gradings"),
        "user": document.get("userTurns"),
        "diff": _diff(evidence) | {"turns": changes} if was_compared else None,
        "sources": [
            {"path": path, "content": text} for path, text in document.get("sources", {}).items()
        ],
        "trace": document.get("spans"),
        "o11y": {key: document[key] for key in _O11Y if document.get(key)},
    }
    wanted = {*kinds, "turns", "gradings", "user"} if "events" in kinds else kinds
    written = {name: each for name, each in files.items() if each and name in wanted}
    return document.get("checks", []), written


def _diff(evidence: Evidence) -> dict[str, Json]:
    net = changes_in(evidence.exchanges)
    return {
        "generatedFiles": {each.path: each.after.text for each in net if each.after},
        "deletedFiles": [each.path for each in net if not each.after],
    }


def from_files(
    checks: list[Json], load: Callable[[str], Json], decoder: Decoder, *, is_whole: bool
) -> Evidence:
    """`load` gives a file's document, or None. Other harnesses write only some of the keys."""
    events, diff, o11y = load("events") or [], load("diff"), load("o11y") or {}
    changes = (diff.get("turns") or [_foreign_changes(diff)]) if diff else []
    turns = load("turns") or [
        {"request": {"prompt": ""}} for _turn in range(max(len(changes), bool(events)))
    ]
    for turn, changed in zip(turns, changes, strict=False):
        turn["changes"] = changed
    for event in events:
        turn = turns[event.get("turn", 0)]
        if event.get("type") in EVENT_CLASSES:
            turn.setdefault("events", []).append(event)
        else:
            turn["gap"] = N_("events of kinds that niceeval does not know were left out")
    document = {
        "checks": [_check(each) for each in checks],
        "exchanges": turns,
        "userTurns": load("user") or (),
        "gradings": load("gradings") or (),
        "sources": {each["path"]: each["content"] for each in load("sources") or ()},
        "spans": [span for span in load("trace") or () if "phase" in span],
        **{key: o11y[key] for key in _O11Y if key in o11y},
    }
    if not is_whole:
        note = {"code": LEFT_OUT, "message": N_("some evidence was left out of the export")}
        document["diagnostics"] = [*document.get("diagnostics", ()), note]
    return decoder.value(document, Evidence)


def _foreign_changes(diff: Mapping[str, Any]) -> list[Json]:
    written = [
        {"path": path, "before": None, "after": {"size": len(text.encode()), "content": text}}
        for path, text in diff.get("generatedFiles", {}).items()
    ]
    unknown = {"size": 0, "content": None}
    deleted = diff.get("deletedFiles", ())
    return written + [{"path": path, "before": unknown, "after": None} for path in deleted]


def _check(check: Mapping[str, Any]) -> Mapping[str, Any]:
    if "label" in check and "outcome" in check:
        return check
    is_met = check.get("passed", check.get("ok"))
    outcome = "unavailable" if is_met is None else "passed" if is_met else "failed"
    return {"label": check.get("name") or check.get("kind") or "?", "outcome": outcome}
