"""Noting what a turn does to `t.state`, and doing the same again when it is regraded.

An eval keeps references into its state, such as to one order. So each dict and list gets a number,
and a replay refills the very containers that the turn changed.
"""

import datetime
import sys
import weakref
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

from niceeval_core.i18n import _
from niceeval_core.model.identity import digest_of
from niceeval_core.model.turns import StateChange
from niceeval_core.model.values import Json

MOST_VALUES = 200_000
_FROM_TEXT: dict[str, Callable[[str], object]] = {
    "Decimal": Decimal,
    "date": datetime.date.fromisoformat,
}
_MOST_REMEMBERED = 256
# The containers that turns changed lately, by id. Each is held, so that its id stays its own.
_changed_by: dict[int, tuple[object, object]] = {}
_watchers: "weakref.WeakSet[StateWatcher]" = weakref.WeakSet()


class _NotDataError(Exception):
    """The state holds what cannot be stored. The argument names it."""


class _Snapshot:
    """The `contents` of each of the `containers` that can be reached from some first ones."""

    def __init__(self, first: Sequence[Any]) -> None:
        self.containers = list(first)
        self.contents: list[Json] = []
        self._numbers = {id(each): number for number, each in enumerate(first)}
        self._values = 0
        try:
            for container in self.containers:  # which grows as others are met
                is_dict = isinstance(container, dict)
                parts = [it for pair in container.items() for it in pair] if is_dict else container
                self.contents.append([type(container).__name__, *map(self._encode, parts)])
        except RuntimeError:  # another thread is changing it, or tuples nest without end
            raise _NotDataError(_("something that could not be read")) from None

    @property
    def digest(self) -> str:
        return digest_of(ascii(self.contents))

    def _encode(self, value: Any) -> Json:
        self._values += 1
        if self._values > MOST_VALUES:
            raise _NotDataError(_("more than {count:,} values").format(count=MOST_VALUES))
        kind = type(value)
        is_finite = kind in (int, float) and abs(value) <= sys.float_info.max
        if is_finite or kind in (type(None), bool, str):
            return value
        if kind in (Decimal, datetime.date):
            return [kind.__name__, str(value)]
        if kind is tuple:
            return ["tuple", *map(self._encode, value)]
        if not isinstance(value, dict | list):
            raise _NotDataError(_a_value_of(kind))
        if id(value) not in self._numbers:
            self._numbers[id(value)] = len(self.containers)
            self.containers.append(value)
        return ["container", self._numbers[id(value)]]


def _a_value_of(kind: type) -> str:
    return _("a value of the type {kind}").format(kind=kind.__name__)


class StateWatcher:
    """Watches one attempt's state. It `is_shared` if it holds what another attempt has changed."""

    def __init__(self, state: dict[str, Any]) -> None:
        self.is_shared = False
        self._state = state
        self._token = object()
        self._held: dict[int, object] = {}

    def watch(self) -> Callable[[], StateChange | None]:
        """Note the state before a turn. What is returned gives the change, after it."""
        try:
            before = _Snapshot([self._state])
        except _NotDataError as error:
            unknown = StateChange(obstacle=str(error))
            return lambda: unknown
        self._held = {id(each): each for each in before.containers[1:]}
        if self._held:
            _watchers.add(self)
        return lambda: self._since(before)

    def _since(self, before: _Snapshot) -> StateChange | None:
        if before.contents == [["dict"]] and not self._state:
            return None
        known = len(before.containers)
        try:
            after = _Snapshot(before.containers)
        except _NotDataError as error:
            return StateChange(obstacle=str(error))
        # A replay can refill a `defaultdict` that the eval made, but cannot make one.
        if odd := [it for it in after.containers[known:] if type(it) not in (dict, list)]:
            return StateChange(obstacle=_a_value_of(type(odd[0])))
        # By their text, since `1 == True`.
        numbers = [n for n in range(known) if repr(before.contents[n]) != repr(after.contents[n])]
        self._notice_sharing([before.containers[n] for n in numbers if n])
        numbers += range(known, len(after.containers))
        return StateChange(before=before.digest, changed=[[n, after.contents[n]] for n in numbers])

    def _notice_sharing(self, changed: Sequence[object]) -> None:
        """Set `is_shared` if another attempt has changed, or holds, one of these containers.

        As after `t.state["orders"] = ORDERS`, where one attempt's refund passes the next.
        """
        if any(_changed_by[it][1] is not self._token for it in self._held if it in _changed_by):
            self.is_shared = True
        # Of two that run at once, it is not known whose agent made the change.
        for other in _watchers if changed else ():
            if other is not self and any(id(each) in other._held for each in changed):
                self.is_shared = other.is_shared = True
        _changed_by.update({id(each): (each, self._token) for each in changed})
        for oldest in list(_changed_by)[:-_MOST_REMEMBERED]:
            del _changed_by[oldest]


def redo(state: dict[str, Any], change: StateChange | None) -> bool:
    """Change the state as a turn did. False if it is not as that turn found it."""
    if change is None:
        return not state
    try:
        before = _Snapshot([state])
    except _NotDataError:
        return False
    if before.digest != change.before:
        return False
    containers = dict(enumerate(before.containers))
    for number, (kind, *_parts) in change.changed:
        containers.setdefault(number, {} if kind == "dict" else [])

    def decode(value: Json) -> Any:
        if not isinstance(value, list):
            return value
        kind, *parts = value
        if kind == "tuple":
            return tuple(map(decode, parts))
        return containers[parts[0]] if kind == "container" else _FROM_TEXT[kind](parts[0])

    for number, (_kind, *parts) in change.changed:
        container, values = containers[number], list(map(decode, parts))
        container.clear()
        if isinstance(container, list):
            container += values
        else:
            for key, value in zip(values[::2], values[1::2], strict=True):
                container[key] = value
    return True
