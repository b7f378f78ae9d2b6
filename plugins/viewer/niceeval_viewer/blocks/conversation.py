"""An attempt's turns as a tree: each result with its call, and a subagent's work in its call."""

from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import attrs

from niceeval_core import Message, ToolCall, ToolResult, Transcript
from niceeval_core.extend import Event
from niceeval_core.reports import Attempt
from niceeval_viewer.blocks import calls
from niceeval_viewer.links import attempt_name

_DEEPEST = 8


@attrs.define(eq=False)
class Item:
    """One event. Turns count from 1, and `anchor` is its id on a page.

    A call has its `result`, which came in `result_turn`, and the `paths` that it set out to edit.
    `files` are those paths as the list of changes has them.
    """

    event: Event
    turn: int
    anchor: str
    result: ToolResult | None = None
    result_turn: int | None = None
    paths: Sequence[str] = ()
    files: Sequence[str] = ()
    parent: "Item | None" = None
    inside: list["Item"] = attrs.field(factory=list)

    @property
    def has_failed(self) -> bool:
        result = self.event if isinstance(self.event, ToolResult) else self.result
        return result.status != "completed" if result else self.event.type == "error_reported"

    @property
    def failures_inside(self) -> int:
        return sum(each.has_failed for each in walk(self.inside))

    @property
    def unanswered_inside(self) -> int:
        """How many of its subagents' calls have no result, and so may have failed."""
        return sum(isinstance(it.event, ToolCall) and not it.result for it in walk(self.inside))

    @property
    def files_inside(self) -> list[str]:
        """Those that its subagents edited. A call that failed edited nothing."""
        done = (each for each in walk(self.inside) if not each.has_failed)
        return list(dict.fromkeys(file for each in done for file in each.files))


@attrs.define(eq=False)
class Turn:
    """One exchange. `changed` are the files that differ after it, whichever way they were edited.

    `unexplained` are those of them that none of its calls is known to have edited.
    `is_simulated`: a simulated user wrote its prompt. `is_users_last`: that user then stopped.
    """

    exchange: Any  # The core's class for it is not public.
    number: int
    anchor: str
    changed: Sequence[str]
    items: list[Item] = attrs.field(factory=list)
    unexplained: Sequence[str] = ()
    is_simulated: bool = False
    is_users_last: bool = False

    @property
    def prompt(self) -> str:
        request = self.exchange.request
        return str(request.prompt or "\n".join(request.responses.values()))

    @property
    def has_failed(self) -> bool:
        return bool(self.exchange.error) or self.exchange.status in ("failed", "stopped")


@attrs.frozen
class Dialogue:
    """All turns. `edits` has, for each file, the anchors of the places where it was edited.

    `name` keeps its ids apart from those of other conversations on a page.
    """

    name: str
    turns: Sequence[Turn]
    edits: Mapping[str, Sequence[str]]

    @property
    def failures(self) -> int:
        items = (item for turn in self.turns for item in walk(turn.items))
        return sum(item.has_failed for item in items) + sum(t.has_failed for t in self.turns)


def dialogue(attempt: Attempt) -> Dialogue:
    name = attempt_name(attempt.locator)
    turns = [
        Turn(exchange, number, f"t{number}-{name}", [it.path for it in exchange.changes or ()])
        for number, exchange in enumerate(attempt.turns() or (), 1)
    ]
    for turn in turns:
        turn.items = list(_items(turn))
    _join_results(turns)
    for turn in turns:
        edited = {file for item in turn.items if not item.has_failed for file in item.files}
        turn.unexplained = [file for file in turn.changed if file not in edited]
    edits = _edits(turns)
    _nest(turns)
    if evidence := attempt.evidence():
        _mark_simulated(turns, evidence.user_turns)
    return Dialogue(name, turns, edits)


def walk(items: Sequence[Item]) -> Iterator[Item]:
    for item in items:
        yield item
        yield from walk(item.inside)


