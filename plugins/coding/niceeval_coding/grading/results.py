"""What one run of a test command reported, and finding a test in it by any of its names."""

import bisect
import functools
import itertools
import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal, TypeAlias

import attrs
from attrs.validators import deep_iterable, in_, instance_of, optional

from niceeval_coding.messages import both_ends

Status: TypeAlias = Literal["passed", "xfailed", "skipped", "failed", "broken"]
"""`broken` is for a file or a package that could not be loaded, so that its tests did not run."""

# Of several reports on one test, the later in this order counts.
_WORSE: tuple[Status, ...] = ("passed", "xfailed", "skipped", "failed", "broken")
_BOUNDARY = re.compile(r"::|[./]| > ")
# A title may quote a long text, and a name for each of its full stops would fill the memory.
_MOST_BOUNDARIES = 32
_LONGEST_MESSAGE = 16_000


def _shortened(message: str) -> str:
    return both_ends(message, _LONGEST_MESSAGE)


@attrs.frozen(kw_only=True)
class Result:
    """One test's outcome. The last line of `message` says most.

    `scope` is the process, file or package that it ran in, and that a canary vouches for. A JUnit
    report has none. `file` is from the workdir; for Go it is the package. A skip
    `is_declared` if the test itself asked for it, and not the code under test.
    """

    name: str = attrs.field(validator=instance_of(str))
    status: Status = attrs.field(validator=in_(_WORSE))
    message: str = attrs.field(default="", converter=_shortened, validator=instance_of(str))
    file: str = attrs.field(default="", validator=instance_of(str))
    scope: str | None = attrs.field(default=None, validator=optional(instance_of(str)))
    aliases: Sequence[str] = attrs.field(default=(), validator=deep_iterable(instance_of(str)))
    seconds: float = attrs.field(default=0.0, converter=float)
    is_declared: bool = False
    is_doctest: bool = False

    @property
    def fails(self) -> bool:
        return self.status in ("failed", "broken")

    @property
    def is_in_source(self) -> bool:
        """Whether it is a doctest in the code under test, which an agent may edit."""
        return self.is_doctest and self.file.endswith(".py")

    @property
    def function(self) -> str:
        """The name without the parameters of its case."""
        return self.name.partition("[")[0]


def merged(results: Iterable[Result]) -> dict[str, Result]:
    """One result a name: the worst, so that no second report can undo a failure."""
    found: dict[str, Result] = {}
    for result in results:
        known = found.setdefault(result.name, result)
        if _WORSE.index(result.status) > _WORSE.index(known.status):
            found[result.name] = result
    return found


@attrs.frozen(kw_only=True, slots=False)
class Run:
    """One run of a test command.

    `canaries` are apart from `results`. `started` are the scopes of the runners that were seen to
    start, and `shadows` the agent's modules that gave way to installed ones. `entries` are the
    names of the files and folders near the top of the workdir. `damage` says why a report could
    not be read to its end.
    """

    results: Mapping[str, Result]
    canaries: Sequence[Result] = ()
    started: Sequence[str] = ()
    shadows: Sequence[str] = ()
    entries: frozenset[str] = frozenset()
    damage: str = ""
    exit_code: int = 0
    timed_out: bool = False
    output: str = ""
    seconds: float = 0.0

    @property
    def has_started(self) -> bool:
        return bool(self.results or self.started)

    @functools.cached_property
    def broken(self) -> list[Result]:
        return [each for each in self.results.values() if each.status == "broken"]

    @functools.cached_property
    def unguarded(self) -> set[str]:
        """The scopes that ran, or began to, in which no canary was seen to fail."""
        ran = {each.scope for each in self.results.values() if each.status == "passed"}
        guarded = {each.scope for each in self.canaries if each.status == "failed"}
        return {scope for scope in (*ran, *self.started) if scope and scope not in guarded}

    def names_one_test(self, name: str) -> bool:
        """Whether it is not the name of a folder, a file, a class or a test with several cases."""
        return name not in self._groups or name in self._tests

    def find(self, name: str) -> list[Result]:
        """The tests that have this name, or else those in the group that has it."""
        if name.count("[") > name.count("]") and name not in self._tests:
            # SWE-bench has names that are cut off at the first space of their parameters.
            names = self._sorted_names
            first = bisect.bisect_left(names, name)
            end = bisect.bisect_right(names, name, key=lambda each: each[: len(name)])
            return [self.results[each] for each in names[first:end]]
        return self._tests.get(name) or self._groups.get(name) or []

    def around(self, name: str) -> Result | None:
        """The file, class or package of a test, if that failed or was skipped as a whole."""
        boundaries = itertools.islice(_BOUNDARY.finditer(name), _MOST_BOUNDARIES)
        outer = ["", *(name[: found.start()] for found in boundaries)]
        places = [self._places_of_wholes[it] for it in outer if it in self._places_of_wholes]
        return self.wholes[min(places)] if places else None

    def instead_of(self, name: str) -> Result | None:
        """What may have kept a test from running. A short name does not say where its test is."""
        is_placed = "::" in name and name.partition("::")[0] in self._files
        return self.around(name) or (None if is_placed else next(iter(self.broken), None))

    @functools.cached_property
    def wholes(self) -> list[Result]:
        """The files and the like that failed or were skipped, and not their tests one by one."""
        skipped = (
            each for each in self.results.values() if each.status == "skipped" and each.scope
        )
        return [*self.broken, *(each for each in skipped if each.file in ("", each.name))]

    @functools.cached_property
    def _places_of_wholes(self) -> dict[str, int]:
        """For each name, where the first that has it is in `wholes`."""
        places: dict[str, int] = {}
        for place, each in enumerate(self.wholes):
            for name in (each.name, *each.aliases):
                places.setdefault(name, place)
        return places

    @functools.cached_property
    def _sorted_names(self) -> list[str]:
        return sorted(self.results)

    @functools.cached_property
    def _files(self) -> set[str]:
        return {each.file for each in self.results.values() if each.status != "broken"}

    @functools.cached_property
    def _tests(self) -> dict[str, list[Result]]:
        found = defaultdict(list)
        tests = [each for each in self.results.values() if each.status != "broken"]
        for each in tests:
            names = (each.name, *each.aliases)
            endings = [ending for whole in names for ending in _endings(whole)]
            for name in {*names, *endings}:
                found[name].append(each)
        # A whole name means that test alone, though it be the ending of another's.
        return {**found, **{each.name: [each] for each in tests}}

    @functools.cached_property
    def _groups(self) -> dict[str, list[Result]]:
        found = defaultdict(list)
        for each in self.results.values():
            names = {start for name in (each.name, *each.aliases) for start in _beginnings(name)}
            if each.function != each.name:
                names |= {each.function, *_endings(each.function)}
            if each.status == "broken":
                names.add(each.name)
            for name in names:
                found[name].append(each)
        return dict(found)


def _boundaries(name: str) -> Iterator[re.Match[str]]:
    return _BOUNDARY.finditer(name.partition("[")[0])


def _endings(name: str) -> Iterator[str]:
    return (name[found.end() :] for found in deque(_boundaries(name), _MOST_BOUNDARIES))


def _beginnings(name: str) -> Iterator[str]:
    for found in itertools.islice(_boundaries(name), _MOST_BOUNDARIES):
        yield name[: found.start()]
        if found[0] == "/":
            yield name[: found.end()]
