"""Finding the added files that are deleted ones under a new name, without trying every pair."""

import functools
import itertools
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping

from niceeval_core.model.changes import FileChange, FileState

# As in git, a file is renamed if half of it stayed.
_LEAST_SHARE = 0.5
# How many parts at the end of two paths must agree, from the best sign to none.
_DEPTHS = (6, 5, 4, 3, 2, 1, 0)
_MOST_PAIRS = 10_000


def renames(changes: Iterable[FileChange]) -> dict[str, str]:
    """The old path of each renamed file, by its new one. Content that was not kept matches none.

    Identical files are paired first, then similar ones; among each, those whose paths end alike.
    """
    gone: dict[str, FileState] = {}
    come: dict[str, FileState] = {}
    for change in changes:
        if change.before and not change.after and change.before.content is not None:
            gone[change.path] = change.before
        elif change.after and not change.before and change.after.content is not None:
            come[change.path] = change.after
    lines_of = functools.cache(_bytes_by_line)

    def share(old: str, new: str) -> float:
        before, after = lines_of(gone[old]), lines_of(come[new])
        return (before & after).total() / max(before.total(), after.total(), 1)

    found = {}
    for are_identical, depth in itertools.product((True, False), _DEPTHS):
        olds, news = (_grouped(files, depth, by_content=are_identical) for files in (gone, come))
        for key in olds.keys() & news.keys():
            pairs: Iterable[tuple[str, str]] = ()
            if are_identical:
                pairs = zip(olds[key], news[key], strict=False)
            elif len(olds[key]) * len(news[key]) <= _MOST_PAIRS:
                shares = {pair: share(*pair) for pair in itertools.product(olds[key], news[key])}
                similar = (pair for pair in shares if shares[pair] >= _LEAST_SHARE)
                pairs = sorted(similar, key=shares.__getitem__, reverse=True)
            for old, new in pairs:
                if old in gone and new in come:
                    found[new] = old
                    del gone[old], come[new]
    return found


def _grouped(
    files: Mapping[str, FileState], depth: int, *, by_content: bool
) -> dict[Hashable, list[str]]:
    groups: defaultdict[Hashable, list[str]] = defaultdict(list)
    for path, state in files.items():
        # Two empty files have nothing in common, unless it is their name.
        if state.content or depth:
            ending = tuple(reversed(path.split("/")))[:depth]
            groups[state.kind, ending, state.content if by_content else None].append(path)
    return groups


def _bytes_by_line(state: FileState) -> Counter[bytes]:
    """How many bytes of a file each of its lines makes up, without the space around it."""
    counts = Counter(map(bytes.strip, (state.content or b"").splitlines()))
    return Counter({line: count * len(line) for line, count in counts.items()})
