"""What an agent did, in terms that are the same for every agent.

`parent` is the id of the subagent call that an event happened inside, if any.
"""

from typing import Any, ClassVar, Literal, TypeAlias, get_args

import attrs

ToolStatus: TypeAlias = Literal["completed", "failed", "rejected"]


@attrs.frozen
class Message:
    """Text from the agent, or from the user."""

    type: ClassVar[str] = "message"
    text: str
    role: Literal["assistant", "user"] = attrs.field(
        default="assistant", validator=attrs.validators.in_(("assistant", "user"))
    )
    parent: str | None = attrs.field(default=None, kw_only=True)


@attrs.frozen
class Thinking:
    """The agent's reasoning, as far as it shows it."""

    type: ClassVar[str] = "thinking"
    text: str
    parent: str | None = attrs.field(default=None, kw_only=True)


@attrs.frozen
class ToolCall:
    """A call of a tool or a subagent.

    `name` is the agent's own. `common_name` is shared by all agents: `shell`, `read`, `write`,
    `edit`, `search`, `web_search`, `web_fetch`, `subagent`, `skill`, or `SERVER.TOOL` for MCP.
    `command` is the script of a shell call, without the agent's `bash -lc` wrapper.
    """

    type: ClassVar[str] = "tool_call"
    id: str
    name: str
    input: Any = None
    common_name: str | None = attrs.field(default=None, kw_only=True)
    command: str | None = attrs.field(default=None, kw_only=True)
    kind: Literal["tool", "subagent"] = attrs.field(
        default="tool", kw_only=True, validator=attrs.validators.in_(("tool", "subagent"))
    )
    parent: str | None = attrs.field(default=None, kw_only=True)


@attrs.frozen
class ToolResult:
    """What came of the `ToolCall` with the same `id`."""

    type: ClassVar[str] = "tool_result"
    id: str
    output: Any = None
    status: ToolStatus = attrs.field(
        default="completed", validator=attrs.validators.in_(("completed", "failed", "rejected"))
    )
    parent: str | None = attrs.field(default=None, kw_only=True)


@attrs.frozen
class SkillLoaded:
    """The agent loaded a skill."""

    type: ClassVar[str] = "skill_loaded"
    name: str
    parent: str | None = attrs.field(default=None, kw_only=True)


def _strings(options: "tuple[str, ...] | list[str]") -> tuple[str, ...]:
    return tuple(options)


@attrs.frozen
class InputRequested:
    """A question for a person. It makes its turn `waiting`."""

    type: ClassVar[str] = "input_requested"
    id: str
    prompt: str
    options: tuple[str, ...] = attrs.field(default=(), converter=_strings)
    tool: str | None = None

    def answer(self, answer: str) -> "Answer":
        """Address an answer to this request, for `respond`."""
        return Answer(request_id=self.id, text=answer)


@attrs.frozen(kw_only=True)
class Answer:
    """A person's answer to one `InputRequested`."""

    request_id: str
    text: str


@attrs.frozen
class ContextInjected:
    """Text that the agent's harness put before the model, such as a hook's output."""

    type: ClassVar[str] = "context_injected"
    text: str
    source: str | None = None


@attrs.frozen
class Compaction:
    """The agent shortened its context."""

    type: ClassVar[str] = "compaction"
    reason: str | None = None


@attrs.frozen
class ErrorReported:
    """An error that the agent printed. Alone, it does not fail the turn."""

    type: ClassVar[str] = "error_reported"
    message: str


Event: TypeAlias = (
    Message
    | Thinking
    | ToolCall
    | ToolResult
    | SkillLoaded
    | InputRequested
    | ContextInjected
    | Compaction
    | ErrorReported
)
"""Anything that an agent can emit during a turn."""
EVENT_CLASSES: dict[str, Any] = {kind.type: kind for kind in get_args(Event)}
