"""What was observed in an open project, kept so that each eval can find its share quickly."""

import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple, TypeAlias

from niceeval_core.fingerprint.origins import Place
from niceeval_core.model.identity import Input

Topic: TypeAlias = tuple[Literal["reader", "library", "source", "any module"], str | int]
"""What observations are looked up by: a reader's id, a library's name, or a source file's path."""
ANY_MODULE: Topic = ("any module", "")


class Observation(NamedTuple):
    """One input, with the reader that it was read for and the code that was on the stack.

    A module's digest, and a library's version, are left for whoever turns out to depend on it.
    """

    entry: Input
    reader: object
    places: tuple[Place, ...]
    libraries: frozenset[str]

    def topics(self) -> Iterator[Topic]:
        yield ("reader", id(self.reader))
        yield from (("library", name) for name in self.libraries)
        yield from (("source", place.path) for place in self.places)
        if self.entry.kind == "module":
            yield from (("source", self.entry.path), ANY_MODULE)


class Observations:
    """Each distinct observation, in order and by topic. Thread-safe.

    If each eval had to look at all of them, the time would grow with the square of a project.
    """

    def __init__(self) -> None:
        self._all: list[Observation] = []
        self._positions: defaultdict[Topic, list[int]] = defaultdict(list)
        self._seen: set[object] = set()
        self._lock = threading.RLock()  # a finalizer may read a file while it is held

    def __len__(self) -> int:
        return len(self._all)

    def add(self, new: Observation) -> None:
        key = (new.entry, id(new.reader), new.places, new.libraries)
        if key in self._seen:
            return
        with self._lock:
            self._seen.add(key)
            position = len(self._all)
            self._all.append(new)
            for topic in new.topics():
                self._positions[topic].append(position)

    def unread(self, topics: Iterable[Topic], bookmarks: dict[Topic, int]) -> list[Observation]:
        """Those under `topics` that lie past `bookmarks`, which this moves to the end."""
        found: set[int] = set()
        with self._lock:
            for topic in topics:
                if positions := self._positions.get(topic):
                    found.update(positions[bookmarks.get(topic, 0) :])
                    bookmarks[topic] = len(positions)
        return [self._all[position] for position in sorted(found)]
