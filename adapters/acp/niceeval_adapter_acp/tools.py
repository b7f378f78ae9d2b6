"""From what an agent has said of a tool call to its events. No I/O."""

import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import attrs

import niceeval_core as ne
from niceeval_core.extend import Event, json_fields as fields

_BY_KIND = {
    "execute": "shell",
    "read": "read",
    "edit": "edit",
    "delete": "edit",
    "move": "edit",
    "search": "search",
    "fetch": "web_fetch",
}
# Names that mean the same in every agent that has them, and that no kind tells.
_BY_NAME = {
    **dict.fromkeys(("write", "writefile"), "write"),
    **dict.fromkeys(("websearch", "googlewebsearch"), "web_search"),
    **dict.fromkeys(("task", "agent"), "subagent"),
    **dict.fromkeys(("skill", "activateskill"), "skill"),
    "todowrite": None,
}
# ACP lets a call have no kind. These names then stand for one.
_BY_NAME_ALONE = {
    **dict.fromkeys(("bash", "sh", "shell", "runshellcommand", "execcommand"), "shell"),
    **dict.fromkeys(("read", "readfile"), "read"),
    **dict.fromkeys(("edit", "editfile", "applypatch"), "edit"),
    **dict.fromkeys(("grep", "glob"), "search"),
    "webfetch": "web_fetch",
}
_NAME = re.compile(r"[\w.:/-]*\w")
_SHELL = re.compile(r"(?:.*/)?(?:ba|z|da)?sh")
_SKILL_FILE = re.compile(r"(?:^|/)skills/(?:[^\s'\"]+/)?([^/\s'\"]+)/SKILL\.md")
_READER = re.compile(r"\s*(?:\S*/)?(?:cat|sed|head|tail|nl|awk|less|more|bat)\s(?!-i)")


@attrs.define(kw_only=True, eq=False)
class Call:
    """All that has been said of one tool call. Its parts come in any of its updates.

    `content` holds ACP's items as JSON. `streamed` is output that came in pieces. `reported` is
    its event, once that has been emitted.
    """

    id: str
    name: str = ""
    titles: list[str] = attrs.Factory(list)
    kind: str | None = None
    status: str | None = None
    input: Any = None
    output: Any = None
    content: list[dict[str, Any]] = attrs.Factory(list)
    diffs: list[dict[str, Any]] = attrs.Factory(list)
    paths: list[str] = attrs.Factory(list)
    meta: dict[str, Any] = attrs.Factory(dict)
    streamed: list[str] = attrs.Factory(list)
    was_asked_about: bool = False
    was_refused: bool = False
    reported: ne.ToolCall | None = None

    @property
    def title(self) -> str:
        return self.titles[-1] if self.titles else ""

    @property
    def own_name(self) -> str:
        """Empty if it has none. Some agents have the name for a title, until the input is known."""
        in_meta = self.meta.get("toolName") or _inner(self.meta, "claudeCode", "toolName")
        first = self.titles[0] if self.titles and _NAME.fullmatch(self.titles[0]) else ""
        if any(path.endswith(f"/{first}") for path in self.paths):
            first = ""
        return self.name or fields.text(in_meta) or first

    @property
    def plain_name(self) -> str:
        return self.own_name.lower().replace("_", "")

    @property
    def parent(self) -> str | None:
        return parent_in(self.meta)

    @property
    def is_over(self) -> bool:
        return self.status in ("completed", "failed")