def _items(turn: Turn) -> Iterator[Item]:
    changed = set(turn.changed)
    for index, event in enumerate([*turn.exchange.events, *_unsaid_reply(turn)]):
        paths = calls.edited_paths(event) if isinstance(event, ToolCall) else []
        files = list(dict.fromkeys(calls.in_workspace(path, changed) for path in paths))
        yield Item(event, turn.number, f"{turn.anchor}-{index}", paths=paths, files=files)


def _unsaid_reply(turn: Turn) -> list[Message]:
    """The reply that the checks saw, unless it is the last of its messages or all of them."""
    messages = (event for event in turn.exchange.events if isinstance(event, Message))
    said = [each.text for each in messages if each.role == "assistant" and each.parent is None]
    reply = turn.exchange.message
    known = ("", *said[-1:], "".join(said))
    is_said = "".join(reply.split()) in ("".join(text.split()) for text in known)
    return [] if is_said else [Message(reply)]


def _join_results(turns: Sequence[Turn]) -> None:
    """Give each call the result that checks saw it with. A result of no call stays an item."""

    def traceable(item: Item) -> Event:
        # A transcript pairs them, and tells only the output. So the item goes in as the output.
        event = item.event
        return attrs.evolve(event, output=item) if isinstance(event, ToolResult) else event

    in_order = sorted(turns, key=lambda turn: turn.exchange.request.session)
    exchanges = (attrs.evolve(t.exchange, events=tuple(map(traceable, t.items))) for t in in_order)
    uses = (entry for entry in Transcript(exchanges) if not isinstance(entry, Message))
    asked = (item for turn in in_order for item in turn.items if isinstance(item.event, ToolCall))
    joined = set()
    for call, use in zip(asked, uses, strict=True):
        if answer := use.output:
            call.result, call.result_turn = answer.event, answer.turn
            joined.add(answer)
    for turn in turns:
        turn.items = [item for item in turn.items if item not in joined]


def _edits(turns: Sequence[Turn]) -> dict[str, list[str]]:
    """Where no call accounts for a change, as with `sed -i`, the place is the turn itself."""
    edits = defaultdict(list)
    for turn in turns:
        for item in turn.items:
            for file in item.files:
                edits[file].append(item.anchor)
        for file in turn.unexplained:
            edits[file].append(turn.anchor)
    return dict(edits)


def _nest(turns: Sequence[Turn]) -> None:
    """Move each event into the call that it happened in, which may be of an earlier turn."""
    by_session: defaultdict[int, dict[str | None, Item]] = defaultdict(dict)
    for turn in turns:
        known = by_session[turn.exchange.request.session]
        # An agent may report a subagent's call only after the work inside it.
        known |= {i.event.id: i for i in reversed(turn.items) if isinstance(i.event, ToolCall)}
        for item in turn.items:
            item.parent = known.get(getattr(item.event, "parent", None))
            if isinstance(item.event, ToolCall):
                known[item.event.id] = item
    for turn in turns:
        items, turn.items = turn.items, []
        for item in items:
            (item.parent.inside if item.parent and _is_shallow(item) else turn.items).append(item)


def _is_shallow(item: Item) -> bool:
    """False too where parents form a circle, which would otherwise drop out of the page."""
    for _level in range(_DEEPEST + 1):
        if item.parent is None:
            return True
        item = item.parent
    return False


def _mark_simulated(turns: Sequence[Turn], user_turns: Sequence[Any]) -> None:
    """An eval may send prompts of its own between a user's, so each is found by its words."""
    waiting: defaultdict[int, deque[str | None]] = defaultdict(deque)
    for each in user_turns:
        waiting[each.session].append(each.message)
    for turn in turns:
        request = turn.exchange.request
        messages = waiting[request.session]
        sent = request.responses.values() or [request.prompt]
        if messages and messages[0] and _plain(messages[0]) in map(_plain, sent):
            turn.is_simulated = True
            messages.popleft()
        while messages and messages[0] is None:
            turn.is_users_last = turn.is_simulated
            messages.popleft()


def _plain(message: str) -> str:
    """A user's "Allow." is sent as the option `allow`."""
    return message.strip(" \n.!*`\"'").casefold()
