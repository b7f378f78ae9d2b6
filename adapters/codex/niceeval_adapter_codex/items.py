"""From Codex's items to events. No I/O.

`exec`, `app-server` and the rollout files describe the same items, each in its own spelling.
"""

import re
import shlex
from collections.abc import Iterator
from typing import Any, Literal

import niceeval_core as ne
from niceeval_adapter_codex.skills import skills_read
from niceeval_core.extend import Event, json_fields as fields

_SHELL_WRAPPER = re.compile(r"(?:\S*/)?(?:ba|z|da)?sh -l?c (.*)", re.DOTALL)
_QUOTED_PIECE = re.compile(r"""'([^']*)'|"((?:[^"\\]|\\.)*)"|\\(.)|([^\s'"\\]+)""", re.DOTALL)
# These are about how Codex was set up, and nothing that the agent did.
_ABOUT_SETTINGS = re.compile(r"bypass-hook-trust|unrecognized configuration setting")


class Items:
    """The items of one thread. `children` maps a subagent's thread to the call that started it."""

    def __init__(self, children: dict[str, str], parent: str | None = None) -> None:
        self.reply = ""
        self.open_calls: dict[str, ne.ToolCall] = {}
        self.refused: set[str] = set()
        self._children, self._parent = children, parent

    def started(self, raw: object) -> Iterator[Event]:
        call = self._call(respelt(raw))
        # A search has no query until it is complete.
        if call and call.name != "web_search" and call.id not in self.open_calls:
            self.open_calls[call.id] = call
            yield call

    def completed(self, raw: object) -> Iterator[Event]:
        item, parent = respelt(raw), self._parent
        if call := self._call(item):
            if self.open_calls.pop(call.id, None) is None:
                yield call
            yield from self._result(call, item)
            return
        match item["type"]:
            case "agent_message" | "plan":
                if said := fields.text(item.get("text")) or _joined(item.get("content")):
                    self.reply = said
                    yield ne.Message(said, parent=parent)
            case "reasoning":
                parts = fields.texts(item.get("summary")) or fields.texts(item.get("summary_text"))
                if thought := fields.text(item.get("text")) or "\n".join(parts):
                    yield ne.Thinking(thought, parent=parent)
            case "hook_prompt":
                yield ne.ContextInjected(_joined(item.get("fragments")), "hook")
            case "error":
                if not _ABOUT_SETTINGS.search(message := fields.text(item.get("message"))):
                    yield ne.ErrorReported(message)

    def _call(self, item: dict[str, Any]) -> ne.ToolCall | None:
        command, tool = None, fields.text(item.get("tool"))
        common: str | None
        given: Any
        match item["type"]:
            case "command_execution":
                command = _script(item.get("command"))
                name, common, given = "exec_command", "shell", {"command": command}
            case "file_change":
                changes = _changes(item.get("changes"))
                only_adds = {change["kind"] for change in changes} == {"add"}
                name, common = "apply_patch", "write" if only_adds else "edit"
                given = {"changes": changes}
            case "mcp_tool_call":
                server, given = fields.text(item.get("server")), item.get("arguments")
                name, common = f"mcp__{server}__{tool}", f"{server}.{tool}"
            case "web_search":
                action = respelt(item.get("action"))
                name, given = "web_search", action | {"query": item.get("query")}
                common = "web_fetch" if "url" in action else "web_search"
            case "image_view":
                name, common, given = "view_image", "read", {"path": item.get("path")}
            case "collab_tool_call" | "collab_agent_tool_call":
                name, given = _snake(tool), {"prompt": item.get("prompt")}
                common = "subagent" if name == "spawn_agent" else None
            case _:
                return None
        return ne.ToolCall(
            fields.text(item.get("id")),
            name,
            given,
            common_name=common,
            command=command,
            kind="subagent" if common == "subagent" else "tool",
            parent=self._parent,
        )

    def _result(self, call: ne.ToolCall, item: dict[str, Any]) -> Iterator[Event]:
        status: Literal["completed", "failed", "rejected"] = "failed"
        has_no_status = call.name in ("web_search", "view_image") and "status" not in item
        if item.get("status") == "declined" or call.id in self.refused:
            status = "rejected"
        elif has_no_status or (item.get("status") == "completed" and not item.get("exit_code")):
            status = "completed"
        yield ne.ToolResult(call.id, _output(item), status, parent=self._parent)
        if call.kind == "subagent":
            self._children.update(
                dict.fromkeys(fields.texts(item.get("receiver_thread_ids")), call.id)
            )
        if call.command and status == "completed":
            for skill in skills_read(call.command):
                yield ne.SkillLoaded(skill, parent=self._parent)


def _snake(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()


def respelt(raw: object) -> dict[str, Any]:
    item = {_snake(key): value for key, value in fields.mapping(raw).items()}
    return item | {"type": _snake(fields.text(item.get("type")))}


def _joined(blocks: object) -> str:
    return "\n".join(fields.text(block.get("text")) for block in fields.mappings(blocks))


def _script(command: object) -> str:
    """What the model wrote, without the `bash -lc` around it."""
    line = shlex.join(fields.texts(command)) if isinstance(command, list) else fields.text(command)
    if (wrapped := _SHELL_WRAPPER.fullmatch(line)) is None:
        return line
    # Not shlex.split, which is quadratic in a word's length and keeps the backslash of "\$".
    word, at, pieces = wrapped[1], 0, []
    while piece := _QUOTED_PIECE.match(word, at):
        single, double, escaped, bare = piece.groups("")
        pieces.append(single + re.sub(r'\\([$`"\\])', r"\1", double) + escaped + bare)
        at = piece.end()
    return "".join(pieces) if at == len(word) else line


def _changes(changes: object) -> list[dict[str, str]]:
    listed = [
        (fields.text(change.get("path")), change.get("kind")) for change in fields.mappings(changes)
    ]
    return [
        {"path": path, "kind": fields.text(kind) or fields.text(fields.mapping(kind).get("type"))}
        for path, kind in listed or fields.mapping(changes).items()
    ]


def _output(item: dict[str, Any]) -> Any:
    if "aggregated_output" in item:
        return fields.text(item["aggregated_output"])
    if error := fields.text(fields.mapping(item.get("error")).get("message")):
        return error
    content = fields.mapping(item.get("result")).get("content")
    if isinstance(content, list) and all(
        fields.mapping(block).get("type") == "text" for block in content
    ):
        return _joined(content)
    return content or item.get("agents_states")
