"""One exchange with an agent."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypeAlias

import attrs

from niceeval_core.model.changes import FileChange, WorkspaceNotes, net_changes
from niceeval_core.model.events import Event
from niceeval_core.model.usage import UNKNOWN_COST, UNKNOWN_USAGE, Cost, Share, Usage

TurnStatus: TypeAlias = Literal["completed", "waiting", "stopped", "failed"]


def _events(events: Iterable[Event]) -> tuple[Event, ...]:
    return tuple(events)


@attrs.frozen
class Turn:
    """What an agent returns when a string does not say enough.

    `events` and `usage` add to what was given to `ctx.emit` and `ctx.add_usage`. A turn is
    `stopped` at a limit of the agent's own and `failed` when its provider or process failed;
    `error` then says why.
    """

    message: str = attrs.field(default="", validator=attrs.validators.instance_of(str))
    status: TurnStatus = attrs.field(
        default="completed",
        kw_only=True,
        validator=attrs.validators.in_(("completed", "waiting", "stopped", "failed")),
    )
    events: tuple[Event, ...] = attrs.field(default=(), kw_only=True, converter=_events)
    usage: Usage | None = attrs.field(default=None, kw_only=True)
    data: Any = attrs.field(default=None, kw_only=True)
    error: str | None = attrs.field(default=None, kw_only=True)


@attrs.frozen(kw_only=True)
class Request:
    """What an eval asks of the agent in one turn. Sessions are numbered from 0."""

    session: int = 0
    prompt: str
    files: tuple[str, ...] = ()
    responses: Mapping[str, str] = attrs.field(factory=dict)
    schema: Any = None


@attrs.frozen(kw_only=True)
class StateChange:
    """What a turn did to `t.state`: a digest of it `before`, and the containers that it `changed`.

    `obstacle` names what kept the state from being compared, such as an object that is no data.
    """

    before: str = ""
    changed: Any = ()
    obstacle: str | None = None

    @property
    def may_have_changed(self) -> bool:
        return bool(self.changed or self.obstacle)


@attrs.frozen(kw_only=True)
class UserTurn:
    """One answer of a simulated user: its `message`, or None where it ended the conversation.

    `user` is a digest of all that it went by, or None if it changed its own values in answering.
    """

    session: int = 0
    user: str | None = None
    message: str | None = None
    spent: Share | None = None
    state: StateChange | None = None
    metrics: Mapping[str, float | None] = attrs.field(factory=dict)


@attrs.frozen(kw_only=True)
class Exchange:
    """A request and all that came of it.

    `gap` says why events may be missing, such as a cut stream; absence then proves nothing.
    `changes` is None where the workspace was not, or could not be, compared.
    `timeout` is what the eval gave to `send`. `seconds` is the agent's own time, and `metrics`
    are what it gave to `ctx.metric`. `state` is None where `t.state` was not used.
    """

    request: Request
    status: TurnStatus = "completed"
    message: str = ""
    data: Any = None
    events: tuple[Event, ...] = ()
    usage: Usage = UNKNOWN_USAGE
    cost: Cost = UNKNOWN_COST
    changes: tuple[FileChange, ...] | None = None
    error: str | None = None
    gap: str | None = None
    timeout: float | None = None
    workspace: WorkspaceNotes | None = None
    seconds: float | None = None
    metrics: Mapping[str, float | None] = attrs.field(factory=dict)
    state: StateChange | None = None


def agent_seconds(turns: Iterable[Exchange]) -> float | None:
    """The agent's time in these turns. None with no turn, or if that of one is unknown."""
    times = [turn.seconds for turn in turns]
    return None if not times or None in times else sum(filter(None, times), 0.0)


def changes_in(turns: Iterable[Exchange]) -> list[FileChange]:
    """What these turns changed in the workspace, taken together."""
    return net_changes(change for turn in turns for change in turn.changes or ())