@attrs.frozen(kw_only=True)
class Tools:
    """How to read one agent's calls. `servers` and `skills` are the names of those it was given."""

    names: Mapping[str, str | None] = attrs.Factory(dict)
    servers: Sequence[str] = ()
    skills: Sequence[str] = ()
    mcp_prefix: str | None = None
    name_of: Callable[[str, str, Mapping[str, Any]], str] = lambda id, title, given: ""
    command_in: Callable[[str], str | None] = lambda title: None
    has_failed: Callable[[str], bool] = lambda output: False
    says_it_retries: Callable[[str], bool] = lambda chunk: False
    is_own_note: Callable[[str], bool] = lambda chunk: False

    def event(self, call: Call) -> ne.ToolCall:
        common, given, command = self.common_name(call), call.input, None
        if common == "shell":
            command = self._script(call) or call.title or None
            given = {**fields.mapping(given), "command": command}
        elif not given and (paths := call.paths or [diff["path"] for diff in call.diffs]):
            given = {"path": paths[0], **({"paths": paths} if len(paths) > 1 else {})}
        return ne.ToolCall(
            call.id,
            call.own_name or common or call.title or call.kind or "other",
            given,
            common_name=common,
            command=command,
            kind="subagent" if common == "subagent" else "tool",
            parent=call.parent,
        )

    def doubt(self, call: Call) -> str | None:
        """Why a check could miss this call, if it could."""
        common = self.common_name(call)
        if common == "shell" and not self._script(call):
            return "the agent did not report the command of a shell call"
        is_listed = self.names.keys() & {call.own_name, *call.titles}
        if common or is_listed or call.kind in ("think", "switch_mode"):
            return None
        if not call.own_name:
            return "the agent gave a tool call neither a name nor a kind"
        if _script_in(call.input):
            return "the agent did not say whether a call that has a command ran it in a shell"
        return None

    def is_described(self, call: Call) -> bool:
        """Whether no later update is likely to change its `event`."""
        is_running = call.status == "in_progress" and self.common_name(call) == "shell"
        return call.is_over or (is_running and bool(self._script(call)))

    def results(self, call: Call) -> Iterator[Event]:
        event, output = self.event(call), _output(call)
        says_so = event.common_name == "shell" and self.has_failed(fields.text(output))
        parent = call.parent
        if call.was_refused:
            yield ne.ToolResult(call.id, output, "rejected", parent=parent)
        elif call.status == "failed" or says_so or (event.command and _exit_code(call)):
            yield ne.ToolResult(call.id, output, "failed", parent=parent)
        else:
            yield ne.ToolResult(call.id, output, parent=parent)
            for skill in dict.fromkeys(self._skills_loaded(call, event)):
                yield ne.SkillLoaded(skill, parent=parent)

    def common_name(self, call: Call) -> str | None:
        for known in (call.own_name, *call.titles[:1]):
            if known in self.names:
                return self.names[known]
        if tool := self._of_a_server(call):
            return tool
        if call.kind != "execute" and call.plain_name in _BY_NAME:
            return _BY_NAME[call.plain_name]
        common = _BY_KIND.get(call.kind or "") or _BY_NAME_ALONE.get(call.plain_name)
        given = fields.mapping(call.input)
        if common == "edit" and call.diffs and not any(it.get("oldText") for it in call.diffs):
            return "write"
        if common == "web_fetch" and "query" in given and "url" not in given:
            return "web_search"
        return common

    def _of_a_server(self, call: Call) -> str | None:
        """`SERVER.TOOL`. ACP does not say how such a call is named, and no two agents agree."""
        # A shell call's title is its script, and a read's may be a path: either can start so.
        may_be_own = call.kind in _BY_KIND and (call.paths or _script_in(call.input))
        is_usual = call.plain_name in _BY_NAME | _BY_NAME_ALONE
        # An agent may write `my-db` as `my_db`, unless that is another server.
        spellings = {it.replace("-", "_"): it for it in self.servers}
        spellings |= {it: it for it in self.servers}
        for spelling in sorted(spellings, key=len, reverse=True):
            server, name = spellings[spelling], re.escape(spelling)
            marked = rf"mcp(?:__|[_.]){name}(?:__|[_.])([\w.-]+)|([\w.-]+) \({name} MCP Server\).*"
            for text in (call.own_name, *call.titles[:1]):
                if found := re.fullmatch(marked, text, re.DOTALL):
                    return f"{server}.{found[1] or found[2]}"
            found = re.fullmatch(rf"{name}(?:__|[_./-])([\w-]+)", call.own_name)
            # `read_file` is of a server named `read` only where the agent is known to name it so.
            is_named_so = self.mcp_prefix and call.own_name.startswith(
                self.mcp_prefix.format(server=spelling)
            )
            if found and not may_be_own and (is_named_so or not is_usual):
                return f"{server}.{found[1]}"
        return None

    def _script(self, call: Call) -> str | None:
        return _script_in(call.input) or (self.command_in(call.title) if call.title else None)

    def _skills_loaded(self, call: Call, event: ne.ToolCall) -> list[str]:
        given = fields.mapping(event.input)
        if event.common_name == "skill":
            named = fields.texts([given.get("skill"), given.get("name")])
            in_title = [word for word in re.findall(r"[\w.-]+", call.title) if word in self.skills]
            return (named or re.findall(r'^"([^"]+)":', call.title) or in_title)[:1]
        if event.common_name == "read":
            read = [*call.paths, *fields.texts(list(given.values()))]
        else:
            commands = [it.partition(" >")[0] for it in re.split(r"[;&|\n]", event.command or "")]
            read = [command for command in commands if _READER.match(command)]
        return [name for text in read if "SKILL.md" in text for name in _SKILL_FILE.findall(text)]


def parent_in(meta: Mapping[str, Any]) -> str | None:
    """The subagent's call that an update belongs to, as Qwen Code and Claude Code mark it."""
    marked = meta.get("parentToolCallId") or _inner(meta, "claudeCode", "parentToolUseId")
    return fields.text(marked) or None


def _inner(outer: object, key: str, inner_key: str) -> object:
    return fields.mapping(fields.mapping(outer).get(key)).get(inner_key)


def _script_in(given: object) -> str:
    """What the model wrote, without the `bash -lc` around it."""
    named = fields.mapping(given)
    command = named.get("command") or named.get("cmd") or named.get("script")
    if isinstance(command, str) and (arguments := fields.texts(named.get("args"))):
        command = [command, *arguments]
    match fields.texts(command):
        case [shell, "-c" | "-lc", script] if _SHELL.fullmatch(shell):
            return script
        case words:
            return shlex.join(words) or fields.text(command)


def _exit_code(call: Call) -> int | None:
    raw = fields.mapping(call.output)
    places = (
        raw.get("exit_code"),
        raw.get("exitCode"),
        _inner(raw, "metadata", "exit"),
        _inner(call.meta, "terminal_exit", "exit_code"),
    )
    return next((code for code in places if type(code) is int), None)


def _output(call: Call) -> Any:
    blocks = [fields.mapping(item.get("content")) for item in call.content]
    text = "\n".join(block["text"] for block in blocks if block.get("type") == "text")
    if text or call.streamed:
        return "".join(call.streamed) or text
    return (call.content or None) if call.output is None else call.output
