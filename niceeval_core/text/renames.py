"""Finding the added files that are deleted ones under a new name, without trying every pair."""

from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Iterable, Iterator, Mapping

from niceeval_core.model.changes import FileChange, FileState

# As in git, a file is renamed if half of it stayed.
_LEAST_SHARE = 0.5
# How many parts at the end of two paths must agree, from the best sign to none.
_DEPTHS = (6, 5, 4, 3, 2, 1, 0)
_MOST_CANDIDATES = 5


def renames(changes: Iterable[FileChange]) -> dict[str, str]:
    """The old path of each renamed file, by its new one. Content that was not kept matches none."""
    gone: dict[str, FileState] = {}
    come: dict[str, FileState] = {}
    for change in changes:
        if change.before and not change.after and change.before.content is not None:
            gone[change.path] = change.before
        elif change.after and not change.before and change.after.content is not None:
            come[change.path] = change.after
    found = {}
    for depth in _DEPTHS:
        for old, new in list(_identical(gone, come, depth)):
            found[new] = old
            del gone[old], come[new]
    if gone and come:
        found.update(_edited(_lines_by_path(gone), _lines_by_path(come)))
    return found


def _tail(path: str, depth: int) -> tuple[str, ...]:
    return tuple(reversed(path.split("/")))[:depth]


def _identical(
    gone: Mapping[str, FileState], come: Mapping[str, FileState], depth: int
) -> Iterator[tuple[str, str]]:
    waiting: defaultdict[Hashable, deque[str]] = defaultdict(deque)
    for path, state in gone.items():
        # Two empty files have nothing in common, unless it is their name.
        if state.content or depth:
            waiting[state.kind, state.content, _tail(path, depth)].append(path)
    for path, state in come.items():
        if twins := waiting.get((state.kind, state.content, _tail(path, depth))):
            yield twins.popleft(), path


def _lines_by_path(files: Mapping[str, FileState]) -> dict[str, Counter[bytes]]:
    """How many bytes of each file each of its lines makes up, without the space around it."""
    found: dict[str, Counter[bytes]] = {}
    for path, state in files.items():
        if state.kind == "file" and state.content:
            counts = Counter(filter(None, map(bytes.strip, state.content.splitlines())))
            found[path] = Counter({line: count * len(line) for line, count in counts.items()})
    return found


def _edited(
    gone: Mapping[str, Counter[bytes]], come: Mapping[str, Counter[bytes]]
) -> dict[str, str]:
    """The most similar pairs are taken first."""
    sizes = {path: lines.total() for files in (gone, come) for path, lines in files.items()}
    pairs = []
    for old, new in _candidates(gone, come):
        share = (come[new] & gone[old]).total() / max(sizes[old], sizes[new], 1)
        if share >= _LEAST_SHARE:
            pairs.append((share, old, new))
    found: dict[str, str] = {}
    taken = set()
    for _share, old, new in sorted(pairs, key=lambda pair: -pair[0]):
        if new not in found and old not in taken:
            found[new] = old
            taken.add(old)
    return found


def _candidates(
    gone: Mapping[str, Counter[bytes]], come: Mapping[str, Counter[bytes]]
) -> Iterator[tuple[str, str]]:
    """For each added file, the few deleted ones that share most rare lines and endings of paths."""

    def features(path: str, lines: Iterable[bytes]) -> list[Hashable]:
        return [*dict.fromkeys(_tail(path, depth) for depth in _DEPTHS), *lines]

    owners: defaultdict[Hashable, list[str]] = defaultdict(list)
    for path, lines in gone.items():
        for feature in features(path, lines):
            owners[feature].append(path)
    rare = {feature: paths for feature, paths in owners.items() if len(paths) <= _MOST_CANDIDATES}
    for new, lines in come.items():
        votes = Counter(old for each in features(new, lines) for old in rare.get(each, ()))
        for old, _count in votes.most_common(_MOST_CANDIDATES):
            yield old, new
